#include "ops/attention.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "cpu/attention.hpp"
#include "cuda/attention.hpp"

namespace ma_core {
namespace {

void check_kind(const char* name, const View& view, DType dtype, const View& q) {
  MA_REQUIRE(view.device == q.device && (q.device == Device::CPU || view.device_index == q.device_index),
             name, " is on ", view.device_text(), ", but q is on ", q.device_text());
  MA_REQUIRE(view.dtype == dtype, name, " must be ", name_of(dtype), ", not ", name_of(view.dtype));
  MA_REQUIRE(view.data || view.size() == 0, name, " has no memory");
}

void check(const char* name, const View& view, DType dtype, std::initializer_list<int64_t> shape,
           const View& q) {
  MA_REQUIRE(
      view.rank == static_cast<int>(shape.size()) && std::equal(shape.begin(), shape.end(), view.shape), name,
      " must have shape ", View::dense(nullptr, dtype, shape).shape_text(), ", not ", view.shape_text());
  check_kind(name, view, dtype, q);
}

void check_dense(const char* name, const View& view, DType dtype, std::initializer_list<int64_t> shape,
                 const View& q) {
  check(name, view, dtype, shape, q);
  MA_REQUIRE(view.is_dense(), name, " must be contiguous");
}

void check_heads(const char* name, const View& view, const View& q) {
  MA_REQUIRE(view.rank == 4, name, " must have shape [batch, seq, heads, dim], not ", view.shape_text());
  check_kind(name, view, q.dtype, q);
  MA_REQUIRE(view.shape[0] <= kMaxSequence && view.shape[1] <= kMaxSequence && view.shape[2] <= kMaxSequence,
             name, " has shape ", view.shape_text(), "; the limit for an axis is ", kMaxSequence);
  MA_REQUIRE(view.shape[2] >= 1, name, " has no heads");
  MA_REQUIRE(view.shape[3] >= 1 && view.shape[3] <= kMaxHeadDim, name, " has head dim ", view.shape[3],
             "; it must be from 1 to ", kMaxHeadDim);
}

PerKey per_key(const char* name, const View& view, const AttentionProblem& p) {
  if (!view.given()) return {};
  const bool batched = view.rank == 2 && (view.shape[0] == p.batch || view.shape[0] == 1);
  MA_REQUIRE((view.rank == 1 || batched) && view.shape[view.rank - 1] == p.keys, name, " must have shape [",
             p.batch, ", ", p.keys, "] or [", p.keys, "], one value for each key, not ", view.shape_text());
  check_kind(name, view, DType::Int64, p.q);
  MA_REQUIRE(p.queries <= p.keys, name, " describe the keys, so q (", p.queries,
             ") cannot be longer than k (", p.keys, ")");
  return {static_cast<const int64_t*>(view.data), batched && view.shape[0] > 1 ? view.stride[0] : 0,
          view.stride[view.rank - 1]};
}

AttentionProblem checked(const Pattern& pattern, const AttentionInputs& in, const AttentionOutputs& outputs) {
  const View& q = in.q;
  check_heads("q", q, q);
  check_heads("k", in.k, q);
  check_heads("v", in.v, q);
  MA_REQUIRE(q.dtype <= DType::Float16, "q must be floating point, not ", name_of(q.dtype));
  MA_REQUIRE(q.device == Device::CPU || q.device == Device::CUDA, "q is on ", q.device_text(),
             ", which the engine does not serve");

  AttentionProblem p{};
  static_cast<AttentionInputs&>(p) = in;
  p.pattern = &pattern;
  p.batch = q.shape[0], p.queries = q.shape[1], p.heads = q.shape[2], p.dim = q.shape[3];
  p.keys = in.k.shape[1], p.kv_heads = in.k.shape[2], p.value_dim = in.v.shape[3];
  check("k", in.k, q.dtype, {p.batch, p.keys, p.kv_heads, p.dim}, q);
  check("v", in.v, q.dtype, {p.batch, p.keys, p.kv_heads, p.value_dim}, q);
  MA_REQUIRE(p.heads % p.kv_heads == 0, "k has ", p.kv_heads, " heads, which does not divide q's ", p.heads);

  p.key_times = per_key("times", in.times, p);
  p.key_segments = per_key("segments", in.segments, p);
  const DType working = working_dtype(q.dtype);
  if (in.slopes.given()) check_dense("slopes", in.slopes, working, {p.heads}, q);
  if (in.decay.given()) check_dense("decay", in.decay, working, {p.heads}, q);
  MA_REQUIRE(in.times.given() || !in.decay.given(), "decay needs times");
  MA_REQUIRE(in.times.given() || !pattern.needs_times(), "a TimeWindow pattern needs times");
  MA_REQUIRE(in.scale >= 0 && std::isfinite(in.scale), "scale must be positive and finite, not ", in.scale);
  if (in.scale == 0) p.scale = 1 / std::sqrt(p.dim);

  check_dense("out", outputs.out, q.dtype, {p.batch, p.queries, p.heads, p.value_dim}, q);
  if (outputs.lse.given()) check_dense("lse", outputs.lse, working, {p.batch, p.heads, p.queries}, q);
  return p;
}

}  // namespace

void attention_forward(const Pattern& pattern, const AttentionInputs& inputs, const AttentionOutputs& outputs,
                       const Execution& execution) {
  const AttentionProblem p = checked(pattern, inputs, outputs);
  if (p.q.device == Device::CPU) return cpu::attention_forward(p, outputs, execution.threads);
  cuda::attention_forward(p, outputs, execution);
}

void attention_backward(const Pattern& pattern, const AttentionInputs& inputs,
                        const AttentionOutputs& outputs, const View& grad_out,
                        const AttentionGradients& gradients, const Execution& execution) {
  const AttentionProblem p = checked(pattern, inputs, outputs);
  const View& q = p.q;
  MA_REQUIRE(outputs.lse.given(), "the backward pass needs the lse of the forward pass");
  check("grad_out", grad_out, q.dtype, {p.batch, p.queries, p.heads, p.value_dim}, q);
  check_dense("q's gradient", gradients.q, q.dtype, {p.batch, p.queries, p.heads, p.dim}, q);
  check_dense("k's gradient", gradients.k, q.dtype, {p.batch, p.keys, p.kv_heads, p.dim}, q);
  check_dense("v's gradient", gradients.v, q.dtype, {p.batch, p.keys, p.kv_heads, p.value_dim}, q);
  const auto check_bias = [&](const char* name, const View& gradient, const View& bias) {
    if (!gradient.given()) return;
    MA_REQUIRE(bias.given(), name, " was asked for without its input");
    check_dense(name, gradient, working_dtype(q.dtype), {p.heads}, q);
  };
  check_bias("slopes' gradient", gradients.slopes, p.slopes);
  check_bias("decay's gradient", gradients.decay, p.decay);
  if (q.device == Device::CPU)
    return cpu::attention_backward(p, outputs, grad_out, gradients, execution.threads);
  cuda::attention_backward(p, outputs, grad_out, gradients, execution);
}

}  // namespace ma_core
