// The two traders as the backtest calls them, on NumPy arrays. They release the GIL, and a lock guards each.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <memory>
#include <mutex>

#include "core/error.hpp"
#include "ops/crossing.hpp"
#include "ops/quoting.hpp"

namespace py = pybind11;

namespace ma_core::bindings {
namespace {

template <class Policy>
struct Locked : Policy {
  using Policy::Policy;
  std::mutex mutex;
};

// A column with any stride, so that a constant takes no memory.
template <class T>
class Column {
 public:
  Column(const py::dict& columns, const char* name, py::ssize_t rows)
      : array_(columns[name]), values_(array_.template unchecked<1>()) {
    MA_REQUIRE(array_.size() == rows, "the column ", name, " must have ", rows, " rows");
  }
  T operator[](py::ssize_t row) const { return values_(row); }

 private:
  py::array_t<T> array_;
  py::detail::unchecked_reference<T, 1> values_;
};

// The array takes the records over, without a copy.
template <class T>
py::array to_array(std::vector<T> records) {
  auto held = std::make_unique<std::vector<T>>(std::move(records));
  const py::capsule owner(held.get(), [](void* vector) { delete static_cast<std::vector<T>*>(vector); });
  const std::vector<T>& kept = *held.release();
  return py::array_t<T>(kept.size(), kept.data(), owner);
}

template <class Policy>
py::array run(Locked<Policy>& trader, const py::dict& columns) {
  const py::ssize_t rows = py::len(columns["time"]);
  const Column<int64_t> time(columns, "time", rows), session(columns, "session", rows);
  const Column<double> bid(columns, "bid_px_00", rows), ask(columns, "ask_px_00", rows),
      bid_size(columns, "bid_sz_00", rows), ask_size(columns, "ask_sz_00", rows),
      trade_price(columns, "trade_px", rows), trade_size(columns, "trade_sz", rows),
      size(columns, "size", rows);
  const Column<int8_t> trade_side(columns, "trade_side", rows), signal(columns, "signal", rows);
  const Column<uint8_t> flaw(columns, "flaw", rows);
  std::vector<SentOrder> orders;
  {
    const py::gil_scoped_release released;
    const std::lock_guard lock(trader.mutex);
    for (py::ssize_t i = 0; i < rows; ++i) {
      trader.push({time[i],
                   session[i],
                   {bid[i], ask[i]},
                   {bid_size[i], ask_size[i]},
                   trade_price[i],
                   trade_size[i],
                   trade_side[i],
                   Flaw{flaw[i]},
                   signal[i],
                   size[i]});
    }
    orders = trader.take_orders();
  }
  return to_array(std::move(orders));
}

template <class Policy>
py::array finish(Locked<Policy>& trader) {
  std::unique_lock lock(trader.mutex);
  std::vector<Fill> fills = trader.finish();
  lock.unlock();
  return to_array(std::move(fills));
}

template <class Policy>
py::class_<Locked<Policy>> bind_trader(py::module_& module, const char* name) {
  return py::class_<Locked<Policy>>(module, name)
      .def("run", &run<Policy>, py::arg("columns"))
      .def("finish", &finish<Policy>);
}

}  // namespace

void bind_trading(py::module_& module) {
  using namespace py::literals;
  PYBIND11_NUMPY_DTYPE(SentOrder, session, time, quantity, price);
  PYBIND11_NUMPY_DTYPE(Fill, row, order, sent, time, book_time, quantity, price, mid, position);
  bind_trader<Crosser>(module, "_Crosser")
      .def(py::init<int64_t, int64_t, int64_t>(), "latency"_a, "hold_time"_a, "hold_rows"_a);
  bind_trader<Quoter>(module, "_Quoter")
      .def(py::init<int64_t, std::optional<double>, bool>(), "latency"_a, "max_position"_a, "proportional"_a);
}

}  // namespace ma_core::bindings
