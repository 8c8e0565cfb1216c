// The walk of Hopper's pipelined attention kernels, for plain bands.
//
// A thread block stays on its multiprocessor and takes one *piece* after another: 16 rows for each working
// warp, of one head. The feeding warp runs ahead, across the ends of pieces too. It keeps the rows' own tiles
// in one ring, and the panels of others in a second. As in attention_walk.cuh, where a block starts depends
// only on earlier rows.
#pragma once

#include "cuda/attention_walk.cuh"
#include "cuda/pipeline.cuh"

namespace ma_core::cuda::piped {

// Pieces are numbered by the sequences of a *section*, then by rows, then by sections.
struct Job {
  CUtensorMap own[2], other[2];
  Divisor section, blocks, heads;
  uint32_t sequences, pieces;
  uint32_t* taken;  // counts pieces as they are handed out; null where thread blocks just take turns
};

enum class Task : int { None, First, Again, Stop };

struct alignas(16) Piece {
  Task task;
  int first_row;
  uint64_t line;  // that row's place among all the [batch, seq, heads] of a result
  uint32_t batch, head;
  uint64_t statistic;  // and among all the [batch, heads, seq]
};

// A panel is two tiles: keys and values, or queries and gradients. They arrive in copies of kBox rows.
template <class T_, Kernel kKernel_, int kDim_, int kWarps_, int kPanel_, int kBox_, int kBlock_, int kSlots_,
          int kOwnSlots_>
struct Shape {
  using T = T_;
  static constexpr Kernel kKernel = kKernel_;
  static constexpr int kDim = kDim_, kWarps = kWarps_, kPanel = kPanel_, kBox = kBox_, kBlock = kBlock_;
  static constexpr int kSlots = kSlots_, kOwnSlots = kOwnSlots_;
  static constexpr bool kWide = kDim > 32, kTransposed = kKernel == Kernel::KeyGradient;
  static constexpr bool kRetries = kKernel == Kernel::Forward && std::is_same_v<T, __nv_bfloat16>;
  static constexpr int kOwners = 16 * kWarps, kOwned = kKernel == Kernel::Forward ? 1 : 2;
  static constexpr int kTilesInSlot = kWide ? 1 : 2;  // few wide tiles fit, so each is freed on its own
  using Products = std::conditional_t<kWide, GroupProducts, WarpProducts>;
  using OwnerTile = Tile<T, kDim, kOwners>;
  using OtherTile = Tile<T, kDim, kPanel>;
  static_assert(kPanel % kBox == 0 && kBox % 16 == 0 && kBox <= 256 && kOwners <= 256);
  static_assert(!kWide || (kWarps == 8 && kBox == kPanel && kBlock == kPanel));
  static_assert(kWide || (kPanel > kOwners && kOwners % kBox != 0),
                "a thin block reads 16 rows past its own");

  struct Memory {
    char own[kOwnSlots][kOwned][OwnerTile::kBytes], others[kSlots][kTilesInSlot][OtherTile::kBytes];
    alignas(16) float2 statistics[kSlots][kTransposed ? kPanel : 1];
    Piece pieces[kOwnSlots];
    int failed[kOwnSlots];  // a warp could not do its rows, so the piece must come again
    typename Ring<kOwnSlots>::Barriers own_barriers;
    typename Ring<kSlots>::Barriers other_barriers;
  };
  static_assert(sizeof(Memory) <= 227 * 1024, "too much shared memory");

  static MA_DEVICE Memory& memory() {
    extern __shared__ __align__(1024) char shared[];
    return *reinterpret_cast<Memory*>(shared);
  }
};

// What the feeding warp and the working warps each keep: the rings, and the order of a piece's panels.
template <class S>
class Route {
 public:
  Piece piece{};

  MA_DEVICE Route(const Arguments& a, const Job& job)
      : a_(a), job_(job), own_ring_(S::memory().own_barriers), other_ring_(S::memory().other_barriers) {}

  MA_DEVICE void prepare() const {
    own_ring_.prepare(S::kWarps), other_ring_.prepare(S::kWarps);
    if (threadIdx.x < S::kOwnSlots) S::memory().failed[threadIdx.x] = 0;
    if (threadIdx.x == 32) prefetch(job_.own[0]), prefetch(job_.other[0]), prefetch(job_.other[1]);
  }

 protected:
  // Calls `visit(which query head of the group, the band's range of other - owner)`.
  template <class Visit>
  MA_DEVICE void each_band(Visit visit) const {
    int member = 0;
#pragma unroll 1
    do {
      int t = 0;
#pragma unroll 1
      do {
        const Term& term = a_.plan.terms[t];
        const int width = term.high + 1 - term.low, period = term.period;
        int low = term.low, left = term.copies;
#pragma unroll 1
        do visit(member, low, width);
        while (low += period, !S::kWide && --left);
      } while (!S::kWide && ++t < a_.plan.term_count);
    } while (S::kTransposed && ++member < a_.group.value);
  }

