// The attention operator as ma_transformer calls it. Names with a leading underscore are not public.
#include "ops/attention.hpp"

#include <string_view>

#include "bindings/dlpack.hpp"
#include "bindings/execution.hpp"
#include "core/error.hpp"

namespace py = pybind11;

namespace ma_core::bindings {
namespace {

using Capsule = py::handle;

AttentionInputs borrow_inputs(const py::tuple& tensors, const py::tuple& numbers) {
  MA_REQUIRE(tensors.size() == 10 && numbers.size() == 3, "attention takes 10 tensors and 3 numbers");
  const auto tensor = [&](const char* name, int n) {
    return borrow(name, PyTuple_GET_ITEM(tensors.ptr(), n));
  };
  const auto number = [&](int n) { return py::handle(PyTuple_GET_ITEM(numbers.ptr(), n)).cast<double>(); };
  return {tensor("q", 0),
          tensor("k", 1),
          tensor("v", 2),
          tensor("times", 3),
          tensor("segments", 4),
          tensor("slopes", 5),
          tensor("decay", 6),
          tensor("key_mask", 7),
          tensor("query_times", 8),
          tensor("seed", 9),
          number(0),
          number(1),
          number(2)};
}

void forward(const Pattern& pattern, const py::tuple& tensors, const py::tuple& numbers, Capsule out,
             Capsule lse, int threads, uintptr_t stream, py::handle workspace) {
  const AttentionInputs inputs = borrow_inputs(tensors, numbers);
  const AttentionOutputs outputs{borrow("out", out), borrow("lse", lse)};
  const Execution execution = execution_of(threads, stream, workspace);
  const py::gil_scoped_release no_gil;
  attention_forward(pattern, inputs, outputs, execution);
}

void backward(const Pattern& pattern, const py::tuple& tensors, const py::tuple& numbers, Capsule out,
              Capsule lse, Capsule grad_out, Capsule grad_lse, Capsule dq, Capsule dk, Capsule dv,
              Capsule dslopes, Capsule ddecay, int threads, uintptr_t stream, py::handle workspace) {
  const AttentionInputs inputs = borrow_inputs(tensors, numbers);
  const AttentionOutputs outputs{borrow("out", out), borrow("lse", lse)};
  const View upstream = borrow("grad_out", grad_out);
  const AttentionGradients gradients{borrow("dq", dq),         borrow("dk", dk),
                                     borrow("dv", dv),         borrow("dslopes", dslopes),
                                     borrow("ddecay", ddecay), borrow("grad_lse", grad_lse)};
  const Execution execution = execution_of(threads, stream, workspace);
  const py::gil_scoped_release no_gil;
  attention_backward(pattern, inputs, outputs, upstream, gradients, execution);
}

Pattern block_layout(int64_t block, int32_t blocks, const py::bytes& layout) {
  const std::string_view flags = layout;
  MA_REQUIRE(static_cast<int64_t>(flags.size()) == int64_t{blocks} * blocks, "layout has ", flags.size(),
             " entries, not ", blocks, " x ", blocks);
  return Pattern::block_layout(block, blocks, reinterpret_cast<const uint8_t*>(flags.data()));
}

}  // namespace

void bind_attention(py::module_& module) {
  py::class_<Pattern>(module, "_Pattern")
      .def_static("dense", &Pattern::dense)
      .def_static("causal", &Pattern::causal)
      .def_static("window", &Pattern::window)
      .def_static("dilated", &Pattern::dilated)
      .def_static("time_window", &Pattern::time_window)
      .def_static("global_", &Pattern::global)
      .def_static("clusters", &Pattern::clusters)
      .def_static("near_blocks", &Pattern::near_blocks)
      .def_static("block_layout", &block_layout)
      .def_static("random_blocks", &Pattern::random_blocks)
      .def("__or__", &Pattern::operator|)
      .def("without_future", &Pattern::without_future);
  module.def("_attention_forward", &forward);
  module.def("_attention_backward", &backward);
}

}  // namespace ma_core::bindings
