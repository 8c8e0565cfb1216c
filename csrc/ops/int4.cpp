#include "ops/int4.hpp"

#include <algorithm>
#include <vector>

#include "core/error.hpp"
#include "cpu/int4.hpp"
#include "cuda/int4.hpp"

namespace ma_core {
namespace {

constexpr int64_t kLongestAxis = 1 << 28;

void check_place(const char* name, const View& view, const View& x) {
  MA_REQUIRE(view.device == x.device && (x.device == Device::CPU || view.device_index == x.device_index),
             name, " is on ", view.device_text(), ", but x is on ", x.device_text());
  MA_REQUIRE(view.is_dense(), name, " must be contiguous");
  MA_REQUIRE(view.data || view.size() == 0, name, " has no memory");
  for (int axis = 0; axis < view.rank; ++axis) {
    MA_REQUIRE(view.shape[axis] <= kLongestAxis, name, " has shape ", view.shape_text(),
               "; the limit for an axis is ", kLongestAxis);
  }
}

// For what holds a value for each row of `packed`, or with `groups` several.
const float* per_row(const char* name, const View& view, const View& packed, int64_t groups, const View& x) {
  const int axes = packed.rank - 1;
  MA_REQUIRE((view.rank == axes || view.rank == axes + 1) &&
                 std::equal(packed.shape, packed.shape + axes, view.shape) &&
                 (view.rank == axes ? 1 : view.shape[axes]) == groups,
             name, " has shape ", view.shape_text(), ", but must hold ", groups,
             " for each row of packed_weights ", packed.shape_text());
  MA_REQUIRE(view.dtype == DType::Float32, name, " must be float32, not ", name_of(view.dtype));
  check_place(name, view, x);
  return static_cast<const float*>(view.data);
}

Integers per_expert(const char* name, const View& view, int64_t experts, const View& x) {
  MA_REQUIRE(view.rank == 1 && view.shape[0] == experts, name, " must have shape [", experts,
             "], one number for each expert, not ", view.shape_text());
  MA_REQUIRE(view.dtype == DType::Int32 || view.dtype == DType::Int64, name, " must be int32 or int64, not ",
             name_of(view.dtype));
  check_place(name, view, x);
  return {view.data, view.dtype == DType::Int64};
}

Int4Weights checked_weights(const Int4Operands& in, const View& x) {
  const View& packed = in.packed;
  const bool experts = in.counts.given() || in.offsets.given();
  MA_REQUIRE(packed.rank == 2 + experts && packed.size() > 0, "packed_weights must have shape [",
             experts ? "experts, " : "", "outputs, width / 2], none of them 0, not ", packed.shape_text());
  MA_REQUIRE(packed.dtype == DType::UInt8, "packed_weights must be uint8, not ", name_of(packed.dtype));
  check_place("packed_weights", packed, x);
  const int64_t width = 2 * packed.shape[1 + experts];
  const int64_t groups = in.scales.rank == packed.rank ? in.scales.shape[1 + experts] : 1;
  MA_REQUIRE(groups == 1 || width == 32 * groups || width == 64 * groups || width == 128 * groups,
             "scales has ", groups, " groups for a width of ", width, "; a group has 32, 64 or 128 columns");
  return {static_cast<const uint8_t*>(packed.data),
          per_row("scales", in.scales, packed, groups, x),
          per_row("zero_points", in.zero_points, packed, groups, x),
          in.bias.given() ? per_row("bias", in.bias, packed, 1, x) : nullptr,
          static_cast<int>(experts ? packed.shape[0] : 1),
          static_cast<int>(packed.shape[experts]),
          static_cast<int>(width),
          static_cast<int>(groups)};
}

}  // namespace

void check_expert_runs(const View& counts, const View& offsets, int64_t rows) {
  const int64_t experts = counts.rank > 0 ? counts.shape[0] : 0;
  const Integers sizes = per_expert("tokens_per_expert", counts, experts, View{});
  const Integers starts = per_expert("input_offsets", offsets, experts, View{});
  std::vector<std::pair<int64_t, int64_t>> order;
  for (int64_t expert = 0; expert < experts; ++expert) {
    const int64_t count = cpu::read(sizes, expert), first = cpu::read(starts, expert);
    MA_REQUIRE(count >= 0 && first >= 0 && first <= rows && count <= rows - first, "expert ", expert,
               " has tokens_per_expert ", count, " and input_offsets ", first, ", which do not fit ", rows,
               " tokens");
    if (count > 0) order.emplace_back(first, expert);
  }
  std::sort(order.begin(), order.end());
  int64_t covered = 0;
  for (const auto& [first, expert] : order) {
    MA_REQUIRE(first >= covered, "input_offsets give token ", first, " to expert ", expert,
               " and to another");
    if (first > covered) break;
    covered += cpu::read(sizes, expert);
  }
  MA_REQUIRE(covered == rows, "tokens_per_expert and input_offsets give token ", covered, " of ", rows,
             " to no expert");
}

std::string int4_product(const View& x, const Int4Operands& in, bool transposed, const View& out,
                         const Execution& execution, const std::string& kernel) {
  MA_REQUIRE(x.device == Device::CPU || x.device == Device::CUDA, "x is on ", x.device_text(),
             ", which the engine does not serve");
  MA_REQUIRE(x.dtype == DType::Float32 || x.dtype == DType::BFloat16 || x.dtype == DType::Float16,
             "x must be float32, bfloat16 or float16, not ", name_of(x.dtype));
  Int4Problem p{checked_weights(in, x), x.data, out.data, x.dtype, 0, transposed, {}, {}};
  const int from = transposed ? p.outputs : p.width, to = transposed ? p.width : p.outputs;
  MA_REQUIRE(x.rank == 2 && x.shape[1] == from, "x must have shape [rows, ", from, "], not ", x.shape_text());
  check_place("x", x, x);
  p.rows = x.shape[0];
  MA_REQUIRE(out.rank == 2 && out.shape[0] == p.rows && out.shape[1] == to && out.dtype == x.dtype,
             "out must be ", name_of(x.dtype), " of shape [", p.rows, ", ", to, "]");
  check_place("out", out, x);
  MA_REQUIRE(!(transposed && p.bias), "a transposed product takes no bias");
  if (in.packed.rank == 3) {
    p.counts = per_expert("tokens_per_expert", in.counts, p.experts, x);
    p.offsets = per_expert("input_offsets", in.offsets, p.experts, x);
  }
  if (x.device == Device::CUDA) return cuda::int4_product(p, x.device_index, execution, kernel);
  MA_REQUIRE(kernel.empty(), "the CPU has no kernel named '", kernel, "'");
  if (p.counts.data) check_expert_runs(in.counts, in.offsets, p.rows);
  return cpu::int4_product(p, execution.threads);
}

}  // namespace ma_core
