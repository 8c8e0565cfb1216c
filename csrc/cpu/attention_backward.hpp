// The CPU's backward kernel: one walk over an item's keys gives all the gradients, in five products.
//
// An item owns its queries' gradient. It sums its share of the keys' and values' gradients in a private
// panel, and adds that to the result when it is its turn in the chain, so the order of every sum is fixed.
// Until then it sets finished panels aside and goes on. The first item to reach a key stores instead of
// adding, which saves a pass that would zero the gradients.
#pragma once

#include "cpu/attention_scores.hpp"

namespace ma_core::cpu::MA_ISA {

template <class T>
class KeyGradients {
 public:
  struct alignas(64) Share {
    Range keys;
    Panel<T> k, v;
    Share* next;
  };

  MA_INLINE KeyGradients(const Item& item, const BackwardJob& job, const Scores<T>& source)
      : item_(item), job_(job), source_(source) {}

  MA_INLINE const Share& current() const { return *last_; }

  void open(Range keys) {
    const int rows = keys.end - keys.begin + kSlab;
    const int k_size = round_up(item_.p.dim, kWidth<T>) * rows;
    const int size = k_size + round_up(item_.p.value_dim, kWidth<T>) * rows;
    Share* share = static_cast<Share*>(scratch(++waiting_, sizeof(Share) + size * sizeof(T)));
    T* sums = reinterpret_cast<T*>(share + 1);
    __builtin_memset(sums, 0, size * sizeof(T));
    *share = {keys, {sums, rows}, {sums + k_size, rows}, nullptr};
    (first_ ? last_->next : first_) = share;
    last_ = share;
  }

  bool try_commit() {
    if (__atomic_load_n(&job_.chain.turn, __ATOMIC_ACQUIRE) != job_.turn) return false;
    for (; first_; first_ = first_->next) {
      const Range keys = first_->keys;
      zero_until(keys.begin);
      const int fresh = lesser(job_.chain.written, keys.end);
      commit(first_->k, job_.grad_k, keys, fresh);
      commit(first_->v, job_.grad_v, keys, fresh);
      job_.chain.written = greater(job_.chain.written, keys.end);
    }
    waiting_ = 0;
    return true;
  }

  void finish() {
    for (; !try_commit(); yield()) {
      if (abandoned()) return;
    }
    if (job_.last_turn) zero_until(item_.mask.lattice.indices(item_.mask.plan.others).end);
    __atomic_store_n(&job_.chain.turn, job_.turn + 1, __ATOMIC_RELEASE);
  }

 private:
  MA_INLINE void commit(Panel<T> sums, const View& to, Range keys, int fresh) const {
    if (keys.begin < fresh) unpack<true>(sums, source_.keys(to, {keys.begin, fresh}));
    if (fresh < keys.end) unpack<false>(sums.from(fresh - keys.begin), source_.keys(to, {fresh, keys.end}));
  }

  void zero_until(int end) {
    if (job_.chain.written >= end) return;
    const Rows both[] = {source_.keys(job_.grad_k, {job_.chain.written, end}),
                         source_.keys(job_.grad_v, {job_.chain.written, end})};
    for (const Rows& rows : both) {
      for (int row = 0; row < rows.count; ++row)
        __builtin_memset(rows.data + row * rows.step, 0, rows.columns * sizeof(T));
    }
    job_.chain.written = end;
  }

