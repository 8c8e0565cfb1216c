// What the CPU's forward and backward kernels share: the walk over the keys that an item sees, and the
// masked, biased scores of one chunk of them.
//
// A *tile* is kWidth queries, one in each lane, so that no sum or maximum runs across lanes. An item packs
// keys once for all its tiles, a panel at a time, and each tile takes those that it sees in chunks that fit
// the first-level cache. Where a chunk starts depends only on a tile's first row: later ticks cannot change
// the order of an earlier row's sums.
#pragma once

#include "core/dropout.hpp"
#include "cpu/attention_kernels.hpp"
#include "cpu/panel.hpp"
#include "cpu/runtime.hpp"

namespace ma_core::cpu::MA_ISA {

constexpr int kPanelKeys = 512;
constexpr int kPanelRows = kPanelKeys + kSlab;  // a chunk is rounded up to whole slabs
constexpr double kLog2E = 1.4426950408889634;

// Hands out pieces of one scratch buffer.
template <class T>
class Arena {
 public:
  MA_INLINE Arena(int slot, size_t count) : next_(static_cast<T*>(scratch(slot, count * sizeof(T)))) {}
  MA_INLINE T* take(size_t count) { return (next_ += count) - count; }

 private:
  T* next_;
};

template <class T>
class Scores {
 public:
  static constexpr int n = kLanes<T>, w = kWidth<T>;

  // Keys `keys` of a panel, as tile `tile` sees them.
  struct Chunk {
    int tile;
    Range keys;
    int offset;  // in the panel
    Extent extent;
  };

  explicit Scores(const Item& item)
      : item_(item), p_(item.p), mask_(item.mask), kv_head_(item.head / (p_.heads / p_.kv_heads)) {
    if (p_.slopes.rank >= 0) slope_ = static_cast<const T*>(p_.slopes.data)[item.head] / p_.scale;
    if (p_.decay.rank >= 0) decay_ = static_cast<const T*>(p_.decay.data)[item.head] * 1e-9 / p_.scale;
    for (int row = 0; p_.decay.rank >= 0 && row < tiles() * w; ++row) {
      const int index = lesser(item.rows.begin + row, item.rows.end - 1);
      const SplitTime<T> t =
          p_.query_clock.data ? split_time<T>(p_.query_clock.at(item.batch, index)) : time_of(index);
      SplitTime<Vec<T>>& to = query_times_[row / n];
      to.high[row % n] = t.high, to.middle[row % n] = t.middle, to.low[row % n] = t.low;
    }
  }

  MA_INLINE int tiles() const {
    return item_.rows.empty() ? 0 : ceil_div(item_.rows.end - item_.rows.begin, w);
  }
  MA_INLINE Range rows(int tile) const {
    return intersect(item_.rows, {item_.rows.begin + tile * w, item_.rows.begin + (tile + 1) * w});
  }
  MA_INLINE Rows queries(const View& view, int tile) const {
    return rows_of(view, item_.batch, item_.head, mask_.lattice, rows(tile), mask_.plan.owners.begin);
  }
  MA_INLINE Rows keys(const View& view, Range keys) const {
    return rows_of(view, item_.batch, kv_head_, mask_.lattice, keys);
  }
  // Where the statistic of one of the item's rows is, in a [batch, heads, queries] array.
  MA_INLINE int64_t statistic(int row) const {
    return (int64_t{item_.batch} * p_.heads + item_.head) * p_.queries +
           (mask_.lattice.position(item_.rows.begin + row) - mask_.plan.owners.begin);
  }

  // Packs each panel of keys and values that the item sees, and calls `begin_panel(keys)`, then
  // `take(chunk)` for its chunks of up to kChunk keys, then `end_panel()`.
  template <int kChunk, class Begin, class Take, class End>
  MA_INLINE void walk(Panel<T> k, Panel<T> v, Begin begin_panel, Take take, End end_panel) {
    for (term_ = item_.pass.first_term; term_ < item_.pass.end_term && !item_.rows.empty(); ++term_) {
      const Term& term = mask_.plan.terms[term_];
      const int step = Mask::is_plain(term) ? kChunk : lesser(kChunk, 64);
      for (copy_ = 0; copy_ < term.copies; ++copy_) {
        const Range all = mask_.hull(term, copy_, item_.rows);
        for (Range panel = next_panel(all, all.begin); !panel.empty(); panel = next_panel(all, panel.end)) {
          const int count = panel.end - panel.begin;
          pack(keys(p_.k, panel), k, count + kSlab);
          pack(keys(p_.v, panel), v, count + kSlab);
          for (int i = 0; p_.decay.rank >= 0 && i < count + kSlab; ++i)
            key_times_[i] = time_of(panel.begin + lesser(i, count - 1));
          if (p_.key_shown.data && !hide_keys(panel, k, v)) continue;
          begin_panel(panel);
          for (int tile = 0; tile < tiles(); ++tile) {
            const Range seen = intersect(panel, mask_.hull(term, copy_, rows(tile)));
            if (seen.empty()) continue;
            if (term.kind == Kind::Layout && mask_.next_in_layout(term, rows(tile), seen.begin) >= seen.end)
              continue;
            find_reaches(term, rows(tile));
            for (int first = seen.begin; first < seen.end; first += step) {
              const Range keys{first, lesser(first + step, seen.end)};
              take(Chunk{tile, keys, first - panel.begin, extent_of(keys, rows(tile))});
            }
          }
          end_panel();
        }
      }
    }
  }

