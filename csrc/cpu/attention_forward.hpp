// The CPU's forward kernel: out = softmax(scores) v for one item, with an online softmax.
//
// Queries lie across the lanes, and keys and values are broadcast. Each input row is read once into a packed
// panel that stays in the second-level cache; scores never leave the first. The maximum is subtracted before
// scaling, so that the largest weight is exactly 1 however large the scores are.
#pragma once

#include "cpu/attention_scores.hpp"

namespace ma_core::cpu::MA_ISA {

// Turns scores into weights. Returns the factor that brings earlier sums to the new maximum.
template <class T>
MA_INLINE Vec<T> soften(T* lanes, Range keys, T rate, Vec<T>& peak, Vec<T>& total) {
  constexpr int w = kWidth<T>;
  Vec<T> peaks[4] = {peak, peak, peak, peak};
  for (int key = keys.begin; key < keys.end; key += 4) {
    MA_UNROLL for (int i = 0; i < 4; ++i) peaks[i] = max(peaks[i], load(lanes + (key + i) * w));
  }
  const Vec<T> top = max(max(peaks[0], peaks[1]), max(peaks[2], peaks[3]));
  Vec<T> sums[2]{};
  for (int key = keys.begin; key < keys.end; key += 4) {
    MA_UNROLL for (int i = 0; i < 4; ++i) {
      const Vec<T> weight = exp2((load(lanes + (key + i) * w) - top) * rate);
      store(lanes + (key + i) * w, weight);
      sums[i % 2] += weight;
    }
  }
  const Vec<T> keep = exp2((peak - top) * rate);
  peak = top;
  total = total * keep + (sums[0] + sums[1]);
  return keep;
}

// This item's output, then the next one's queries and first panel.
MA_INLINE Lookahead look_ahead(const Item& item, const ForwardJob& job) {
  const AttentionProblem& p = item.p;
  const Plan& plan = item.mask.plan;
  Lookahead ahead;
  if (item.rows.empty()) return ahead;
  ahead.add(rows_of(job.out, item.batch, item.head, item.mask.lattice, item.rows, plan.owners.begin));
  if (!job.likely_next || job.likely_next->rows.empty()) return ahead;
  const Item& next = *job.likely_next;
  ahead.add(rows_of(p.q, next.batch, next.head, next.mask.lattice, next.rows, plan.owners.begin));
  Range keys = next.mask.hull(plan.terms[next.pass.first_term], 0, next.rows);
  keys.end = lesser(keys.end, keys.begin + kPanelKeys);
  if (keys.empty()) return ahead;
  const int kv_head = next.head / (p.heads / p.kv_heads);
  ahead.add(rows_of(p.k, next.batch, kv_head, next.mask.lattice, keys));
  ahead.add(rows_of(p.v, next.batch, kv_head, next.mask.lattice, keys));
  return ahead;
}

template <class T>
void forward(const Item& item, const ForwardJob& job) {
  constexpr int n = kLanes<T>, w = kWidth<T>, kChunk = 160;
  const AttentionProblem& p = item.p;
  const int dim = round_up(p.dim, w), value_dim = round_up(p.value_dim, w);
  const int rows = item.rows.end - item.rows.begin;
  T* const lse = static_cast<T*>(job.lse);

  Arena<T> arena(0, (dim + value_dim) * (kItemRows + kPanelRows + w) + kChunk * w);
  T* const scores = arena.take(kChunk * w);
  const Panel<T> staging{arena.take((dim + value_dim) * w), w};
  T* const q = arena.take(dim * kItemRows);
  T* const sums = arena.take(value_dim * kItemRows);
  const Panel<T> k{arena.take(dim * kPanelRows), kPanelRows},
      v{arena.take(value_dim * kPanelRows), kPanelRows};
  Vec<T> peak[kItemRows / n], total[kItemRows / n];

  Scores<T> source(item);
  for (int tile = 0; tile < source.tiles(); ++tile) {
    pack(source.queries(p.q, tile), staging, w);
    flip(staging.data, q + tile * dim * w, p.dim);
    for (int half = 2 * tile; half < 2 * tile + 2; ++half)
      peak[half] = splat(kLowest<T>), total[half] = Vec<T>{};
    if (job.carried) {
      pack(source.queries(*job.carried, tile), staging, w);
      flip(staging.data, sums + tile * value_dim * w, p.value_dim);
    } else {
      __builtin_memset(sums + tile * value_dim * w, 0, value_dim * w * sizeof(T));
    }
  }
  for (int row = 0; job.carried && row < rows; ++row) {
    const T earlier = lse[source.statistic(row)];
    if (earlier != kInfinity<T>) peak[row / n][row % n] = earlier, total[row / n][row % n] = 1;
  }

  const T rate = p.scale * kLog2E;
  Lookahead ahead = look_ahead(item, job);
  const auto take = [&](const typename Scores<T>::Chunk& chunk) {
    source.compute(chunk, k, q + chunk.tile * dim * w, scores, &ahead);
    Vec<T> keep[2];
    for (int half = 0; half < 2; ++half) {
      const int at = 2 * chunk.tile + half;
      keep[half] = soften(scores + half * n, chunk.extent.of(half), rate, peak[at], total[at]);
      if (p.dropout > 0)
        source.each_draw(chunk, half,
                         [&](int at, Vec<T> factor) { store(scores + at, load(scores + at) * factor); });
    }
    gather(v.from(chunk.offset), scores, p.value_dim, chunk.extent, keep, sums + chunk.tile * value_dim * w);
  };
  source.template walk<kChunk>(k, v, [](Range) {}, take, [] {});

  for (int tile = 0; tile < source.tiles(); ++tile) {
    T* const out = sums + tile * value_dim * w;
    for (int half = 0; half < 2; ++half) {
      const Vec<T> sum = total[2 * tile + half], inverse = 1 / sum;
      for (T* at = out + half * n; at < out + p.value_dim * w; at += w)
        store(at, sum == 0 ? Vec<T>{} : load(at) * inverse);
      if (!lse) continue;
      const Vec<T> result =
          sum == 0 ? splat(kInfinity<T>) : peak[2 * tile + half] + log<T>(sum) * T(1 / p.scale);
      for (int lane = 0, row = tile * w + half * n; lane < n && row < rows; ++lane, ++row)
        lse[source.statistic(row)] = result[lane];
    }
    flip(out, staging.data, p.value_dim, true);
    unpack<false>(staging, source.queries(job.out, tile));
  }
}

}  // namespace ma_core::cpu::MA_ISA
