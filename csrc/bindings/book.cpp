// The book builder as the readers call it, on NumPy arrays. It releases the GIL, and a lock guards its books.
#include "ops/book.hpp"

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <mutex>

#include "core/error.hpp"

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
                      Array<double> out) {
  for (const py::array& column :
       std::initializer_list<py::array>{book, action, side, order, price, size, last}) {
    MA_REQUIRE(column.ndim() == 1 && column.size() == book.size(),
               "the columns of changes must have one dimension and the same length");
  }
  MA_REQUIRE(out.ndim() == 2 && out.shape(0) == 4 * builder.levels(), "out must have the shape [",
             4 * builder.levels(), ", events]");
  const py::gil_scoped_release released;
  const std::lock_guard lock(builder.mutex);
  return builder.apply({book.size(), book.data(), action.data(), side.data(), order.data(), price.data(),
                        size.data(), last.data()},
                       out.mutable_data(), out.shape(1));
}

}  // namespace

void bind_book(py::module_& module) {
  using namespace py::literals;
  py::class_<LockedBuilder>(module, "_BookBuilder")
      .def(py::init<int>(), "levels"_a)
      .def("apply", &apply_changes, "book"_a, "action"_a, "side"_a, "order"_a, "price"_a, "size"_a, "last"_a,
           "out"_a.noconvert());
}

}  // namespace ma_core::bindings
