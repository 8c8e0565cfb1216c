// The parser of plain rows as the readers call it. It releases the GIL, so blocks are parsed side by side.
#include "ops/plain_rows.hpp"

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>

#include "core/error.hpp"

namespace py = pybind11;

namespace ma_core::bindings {
namespace {

py::object parse(const py::bytes& block, char separator, const std::string& kinds,
                 py::array_t<int64_t, py::array::c_style> out) {
  MA_REQUIRE(kinds.find_first_not_of("-nitws") == kinds.npos, "kinds must be letters of -nitws; got ", kinds);
  const auto wanted = static_cast<int64_t>(kinds.size()) - std::count(kinds.begin(), kinds.end(), '-');
  MA_REQUIRE(out.ndim() == 2 && out.shape(0) == wanted, "out must have the shape [", wanted, ", rows]");
  const int64_t rows = out.shape(1);
  std::vector<PlainColumn> columns;
  int64_t* values = out.mutable_data();
  for (const char kind : kinds) {
    columns.push_back({static_cast<CellKind>(kind), values});
    if (kind != '-') values += rows;
  }
  const auto text = static_cast<std::string_view>(block);
  bool is_plain;
  {
    py::gil_scoped_release released;
    is_plain = parse_plain_rows(text, rows, separator, columns);
  }
  if (!is_plain) return py::none();
  py::list extras;
  for (const PlainColumn& column : columns) {
    if (column.kind == CellKind::kWord) {
      extras.append(column.words);
    } else if (column.kind == CellKind::kText) {
      extras.append(py::bytes(column.text));
    } else if (column.has_odd_numbers) {
      extras.append(py::none());
    } else if (column.kind != CellKind::kSkipped) {
      extras.append(column.has_blanks);
    }
  }
  return std::move(extras);
}

}  // namespace

void bind_plain_rows(py::module_& module) {
  using namespace py::literals;
  module.def("_parse_plain_rows", &parse, "block"_a, "separator"_a, "kinds"_a, "out"_a.noconvert());
}

}  // namespace ma_core::bindings