  // scores[key][lane], divided by the scale; -infinity where the key is hidden. With a soft cap, its
  // derivatives go to `cap_derivatives` unless that is null.
  MA_INLINE void compute(const Chunk& chunk, Panel<T> k, const T* q, T* scores, Lookahead* ahead = nullptr,
                         T* cap_derivatives = nullptr) const {
    dot(k.from(chunk.offset), q, p_.dim, chunk.extent, scores, ahead);
    if (p_.softcap > 0) cap(chunk, scores, cap_derivatives);
    for (int half = 0; half < 2; ++half) {
      T* const lanes = scores + half * n;
      const auto subtract = [lanes](T rate) {
        return [=](int key, Vec<T> x) { store(lanes + key * w, load(lanes + key * w) - rate * x); };
      };
      if (p_.slopes.rank >= 0) each_distance(chunk, half, subtract(slope_));
      if (p_.decay.rank >= 0) each_age(chunk, half, subtract(decay_));
      if (Mask::is_plain(mask_.plan.terms[term_])) {
        mask_edges(chunk, half, lanes);
      } else {
        mask_bits(chunk, half, lanes);
      }
    }
    for (int key = 0; any_hidden_ && key < chunk.keys.end - chunk.keys.begin; ++key) {
      if (!hidden_[chunk.offset + key]) continue;
      store(scores + key * w, splat(-kInfinity<T>)), store(scores + key * w + n, splat(-kInfinity<T>));
    }
  }

  // Calls `visit(place in the scores, factor)`, where dropout's factor is 0 or 1 / (1 - dropout).
  template <class Visit>
  MA_INLINE void each_draw(const Chunk& chunk, int half, Visit visit) const {
    using Words = typename VectorOf<uint32_t, n>::type;
    const Range keys = chunk.extent.of(half);
    const Lattice lattice = mask_.lattice;
    const Draws draws = Draws::of(*static_cast<const int64_t*>(p_.seed.data),
                                  uint32_t{1} * item_.batch * p_.heads + item_.head);
    const uint32_t threshold = Draws::threshold(p_.dropout), step = lattice.stride * Draws::kKeyStep;
    const T factor = 1 / (1 - p_.dropout);
    Words counters;
    for (int lane = 0; lane < n; ++lane) {
      const int row = lattice.position(rows(chunk.tile).begin) - mask_.plan.owners.begin;
      counters[lane] = (row + uint32_t{1} * (half * n + lane) * lattice.stride) * Draws::kRowStep;
    }
    counters += lattice.position(chunk.keys.begin) * Draws::kKeyStep + keys.begin * step;
    for (int key = keys.begin; key < keys.end; ++key, counters += step)
      visit(key * w + half * n, __builtin_convertvector(draws.at(counters) >= threshold, Vec<T>) * -factor);
  }

  template <class Visit>
  MA_INLINE void each_distance(const Chunk& chunk, int half, Visit visit) const {
    const Range keys = chunk.extent.of(half);
    const T stride = mask_.lattice.stride;
    Vec<T> ahead =
        (iota<T>() + T(rows(chunk.tile).begin + half * n - chunk.keys.begin - keys.begin)) * stride;
    for (int lane = 0; mask_.tables.owner_at && lane < n; ++lane) {
      const int row = lesser(rows(chunk.tile).begin + half * n + lane, item_.rows.end - 1);
      ahead[lane] = mask_.tables.owner_at[row] - chunk.keys.begin - keys.begin;
    }
    for (int key = keys.begin; key < keys.end; ++key, ahead -= stride) visit(key, abs<T>(ahead));
  }

  // Ages are in nanoseconds.
  template <class Visit>
  MA_INLINE void each_age(const Chunk& chunk, int half, Visit visit) const {
    const Range keys = chunk.extent.of(half);
    const SplitTime<Vec<T>> now = query_times_[2 * chunk.tile + half];
    for (int key = keys.begin; key < keys.end; ++key) {
      const SplitTime<T>& then = key_times_[chunk.offset + key];
      visit(key, abs<T>((now.high - then.high) + (now.middle - then.middle) + (now.low - then.low)));
    }
  }

 private:
  MA_INLINE SplitTime<T> time_of(int index) const {
    return split_time<T>(p_.key_times.at(item_.batch, mask_.lattice.position(index)));
  }

  // Notes the keys of a panel that the key mask hides, and zeroes them, since padding may hold NaN. Returns
  // whether any key is left.
  __attribute__((noinline)) bool hide_keys(Range panel, Panel<T> k, Panel<T> v) {
    int count = 0;
    for (int i = 0; i < panel.end - panel.begin; ++i) {
      count += hidden_[i] = !p_.key_shown.at(item_.batch, mask_.lattice.position(panel.begin + i));
      for (int c = 0; hidden_[i] && c < p_.dim; c += w) __builtin_memset(k.at(c, i), 0, w * sizeof(T));
      for (int c = 0; hidden_[i] && c < p_.value_dim; c += w) __builtin_memset(v.at(c, i), 0, w * sizeof(T));
    }
    any_hidden_ = count > 0;
    return count < panel.end - panel.begin;
  }

