// Arguments and results that the live stream and the feed have in common.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "core/error.hpp"
#include "ma_stream.hpp"

namespace py = pybind11;

namespace ma_core::bindings {

template <class T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;

inline int64_t nanoseconds(py::handle time_ns) {
  if (!PyIndex_Check(time_ns.ptr()) || PyBool_Check(time_ns.ptr())) {
    throw py::type_error(join("time_ns must be whole nanoseconds, such as a Timestamp's value, not ",
                              Py_TYPE(time_ns.ptr())->tp_name));
  }
  int overflow = 0;
  const int64_t time = PyLong_AsLongLongAndOverflow(time_ns.ptr(), &overflow);
  if (time == -1 && PyErr_Occurred()) throw py::error_already_set();
  MA_REQUIRE(!overflow, "time_ns does not fit in 64 bits");
  return time;
}

inline Array<double> numbers(py::handle values, const char* order) {
  auto array = Array<double>::check_(values) ? py::reinterpret_borrow<Array<double>>(values)
                                             : Array<double>::ensure(values);
  if (!array) throw py::type_error(join("values must be numbers, in the order of ", order));
  MA_REQUIRE(array.ndim() == 1, "values must have one dimension, not ", array.ndim());
  return array;
}

inline py::array new_array(const std::vector<double>& values) {
  Array<double> array(static_cast<py::ssize_t>(values.size()));
  std::copy(values.begin(), values.end(), array.mutable_data());
  return std::move(array);
}

template <class Live>
py::list health_rows(const Live& live, py::handle now_ns) {
  py::list rows;
  for (const stream::Finding& finding : live.health(now_ns.is_none() ? stream::kNow : nanoseconds(now_ns)))
    rows.append(py::make_tuple(finding.symbol, finding.input, finding.problem, finding.detail));
  return rows;
}

}  // namespace ma_core::bindings
