// What the CPU's forward and backward kernels share: the walk over the keys that an item sees, and the
// masked, biased scores of one chunk of them.
//
// A *tile* is kWidth queries, one in each lane, so that no sum or maximum runs across lanes. An item packs
// keys once for all its tiles, a panel at a time, and each tile takes those that it sees in chunks that fit
// the first-level cache. Where a chunk starts depends only on a tile's first row: later ticks cannot change
// the order of an earlier row's sums.
#pragma once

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
      : item_(item), p_(item.p), sight_(item.sight), kv_head_(item.head / (p_.heads / p_.kv_heads)) {
    if (p_.slopes.rank >= 0) slope_ = static_cast<const T*>(p_.slopes.data)[item.head] / p_.scale;
    if (p_.decay.rank >= 0) decay_ = static_cast<const T*>(p_.decay.data)[item.head] * 1e-9 / p_.scale;
    for (int row = 0; p_.decay.rank >= 0 && row < tiles() * w; ++row) {
      const SplitTime<T> t = time_of(lesser(item.rows.begin + row, item.rows.end - 1));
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
    return rows_of(view, item_.batch, item_.head, sight_.lattice, rows(tile), sight_.plan.owners.begin);
  }
  MA_INLINE Rows keys(const View& view, Range keys) const {
    return rows_of(view, item_.batch, kv_head_, sight_.lattice, keys);
  }
  // Where the statistic of one of the item's rows is, in a [batch, heads, queries] array.
  MA_INLINE int64_t statistic(int row) const {
    return (int64_t{item_.batch} * p_.heads + item_.head) * p_.queries +
           (sight_.lattice.position(item_.rows.begin + row) - sight_.plan.owners.begin);
  }

  // Packs each panel of keys and values that the item sees, and calls `begin_panel(keys)`, then
  // `take(chunk)` for its chunks of up to kChunk keys, then `end_panel()`.
  template <int kChunk, class Begin, class Take, class End>
  MA_INLINE void walk(Panel<T> k, Panel<T> v, Begin begin_panel, Take take, End end_panel) {
    for (term_ = item_.pass.first_term; term_ < item_.pass.end_term && !item_.rows.empty(); ++term_) {
      const Term& term = sight_.plan.terms[term_];
      const int step = Sight::is_plain(term) ? kChunk : lesser(kChunk, 64);
      for (copy_ = 0; copy_ < term.copies; ++copy_) {
        const Range all = sight_.hull(term, copy_, item_.rows);
        for (Range panel = next_panel(all, all.begin); !panel.empty(); panel = next_panel(all, panel.end)) {
          const int count = panel.end - panel.begin;
          pack(keys(p_.k, panel), k, count + kSlab);
          pack(keys(p_.v, panel), v, count + kSlab);
          for (int i = 0; p_.decay.rank >= 0 && i < count + kSlab; ++i)
            key_times_[i] = time_of(panel.begin + lesser(i, count - 1));
          begin_panel(panel);
          for (int tile = 0; tile < tiles(); ++tile) {
            const Range seen = intersect(panel, sight_.hull(term, copy_, rows(tile)));
            if (seen.empty()) continue;
            if (term.kind == Kind::Layout && sight_.next_in_layout(term, rows(tile), seen.begin) >= seen.end)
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

  // scores[key][lane], divided by the scale; -infinity where the key is hidden.
  MA_INLINE void compute(const Chunk& chunk, Panel<T> k, const T* q, T* scores,
                         Lookahead* ahead = nullptr) const {
    dot(k.from(chunk.offset), q, p_.dim, chunk.extent, scores, ahead);
    for (int half = 0; half < 2; ++half) {
      T* const lanes = scores + half * n;
      const auto subtract = [lanes](T rate) {
        return [=](int key, Vec<T> x) { store(lanes + key * w, load(lanes + key * w) - rate * x); };
      };
      if (p_.slopes.rank >= 0) each_distance(chunk, half, subtract(slope_));
      if (p_.decay.rank >= 0) each_age(chunk, half, subtract(decay_));
      if (Sight::is_plain(sight_.plan.terms[term_])) {
        mask_edges(chunk, half, lanes);
      } else {
        mask_bits(chunk, half, lanes);
      }
    }
  }

  template <class Visit>
  MA_INLINE void each_distance(const Chunk& chunk, int half, Visit visit) const {
    const Range keys = chunk.extent.of(half);
    const T stride = sight_.lattice.stride;
    Vec<T> ahead =
        (iota<T>() + T(rows(chunk.tile).begin + half * n - chunk.keys.begin - keys.begin)) * stride;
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
    return split_time<T>(p_.key_times.of(item_.batch)[sight_.lattice.position(index) * p_.key_times.stride]);
  }

  MA_INLINE Range next_panel(Range all, int from) const {
    const Term& term = sight_.plan.terms[term_];
    if (term.kind != Kind::Layout || from >= all.end) return intersect(all, {from, from + kPanelKeys});
    const int first = sight_.next_in_layout(term, item_.rows, from) & -64;
    return intersect(all, {first, first + 64});
  }

  MA_INLINE void find_reaches(const Term& term, Range rows) {
    if (term.kind == Kind::Band && !sight_.tables.segment) {
      const Range all = sight_.lattice.indices(sight_.plan.others);
      const int shift = copy_ * term.period, stride = sight_.lattice.stride;
      const int low = rows.begin + (term.low + shift) / stride,
                high = rows.begin + (term.high + shift) / stride;
      for (int lane = 0; lane < w; ++lane) {
        const int row = lesser(lane, rows.end - rows.begin - 1);
        begins_[lane] = greater(row + low, all.begin), ends_[lane] = lesser(row + high + 1, all.end);
      }
      return;
    }
    for (int lane = 0; lane < w; ++lane) {
      const Range reach = sight_.reach(term, copy_, lesser(rows.begin + lane, rows.end - 1));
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
          sight_.visible_bits(term_, copy_, row, chunk.keys.begin) & range_bits(chunk.keys, chunk.keys.begin);
      words[0][lane] = static_cast<int32_t>(bits), words[1][lane] = static_cast<int32_t>(bits >> 32);
    }
    for (int key = keys.begin; key < keys.end; ++key)
      store(lanes + key * w,
            (words[key / 32] >> key % 32 & 1) != 0 ? load(lanes + key * w) : splat(-kInfinity<T>));
  }

  const Item& item_;
  const AttentionProblem& p_;
  const Sight sight_;
  const int kv_head_;
  T slope_ = 0, decay_ = 0;
  int term_ = 0, copy_ = 0;
  Int<T> begins_[w], ends_[w];  // the reach of each row of the current tile
  SplitTime<Vec<T>> query_times_[kItemRows / n];
  SplitTime<T> key_times_[kPanelRows];
};

}  // namespace ma_core::cpu::MA_ISA
