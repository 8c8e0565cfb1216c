// The book builder as the readers call it, on NumPy arrays. It releases the GIL, and a lock guards its books.
#include "ops/book.hpp"

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <mutex>
#include <optional>

#include "core/error.hpp"
#include "ops/databento.hpp"

namespace py = pybind11;

namespace ma_core::bindings {
namespace {

template <class T>
using Array = py::array_t<T, py::array::c_style>;

struct LockedBuilder : BookBuilder {
  using BookBuilder::BookBuilder;
  std::mutex mutex;
};

int64_t apply_changes(LockedBuilder& builder, Array<int32_t> book, Array<int8_t> action, Array<int8_t> side,
                      Array<int64_t> order, Array<double> price, Array<double> size, Array<bool> last,
                      Array<double> out, std::optional<Array<uint8_t>> flags) {
  for (const py::array& column : std::initializer_list<py::array>{
           book, action, side, order, price, size, last, flags ? py::array(*flags) : py::array(last)}) {
    MA_REQUIRE(column.ndim() == 1 && column.size() == book.size(),
               "the columns of changes must have one dimension and the same length");
  }
  const int rows = 4 * builder.levels();
  MA_REQUIRE(out.ndim() == 2 && (out.shape(0) == rows || out.shape(0) == rows + 3),
             "out must have the shape [", rows, ", events], or three rows more for the trades");
  const py::gil_scoped_release released;
  const std::lock_guard lock(builder.mutex);
  return builder.apply({book.size(), book.data(), action.data(), side.data(), order.data(), price.data(),
                        size.data(), last.data(), flags ? flags->data() : nullptr},
                       out.mutable_data(), out.shape(1), out.shape(0) > rows);
}

}  // namespace

void bind_book(py::module_& module) {
  using namespace py::literals;
  py::class_<LockedBuilder>(module, "_BookBuilder")
      .def(py::init<int>(), "levels"_a)
      .def("apply", &apply_changes, "book"_a, "action"_a, "side"_a, "order"_a, "price"_a, "size"_a, "last"_a,
           "out"_a.noconvert(), "flags"_a = py::none());
  using namespace databento;
  module.attr("_DBN_FLAGS") =
      py::dict("last"_a = int{kLast}, "top_of_book"_a = int{kTopOfBook}, "bad_book"_a = int{kBadBook});
  module.attr("_DBN_WITHOUT_BOOK") =
      std::vector<int>(std::begin(kPublishersWithoutBook), std::end(kPublishersWithoutBook));
}

}  // namespace ma_core::bindings