  __attribute__((noinline)) void cap(const Chunk& chunk, T* scores, T* derivatives) const {
    const T cap = p_.softcap / p_.scale, inverse = 1 / cap;
    for (int half = 0; half < 2; ++half) {
      const Range keys = chunk.extent.of(half);
      for (int at = keys.begin * w + half * n; at < keys.end * w; at += w) {
        const Vec<T> t = tanh<T>(load(scores + at) * inverse);
        store(scores + at, cap * t);
        if (derivatives) store(derivatives + at, 1 - t * t);
      }
    }
  }

  MA_INLINE Range next_panel(Range all, int from) const {
    const Term& term = mask_.plan.terms[term_];
    if (term.kind != Kind::Layout || from >= all.end) return intersect(all, {from, from + kPanelKeys});
    const int first = mask_.next_in_layout(term, item_.rows, from) & -64;
    return intersect(all, {first, first + 64});
  }

  MA_INLINE void find_reaches(const Term& term, Range rows) {
    if (term.kind == Kind::Band && !mask_.tables.segment && !mask_.tables.owner_at) {
      const Range all = mask_.lattice.indices(mask_.plan.others);
      const int shift = copy_ * term.period, stride = mask_.lattice.stride;
      const int low = rows.begin + (term.low + shift) / stride,
                high = rows.begin + (term.high + shift) / stride;
      for (int lane = 0; lane < w; ++lane) {
        const int row = lesser(lane, rows.end - rows.begin - 1);
        begins_[lane] = greater(row + low, all.begin), ends_[lane] = lesser(row + high + 1, all.end);
      }
      return;
    }
    for (int lane = 0; lane < w; ++lane) {
      const Range reach = mask_.reach(term, copy_, lesser(rows.begin + lane, rows.end - 1));
      begins_[lane] = reach.begin, ends_[lane] = reach.end;
    }
  }

  MA_INLINE Extent extent_of(Range keys, Range rows) const {
    const int count = round_up(keys.end - keys.begin, kSlab);
    const auto inside = [&](int key) { return lesser(greater(key - keys.begin, 0), count); };
    const int second = rows.end - rows.begin > n ? inside(begins_[n]) / kSlab * kSlab : count;
    return {count, round_up(inside(ends_[n - 1]), kSlab), second};
  }

  // Only keys that some lanes see and others do not are touched.
  MA_INLINE void mask_edges(const Chunk& chunk, int half, T* lanes) const {
    const Range keys = chunk.extent.of(half);
    const int first = chunk.keys.begin;
    const Ints<T> begins = load(begins_ + half * n) - first;
    const Ints<T> ends = -max(-load(ends_ + half * n), splat<Int<T>>(-chunk.keys.end)) - first;
    const auto mask = [&](Range edge) {
      Ints<T> at = splat<Int<T>>(edge.begin);
      for (int key = edge.begin; key < edge.end; ++key, at += 1) {
        const Vec<T> x = at >= begins ? load(lanes + key * w) : splat(-kInfinity<T>);
        store(lanes + key * w, at < ends ? x : splat(-kInfinity<T>));
      }
    };
    const int seen_from = lesser(greater(begins[n - 1], keys.begin), keys.end);
    mask({keys.begin, seen_from});
    mask({greater(ends[0], seen_from), keys.end});
  }

  MA_INLINE void mask_bits(const Chunk& chunk, int half, T* lanes) const {
    const Range keys = chunk.extent.of(half), rows = this->rows(chunk.tile);
    if (keys.empty()) return;
    Ints<T> words[2]{};
    for (int lane = 0, row = rows.begin + half * n; lane < n && row < rows.end; ++lane, ++row) {
      const uint64_t bits =
          mask_.visible_bits(term_, copy_, row, chunk.keys.begin) & range_bits(chunk.keys, chunk.keys.begin);
      words[0][lane] = static_cast<int32_t>(bits), words[1][lane] = static_cast<int32_t>(bits >> 32);
    }
    for (int key = keys.begin; key < keys.end; ++key)
      store(lanes + key * w,
            (words[key / 32] >> key % 32 & 1) != 0 ? load(lanes + key * w) : splat(-kInfinity<T>));
  }

  const Item& item_;
  const AttentionProblem& p_;
  const Mask mask_;
  const int kv_head_;
  T slope_ = 0, decay_ = 0;
  int term_ = 0, copy_ = 0;
  Int<T> begins_[w], ends_[w];  // the reach of each row of the current tile
  SplitTime<Vec<T>> query_times_[kItemRows / n];
  SplitTime<T> key_times_[kPanelRows];
  bool any_hidden_ = false, hidden_[kPanelKeys];  // by the key mask, in the current panel
};

}  // namespace ma_core::cpu::MA_ISA