  template <class Visit>
  MA_DEVICE void each_panel(int low, int width, Visit visit) const {
    const int first = piece.first_row + low;
    const Range all = intersect({first, first + S::kOwners - 1 + width}, a_.plan.others);
#pragma unroll 1
    for (int from = all.begin; from < all.end; from += S::kPanel)
      visit(Range{from, lesser(from + S::kPanel, all.end)});
  }

  const Arguments& a_;
  const Job& job_;
  Ring<S::kOwnSlots> own_ring_;
  Ring<S::kSlots> other_ring_;
  Slot own_;
};

template <class S>
class Feeder : Route<S> {
  using Base = Route<S>;
  using Base::a_, Base::job_, Base::own_, Base::piece;

 public:
  using Base::Base;

  // It ends once no slot holds a piece that may have to come again.
  MA_DEVICE void run() {
    uint32_t next = blockIdx.x;
    for (int idle = 0; idle < (S::kRetries ? S::kOwnSlots : 1);) {
      own_ = this->own_ring_.next();
      own_.claim(/*fenced=*/!S::kWide);
      const bool again = S::kRetries && __any_sync(kWholeWarp, S::memory().failed[own_.index]);
      if (again) piece = S::memory().pieces[own_.index], piece.task = Task::Again;
      while (!again && next < job_.pieces && !decode(next)) next = after(next);
      const bool busy = again || next < job_.pieces;
      idle = busy ? 0 : idle + 1;
      if (!busy) piece.task = S::kRetries && idle < S::kOwnSlots ? Task::None : Task::Stop;
      __syncwarp();
      if (elected()) fetch_own(busy);
      if (!busy) continue;
      this->each_band([&](int member, int low, int width) {
        this->each_panel(low, width, [&](Range panel) { fetch_others(member, panel); });
      });
      if (!again) next = after(next);
    }
  }

 private:
  MA_DEVICE uint32_t after(uint32_t index) const {
    if (!S::kWide || !job_.taken) return index + gridDim.x;
    if (lane_id() == 0) index = gridDim.x + atomicAdd(job_.taken, 1);
    return __shfl_sync(kWholeWarp, index, 0);
  }

  // False for a piece of the sequences that the last section lacks.
  MA_DEVICE bool decode(uint32_t index) {
    const uint32_t place = job_.section.peel(index), block = job_.blocks.peel(index);
    const uint32_t sequence = index * job_.section.value + place,
                   length = a_.plan.owners.end - a_.plan.owners.begin;
    // In a causal pattern, the longest rows go first.
    const uint32_t row = S::kOwners * (S::kTransposed ? block : job_.blocks.value - 1 - block);
    piece.task = Task::First, piece.first_row = a_.plan.owners.begin + row;
    piece.batch = sequence, piece.head = job_.heads.peel(piece.batch);
    piece.line = (uint64_t{piece.batch} * length + row) * job_.heads.value + piece.head;
    piece.statistic = uint64_t{sequence} * length + row;
    return sequence < job_.sequences;
  }

  template <class Tile>
  MA_DEVICE void copy(const Slot& slot, Tile to, const CUtensorMap& from, uint32_t head, int row) const {
#pragma unroll
    for (int column = 0; column < S::kDim; column += 64)
      slot.copy(to.from(0, column).data, from, column, row, head, piece.batch);
  }

  MA_DEVICE void fetch_own(bool busy) const {
    S::memory().pieces[own_.index] = piece, S::memory().failed[own_.index] = 0;
    own_.expect(busy ? sizeof S::memory().own[0] : 0);
#pragma unroll
    for (int n = 0; n < S::kOwned && busy; ++n) {
      copy(own_, typename S::OwnerTile{S::memory().own[own_.index][n]}, job_.own[n], piece.head,
           piece.first_row - a_.plan.owners.begin);
    }
  }

  MA_DEVICE void fetch_others(int member, Range panel) {
    const uint32_t head = S::kTransposed ? piece.head * a_.group.value + member : a_.group.divide(piece.head);
    const int first = panel.begin - a_.plan.others.begin, count = panel.end - panel.begin;
    const int padded = S::kWide ? S::kPanel : (count + S::kBox - 1u) / S::kBox * S::kBox;
#pragma unroll
    for (int which = 0; which < 2; which += S::kTilesInSlot) {
      const Slot slot = this->other_ring_.next();
      slot.claim(/*fenced=*/!S::kWide);
      if (S::kTransposed && which == 0) fetch_statistics(slot, head, first, count);
      if (!elected()) continue;
      slot.expect(S::kTilesInSlot * padded * S::kDim * sizeof(typename S::T));
#pragma unroll
      for (int row = 0; row < S::kPanel; row += S::kBox) {
#pragma unroll
        for (int n = 0; n < S::kTilesInSlot && row < padded; ++n) {
          copy(slot, typename S::OtherTile{S::memory().others[slot.index][n]}.from(row),
               job_.other[which + n], head, first + row);
        }
      }
    }
  }

