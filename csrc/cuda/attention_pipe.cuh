// A working warp of a pipelined attention kernel: the blocks that it sees, their masks, and its results.
#pragma once

#include "cuda/attention_backward.cuh"
#include "cuda/attention_route.cuh"

namespace ma_core::cuda::piped {

template <class S>
class Pipe : public Route<S> {
  using Base = Route<S>;
  using Base::memory_, Base::a_, Base::job_, Base::own_;
  using T = typename S::T;
  using OtherTile = typename S::OtherTile;
  // The own slot is kept to the end where its piece can fail, or where results pass through its tiles.
  static constexpr bool kFreesEarly = S::kWide && !S::kRetries;

 public:
  using Base::piece;

  // The warp's own rows, as left factors.
  template <class Products>
  struct Owned {
    typename Products::template Owned<typename S::OwnerTile> first, second;
  };

  template <class Products_, int kCount_>
  struct Block {
    using Products = Products_;
    static constexpr int kCount = kCount_;
    static constexpr bool kThin = std::is_same_v<Products, ThinProducts>;
    typename S::Memory& memory_;
    const Owned<Products>& owned;
    int first, offset;  // its first other, and where that is in the panel
    int low, width;     // of its band
    Slot slots[2];

    // Starts the product of an own tile with the same tile of the others.
    MA_DEVICE void dot(Fragment<kCount>& s, int which) const {
      Products::dot(s, which ? owned.second : owned.first, take(which));
    }
    MA_DEVICE void gather(Fragment<S::kDim>& sums, Fragment<kCount>& p, OtherTile tile) const {
      Products::gather(sums, p, tile);
    }
    template <int kRunning, class... Results>
    static MA_DEVICE void wait(Results&... results) {
      Products::template wait<kRunning>(results...);
    }

    // In a thin block, each half of the rows sees only 16 of the columns.
    static MA_DEVICE bool may_show(int i, int c) { return !kThin || c / 8 == i || c / 8 == i + 1; }
    MA_DEVICE OtherTile tile(int which) const {
      return OtherTile{memory_.others[slots[which].index][which % S::kTilesInSlot]}.from(offset);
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
      const float2* own = memory_.statistics[slots[0].index] + offset + quad_column();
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
      piece = memory_.pieces[own_.index];
      piece.first_row = __shfl_sync(kWholeWarp, piece.first_row, 0);
      failed <<= 2;
      if (__all_sync(kWholeWarp, piece.task == Task::First)) {
        const RowFlags own = work(std::true_type{}, kBothRows);
        if (own) memory_.failed[own_.index] = 1;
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

  // The sums of out * grad_out over this thread's rows. It must come before `run`.
  MA_DEVICE void read_deltas(float (&delta)[2]) {
    const Slot slot = this->other_ring_.next();
    const typename S::OwnerTile out{memory_.others[slot.index][0]}, grad_out = own_tile(1);
    slot.wait();
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      delta[i] = 0;
#pragma unroll
      for (int first = 0; first < S::kDim / 8; first += 4) {
        const int at = out.offset(row(i), first + lane_id() % 4);
        add_chunk_product<T>(delta[i], *reinterpret_cast<const uint4*>(out.data + at),
                             *reinterpret_cast<const uint4*>(grad_out.data + at));
      }
    }
    slot.release();
    for (float& x : delta) x = quad_sum(x);
  }

  // Calls `take(block)` for each block that this warp sees.
  template <class Take>
  MA_DEVICE void run(Take take) {
    const auto visit = [&](int, int low, int width) {
      if constexpr (S::kWide) {
        take_wide_band(low, width, take);
      } else if (S::kGroups && width >= kNarrowestBroad) {
        if constexpr (S::kGroups) take_band<GroupProducts, 64>(low, width, take);
      } else {
        take_band<WarpProducts, S::kBlock>(low, width, take);
      }
    };
    this->each_band(visit, [&](int, int width, auto each_low) { take_thin_bands(width, each_low, take); });
    if (kFreesEarly) own_.release();
    if (!S::kWide && S::kKernel != Kernel::Forward) {  // read anew, so that they take no registers meanwhile
      const Piece& own = memory_.pieces[own_.index];
      piece.statistic = own.statistic, piece.results[0] = own.results[0], piece.results[1] = own.results[1];
    }
  }

  // Sets the hidden scores of a block to -infinity.
  template <int kCount, class Block>
  MA_DEVICE void hide(Fragment<kCount>& s, const Block& block) const {
    if constexpr (Block::kThin) {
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

  // Narrow rows pass through this warp's part of an own tile.
  MA_DEVICE void write(Fragment<S::kDim>& s, const Result& to, RowFlags wanted = kBothRows,
                       int which = 0) const {
    T* const first = reinterpret_cast<T*>(piece.results[which]) + (S::kWide ? 0 : lane_id() % 4 * 8);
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
        write_chunk_if(has_row(i) & wanted >> i & (lane % 4 * 8 < to.columns), place(i), chunk);
      });
    }
  }

 private:
  MA_DEVICE int first_row() const { return piece.first_row + 16 * warp_; }
  MA_DEVICE int row(int i) const { return 16 * warp_ + lane_id() / 4 + 8 * i; }  // in the piece
  MA_DEVICE typename S::OwnerTile own_tile(int which) const { return {memory_.own[own_.index][which]}; }

  template <class Products>
  MA_DEVICE Owned<Products> owned() const {
    const typename Products::template Owned<typename S::OwnerTile> first(own_tile(0), warp_);
    if constexpr (S::kOwned == 1)
      return {first, first};
    else
      return {first, {own_tile(1), warp_}};
  }

  template <class Take>
  MA_DEVICE void take_wide_band(int low, int width, Take take) {
    const auto own = owned<GroupProducts>();
    this->each_panel(low, width, [&](Range panel) {
      const Slot first = this->other_ring_.next(), second = this->other_ring_.next();
      take(Block<GroupProducts, S::kBlock>{memory_, own, panel.begin, 0, low, width, {first, second}});
    });
  }

  template <class EachLow, class Take>
  MA_DEVICE void take_thin_bands(int width, EachLow each_low, Take take) {
    const auto own = owned<ThinProducts>();
    each_low([&](int low) {
      const Slot slot = this->other_ring_.next();
      slot.wait();
      take(Block<ThinProducts, ThinProducts::kCount>{memory_, own, 0, 16 * warp_, low, width, {slot, slot}});
      slot.release();
    });
  }

  // The warps that multiply together take the same blocks.
  template <class Products, int kBlock, class Take>
  MA_DEVICE void take_band(int low, int width, Take take) {
    constexpr int kRows = 16 * Products::kWarps;
    const auto own = owned<Products>();
    this->each_panel(low, width, [&](Range panel) {
      const Slot slot = this->other_ring_.next();
      const int first = piece.first_row + (16 * warp_ & -kRows) + low - panel.begin,
                count = panel.end - panel.begin, end = lesser(first + kRows - 1 + width, count);
      int offset = greater(first, 0) & -kRows;
      const auto take_block = [&](auto size) {
        take(Block<Products, size.value>{
            memory_, own, panel.begin + offset, offset, low, width, {slot, slot}});
      };
      slot.wait();
#pragma unroll 1
      for (; end - offset > kBlock - kRows; offset += kBlock)
        take_block(std::integral_constant<int, kBlock>{});
      if (end > offset) with_multiple<kBlock - kRows, kRows>(end - offset, take_block);
      slot.release();
    });
  }

  const int warp_;
};

}  // namespace ma_core::cuda::piped
