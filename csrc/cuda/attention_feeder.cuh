// The warp that hands out the pieces of a pipelined attention kernel, and has their tiles copied.
#pragma once

#include "cuda/attention_route.cuh"

namespace ma_core::cuda::piped {

template <class S>
class Feeder : Route<S> {
  using Base = Route<S>;
  using Base::memory_, Base::a_, Base::job_, Base::own_, Base::piece;
  // Whether ordinary loads read the tiles, and not only wgmma.
  static constexpr bool kFenced = !S::kWide || S::kKernel == Kernel::QueryGradient;

 public:
  using Base::Base;

  // It ends once no slot holds a piece that may have to come again.
  MA_DEVICE void run() {
    uint32_t next = blockIdx.x;
    for (int idle = 0; idle < (S::kRetries ? S::kOwnSlots : 1);) {
      own_ = this->own_ring_.next();
      own_.claim(kFenced);
      const bool again = S::kRetries && __any_sync(kWholeWarp, memory_.failed[own_.index]);
      if (again) piece = memory_.pieces[own_.index], piece.task = Task::Again;
      while (!again && next < job_.pieces && !decode(next)) next = after(next);
      const bool busy = again || next < job_.pieces;
      idle = busy ? 0 : idle + 1;
      if (!busy) piece.task = S::kRetries && idle < S::kOwnSlots ? Task::None : Task::Stop;
      __syncwarp();
      if (elected()) fetch_own(busy);
      if (!busy) continue;
      if constexpr (S::kKernel == Kernel::QueryGradient) fetch_output();
      fetch_bands();
      if (!again) next = after(next);
    }
  }

 private:
  MA_DEVICE uint32_t after(uint32_t index) const {
    if (!S::kDealt || !job_.taken) return index + gridDim.x;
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
    const uint64_t line = (uint64_t{piece.batch} * length + row) * job_.heads.value + piece.head;
    const auto start = [&](const Result& r) {
      return static_cast<char*>(r.data) + line * (r.columns * sizeof(typename S::T));
    };
    piece.results[0] = start(a_.result);
    piece.results[1] = S::kTransposed ? start(a_.second_result) : nullptr;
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
    memory_.pieces[own_.index] = piece, memory_.failed[own_.index] = 0;
    own_.expect(busy ? sizeof memory_.own[0] : 0);
#pragma unroll
    for (int n = 0; n < S::kOwned && busy; ++n) {
      copy(own_, typename S::OwnerTile{memory_.own[own_.index][n]}, job_.own[n], piece.head,
           piece.first_row - a_.plan.owners.begin);
    }
  }

  MA_DEVICE Slot claim_other() {
    const Slot slot = this->other_ring_.next();
    slot.claim(kFenced);
    return slot;
  }

  // The rows' output is read once, so it takes a turn among the panels.
  MA_DEVICE void fetch_output() {
    static_assert(S::OwnerTile::kBytes <= S::OtherTile::kBytes);
    const int row = piece.first_row - a_.plan.owners.begin;
    if (32 * lane_id() < lesser(S::kOwners, a_.queries - row))
      prefetch_line(a_.lse + piece.statistic + 32 * lane_id());
    const Slot slot = claim_other();
    if (!elected()) return;
    slot.expect(S::OwnerTile::kBytes);
    copy(slot, typename S::OwnerTile{memory_.others[slot.index][0]}, job_.out, piece.head, row);
  }

  MA_DEVICE void fetch_bands() {
    const auto fetch = [&](int member, int low, int width) {
      this->each_panel(low, width,
                       [&](Range panel) { fetch_others<S::kPanel, S::kBox>(job_.other, member, panel); });
    };
    this->each_band(fetch, [&](int member, int, auto each_low) {
      each_low([&](int low) {
        const int first = piece.first_row + low;
        fetch_others<S::kThinRows, S::kThinBox>(job_.thin, member, {first, first + S::kThinRows});
      });
    });
  }

  template <int kRows, int kBox>
  MA_DEVICE void fetch_others(const CUtensorMap (&from)[2], int member, Range panel) {
    const uint32_t head = S::kTransposed ? piece.head * a_.group.value + member : a_.group.divide(piece.head);
    const int first = panel.begin - a_.plan.others.begin, count = panel.end - panel.begin;
    const int padded = S::kWide ? kRows : (count + kBox - 1u) / kBox * kBox;
#pragma unroll
    for (int which = 0; which < 2; which += S::kTilesInSlot) {
      const Slot slot = claim_other();
      if (S::kTransposed && which == 0) fetch_statistics<kRows>(slot, head, first, count);
      if (!elected()) continue;
      slot.expect(S::kTilesInSlot * padded * S::kDim * sizeof(typename S::T));
#pragma unroll
      for (int row = 0; row < kRows; row += kBox) {
#pragma unroll
        for (int n = 0; n < S::kTilesInSlot && row < padded; ++n) {
          copy(slot, typename S::OtherTile{memory_.others[slot.index][n]}.from(row), from[which + n], head,
               first + row);
        }
      }
    }
  }

  // The lanes copy these themselves, as the copy engine starts only at multiples of 16 bytes.
  template <int kRows>
  MA_DEVICE void fetch_statistics(const Slot& slot, uint32_t head, int first, int count) const {
    const float2* from =
        a_.statistics + (uint64_t{piece.batch} * a_.heads + head) * a_.queries + first + lane_id();
    const uint32_t to = shared_address(memory_.statistics[slot.index] + lane_id());
#pragma unroll
    for (int n = 0; n < kRows; n += 32) copy_async<8>(to + 8 * n, from + n, lane_id() < count - n);
    slot.expect_own_copies();
  }
};

}  // namespace ma_core::cuda::piped
