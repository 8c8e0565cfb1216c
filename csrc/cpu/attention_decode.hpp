// The CPU's forward kernel for a few queries, as in decoding. Across the lanes they would leave most empty,
// so here the channels lie across the lanes, and then the keys.
//
// The keys are split among items. An item takes its keys through all heads, a vector's worth at a time, so
// that memory is read once, in order and without a packed copy, and the query heads of a group share each
// read. `merge_splits` then joins the items' sums in a fixed order.
#pragma once

#include "cpu/attention_scores.hpp"

namespace ma_core::cpu::MA_ISA {

// Lane n of the result is the sum of the lanes of rows[n].
template <class T, int kStep = 1>
MA_INLINE Vec<T> sum_each(Vec<T> (&rows)[kLanes<T>]) {
  MA_UNROLL for (int row = 0; row < kLanes<T>; row += 2 * kStep) {
    exchange<T, kStep>(rows[row], rows[row + kStep], std::make_integer_sequence<int, kLanes<T>>{});
    rows[row] += rows[row + kStep];
  }
  if constexpr (2 * kStep < kLanes<T>) return sum_each<T, 2 * kStep>(rows);
  return rows[0];
}

template <class T>
class Decoder {
  static constexpr int n = kLanes<T>, kBlock = 64;

 public:
  explicit Decoder(const DecodeJob& job)
      : job_(job),
        p_(job.p),
        dim_(round_up(p_.dim, n)),
        value_dim_(round_up(p_.value_dim, n)),
        group_(p_.heads / p_.kv_heads),
        rows_(p_.queries * p_.heads) {
    Arena<T> arena(0, size_t{1} * rows_ * (dim_ + value_dim_ + kBlock + 2 * n) + (n + 1) * kMaxHeadDim);
    q_ = arena.take(size_t{1} * rows_ * dim_);
    scores_ = arena.take(size_t{1} * rows_ * kBlock);
    maxima_ = arena.take(size_t{1} * rows_ * n);
    converted_ = arena.take(n * kMaxHeadDim);
    zeros_ = arena.take(kMaxHeadDim);
    totals_ = arena.take(size_t{1} * rows_ * n);
    sums_ = arena.take(size_t{1} * rows_ * value_dim_);
    __builtin_memset(zeros_, 0, (kMaxHeadDim + size_t{1} * rows_ * (n + value_dim_)) * sizeof(T));
    for (int row = 0; row < rows_; ++row) {
      const int query = row / p_.heads;
      convert(rows_of(p_.q, job.batch, row % p_.heads, {1, 0}, {query, query + 1}), 0, q_ + row * dim_);
      store(maxima_ + row * n, splat(kLowest<T>));
    }
  }

  void run() {
    const Plan& plan = job_.mask.plan;
    for (int term = 0; term < plan.term_count; ++term) {
      for (int copy = 0; copy < plan.terms[term].copies; ++copy) {
        const Range all = job_.mask.hull(plan.terms[term], copy, plan.owners);
        const int64_t blocks = all.empty() ? 0 : ceil_div(all.end - all.begin, kBlock);
        for (int b = blocks * job_.split / job_.splits; b < blocks * (job_.split + 1) / job_.splits; ++b)
          take(term, copy, intersect(all, {all.begin + b * kBlock, all.begin + (b + 1) * kBlock}));
      }
    }
    T* to = static_cast<T*>(job_.partial);
    for (int row = 0; row < rows_; ++row, to += 2 + p_.value_dim) {
      to[0] = maxima_[row * n], to[1] = 0;
      for (int lane = 0; lane < n; ++lane) to[1] += totals_[row * n + lane];
      __builtin_memcpy(to + 2, sums_ + row * value_dim_, p_.value_dim * sizeof(T));
    }
  }

