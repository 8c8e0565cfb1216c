// Products with four-bit weights, as ma_transformer calls them.
#include "ops/int4.hpp"

#include "bindings/dlpack.hpp"

namespace py = pybind11;

namespace ma_core::bindings {
namespace {

using Capsule = py::handle;

std::string product(Capsule x, Capsule packed, Capsule scales, Capsule zero_points, Capsule bias,
                    Capsule counts, Capsule offsets, bool transposed, Capsule out, int threads,
                    uintptr_t stream, const std::string& kernel) {
  const View from = borrow("x", x), to = borrow("out", out);
  const Int4Operands operands{borrow("packed_weights", packed),    borrow("scales", scales),
                              borrow("zero_points", zero_points),  borrow("bias", bias),
                              borrow("tokens_per_expert", counts), borrow("input_offsets", offsets)};
  const py::gil_scoped_release no_gil;
  return int4_product(from, operands, transposed, to, {threads, reinterpret_cast<void*>(stream), nullptr},
                      kernel);
}

}  // namespace

void bind_int4(py::module_& module) {
  module.def("_int4_product", &product);
  module.def("_check_expert_runs", [](Capsule counts, Capsule offsets, int64_t rows) {
    check_expert_runs(borrow("tokens_per_expert", counts), borrow("input_offsets", offsets), rows);
  });
}

}  // namespace ma_core::bindings
