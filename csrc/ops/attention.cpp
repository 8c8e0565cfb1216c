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

template <class T>
PerTick<T> per_tick(const char* name, const View& view, const AttentionProblem& p, bool of_keys = true) {
  if (!view.given()) return {};
  const int count = of_keys ? p.keys : p.queries;
  const bool batched = view.rank == 2 && (view.shape[0] == p.batch || view.shape[0] == 1);
  MA_REQUIRE((view.rank == 1 || batched) && view.shape[view.rank - 1] == count, name, " must have shape [",
             p.batch, ", ", count, "] or [", count, "], one value for each ", of_keys ? "key" : "query",
             ", not ", view.shape_text());
  check_kind(name, view, sizeof(T) == 1 ? DType::UInt8 : DType::Int64, p.q);
  MA_REQUIRE(sizeof(T) == 1 || p.query_times.given() || p.queries <= p.keys, name,
             " describe the keys, so q (", p.queries, ") cannot be longer than k (", p.keys, ")");
  return {view.size() ? static_cast<const T*>(view.data) : nullptr,
          batched && view.shape[0] > 1 ? view.stride[0] : 0, view.stride[view.rank - 1]};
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

  p.key_times = per_tick<int64_t>("times", in.times, p);
  p.key_segments = per_tick<int64_t>("segments", in.segments, p);
  p.key_shown = per_tick<uint8_t>("key_mask", in.key_mask, p);
  p.query_clock = per_tick<int64_t>("query_times", in.query_times, p, false);
  MA_REQUIRE(in.times.given() || !in.query_times.given(), "query_times needs times");
  MA_REQUIRE(in.softcap >= 0 && std::isfinite(in.softcap), "softcap must be positive and finite, not ",
             in.softcap);
  MA_REQUIRE(in.dropout >= 0 && in.dropout < 1, "dropout must be at least 0 and below 1, not ", in.dropout);
  MA_REQUIRE(in.seed.given() == (in.dropout > 0), "dropout and seed must be given together");
  if (in.seed.given()) check("seed", in.seed, DType::Int64, {1}, q);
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

// The first key that a query of a plan of bands and time windows can see, or 0. A time window is followed
// only on the CPU, where times can be read.
int first_key_in_reach(const AttentionProblem& p) {
  const Lowered lowered = p.lower(false);
  const int first_query = p.keys - p.queries;
  int first = first_query;
  for (int t = 0; t < lowered.plan.term_count; ++t) {
    const Term& term = lowered.plan.terms[t];
    if (term.kind != Kind::Band && (term.kind != Kind::Since || p.q.device != Device::CPU)) return 0;
    if (term.kind == Kind::Band) first = lesser(first, first_query + term.low);
  }
  for (int b = 0; lowered.span >= 0 && b < p.batch; ++b) {
    const uint64_t now = p.key_times.at(b, first_query);
    int key = first_query;
    while (key > 0 && now - p.key_times.at(b, key - 1) <= static_cast<uint64_t>(lowered.span)) --key;
    first = lesser(first, key - 1);  // so that times which go back here are still refused
  }
  return greater(first, 0);
}

// The tables of times, segments and masks take a step for each key, so a few queries at the end of a long
// cache leave out the keys that they cannot reach.
void leave_out_early_keys(AttentionProblem& p) {
  const bool tabled = p.key_times.data || p.key_segments.data || p.key_shown.data;
  if (!tabled || p.queries == 0 || p.queries >= p.keys || p.query_clock.data || p.seed.given()) return;
  const int count = p.keys_left_out = first_key_in_reach(p);
  p.keys -= count;
  for (View* view : {&p.k, &p.v}) {
    view->data = static_cast<char*>(view->data) + count * view->stride[1] * size_of(view->dtype);
    view->shape[1] = p.keys;
  }
  const auto skip = [&](auto& ticks) { ticks.data += ticks.data ? count * ticks.stride : 0; };
  skip(p.key_times), skip(p.key_segments), skip(p.key_shown);
}

}  // namespace

void attention_forward(const Pattern& pattern, const AttentionInputs& inputs, const AttentionOutputs& outputs,
                       const Execution& execution) {
  AttentionProblem p = checked(pattern, inputs, outputs);
  leave_out_early_keys(p);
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
  if (gradients.lse.given())
    check_dense("lse's gradient", gradients.lse, working_dtype(q.dtype), {p.batch, p.heads, p.queries}, q);
  if (q.device == Device::CPU)
    return cpu::attention_backward(p, outputs, grad_out, gradients, execution.threads);
  cuda::attention_backward(p, outputs, grad_out, gradients, execution);
}

}  // namespace ma_core
