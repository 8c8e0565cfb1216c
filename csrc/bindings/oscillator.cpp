// The scan of D-LinOSS as ma_transformer calls it.
#include "ops/oscillator.hpp"

#include "bindings/dlpack.hpp"
#include "bindings/execution.hpp"
#include "core/error.hpp"

namespace py = pybind11;

namespace ma_core::bindings {
namespace {

using Capsule = py::handle;

Oscillators borrow_problem(int variant, Capsule a, Capsule g, Capsule h, Capsule resets, Capsule initial,
                           Capsule out, Capsule last) {
  MA_REQUIRE(variant >= 0 && variant <= static_cast<int>(Variant::Ex), "there is no variant ", variant);
  return {static_cast<Variant>(variant),
          borrow("a", a),
          borrow("g", g),
          borrow("h", h),
          borrow("resets", resets),
          borrow("initial", initial),
          borrow("out", out),
          borrow("last", last)};
}

void forward(int variant, Capsule a, Capsule g, Capsule h, Capsule resets, Capsule initial, Capsule out,
             Capsule last, Capsule input, int threads, uintptr_t stream, py::handle workspace) {
  const Oscillators problem = borrow_problem(variant, a, g, h, resets, initial, out, last);
  const View signal = borrow("input", input);
  const Execution execution = execution_of(threads, stream, workspace);
  const py::gil_scoped_release no_gil;
  oscillator_forward(problem, signal, execution);
}

void backward(int variant, Capsule a, Capsule g, Capsule h, Capsule resets, Capsule initial, Capsule out,
              Capsule last, Capsule dout, Capsule dlast, Capsule dinput, Capsule da, Capsule dg, Capsule dh,
              Capsule dinitial, int threads, uintptr_t stream, py::handle workspace) {
  const Oscillators problem = borrow_problem(variant, a, g, h, resets, initial, out, last);
  const OscillatorGradients gradients{
      borrow("dout", dout), borrow("dlast", dlast), borrow("dinput", dinput),    borrow("da", da),
      borrow("dg", dg),     borrow("dh", dh),       borrow("dinitial", dinitial)};
  const Execution execution = execution_of(threads, stream, workspace);
  const py::gil_scoped_release no_gil;
  oscillator_backward(problem, gradients, execution);
}

}  // namespace

void bind_oscillator(py::module_& module) {
  module.def("_oscillator_forward", &forward);
  module.def("_oscillator_backward", &backward);
}

}  // namespace ma_core::bindings