  // The lanes copy these themselves, as the copy engine starts only at multiples of 16 bytes.
  MA_DEVICE void fetch_statistics(const Slot& slot, uint32_t head, int first, int count) const {
    const float2* from =
        a_.statistics + (uint64_t{piece.batch} * a_.heads + head) * a_.queries + first + lane_id();
    const uint32_t to = shared_address(S::memory().statistics[slot.index] + lane_id());
#pragma unroll
    for (int n = 0; n < S::kPanel; n += 32) {
      if (n + 32 <= S::kPanel || n + lane_id() < S::kPanel)
        copy_async<8>(to + 8 * n, from + n, lane_id() < count - n);
    }
    slot.expect_own_copies();
  }
};

// A working warp.
template <class S>
class Pipe : public Route<S> {
  using Base = Route<S>;
  using Base::a_, Base::job_, Base::own_;
  using T = typename S::T;
  using OtherTile = typename S::OtherTile;
  // The own slot is kept to the end where its piece can fail, or where results pass through its tiles.
  static constexpr bool kFreesEarly = S::kWide && !S::kRetries;

 public:
  using Base::piece;

  // A *thin* block holds all that a warp sees of a band of at most 9: each half of its rows sees 16 columns.
  static constexpr int kThinBand = 9;

  template <int kCount_, bool kThin = false>
  struct Block {
    static constexpr int kCount = kCount_;
    int first, offset;  // its first other, and where that is in the panel
    int low, width;     // of its band
    Slot slots[2];

    static MA_DEVICE bool may_show(int i, int c) { return !kThin || c / 8 == i || c / 8 == i + 1; }
    MA_DEVICE OtherTile tile(int which) const {
      return OtherTile{S::memory().others[slots[which].index][which % S::kTilesInSlot]}.from(offset);
    }
    // A wide panel is one block, which takes each tile as late, and frees it as early, as it can.
    MA_DEVICE OtherTile take(int which) const {
      if (S::kWide) slots[which].wait();
      return tile(which);
    }
    MA_DEVICE void free(int which) const {
      if (S::kWide) slots[which].release();
    }
    // Of this thread's columns.
    MA_DEVICE const float2* statistics() const {
      const float2* own = S::memory().statistics[slots[0].index] + offset + quad_column();
      return static_cast<const float2*>(__builtin_assume_aligned(own, 16));
    }
  };

  MA_DEVICE Pipe(const Arguments& a, const Job& job, int warp) : Base(a, job), warp_(warp) {
    if (warp >= 4) pass_turn();
  }

  // Calls `work(first, wanted)` for each piece, which returns the rows that it could not do. Then the piece
  // comes again, in the slot that it had, and only those rows are wanted.
  template <class Work>
  MA_DEVICE void each_piece(Work work) {
    RowFlags failed = 0;  // two bits for each turn
#pragma unroll 1
    for (;;) {
      own_ = this->own_ring_.next();
      own_.wait();
      piece = S::memory().pieces[own_.index];
      piece.first_row = __shfl_sync(kWholeWarp, piece.first_row, 0);
      failed <<= 2;
      if (__all_sync(kWholeWarp, piece.task == Task::First)) {
        const RowFlags own = work(std::true_type{}, kBothRows);
        if (own) S::memory().failed[own_.index] = 1;
        failed |= own;
      } else if (!S::kRetries || __any_sync(kWholeWarp, piece.task == Task::Stop)) {
        return;
      } else if (__any_sync(kWholeWarp, piece.task == Task::Again)) {
        work(std::false_type{}, failed >> 2 * S::kOwnSlots);
      }
      if (!kFreesEarly) own_.release();
    }
  }

  // The two groups of four warps start their products in turn, so one has the tensor cores while the other
  // works out exponentials. Where keys own the rows, they do better left alone.
  MA_DEVICE void take_turn() const {
    if (S::kWide && !S::kTransposed) asm volatile("bar.sync %0, 256;" ::"r"(1 + warp_ / 4) : "memory");
  }
  MA_DEVICE void pass_turn() const {
    if (S::kWide && !S::kTransposed) asm volatile("bar.arrive %0, 256;" ::"r"(2 - warp_ / 4) : "memory");
  }

  MA_DEVICE auto owned(int which) const {
    return typename S::Products::template Owned<typename S::OwnerTile>(own_tile(which), warp_);
  }

