// The live feed, with symbols by name. Every call keeps the GIL.
#include <algorithm>
#include <chrono>

#include "bindings/stream.hpp"
#include "stream/model.hpp"

namespace ma_core::bindings {
namespace {

using stream::Feed;
using stream::Forecast;
using stream::Model;
using stream::OrderAction;
using stream::Side;

py::object values_of(const Forecast* forecast) {
  return forecast ? py::object(new_array(forecast->values)) : py::none();
}

int symbol_of(Feed& feed, py::handle name) {
  if (!py::isinstance<py::str>(name))
    throw py::type_error(join("symbol must be text, not ", Py_TYPE(name.ptr())->tp_name));
  return feed.symbol(name.cast<std::string_view>());
}

// For the calls that only look, and so add no symbol.
int known_symbol(const Feed& feed, const std::string& name) {
  const auto found = std::find(feed.symbols().begin(), feed.symbols().end(), name);
  MA_REQUIRE(found != feed.symbols().end(), "the feed has had no message for the symbol ", printable(name));
  return static_cast<int>(found - feed.symbols().begin());
}

double number(py::handle value, const char* name) {
  if (value.is_none()) return NAN;
  const double found = PyFloat_AsDouble(value.ptr());
  if (found != -1 || !PyErr_Occurred()) return found;
  PyErr_Clear();
  throw py::type_error(join(name, " must be a number, not ", Py_TYPE(value.ptr())->tp_name));
}

py::object order(Feed& feed, py::handle time_ns, py::handle symbol, int action, py::handle order_id, int side,
                 py::handle price, py::handle size, bool last) {
  if (!PyIndex_Check(order_id.ptr()))
    throw py::type_error(join("order_id must be a whole number, not ", Py_TYPE(order_id.ptr())->tp_name));
  const py::int_ whole = py::reinterpret_borrow<py::object>(order_id);
  const auto id = static_cast<int64_t>(PyLong_AsUnsignedLongLongMask(whole.ptr()));
  MA_REQUIRE(py::int_(id).equal(whole) || py::int_(uint64_t(id)).equal(whole),
             "order_id does not fit in 64 bits");
  return values_of(feed.order(nanoseconds(time_ns), symbol_of(feed, symbol), OrderAction(action), id,
                              Side(side), number(price, "price"), number(size, "size"), last));
}

template <auto kCall, class... Flags>
py::object priced(Feed& feed, py::handle time_ns, py::handle symbol, int side, py::handle price,
                  py::handle size, Flags... flags) {
  return values_of((feed.*kCall)(nanoseconds(time_ns), symbol_of(feed, symbol), Side(side),
                                 number(price, "price"), number(size, "size"), flags...));
}

py::object event_of(const Feed& feed, const Forecast* forecast) {
  if (!forecast) return py::none();
  return py::make_tuple(forecast->time_ns, feed.symbols()[forecast->symbol], new_array(forecast->values));
}

py::list flush(Feed& feed, py::handle before_ns) {
  const int64_t before = before_ns.is_none() ? INT64_MAX : nanoseconds(before_ns);
  py::list ended;
  while (const Forecast* forecast = feed.flush(before)) ended.append(event_of(feed, forecast));
  return ended;
}

// Pushes records that lie end to end. Returns the nanoseconds that each took which completed an event.
Array<int64_t> time_records(Feed& feed, std::string_view records) {
  using Clock = std::chrono::steady_clock;
  std::vector<int64_t> took;
  while (!records.empty()) {
    const std::string_view record = records.substr(0, 4 * size_t{static_cast<uint8_t>(records[0])});
    const Clock::time_point start = Clock::now();
    if (feed.push(record.data(), record.size()))
      took.push_back(std::chrono::nanoseconds(Clock::now() - start).count());
    records.remove_prefix(record.size());
  }
  return Array<int64_t>(static_cast<py::ssize_t>(took.size()), took.data());
}

}  // namespace

void bind_feed(py::module_& module) {
  using namespace py::literals;
  py::class_<Feed>(module, "_Feed")
      .def(py::init([](std::shared_ptr<Model> model, int64_t max_cache, int64_t swap_ticks,
                       int64_t session_gap_ns, bool await_snapshot) {
             return Feed(std::move(model), {max_cache, swap_ticks, session_gap_ns, await_snapshot});
           }),
           "model"_a, "max_cache"_a, "swap_ticks"_a, "session_gap_ns"_a, "await_snapshot"_a)
      .def("copy", [](const Feed& feed) { return feed; })
      .def("push", [](Feed& feed,
                      std::string_view record) { return values_of(feed.push(record.data(), record.size())); })
      .def("time_records", &time_records)
      .def("name_instrument", &Feed::name_instrument)
      .def("order", &order)
      .def("level", &priced<&Feed::level, bool, bool>)
      .def("quote", &priced<&Feed::quote, bool>)
      .def("trade", &priced<&Feed::trade, bool>)
      .def("book",
           [](Feed& feed, py::handle time_ns, py::handle symbol, py::handle values, bool last) {
             const Array<double> levels = numbers(values, "a tick table's book");
             return values_of(feed.book(nanoseconds(time_ns), symbol_of(feed, symbol), levels.data(),
                                        levels.size(), last));
           })
      .def("clear",
           [](Feed& feed, py::handle time_ns, py::handle symbol, bool last) {
             return values_of(feed.clear(nanoseconds(time_ns), symbol_of(feed, symbol), last));
           })
      .def("flush", &flush)
      .def("latest", [](const Feed& feed) { return event_of(feed, feed.latest()); })
      .def("in_sequence", &Feed::in_sequence)
      .def("halt", [](Feed& feed, py::handle symbol) { feed.halt(symbol_of(feed, symbol)); })
      .def("resume", [](Feed& feed, py::handle symbol) { feed.resume(symbol_of(feed, symbol)); })
      .def("set", [](Feed& feed, py::handle symbol, const std::string& column,
                     py::handle value) { feed.set(symbol_of(feed, symbol), column, number(value, "value")); })
      .def("swap", [](Feed& feed, std::shared_ptr<Model> model) { feed.swap(std::move(model)); })
      .def("health", &health_rows<Feed>)
      .def("warm",
           [](const Feed& feed, const std::string& symbol) {
             const auto& names = feed.symbols();
             return std::count(names.begin(), names.end(), symbol) && feed.warm(known_symbol(feed, symbol));
           })
      .def("columns", [](const Feed& feed,
                         const std::string& symbol) { return feed.columns(known_symbol(feed, symbol)); })
      .def("tick", [](const Feed& feed,
                      const std::string& symbol) { return new_array(feed.tick(known_symbol(feed, symbol))); })
      .def("symbols", &Feed::symbols)
      .def("outputs", &Feed::outputs)
      .def("counts", &Feed::counts)
      .def("state_bytes", &Feed::state_bytes)
      .def("snapshot", [](const Feed& feed) { return py::bytes(feed.snapshot()); })
      .def("restore", [](Feed& feed, const py::bytes& state) { feed.restore(std::string_view(state)); });
}

}  // namespace ma_core::bindings