  const Item& item_;
  const BackwardJob& job_;
  const Scores<T>& source_;
  Share *first_ = nullptr, *last_ = nullptr;
  int waiting_ = 0;
};

template <class T>
void backward(const Item& item, const BackwardJob& job) {
  constexpr int n = kLanes<T>, w = kWidth<T>, kChunk = 64;
  const AttentionProblem& p = item.p;
  const int dim = round_up(p.dim, w), value_dim = round_up(p.value_dim, w);
  const int rows = item.rows.end - item.rows.begin;

  Arena<T> arena(0, (dim + value_dim) * (3 * kItemRows + kPanelRows + w) + 4 * kChunk * w);
  T* const weights = arena.take(kChunk * w);
  T* const grad_scores = arena.take(kChunk * w);
  T* const cap_derivatives = arena.take(kChunk * w);
  T* const dropout_factors = arena.take(kChunk * w);
  const Panel<T> staging{arena.take((dim + value_dim) * w), w};
  const Panel<T> k{arena.take(dim * kPanelRows), kPanelRows},
      v{arena.take(value_dim * kPanelRows), kPanelRows};
  // Queries and the output's gradient are needed both by rows and across the lanes.
  struct Tile {
    T *q_rows, *q, *grad_q, *grad_out_rows, *grad_out;
    Vec<T> lse[2], delta[2];
  } tiles[kItemRows / w];

  Scores<T> source(item);
  for (int t = 0; t < source.tiles(); ++t) {
    Tile& tile = tiles[t];
    tile = {arena.take(dim * w),
            arena.take(dim * w),
            arena.take(dim * w),
            arena.take(value_dim * w),
            arena.take(value_dim * w),
            {},
            {}};
    pack(source.queries(p.q, t), Panel<T>{tile.q_rows, w}, w);
    flip(tile.q_rows, tile.q, p.dim);
    __builtin_memset(tile.grad_q, 0, dim * w * sizeof(T));
    pack(source.queries(job.grad_out, t), Panel<T>{tile.grad_out_rows, w}, w);
    flip(tile.grad_out_rows, tile.grad_out, p.value_dim);
    pack(source.queries(job.out, t), staging, w);
    T* const out = v.data;  // free until the walk starts
    flip(staging.data, out, p.value_dim);
    for (int c = 0; c < p.value_dim; ++c) {
      MA_UNROLL for (int half = 0; half < 2; ++half) tile.delta[half] +=
          load(out + c * w + half * n) * load(tile.grad_out + c * w + half * n);
    }
    for (int lane = 0, row = t * w; lane < w; ++lane, ++row)
      tile.lse[lane / n][lane % n] =
          row < rows ? static_cast<T*>(job.lse.data)[source.statistic(row)] : kInfinity<T>;
    for (int lane = 0, row = t * w; job.grad_lse.data && lane < w && row < rows; ++lane, ++row)
      tile.delta[lane / n][lane % n] -= static_cast<T*>(job.grad_lse.data)[source.statistic(row)] / p.scale;
  }

  const T scale = p.scale, rate = p.scale * kLog2E;
  const Vec<T> keep_all[2] = {splat(T(1)), splat(T(1))};
  Vec<T> by_distance{}, by_age{};
  KeyGradients<T> key_gradients(item, job, source);
  const auto take = [&](const typename Scores<T>::Chunk& chunk) {
    const Tile& tile = tiles[chunk.tile];
    source.compute(chunk, k, tile.q, weights, nullptr, cap_derivatives);
    dot(v.from(chunk.offset), tile.grad_out, p.value_dim, chunk.extent, grad_scores);
    for (int half = 0; half < 2; ++half) {
      const Range keys = chunk.extent.of(half);
      const Vec<T> lse = tile.lse[half], delta = tile.delta[half];
      const auto multiply = [&](T* __restrict x, const T* __restrict factors) {
        for (int at = keys.begin * w + half * n; at < keys.end * w; at += w)
          store(x + at, load(x + at) * load(factors + at));
      };
      if (p.dropout > 0) {
        source.each_draw(chunk, half, [&](int at, Vec<T> factor) { store(dropout_factors + at, factor); });
        multiply(grad_scores, dropout_factors);
      }
      for (int at = keys.begin * w + half * n; at < keys.end * w; at += w) {
        const Vec<T> weight = exp2((load(weights + at) - lse) * rate);
        store(weights + at, weight);
        store(grad_scores + at, weight * ((load(grad_scores + at) - delta) * scale));
      }
      if (job.bias_gradients) {
        Vec<T> sum{};
        const auto add = [&](int key, Vec<T> x) { sum += x * load(grad_scores + key * w + half * n); };
        if (p.slopes.rank >= 0) source.each_distance(chunk, half, add);
        by_distance += sum;
        sum = Vec<T>{};
        if (p.decay.rank >= 0) source.each_age(chunk, half, add);
        by_age += sum;
      }
      if (p.dropout > 0) multiply(weights, dropout_factors);
      if (p.softcap > 0) multiply(grad_scores, cap_derivatives);
    }
    const auto& share = key_gradients.current();
    scatter(weights, Panel<T>{tile.grad_out_rows, w}, p.value_dim, chunk.extent, share.v.from(chunk.offset));
    scatter(grad_scores, Panel<T>{tile.q_rows, w}, p.dim, chunk.extent, share.k.from(chunk.offset));
    gather(k.from(chunk.offset), grad_scores, p.dim, chunk.extent, keep_all, tile.grad_q);
  };
  source.template walk<kChunk>(
      k, v, [&](Range keys) { key_gradients.open(keys); }, take, [&] { key_gradients.try_commit(); });

  for (int t = 0; t < source.tiles(); ++t) {
    flip(tiles[t].grad_q, staging.data, p.dim, true);
    (job.first_pass ? unpack<false, T> : unpack<true, T>)(staging, source.queries(job.grad_q, t));
  }
  for (int lane = 0; job.bias_gradients && lane < n; ++lane) {
    job.bias_gradients[0] -= by_distance[lane] / p.scale;
    job.bias_gradients[1] -= by_age[lane] * 1e-9 / p.scale;
  }
  key_gradients.finish();
}

}  // namespace ma_core::cpu::MA_ISA
