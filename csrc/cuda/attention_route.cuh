// The route of Hopper's pipelined attention kernels through plain bands.
//
// A thread block stays on its multiprocessor and takes one *piece* after another: 16 rows for each working
// warp, of one head. The feeding warp runs ahead, across the ends of pieces too. It keeps the rows' own tiles
// in one ring, and the panels of others in a second. As in attention_walk.cuh, where a block starts depends
// only on earlier rows.
#pragma once

#include "cuda/attention_walk.cuh"
#include "cuda/pipeline.cuh"
#include "cuda/thin_products.cuh"

namespace ma_core::cuda::piped {

// Pieces are numbered by the sequences of a *section*, then by rows, then by sections.
struct Job {
  CUtensorMap own[2], other[2], out;
  CUtensorMap thin[2];  // the others again, in copies of another size
  Divisor section, blocks, heads;
  uint32_t sequences, pieces;
  uint32_t thin_starts;  // at how many others a piece's thin band can start, and still end among them
  uint32_t* taken;       // counts pieces as they are handed out; null where thread blocks just take turns
};

enum class Task : int { None, First, Again, Stop };

struct alignas(16) Piece {
  Task task;
  int first_row;
  uint64_t statistic;  // that row's place among all the [batch, heads, seq]
  char* results[2];    // and where its results go
  uint32_t batch, head;
};

// On narrow heads, *thin* bands can take ThinProducts. Going backward, a *broad* one takes wgmma, whose
// larger blocks would waste too much on the others.
constexpr int kWidestThin = ThinProducts::kWidestBand, kNarrowestBroad = 192;

// A panel is two tiles: keys and values, or queries and gradients. They arrive in copies of kBox rows.
template <class T_, Kernel kKernel_, Scope kScope, int kDim_, int kWarps_, int kPanel_, int kBox_,
          int kBlock_, int kSlots_, int kOwnSlots_>
struct Shape {
  using T = T_;
  static constexpr Kernel kKernel = kKernel_;
  static constexpr int kDim = kDim_, kWarps = kWarps_, kPanel = kPanel_, kBox = kBox_, kBlock = kBlock_;
  static constexpr int kSlots = kSlots_, kOwnSlots = kOwnSlots_;
  static constexpr bool kWide = kDim > 32, kTransposed = kKernel == Kernel::KeyGradient;
  static constexpr bool kRetries = kKernel == Kernel::Forward && std::is_same_v<T, __nv_bfloat16>;
  static constexpr int kOwners = 16 * kWarps, kOwned = kKernel == Kernel::Forward ? 1 : 2;
  static constexpr int kTilesInSlot = kWide ? 1 : 2;  // few wide tiles fit, so each is freed on its own
  static constexpr bool kOneBand = kScope == Scope::OneBand;
  static constexpr bool kGroups = kWide || kKernel != Kernel::Forward;  // it uses wgmma
  static constexpr bool kDealt = kWide || !kOneBand;                    // a counter may hand out its pieces
  using Crew = cuda::Crew<kWarps, kTransposed && !kWide ? 56 : 24>;
  static constexpr int kThinRows = kOwners + kWidestThin - 1;
  static constexpr int kThinBox = kThinRows <= 256 ? kThinRows : kOwners / 2 + 8;
  using OwnerTile = Tile<T, kDim, kOwners>;
  using OtherTile = Tile<T, kDim, kPanel>;
  static_assert(kPanel % kBox == 0 && kBox % (kGroups ? 64 : 16) == 0 && kBox <= 256 && kOwners <= 256);
  static_assert(kWide ? kOneBand && kWarps == 8 && kBox == kPanel && kBlock == kPanel
                      : kPanel >= kOwners + 16);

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
    if (kKernel != Kernel::Forward) return *reinterpret_cast<Memory*>(shared);
    // The shuffle makes the compiler keep the address at hand, for which the other kernels lack the room.
    const uint32_t address = __shfl_sync(kWholeWarp, shared_address(shared), 0);
    return *static_cast<Memory*>(__builtin_assume_aligned(__cvta_shared_to_generic(address), 1024));
  }
};

// What the feeding warp and the working warps each keep: the rings, and the order of a piece's panels.
template <class S>
class Route {
 public:
  Piece piece{};

  MA_DEVICE Route(const Arguments& a, const Job& job)
      : memory_(S::memory()),
        a_(a),
        job_(job),
        own_ring_(memory_.own_barriers),
        other_ring_(memory_.other_barriers) {}

  MA_DEVICE void prepare() const {
    own_ring_.prepare(S::kWarps), other_ring_.prepare(S::kWarps);
    if (threadIdx.x < S::kOwnSlots) memory_.failed[threadIdx.x] = 0;
    if (threadIdx.x == 32) prefetch(job_.own[0]), prefetch(job_.other[0]), prefetch(job_.other[1]);
  }

 protected:
  // Calls `visit(which query head of the group, the lowest other - owner, the width)` for each band. A run of
  // thin bands that lie among the others goes to `visit_thin(head, width, each_low)` instead, where
  // `each_low(take)` calls `take(lowest)` for each.
  template <class Visit, class VisitThin>
  MA_DEVICE void each_band(Visit visit, VisitThin visit_thin) const {
    int member = 0;
#pragma unroll 1
    do {
      int t = 0;
#pragma unroll 1
      do {
        const Term& term = a_.plan.terms[t];
        const int width = term.high + 1 - term.low, period = term.period;
        int low = term.low, left = S::kOneBand ? 1 : term.copies;
        const auto inside = [&] {
          return static_cast<uint32_t>(piece.first_row - a_.plan.others.begin + low) < job_.thin_starts;
        };
#pragma unroll 1
        do {
          if constexpr (!S::kOneBand) {
            if (width <= kWidestThin && inside()) {
              visit_thin(member, width, [&](auto take) {
#pragma unroll 1
                do take(low);
                while (low += period, --left && inside());
              });
              continue;
            }
          }
          visit(member, low, width);
          low += period, --left;
        } while (left);
      } while (!S::kOneBand && ++t < a_.plan.term_count);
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

  typename S::Memory& memory_;
  const Arguments& a_;
  const Job& job_;
  Ring<S::kOwnSlots> own_ring_;
  Ring<S::kSlots> other_ring_;
  Slot own_;
};

}  // namespace ma_core::cuda::piped