 private:
  void take(int term, int copy, Range keys) {
    uint64_t shown = range_bits(keys, keys.begin), seen[kFewQueries], any = 0;
    for (int key = keys.begin; p_.key_shown.data && key < keys.end; ++key)
      shown &= ~(uint64_t{!p_.key_shown.at(job_.batch, key)} << (key - keys.begin));
    for (int query = 0; query < p_.queries; ++query)
      any |= seen[query] = shown & job_.mask.visible_bits(term, copy, owner(query), keys.begin);
    if (!any) return;
    each_vector(p_.k, keys, any, [&](int row, int at, const T* const(&k)[n]) {
      Vec<T> products[n]{};
      for (int c = 0; c < dim_; c += n) {
        const Vec<T> q = load(q_ + row * dim_ + c);
        MA_UNROLL for (int key = 0; key < n; ++key) products[key] += q * load(k[key] + c);
      }
      store(scores_ + row * kBlock + at, sum_each<T>(products));
    });
    for (int query = 0; query < p_.queries; ++query) softmax(query, keys, seen[query]);
    each_vector(p_.v, keys, any, [&](int row, int at, const T* const(&v)[n]) {
      Vec<T> weights[n];
      MA_UNROLL for (int key = 0; key < n; ++key) weights[key] = splat(scores_[row * kBlock + at + key]);
      T* const sums = sums_ + row * value_dim_;
      for (int c = 0, end = value_dim_; c < end; c += n) {
        Vec<T> halves[2] = {load(sums + c), {}};
        MA_UNROLL for (int key = 0; key < n; ++key) halves[key % 2] += weights[key] * load(v[key] + c);
        store(sums + c, halves[0] + halves[1]);
      }
    });
  }

  // Calls `visit(row, at, vectors)` with the rows of `view` for n keys from `at` on. Unseen ones are zeros.
  template <class Visit>
  MA_INLINE void each_vector(const View& view, Range keys, uint64_t seen, Visit visit) const {
    const int size = size_of(view.dtype);
    const bool direct = size == sizeof(T) && view.stride[3] == 1 && view.shape[3] % n == 0;
    const Rows first_head = rows_of(view, job_.batch, 0, {1, 0}, keys);
    for (int at = 0; at < first_head.count; at += n) {
      if (!(seen >> at & ((1 << n) - 1))) continue;
      Rows rows = first_head;
      for (int kv_head = 0; kv_head < p_.kv_heads; ++kv_head, rows.data += view.stride[2] * size) {
        const T* vectors[n];
        MA_UNROLL for (int key = 0; key < n; ++key) {
          const uintptr_t ahead = reinterpret_cast<uintptr_t>(rows.data) + (at + key + n) * rows.step;
          for (int byte = 0; byte < rows.bytes; byte += 64)
            __builtin_prefetch(reinterpret_cast<const char*>(ahead + byte), 0, 2);
          vectors[key] = !(seen >> (at + key) & 1) ? zeros_
                         : direct ? reinterpret_cast<const T*>(rows.data + (at + key) * rows.step)
                                  : convert(rows, at + key, converted_ + key * kMaxHeadDim);
        }
        for (int query = 0; query < p_.queries; ++query) {
          for (int member = 0; member < group_; ++member)
            visit(query * p_.heads + kv_head * group_ + member, at, vectors);
        }
      }
    }
  }

  // Copies a row, and fills it with zeros to whole vectors.
  __attribute__((noinline)) static const T* convert(const Rows& rows, int row, T* __restrict to) {
    with_storage<T>(rows.dtype, [&](auto* storage) {
      const auto* __restrict from = reinterpret_cast<decltype(storage)>(rows.data + row * rows.step);
      int c = 0;
      for (; rows.stride == 1 && c + n <= rows.columns; c += n) {
        for (int lane = 0; lane < n; ++lane) to[c + lane] = from[c + lane];
      }
      for (; c < round_up(rows.columns, n); ++c) to[c] = c < rows.columns ? T(from[c * rows.stride]) : 0;
    });
    return to;
  }

