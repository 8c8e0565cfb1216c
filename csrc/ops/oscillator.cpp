#include "ops/oscillator.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "cpu/oscillator.hpp"
#include "cuda/oscillator.hpp"

namespace ma_core {
namespace {

void check(const char* name, const View& view, DType dtype, std::initializer_list<int64_t> shape,
           const View& out) {
  MA_REQUIRE(
      view.rank == static_cast<int>(shape.size()) && std::equal(shape.begin(), shape.end(), view.shape), name,
      " must have shape ", View::dense(nullptr, dtype, shape).shape_text(), ", not ", view.shape_text());
  MA_REQUIRE(
      view.device == out.device && (out.device == Device::CPU || view.device_index == out.device_index), name,
      " is on ", view.device_text(), ", but out is on ", out.device_text());
  MA_REQUIRE(view.dtype == dtype, name, " must be ", name_of(dtype), ", not ", name_of(view.dtype));
  MA_REQUIRE(view.data || view.size() == 0, name, " has no memory");
}

void check_pairs(const char* name, const View& view) {
  const auto steps_by = [&](int axis, int64_t stride) {
    return view.shape[axis] == 1 || view.stride[axis] == stride;
  };
  const auto even = [&](int axis) { return view.shape[axis] == 1 || view.stride[axis] % 2 == 0; };
  if (view.size() == 0) return;
  MA_REQUIRE(steps_by(3, 1) && steps_by(2, 2), name, " must be contiguous along its modes");
  MA_REQUIRE(
      view.device == Device::CPU || (reinterpret_cast<uintptr_t>(view.data) % 8 == 0 && even(0) && even(1)),
      name, " must be aligned as complex numbers are");
}

void check_signal(const char* name, const View& view, const Oscillators& p) {
  check(name, view, p.out.dtype, {p.steps(), p.batch(), p.modes(), 2}, p.out);
  check_pairs(name, view);
}

void check_state(const char* name, const View& view, const Oscillators& p) {
  if (!view.given()) return;
  check(name, view, p.out.dtype, {2, p.batch(), p.modes(), 2}, p.out);
  MA_REQUIRE(view.is_dense(), name, " must be contiguous");
  check_pairs(name, view);
}

void check_per_mode(const char* name, const View& view, const Oscillators& p) {
  check(name, view, p.out.dtype, {p.modes()}, p.out);
  MA_REQUIRE(view.is_dense(), name, " must be contiguous");
}

void check_problem(const Oscillators& p) {
  const View& out = p.out;
  MA_REQUIRE(out.rank == 4, "out must have shape [steps, batch, modes, 2], not ", out.shape_text());
  MA_REQUIRE(out.device == Device::CPU || out.device == Device::CUDA, "out is on ", out.device_text(),
             ", which the engine does not serve");
  MA_REQUIRE(out.dtype == DType::Float32 || (out.dtype == DType::Float64 && out.device == Device::CPU),
             "out must be float32, or float64 on the CPU, not ", name_of(out.dtype));
  MA_REQUIRE(std::max({out.shape[0], out.shape[1], out.shape[2]}) <= kMaxSequence &&
                 out.shape[1] * out.shape[2] <= kMaxSequence,
             "out has shape ", out.shape_text(), "; the limit for steps, and for batch times modes, is ",
             kMaxSequence);
  MA_REQUIRE(p.steps() > 0 && p.batch() > 0 && p.modes() > 0, "out has shape ", out.shape_text(),
             ", which is empty");
  check_signal("out", out, p);
  check_per_mode("a", p.a, p);
  check_per_mode("g", p.g, p);
  check_per_mode("h", p.h, p);
  if (p.resets.given()) check("resets", p.resets, DType::UInt8, {p.steps(), p.batch()}, out);
  check_state("initial", p.initial, p);
  check_state("last", p.last, p);
}

}  // namespace

void oscillator_forward(const Oscillators& p, const View& input, const Execution& execution) {
  check_problem(p);
  check_signal("input", input, p);
  if (p.out.device == Device::CPU) return cpu::oscillator_forward(p, input, execution.threads);
  cuda::oscillator_forward(p, input, execution);
}

void oscillator_backward(const Oscillators& p, const OscillatorGradients& d, const Execution& execution) {
  check_problem(p);
  check_signal("out's gradient", d.out, p);
  check_signal("input's gradient", d.input, p);
  check_per_mode("a's gradient", d.a, p);
  check_per_mode("g's gradient", d.g, p);
  check_per_mode("h's gradient", d.h, p);
  check_state("last's gradient", d.last, p);
  check_state("initial's gradient", d.initial, p);
  MA_REQUIRE(p.last.given() || !d.last.given(), "last's gradient needs the last state of the forward pass");
  MA_REQUIRE(p.initial.given() == d.initial.given(), "initial and its gradient must be given together");
  if (p.out.device == Device::CPU) return cpu::oscillator_backward(p, d, execution.threads);
  cuda::oscillator_backward(p, d, execution);
}

}  // namespace ma_core
