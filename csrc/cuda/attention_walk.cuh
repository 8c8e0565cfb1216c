// What the three CUDA attention kernels share: the walk over the others that a thread block's rows see, and
// the masks and biases of their scores.
//
// A thread block owns 16 rows for each warp. It copies others to shared memory a *panel* at a time, with
// coalesced asynchronous 16-byte copies, and each warp takes the *blocks* of the panel that its own rows see.
// Only blocks on the edge of a band are masked. Where a block starts depends only on earlier rows, so later
// ticks cannot change the order of an earlier row's sums. There is one panel at a time: the other thread
// blocks on a multiprocessor hide its load better than a second one would.
#pragma once

#include <cfloat>

#include "core/dropout.hpp"
#include "cuda/products.cuh"

namespace ma_core::cuda {

template <class T_, class Products_, Scope kScope, int kDim_, int kWarps_, int kPanel_, int kBlock_,
          int kResident_, int kRounds_ = 1>
struct Tiling {
  using T = T_;
  using Products = Products_;
  static constexpr int kDim = kDim_, kWarps = kWarps_, kPanel = kPanel_, kBlock = kBlock_;
  static constexpr int kResident = kResident_;  // thread blocks that should fit on a multiprocessor
  static constexpr bool kSimple = kScope != Scope::Everything && kScope != Scope::EverythingWithOptions;
  static constexpr bool kOneBand = kScope <= Scope::OneBiasedBand, kBiased = kScope != Scope::OneBand;
  static constexpr bool kOptions = kScope >= Scope::BandsWithOptions;
  // Each warp takes 16 rows in each round. Rounds share their set-up and, where it holds enough, one panel.
  static constexpr int kRounds = kRounds_, kRoundRows = 16 * kWarps;
  static constexpr int kThreads = 32 * kWarps, kOwners = kRounds * kRoundRows;
  static_assert(kRounds == 1 || (kOneBand && Products::kWarps == 1));
  // Blocks start at multiples of this in a panel. Simple tilings end a row with a shorter block.
  static constexpr int kGrain = kSimple && Products::kWarps == 1 ? 16 : kBlock;
  using OwnerTile = Tile<T, kDim, kOwners>;
  using OtherTile = Tile<T, kDim, kPanel>;
  static_assert(kPanel % kGrain == 0 && kWarps % Products::kWarps == 0 && kOwners <= kMostOwners);
  static_assert(kSimple || kBlock <= 64, "a mask has 64 bits");
};

// Byte offsets in shared memory.
template <class C, Kernel kKernel>
struct Storage {
  static constexpr int kPanels = (kKernel == Kernel::Forward ? 1 : 2) * C::OwnerTile::kBytes;
  static constexpr int kStatistics = kPanels + 2 * C::OtherTile::kBytes;
  static constexpr int kClocks = kStatistics + (kKernel == Kernel::KeyGradient ? 8 * C::kPanel : 0);
  static constexpr int kEnd = kClocks + 16 * C::kPanel;
};

MA_DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

MA_DEVICE float fast_log2(float x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

MA_DEVICE float fast_inverse(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// 16-bit scores need no more than the hardware's 11 bits.
template <class T>
MA_DEVICE float tanh_for(float x) {
  if (sizeof(T) == 4) return tanhf(x);
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

constexpr float kLog2E = 1.44269504f;

using RowFlags = unsigned;  // bit i is for a thread's row i
constexpr RowFlags kBothRows = 3;

MA_DEVICE Clock read_clock(const Clock* from) {
  const float4 parts = __ldg(reinterpret_cast<const float4*>(from));
  return {parts.x, parts.y, parts.z};
}

// Sets to -infinity the scores that lie beyond the reach of their row. Column 0 is the other `first`. Only
// the parts at the ends that some row of the warp does not see are looked at.
template <int kCount>
MA_DEVICE void hide_beyond(Fragment<kCount>& s, int first, const Range (&reach)[2], Range seen_by_all) {
  const int column = first + quad_column();
  const auto hide = [&](int part, auto hidden) {
    s.each([&](float& x, int i, int c) {
      if (c / 16 * 16 == part && hidden(i, c)) x = -INFINITY;
    });
  };
#pragma unroll
  for (int part = 0; part < kCount; part += 16) {
    if (first + part >= seen_by_all.begin) break;
    hide(part, [&](int i, int c) { return c < reach[i].begin - column; });
  }
#pragma unroll
  for (int part = kCount - 16; part >= 0; part -= 16) {
    if (first + part + 16 <= seen_by_all.end) break;
    hide(part, [&](int i, int c) { return c >= reach[i].end - column; });
  }
}

// Calls `take` with the least multiple of kGrain that is at least `count`, as a type; not if that is 0.
template <int kMost, int kGrain, class Take>
MA_DEVICE void with_multiple(int count, Take take) {
  if constexpr (kMost > 0) {
    if (count > kMost - kGrain) return take(std::integral_constant<int, kMost>{});
    with_multiple<kMost - kGrain, kGrain>(count, take);
  }
}

// Out of line, since only unions and layouts need them.
template <bool kTwoClocks>
static __device__ __noinline__ uint64_t visible_bits(const Plan& plan, Tables tables, Lattice lattice,
                                                     int term, int copy, int row, int start) {
  if (!kTwoClocks) tables.owner_at = tables.other_at = tables.other_from = nullptr;
  return Mask{plan, tables, lattice}.visible_bits(term, copy, row, start);
}

template <class C, Kernel kKernel>
class Walk {
 public:
  static constexpr bool kTransposed = kKernel == Kernel::KeyGradient;
  static constexpr bool kOthersAreKeys = C::kOptions && !kTransposed;  // which can be masked, and split
  using Memory = Storage<C, kKernel>;
  using Products = typename C::Products;
  using OtherTile = typename C::OtherTile;

  template <int kCount_>
  struct Block {
    static constexpr int kCount = kCount_;
    int first;              // its first other
    int slot;               // where that is in the panel
    OtherTile left, right;  // keys and values, or queries and the output's gradient
  };

  const int warp;
  uint32_t batch, head;
  int round = 0;

  // `index` is the thread block's place in the grid: its head, its rows and its batch item.
  MA_DEVICE Walk(const Arguments& a, uint3 index)
      : warp(__shfl_sync(kWholeWarp, threadIdx.x / 32, 0)),
        batch(a.first_batch + index.z),
        head(kOthersAreKeys ? index.x - a.head_count.divide(index.x) * a.heads : index.x),
        a_(a) {
    __builtin_assume(threadIdx.x < C::kThreads);
    uint32_t block = a.first_block + index.y;
    lattice_ = {a.pass.stride, a.residues.peel(block)};
    if (!kTransposed) block = a.blocks - 1 - block;  // in a causal pattern, the longest rows go first
    rows_.begin = a.owners_begin.in(lattice_) + block * C::kOwners;
    rows_.end = lesser(rows_.begin + C::kOwners, a.owners_end.in(lattice_));
  }

  MA_DEVICE bool idle() const { return rows_.empty(); }
  // Of this thread's row i: whether it exists, and where it or else the last one is in its tensor.
  MA_DEVICE bool has_row(int i) const { return row(i) < rows_.end; }
  MA_DEVICE uint32_t row_number(int i) const {
    return lattice_.position(clamp(row(i))) - a_.plan.owners.begin;
  }
  template <class T>
  MA_DEVICE T& statistic(T* all, int i) const {
    return *advance(all + first_statistic(head), row_number(i), sizeof(T));
  }
  MA_DEVICE uint32_t split() const { return kOthersAreKeys ? a_.head_count.divide(blockIdx.x) : 0; }

  // Starts copying the block's own rows of these operands, and the first panel.
  template <class... Operands>
  MA_DEVICE void start(const Operands&... owned) {
    at_.term = first_term(), at_.copy = 0, at_.member = 0;
    if (C::kBiased && a_.decay && threadIdx.x < rows_.end - rows_.begin) {
      const Clock* own =
          a_.tables.own_clock + first_in_tables() + lattice_.position(rows_.begin + threadIdx.x);
      asm volatile("prefetch.global.L1 [%0];" ::"l"(own));
    }
    at_.reach = lane_reach();
    fill<C::kThreads, C::kOwners>(owner_tile(0), rows_of(head, rows_, a_.plan.owners.begin), owned...);
    seek(-kNowhere);
    if (!at_.panel.empty()) fetch_panel();
  }

  // This warp's rows of one of those operands, once they have arrived.
  MA_DEVICE auto owned(int which) const {
    return
        typename Products::template Owned<typename C::OwnerTile>(owner_tile(which), round * C::kWarps + warp);
  }

  // Moves on to the next rows, if there are any.
  MA_DEVICE bool next_round() {
    rows_.begin += C::kRoundRows;
    if (++round == C::kRounds || rows_.empty()) return false;
    at_.reach = lane_reach();
    const int first = __shfl_sync(kWholeWarp, at_.reach.begin, kBlockFirst);
    if (first < at_.panel.begin || first >= at_.panel.end) next_panel(first);
    return true;
  }

  // Waits for all that has been started.
  MA_DEVICE void arrive() const {
    wait_for_copies();
    if (kOthersAreKeys && a_.masked) zero_hidden_keys();
    Products::publish_copies();
    __syncthreads();
  }

  // Calls `take(block)` for each block that this warp sees.
  template <class Take>
  MA_DEVICE void run(Take take) {
    for (; !at_.panel.empty();
         next_panel(at_.panel.end + (kOthersAreKeys ? (a_.splits - 1) * C::kPanel : 0))) {
      take_panel(take);
      if (C::kRounds > 1 && at_.panel.end >= __shfl_sync(kWholeWarp, at_.reach.end, kGroupLast)) break;
    }
  }

  // Caps each score, and calls `visit(i, c, the cap's derivative)`.
  template <int kCount, class Visit>
  MA_DEVICE void cap(Fragment<kCount>& s, Visit visit) const {
    if (!C::kOptions || a_.cap == 0) return;
    s.each([&](float& x, int i, int c) {
      const float t = tanh_for<typename C::T>(x * a_.cap_inverse);
      x = a_.cap * t;
      visit(i, c, fmaf(-t, t, 1));
    });
  }

  // Applies dropout to a block. Returns a bit for each element, for `drop_again`.
  template <int kCount>
  MA_DEVICE uint32_t drop(Fragment<kCount>& s, const Block<kCount>& block) const {
    static_assert(kCount <= 64 || !C::kOptions);
    if (!C::kOptions || !a_.seed) return 0;
    constexpr uint32_t kOwnStep = kTransposed ? Draws::kKeyStep : Draws::kRowStep;
    constexpr uint32_t kOtherStep = kTransposed ? Draws::kRowStep : Draws::kKeyStep;
    int64_t seed;
    asm volatile("ld.global.nc.s64 %0, [%1];"
                 : "=l"(seed)
                 : "l"(a_.seed));  // or the draws would keep registers
    const Draws draws = Draws::of(seed, batch * a_.heads + query_head());
    const uint32_t other = lattice_.position(block.first + quad_column()) - a_.plan.others.begin;
    const uint32_t first[2] = {row_number(0) * kOwnStep + other * kOtherStep,
                               row_number(1) * kOwnStep + other * kOtherStep};
    uint32_t kept = 0, stride = lattice_.stride;
    asm volatile("" : "+r"(stride));
    s.each([&](float& x, int i, int c) {
      const bool keep = draws.at(first[i] + stride * (c * kOtherStep)) >= a_.threshold;
      x = keep ? x * a_.kept_factor : 0;
      kept |= keep ? element_bit(i, c) : 0;
    });
    return kept;
  }

  template <int kCount>
  MA_DEVICE void drop_again(Fragment<kCount>& s, uint32_t kept) const {
    if (C::kOptions && a_.seed)
      s.each([&](float& x, int i, int c) { x = kept & element_bit(i, c) ? x * a_.kept_factor : 0; });
  }

  // Where keys own the rows, the key mask needs only to zero their gradients.
  template <int kColumns>
  MA_DEVICE void zero_hidden_rows(Fragment<kColumns>& s) const {
    if (!C::kOptions || !a_.masked) return;
    const Clock* own = a_.tables.own_clock + first_in_tables();
    const int shown[2] = {own[row_number(0)].note, own[row_number(1)].note};
    s.each([&](float& x, int i, int) { x = shown[i] ? x : 0; });
  }

  // Subtracts the biases from a block's scores, and sets the hidden ones to -infinity.
  template <int kCount>
  MA_DEVICE void adjust(Fragment<kCount>& s, const Block<kCount>& block) const {
    if (C::kBiased && a_.slopes) {
      const float slope = a_.slopes[query_head()] * fast_inverse(a_.scale);
      each_distance(s, block, [&](float& x, float distance) { x = fmaf(-slope, distance, x); });
    }
    if (C::kBiased && a_.decay) {
      const float decay = a_.decay[query_head()] * 1e-9f * fast_inverse(a_.scale);
      each_age(s, block, [&](float& x, float age) { x = fmaf(-decay, age, x); });
    }
    if (kOthersAreKeys && a_.masked) mask_keys(s, block);
    if (block.first >= seen_by_all_.begin && block.first + kCount <= seen_by_all_.end) return;
    if (!C::kSimple && !Mask::is_plain(a_.plan.terms[at_.term])) return mask_bits(s, block);
    hide_beyond(s, block.first, reach_, seen_by_all_);
  }

  template <int kCount, class Visit>
  MA_DEVICE void each_distance(Fragment<kCount>& s, const Block<kCount>& block, Visit visit) const {
    const float stride = lattice_.stride, ahead = (row(0) - block.first - quad_column()) * lattice_.stride;
    if (C::kOptions && kTransposed && a_.tables.other_at) {
      const Clock* others = clocks() + block.slot + quad_column();
      s.each([&](float& x, int i, int c) { visit(x, fabsf(static_cast<float>(others[c].note - row(i)))); });
    } else if (kOthersAreKeys) {
      float own[2] = {ahead, fmaf(stride, 8, ahead)};
      for (int i = 0; i < 2 && a_.tables.owner_at; ++i)
        own[i] = a_.tables.owner_at[first_in_tables() + clamp(row(i))] - block.first - quad_column();
      s.each([&](float& x, int i, int c) { visit(x, fabsf(fmaf(stride, -c, own[i]))); });
    } else {
      s.each([&](float& x, int i, int c) { visit(x, fabsf(fmaf(stride, 8 * i - c, ahead))); });
    }
  }

  // Ages are in nanoseconds.
  template <int kCount, class Visit>
  MA_DEVICE void each_age(Fragment<kCount>& s, const Block<kCount>& block, Visit visit) const {
    const Clock* own = a_.tables.own_clock + first_in_tables() + a_.plan.owners.begin;
    const Clock now[2] = {read_clock(own + row_number(0)), read_clock(own + row_number(1))};
    const Clock* then = clocks() + block.slot + quad_column();
    s.each([&](float& x, int i, int c) {
      visit(x, fabsf((now[i].high - then[c].high) + (now[i].middle - then[c].middle) +
                     (now[i].low - then[c].low)));
    });
  }

  // The statistics of this thread's columns of a block.
  template <int kCount>
  MA_DEVICE const float2* column_statistics(const Block<kCount>& block) const {
    const char* first = memory() + Memory::kStatistics + 8 * (block.slot + quad_column());
    return static_cast<const float2*>(__builtin_assume_aligned(first, 16));
  }

  // Adds what earlier passes left in a result.
  template <int kColumns>
  MA_DEVICE void add_earlier(Fragment<kColumns>& s, const Result& from, int column) const {
    if (C::kSimple || !from.earlier) return;
    const float* earlier[2] = {place(from.earlier, from.columns, 0), place(from.earlier, from.columns, 1)};
    s.each([&](float& x, int i, int c) {
      c += column + quad_column();
      if (has_row(i) && c < from.columns) x += earlier[i][c];
    });
  }

  template <int kColumns>
  MA_DEVICE void write(Fragment<kColumns>& s, const Result& to, int column,
                       RowFlags wanted = kBothRows) const {
    using T = typename C::T;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const bool valid = has_row(i) && wanted >> i & 1;
      if ((!C::kSimple || kOthersAreKeys) && sizeof(T) == 2 && to.later) {
        write_row<float, true>(s, i, place(to.later, to.columns, i) + column, to.columns - column, valid);
      } else {
        write_row<T, !C::kSimple>(s, i, place(static_cast<T*>(to.data), to.columns, i) + column,
                                  to.columns - column, valid);
      }
    }
  }

 private:
  // A place in the walk. In `reach`, lanes 0 to 15 hold what the warp's rows see. The next lanes hold that of
  // the first and last row of the thread block, and of the warps that multiply together.
  struct Cursor {
    int term, copy;
    int member;  // which of the query heads that share this key head
    Range reach, panel;
  };
  enum Lane { kBlockFirst = 16, kBlockLast, kGroupFirst, kGroupLast };

  static MA_DEVICE const char* memory() {
    extern __shared__ __align__(1024) char shared[];
    return shared;
  }
  static MA_DEVICE const Clock* clocks() {
    return reinterpret_cast<const Clock*>(memory() + Memory::kClocks);
  }
  static MA_DEVICE uint32_t element_bit(int i, int c) { return 1u << (c / 8 * 4 + 2 * i + c % 2) % 32; }
  static MA_DEVICE Range span(Range reach, int first, int last) {
    return {__shfl_sync(kWholeWarp, reach.begin, first), __shfl_sync(kWholeWarp, reach.end, last)};
  }

  MA_DEVICE int row(int i) const { return rows_.begin + 16 * warp + lane_id() / 4 + 8 * i; }
  MA_DEVICE int first_term() const { return C::kSimple ? 0 : a_.pass.first_term; }
  MA_DEVICE int clamp(int row) const { return lesser(row, rows_.end - 1); }
  // The row whose keys a row sees.
  MA_DEVICE int placed_as(int row) const {
    return kOthersAreKeys && a_.folded ? a_.plan.owners.begin : clamp(row);
  }
  // Each split has a batch of results to itself.
  MA_DEVICE uint32_t result_batch() const { return batch + split() * a_.batch; }
  MA_DEVICE int group_row() const { return rows_.begin + warp / Products::kWarps * Products::kWarps * 16; }
  MA_DEVICE int query_head() const { return kTransposed ? head * a_.group.value + at_.member : head; }
  // This thread's row i in a dense result.
  template <class T>
  MA_DEVICE T* place(T* result, uint32_t columns, int i) const {
    const uint32_t length = a_.plan.owners.end - a_.plan.owners.begin, width = a_.owner_heads * columns;
    return advance(result + (uint64_t{result_batch()} * length * width + head * columns), row_number(i),
                   width * sizeof(T));
  }
  MA_DEVICE uint64_t first_statistic(uint32_t head) const {
    return (uint64_t{kKernel == Kernel::Forward ? result_batch() : batch} * a_.heads + head) * a_.queries;
  }
  MA_DEVICE uint64_t first_in_tables() const { return uint64_t{batch} * a_.tables.batch_stride; }
  // Lattice::indices without a division.
  MA_DEVICE Range indices(Range positions) const {
    const int lift = (a_.lift + 1) * lattice_.stride - 1 - lattice_.residue;
    const auto index = [&](int position) {
      return static_cast<int>(a_.residues.divide(position + lift)) - a_.lift;
    };
    return {index(positions.begin), index(positions.end)};
  }

  // In positions, not in indices.
  MA_DEVICE Mask mask() const {
    const KeyTables& t = a_.tables;
    const auto part = [&](auto* table) {
      auto* own = table + first_in_tables();
      __builtin_assume(!table || own);
      return table ? own : nullptr;
    };
    Tables tables{part(t.segment), t.edge + first_in_tables(), t.layouts};
    if (C::kOptions && !kTransposed) tables.owner_at = part(t.owner_at);
    if (C::kOptions && kTransposed)
      tables.other_at = part(t.other_at), tables.other_from = part(t.other_from);
    return {a_.plan, tables, {1, 0}};
  }

  MA_DEVICE Range lane_reach() const {
    const int lane = lane_id();
    int row = rows_.begin + 16 * warp + lane;
    if (lane >= kBlockFirst) row = rows_.begin + lane % 2 * (C::kOwners - 1);
    if (C::kRounds > 1 && lane == kGroupLast) row = rows_.begin + C::kRoundRows - 1;
    if (Products::kWarps > 1 && lane >= kGroupFirst)
      row = group_row() + lane % 2 * (16 * Products::kWarps - 1);
    return indices(mask().template reach<C::kSimple>(a_.plan.terms[at_.term], at_.copy,
                                                     lattice_.position(placed_as(row))));
  }

  // Moves to the next panel at or after `from`, in this term or a later one. At the end, the panel is empty.
  MA_DEVICE void seek(int from) {
    for (;; from = -kNowhere) {
      const Term& term = a_.plan.terms[at_.term];
      const Range all = span(at_.reach, kBlockFirst, kBlockLast);
      from =
          greater(from, all.begin + static_cast<int>(split()) * C::kPanel);  // splits take the panels in turn
      if (!C::kSimple && term.kind == Kind::Layout && from < all.end) {
        const int first = next_in_layout(term, rows_.begin, C::kOwners, from) / kLayoutPanel * kLayoutPanel;
        at_.panel = intersect(all, {first, first + kLayoutPanel});
      } else {
        at_.panel = {from, lesser(from + C::kPanel, all.end)};
      }
      if (!at_.panel.empty()) return;
      if (!C::kOneBand && ++at_.copy == term.copies) at_.copy = 0, ++at_.term;
      if (C::kOneBand || at_.term == a_.pass.end_term) {
        if (!kTransposed || ++at_.member == a_.group.value) return;
        at_.term = first_term();
      }
      if (!C::kOneBand) at_.reach = lane_reach();
    }
  }

  MA_DEVICE void next_panel(int from) {
    seek(from);
    if (at_.panel.empty()) return;
    __syncthreads();
    fetch_panel();
    arrive();
  }

  // The lanes share out the rows.
  MA_DEVICE int next_in_layout(const Term& term, int first_row, int count, int from) const {
    const int each = ceil_div(count, 32), begin = first_row + lane_id() * each;
    const Range rows{begin, lesser(lesser(begin + each, first_row + count), rows_.end)};
    return __reduce_min_sync(kWholeWarp, mask().next_in_layout(term, rows, from));
  }

  MA_DEVICE Rows rows_of(uint32_t head, Range indices, int origin) const {
    const uint32_t first = lattice_.position(indices.begin) - origin, step = lattice_.stride;
    return {batch, head, first, step, indices.end - indices.begin};
  }

  static MA_DEVICE typename C::OwnerTile owner_tile(int which) {
    return {memory() + which * C::OwnerTile::kBytes};
  }

  MA_DEVICE OtherTile other_tile(int which) const {
    return {memory() + Memory::kPanels + which * OtherTile::kBytes};
  }

  MA_DEVICE void fetch_panel() const {
    const int count = at_.panel.end - at_.panel.begin;
    const int other_head = kTransposed ? query_head() : a_.group.divide(head), origin = a_.plan.others.begin;
    fill<C::kThreads, (C::kGrain > 64 ? C::kGrain : 64)>(
        other_tile(0), rows_of(other_head, at_.panel, origin), kTransposed ? a_.q : a_.k,
        kTransposed ? a_.grad_out : a_.v);
    const bool clocked = C::kBiased && a_.tables.other_clock;
#pragma unroll
    for (int first = 0; first < C::kPanel && (kTransposed || clocked); first += C::kThreads) {
      const int n = first + threadIdx.x;
      if (first + C::kThreads > C::kPanel && n >= C::kPanel) break;
      const int position = lattice_.position(at_.panel.begin + n);
      const uint32_t base = shared_address(memory());
      if (kTransposed) {
        const float2* from = a_.statistics + first_statistic(other_head);
        copy_async<8>(base + Memory::kStatistics + 8 * n, from + (position - origin), n < count);
      }
      if (clocked) {
        const Clock* from = a_.tables.other_clock + first_in_tables();
        copy_async<16>(base + Memory::kClocks + 16 * n, from + position, n < count);
      }
    }
  }

  template <class Take>
  MA_DEVICE void take_panel(Take take) {
    const Range panel = at_.panel, reach = intersect(at_.reach, panel);
    const Range seen = Products::kWarps == 1 ? span(reach, 0, 15) : span(reach, kGroupFirst, kGroupLast);
    if (seen.empty() || group_row() >= rows_.end) return;
    seen_by_all_ = span(reach, 15, 0);
    for (int i = 0; i < 2; ++i) reach_[i] = span(reach, lane_id() / 4 + 8 * i, lane_id() / 4 + 8 * i);
    if (!C::kSimple && !Mask::is_plain(a_.plan.terms[at_.term])) {
      const Term& term = a_.plan.terms[at_.term];
      if (term.kind == Kind::Layout &&
          next_in_layout(term, group_row(), 16 * Products::kWarps, seen.begin) >= seen.end)
        return;
      seen_by_all_ = {0, 0};
    }
    const int end = seen.end - panel.begin;
    int offset = static_cast<unsigned>(seen.begin - panel.begin) / C::kGrain * C::kGrain;
    const auto take_block = [&](auto count) {
      take(Block<count.value>{panel.begin + offset, offset, other_tile(0).from(offset),
                              other_tile(1).from(offset)});
    };
#pragma unroll 1
    for (; end - offset > C::kBlock - C::kGrain; offset += C::kBlock)
      take_block(std::integral_constant<int, C::kBlock>{});
    with_multiple<C::kBlock - C::kGrain, C::kGrain>(end - offset, take_block);
  }

  template <int kCount>
  MA_DEVICE void mask_bits(Fragment<kCount>& s, const Block<kCount>& block) const {
    const int own = placed_as(rows_.begin + 16 * warp + lane_id() % 16);
    const uint64_t row_bits =
        visible_bits<C::kOptions>(a_.plan, mask().tables, lattice_, at_.term, at_.copy, own, block.first) &
        range_bits(at_.panel, block.first);
    uint64_t bits[2];
    for (int i = 0; i < 2; ++i)
      bits[i] = __shfl_sync(kWholeWarp, row_bits, lane_id() / 4 + 8 * i) >> quad_column();
    s.each([&](float& x, int i, int c) {
      if (!(bits[i] >> c % 64 & 1)) x = -INFINITY;
    });
  }

  // Most blocks have no padding, and a vote finds that out.
  template <int kCount>
  MA_DEVICE void mask_keys(Fragment<kCount>& s, const Block<kCount>& block) const {
    uint32_t hidden[2] = {};
    for (int first = 0; first < kCount; first += 32) {
      const int n = first + lane_id();
      const bool hide = n < kCount && block.first + n < at_.panel.end && !clocks()[block.slot + n].note;
      hidden[first / 32] = __ballot_sync(kWholeWarp, hide);
    }
    if (!(hidden[0] | hidden[1])) return;
    for (uint32_t& word : hidden) word >>= quad_column();
    s.each([&](float& x, int, int c) {
      if (hidden[c / 32] >> c % 32 & 1) x = -INFINITY;
    });
  }

  // Padding may hold NaN, which a weight of 0 would not stop.
  MA_DEVICE void zero_hidden_keys() const {
    __syncthreads();
#pragma unroll 1
    for (int n = threadIdx.x; !at_.panel.empty() && n < at_.panel.end - at_.panel.begin; n += C::kThreads) {
      if (clocks()[n].note) continue;
#pragma unroll 1
      for (int chunk = 0; chunk < 2 * C::kDim * sizeof(typename C::T) / 16;
           ++chunk)  // the values follow the keys
        asm volatile("st.shared.v4.b32 [%0], {0,0,0,0};" ::"r"(other_tile(0).address(n, chunk)) : "memory");
    }
  }

  static constexpr int kLayoutPanel = C::kPanel < 64 ? C::kPanel : 64;

  const Arguments& a_;
  Lattice lattice_;
  Range rows_;
  Cursor at_;
  Range reach_[2], seen_by_all_;  // in the current panel: of this thread's rows, and of all the warp's
};

}  // namespace ma_core::cuda