  // Turns one query's scores into weights in every head, and brings its sums to the new maxima.
  void softmax(int query, Range keys, uint64_t seen) {
    const int count = round_up(keys.end - keys.begin, n), position = job_.mask.row_of(owner(query)).at;
    const T* const slopes = static_cast<const T*>(p_.slopes.data);
    const T* const decay = static_cast<const T*>(p_.decay.data);
    T ages[kBlock]{};
    for (int key = keys.begin; decay && key < keys.end; ++key) {
      const uint64_t now =
          p_.query_clock.data ? p_.query_clock.at(job_.batch, query) : p_.key_times.at(job_.batch, position);
      ages[key - keys.begin] = static_cast<int64_t>(now - p_.key_times.at(job_.batch, key));
    }
    Ints<T> lane_bits;
    for (int lane = 0; lane < n; ++lane) lane_bits[lane] = 1 << lane;
    const T rate = p_.scale * kLog2E, cap = p_.softcap / p_.scale, unscale = 1 / p_.scale;
    for (int head = 0, row = query * p_.heads; head < p_.heads; ++head, ++row) {
      T* const scores = scores_ + row * kBlock;
      const Vec<T> before = load(maxima_ + row * n);
      Vec<T> top = before;
      for (int at = 0; at < count; at += n) {
        Vec<T> x = load(scores + at);
        if (cap > 0) x = cap * tanh<T>(x * (1 / cap));
        if (slopes) x -= slopes[head] * unscale * abs<T>(T(position - keys.begin - at) - iota<T>());
        if (decay) x -= decay[head] * T(1e-9) * unscale * abs<T>(load(ages + at));
        x = (lane_bits & static_cast<Int<T>>(seen >> at)) != 0 ? x : splat(-kInfinity<T>);
        store(scores + at, x);
        top = max(x, top);
      }
      T highest = top[0];
      MA_UNROLL for (int lane = 1; lane < n; ++lane) highest = max(top[lane], highest);
      Vec<T> total = load(totals_ + row * n);
      if (highest != before[0]) {
        const Vec<T> keep = exp2((before - highest) * rate);
        for (T* sum = sums_ + row * value_dim_; sum < sums_ + (row + 1) * value_dim_; sum += n)
          store(sum, load(sum) * keep);
        total *= keep;
        store(maxima_ + row * n, splat(highest));
      }
      for (int at = 0; at < count; at += n) {
        const Vec<T> weights = exp2((load(scores + at) - highest) * rate);
        store(scores + at, weights);
        total += weights;
      }
      store(totals_ + row * n, total);
    }
  }

  MA_INLINE int owner(int query) const { return job_.mask.plan.owners.begin + query; }

  const DecodeJob& job_;
  const AttentionProblem& p_;
  const int dim_, value_dim_, group_, rows_;  // a row is one query in one head
  T *q_, *scores_, *maxima_, *totals_, *sums_, *converted_, *zeros_;
};

// `partials` holds what each split of one batch item wrote.
template <class T>
void merge_splits(const AttentionProblem& p, const AttentionOutputs& outputs, int batch, const T* partials,
                  int splits) {
  const int64_t width = 2 + p.value_dim, rows = int64_t{p.queries} * p.heads, step = rows * width;
  for (int64_t row = 0; row < rows; ++row, partials += width) {
    T top = kLowest<T>, total = 0, sums[kMaxHeadDim];
    __builtin_memset(sums, 0, p.value_dim * sizeof(T));
    for (int split = 0; split < splits; ++split) top = max(top, partials[split * step]);
    for (int split = 0; split < splits; ++split) {
      const T* part = partials + split * step;
      const T weight = exp2(splat((part[0] - top) * T(p.scale * kLog2E)))[0];
      total += weight * part[1];
      for (int c = 0; c < p.value_dim; ++c) sums[c] += weight * part[2 + c];
    }
    with_storage<T>(p.q.dtype, [&](auto* storage) {
      using S = std::remove_pointer_t<decltype(storage)>;
      S* out = static_cast<S*>(outputs.out.data) + (batch * rows + row) * p.value_dim;
      for (int c = 0; c < p.value_dim; ++c) out[c] = S(total == 0 ? 0 : sums[c] / total);
    });
    if (T* lse = static_cast<T*>(outputs.lse.data)) {
      lse[batch * rows + row % p.heads * p.queries + row / p.heads] =
          total == 0 ? kInfinity<T> : top + log<T>(splat(total))[0] * T(1 / p.scale);
    }
  }
}

}  // namespace ma_core::cpu::MA_ISA