  // Calls `take(block)` for each block that this warp sees.
  template <class Take>
  MA_DEVICE void run(Take take) {
    this->each_band([&](int, int low, int width) {
      const int first = piece.first_row + low;
      if constexpr (S::kWide) {
        this->each_panel(low, width, [&](Range panel) {
          take(Block<S::kBlock>{
              panel.begin, 0, low, width, {this->other_ring_.next(), this->other_ring_.next()}});
        });
      } else if (width <= kThinBand && first >= a_.plan.others.begin &&
                 first + S::kOwners + 16 <= a_.plan.others.end) {
        const Slot slot = this->other_ring_.next();
        slot.wait();
        take(Block<32, true>{0, 16 * warp_, low, width, {slot, slot}});
        slot.release();
      } else {
        this->each_panel(low, width, [&](Range panel) { take_panel(panel, low, width, take); });
      }
    });
    if (kFreesEarly) own_.release();
  }

  // Sets the hidden scores of a block to -infinity.
  template <int kCount, bool kThin>
  MA_DEVICE void hide(Fragment<kCount>& s, const Block<kCount, kThin>& block) const {
    if constexpr (kThin) {
      const uint32_t lag = quad_column() - lane_id() / 4;
      s.each([&](float& x, int i, int c) {
        x = lag + (c - 8 * i) < block.width && block.may_show(i, c) ? x : -INFINITY;
      });
    } else {
      const auto reach = [&](int row) {
        return Range{row + block.low, lesser(row + block.low + block.width, a_.plan.others.end)};
      };
      const Range seen_by_all{reach(first_row() + 15).begin, reach(first_row()).end};
      if (block.first >= seen_by_all.begin && block.first + kCount <= seen_by_all.end) return;
      hide_beyond(s, block.first, {reach(piece.first_row + row(0)), reach(piece.first_row + row(1))},
                  seen_by_all);
    }
  }

  // Of this thread's row i.
  MA_DEVICE bool has_row(int i) const { return row(i) < a_.plan.owners.end - piece.first_row; }
  template <class Value>
  MA_DEVICE Value& statistic(Value* all, int i) const {
    return all[piece.statistic + row(i)];
  }
  // That row, or else the last one, of an input.
  MA_DEVICE const char* row_of(const Operand& input, int i) const {
    const Range owners = a_.plan.owners;
    return input.at(piece.batch, piece.head, lesser(piece.first_row + row(i), owners.end - 1) - owners.begin,
                    0);
  }

  // Narrow rows pass through this warp's part of an own tile.
  MA_DEVICE void write(Fragment<S::kDim>& s, const Result& to, RowFlags wanted = kBothRows,
                       int which = 0) const {
    T* const first = static_cast<T*>(to.data) + piece.line * static_cast<uint32_t>(to.columns);
    const auto place = [&](int i) {
      return advance(first, row(i), job_.heads.value * to.columns * sizeof(T));
    };
    if constexpr (S::kWide) {
#pragma unroll
      for (int i = 0; i < 2; ++i)
        write_row<T, false>(s, i, place(i), to.columns, has_row(i) && wanted >> i & 1);
    } else {
      const auto tile = own_tile(which).from(16 * warp_);
      const int lane = lane_id();
      const auto as_factor = [&](int k) { return tile.address(lane % 16, 2 * k + lane / 16); };
      each_chunk<T>(s, as_factor, tile.address(lane / 4, lane % 4), [&](int i, uint4 chunk) {
        if (has_row(i) && wanted >> i & 1 && lane % 4 * 8 < to.columns)
          write_chunk(place(i) + lane % 4 * 8, chunk);
      });
    }
  }

 private:
  MA_DEVICE int first_row() const { return piece.first_row + 16 * warp_; }
  MA_DEVICE int row(int i) const { return 16 * warp_ + lane_id() / 4 + 8 * i; }  // in the piece
  MA_DEVICE typename S::OwnerTile own_tile(int which) const { return {S::memory().own[own_.index][which]}; }

  template <class Take>
  MA_DEVICE void take_panel(Range panel, int low, int width, Take take) {
    const Slot slot = this->other_ring_.next();
    const int first = first_row() + low - panel.begin,
              end = lesser(first + 15 + width, panel.end - panel.begin);
    int offset = greater(first, 0) & ~15;
    const auto take_block = [&](auto count) {
      take(Block<count.value>{panel.begin + offset, offset, low, width, {slot, slot}});
    };
    slot.wait();
#pragma unroll 1
    for (; end - offset > S::kBlock - 16; offset += S::kBlock)
      take_block(std::integral_constant<int, S::kBlock>{});
    if (end > offset) with_multiple<S::kBlock - 16, 16>(end - offset, take_block);
    slot.release();
  }

  const int warp_;
};

}  // namespace ma_core::cuda::piped
