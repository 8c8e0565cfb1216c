// The arguments of one attention call, as the back ends receive them after they were checked.
#pragma once

#include "core/pattern.hpp"
#include "core/view.hpp"

namespace ma_core {

constexpr int kMaxHeadDim = 256;

// The score of query i and key j is scale * q.k - slopes[h] * |i - j| - decay[h] * |t_i - t_j| / 1e9.
struct AttentionInputs {
  View q, k, v;        // [batch, seq, heads, dim], with any strides
  View times;          // optional, int64 nanoseconds of the keys: [batch, keys] or [keys]
  View segments;       // optional, int64, likewise
  View slopes, decay;  // optional, [heads], dense, in the working dtype
  double scale = 0;    // positive, or 0 for dim^-1/2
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
};

// The dtype of sums and statistics.
inline DType working_dtype(DType dtype) { return dtype == DType::Float64 ? dtype : DType::Float32; }

// One value for each key, for each batch item or shared by all.
struct PerKey {
  const int64_t* data;
  int64_t batch_stride, stride;

  MA_INLINE const int64_t* of(int batch) const { return data + batch * batch_stride; }
  MA_INLINE bool varies() const { return data && batch_stride != 0; }
};

struct AttentionProblem : AttentionInputs {
  const Pattern* pattern;
  int batch, queries, keys, heads, kv_heads, dim, value_dim;
  PerKey key_times, key_segments;
};

}  // namespace ma_core
