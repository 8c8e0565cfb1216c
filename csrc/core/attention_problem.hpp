// The arguments of one attention call, as the back ends receive them after they were checked.
#pragma once

#include "core/pattern.hpp"
#include "core/view.hpp"

namespace ma_core {

constexpr int kMaxHeadDim = 256;

// The score of query i and key j is cap(scale * q.k) - slopes[h] * |i - j| - decay[h] * |t_i - t_j| / 1e9,
// where cap(x) is softcap * tanh(x / softcap), or x.
struct AttentionInputs {
  View q, k, v;        // [batch, seq, heads, dim], with any strides
  View times;          // optional, int64 nanoseconds of the keys: [batch, keys] or [keys]
  View segments;       // optional, int64, likewise
  View slopes, decay;  // optional, [heads], dense, in the working dtype
  View key_mask = {};  // optional, uint8, shaped like times: a key with 0 is never seen
  // Optional, int64, [batch, queries] or [queries]. Each query stands at the last key that is no later.
  View query_times = {};
  View seed = {};      // int64, [1]; given if and only if there is dropout
  double scale = 0;    // positive, or 0 for dim^-1/2
  double softcap = 0;  // positive, or 0 for none
  double dropout = 0;  // the share of the weights that is dropped
};

struct AttentionOutputs {
  View out;  // [batch, queries, heads, v's dim], dense
  // [batch, heads, queries], dense, in the working dtype: each row's log-sum-exp divided by the scale, or
  // +infinity where it sees no key. The forward pass may leave it out; the backward pass needs it.
  View lse;
};

// Dense, and shaped like what they belong to. Every element is written.
struct AttentionGradients {
  View q, k, v;
  View slopes, decay;  // optional
  View lse = {};       // optional, and read: the gradient of the outputs' lse
};

// The dtype of sums and statistics.
inline DType working_dtype(DType dtype) { return dtype == DType::Float64 ? dtype : DType::Float32; }

// One value for each key or query, for each batch item or shared by all.
template <class T>
struct PerTick {
  const T* data;
  int64_t batch_stride, stride;

  MA_INLINE const T* of(int batch) const { return data + batch * batch_stride; }
  MA_INLINE T at(int batch, int tick) const { return of(batch)[tick * stride]; }
  MA_INLINE bool varies() const { return data && batch_stride != 0; }
};

struct AttentionProblem : AttentionInputs {
  const Pattern* pattern;
  int batch, queries, keys, heads, kv_heads, dim, value_dim;
  int keys_left_out;  // the caller's keys before these, which no query can see
  PerTick<int64_t> key_times, key_segments, query_clock;
  PerTick<uint8_t> key_shown;

  // The plan in which queries own the rows or, if `transposed`, keys do.
  Lowered lower(bool transposed) const {
    if (!query_clock.data) return pattern->lower(queries, keys, transposed);
    // Queries of one residue class are no longer evenly spaced, so all terms go in one pass.
    Lowered lowered = pattern->lower(keys, keys, transposed);
    Plan& plan = lowered.plan;
    (transposed ? plan.others : plan.owners) = {0, queries};
    lowered.passes = {{0, plan.term_count, 1}};
    for (int t = 0; t < plan.term_count; ++t)
      plan.terms[t].overlaps |= plan.terms[t].stride > 1 ? kOffLattice : 0;
    return lowered;
  }
};

}  // namespace ma_core
