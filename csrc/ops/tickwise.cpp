#include "ops/tickwise.hpp"

#include "core/plan.hpp"
#include "cpu/tickwise.hpp"
#include "cuda/training.hpp"
#include "ops/flat.hpp"

namespace ma_core {
namespace {

void check(const char* name, const View& view, DType dtype, int64_t rows, int64_t columns, const View& h) {
  MA_REQUIRE(view.rank >= 1 && view.shape[view.rank - 1] == columns && view.size() == rows * columns, name,
             " must have ", rows, " rows of ", columns, " columns, not shape ", view.shape_text());
  check_flat(name, view, dtype, rows * columns, h);
}

void check_ticks(const char* name, const View& view, DType dtype, int columns, const Tickwise& p) {
  check(name, view, dtype, p.rows, columns, p.h_out);
  if (view.device == Device::CPU || columns % 32 != 0) return;
  MA_REQUIRE(reinterpret_cast<uintptr_t>(view.data) % 16 == 0, name, " must be aligned to 16 bytes");
}

// The dtype that x or y may have, nearest to the one that it has.
DType allowed_dtype(const View& view) {
  const bool narrow = view.device == Device::CUDA && view.dtype == DType::BFloat16;
  return narrow ? DType::BFloat16 : DType::Float32;
}

void check_layer(const char* name, const Affine& layer, int outputs, int inputs, const Tickwise& p) {
  if (outputs == 0 || inputs == 0) {
    MA_REQUIRE(!layer.weight.given() && !layer.bias.given(), name, " must be left out, or not be empty");
    return;
  }
  check(name, layer.weight, DType::Float32, outputs, inputs, p.h_out);
  check(name, layer.bias, DType::Float32, 1, outputs, p.h_out);
}

void check_layers(const Affine& entry, const Affine& up, const Affine& down, const Affine& exit,
                  const Tickwise& p) {
  check_layer("entry", entry, p.width, p.inputs, p);
  check_layer("up", up, p.hidden, p.width, p);
  check_layer("down", down, p.width, p.hidden, p);
  check_layer("exit", exit, p.parts * p.outputs, p.width, p);
}

int side(const char* name, const View& weight, int axis) {
  if (!weight.given()) return 0;
  MA_REQUIRE(weight.rank == 2 && weight.size() <= kMaxSequence, name, " has a weight of shape ",
             weight.shape_text(), "; it must be a matrix of at most ", kMaxSequence, " numbers");
  return weight.shape[axis];
}

void check_saved(const Tickwise& p) {
  check("saved", p.saved, DType::UInt8, 1, tickwise_saved_bytes(p), p.h_out);
  MA_REQUIRE(reinterpret_cast<uintptr_t>(p.saved.data) % 16 == 0, "saved must be aligned to 16 bytes");
}

}  // namespace

Tickwise checked_tickwise(const TickwiseArguments& arguments) {
  Tickwise p{};
  static_cast<TickwiseArguments&>(p) = arguments;
  const View& h = p.h_out;
  MA_REQUIRE(h.rank >= 1 && h.size() > 0 && h.shape[h.rank - 1] <= kMaxSequence,
             "the stream must have ticks and a width, not shape ", h.shape_text());
  p.width = h.shape[h.rank - 1], p.rows = h.size() / p.width;
  while (p.parts < kMostParts && p.y[p.parts].given()) ++p.parts;
  MA_REQUIRE(p.parts == 1 || (p.parts > 1 && p.exit.weight.given()), "y must have 1 to ", kMostParts,
             " parts, and only one without an exit");
  p.inputs = side("entry", p.entry.weight, 1), p.hidden = side("up", p.up.weight, 0);
  p.outputs = side("exit", p.exit.weight, 0) / p.parts;
  MA_REQUIRE(p.x.given() == (p.inputs > 0), "x and entry must be given together");
  MA_REQUIRE(p.x.given() || p.h.given(), "there must be x or h");

  check_layers(p.entry, p.up, p.down, p.exit, p);
  check_ticks("h_out", h, DType::Float32, p.width, p);
  if (p.h.given()) check_ticks("h", p.h, DType::Float32, p.width, p);
  if (p.x.given()) check_ticks("x", p.x, allowed_dtype(p.x), p.inputs, p);
  const int columns = p.outputs ? p.outputs : p.width;
  for (int n = 0; n < p.parts; ++n) check_ticks("y", p.y[n], allowed_dtype(p.y[0]), columns, p);
  return p;
}

size_t tickwise_saved_bytes(const Tickwise& p) {
  return p.h_out.device == Device::CPU ? cpu::tickwise_saved_bytes(p) : cuda::tickwise_saved_bytes(p);
}

void tickwise_forward(const Tickwise& p, const Execution& execution) {
  if (p.saved.given()) check_saved(p);
  if (p.h_out.device == Device::CPU) return cpu::tickwise_forward(p, execution.threads);
  cuda::tickwise_forward(p, execution);
}

void tickwise_backward(const Tickwise& p, const TickwiseGradients& d, const Execution& execution) {
  check_saved(p);
  check_layers(d.entry, d.up, d.down, d.exit, p);
  if (d.h_out.given()) check_ticks("h_out's gradient", d.h_out, DType::Float32, p.width, p);
  if (d.h.given()) check_ticks("h's gradient", d.h, DType::Float32, p.width, p);
  if (d.x.given()) check_ticks("x's gradient", d.x, p.x.dtype, p.inputs, p);
  for (int n = 0; n < p.parts; ++n)
    check_ticks("y's gradient", d.y[n], p.y[0].dtype, p.outputs ? p.outputs : p.width, p);
  if (p.h_out.device == Device::CPU) return cpu::tickwise_backward(p, d, execution.threads);
  cuda::tickwise_backward(p, d, execution);
}

}  // namespace ma_core
