// x W^T for one matrix and up to 16 tokens of 16 bits on Hopper, where the time is that of reading the
// weights once.
//
// The rows are shared out evenly, one thread block to a multiprocessor where they suffice, so that each reads
// x only once. The copy engine brings slabs of 256 columns, of weights and of x, and the warps spend no
// instruction on addresses. Teams of four warps take the slabs in turn; each keeps two in flight and refills
// its own, so teams meet only at the end. The kernel starts while the one before it drains, and meanwhile
// asks for its first weights to be brought to the cache.
#include "cuda/int4_few_tokens.cuh"
#include "cuda/pipeline.cuh"

namespace ma_core::cuda::four_bit {
namespace hopper_streaming {

constexpr int kSlab = 256, kTeams = 4, kDepth = 2, kThreads = 128 * kTeams;
constexpr int kMostTiles = 2 * kWarpTiles, kMostRows = 16 * kMostTiles;

struct Maps {
  CUtensorMap codes;  // [rows, bytes]
  CUtensorMap x;      // [tokens, width / 64, 64]
  int rows;           // of a thread block
  int slab_bytes;
};

// Both parts are lines of 128 bytes, whose pieces of 16 the copy engine permutes by the line's number.
template <int kTokens>
struct Slab {
  uint4 codes[kMostRows][8];
  uint4 x[kTokens * 4][8];
};

template <class T, int kTokens>
struct Memory {
  union {
    Slab<kTokens> slabs[kDepth];
    PartialSums<kTokens> sums[2][kMostTiles];
  } teams[kTeams];
  Ring<kTeams * kDepth>::Barriers barriers;
  union {
    GroupTable<T, kMostRows> table;
    float zero_points[kMostRows];
  };
};

// Asks the cache for the scales and the first slab of weights. This may run ahead of a kernel that writes
// them, since the cache stays coherent.
MA_DEVICE void warm_cache(const Job& job, const Maps& maps, int first_row, int rows) {
  if (threadIdx.x * 32 < rows * job.groups + 32) {
    const int64_t at = int64_t{first_row} * job.groups + min(threadIdx.x * 32, rows * job.groups - 1);
    prefetch_line(job.zero_points + at), prefetch_line(job.scales + at);
  }
  const int column = threadIdx.x / 128 * kSlab;
  if (threadIdx.x % 128 != 0 || column >= job.width) return;
  prefetch(maps.codes, column / 4, first_row);
  prefetch(maps.x);
}

template <class T, bool kGrouped, int kTokens>
__global__ void __launch_bounds__(kThreads, 1)
    hopper_streaming_kernel(const __grid_constant__ Job job, const __grid_constant__ Maps maps) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  constexpr int kStep = kSlab * kTeams;
  extern __shared__ __align__(1024) char shared[];
  auto& memory = *reinterpret_cast<Memory<T, kTokens>*>(shared);
  const unsigned lane = lane_id(), warp = __shfl_sync(kWholeWarp, threadIdx.x / 32, 0), team = warp / 4;
  const bool leader = threadIdx.x % 128 == 0;
  auto& own = memory.teams[team];
  const int first_row = blockIdx.x * maps.rows, rows = min(maps.rows, job.outputs - first_row);
  const Ring<kTeams * kDepth> ring(memory.barriers);
  const auto slot_of = [&](unsigned turn) { return ring.at(turn * kTeams + team); };
  const auto fetch_turn = [&](unsigned turn) {
    const int column = turn * kStep + team * kSlab;
    if (!leader || column >= job.width) return;
    const Slot slot = slot_of(turn);
    auto& slab = own.slabs[turn % kDepth];
    slot.expect(maps.slab_bytes);
    slot.copy_once(slab.codes, maps.codes, column / 4, first_row);
    slot.copy(slab.x, maps.x, 0, column / 64, 0);
  };

  admit_next_kernel();
  warm_cache(job, maps, first_row, rows);
  ring.prepare(/*reading_warps=*/4);
  __syncthreads();
  wait_for_earlier_kernel();
  // Nothing can be decoded without the zero points, so they must not queue behind two slabs for each team.
  const float zero_point = !kGrouped && threadIdx.x < rows ? job.zero_points[first_row + threadIdx.x] : 0;
  fetch_turn(0);
  const Finisher<T, kGrouped, kMostTiles> finisher(job, first_row, rows);
  if constexpr (kGrouped) {
    memory.table.template reach<4 * kTeams, 8>(0, job, first_row, rows);
  } else {
    if (threadIdx.x < kMostRows) memory.zero_points[threadIdx.x] = zero_point;
    __syncthreads();
  }
  fetch_turn(1);

  // A warp takes half of the tiles, and every other piece of a line, which avoids bank conflicts. Where the
  // halves are unequal, the teams alternate, so that the multiprocessor's four schedulers get the same work.
  const int all_tiles = (rows + 15) / 16, upper_tiles = (all_tiles + 1) / 2, half = warp / 2 % 2;
  const bool upper = (warp + team) % 2 == 0;
  const int base = upper ? 0 : 16 * upper_tiles, tiles = upper ? upper_tiles : all_tiles - upper_tiles;
  const unsigned piece = lane % 4 * 2 + half;
  FewTokens<T, kGrouped, kTokens> sums(job, base, [&](int row) { return memory.zero_points[row]; });
#pragma unroll 1
  for (unsigned turn = 0; turn * kStep < job.width; ++turn) {
    if (kGrouped && turn > 0) memory.table.template reach<4 * kTeams, 8>(turn * kStep, job, first_row, rows);
    const int column = turn * kStep + team * kSlab;
    if (column >= job.width) break;
    const Slab<kTokens>& slab = own.slabs[turn % kDepth];
    slot_of(turn).wait();
    sums.take_x([&](int n, int word) { return slab.x[32 * n + lane][(4 * half + word) ^ lane % 8]; });
    const uint4* const codes = &slab.codes[base + lane / 4][piece ^ lane / 4];
    const auto add = [&](int tile) {
      sums.add(tile, codes[128 * tile], codes[128 * tile + 64], memory.table, column + 32 * piece);
    };
    if (tiles >= 3) {  // in one piece, so that the tiles' instructions can be interleaved
      add(0), add(1), add(2);
      if (tiles > 3) add(3);
    } else if (tiles > 0) {
      add(0);
      if (tiles > 1) add(1);
    }
    if (column + kDepth * kStep >= job.width) continue;
    slot_of(turn).release();
    if (leader) slot_of(turn + kDepth).claim(/*fenced=*/true);
    fetch_turn(turn + kDepth);
    __syncwarp();
  }
  __syncthreads();  // the sums take the slabs' place
  sums.hand_over(own.sums[half] + base / 16, tiles);
  finisher.template write<2 * kTeams>(job, {0, 0, job.rows, 0}, first_row,
                                      [&](int n) -> auto& { return memory.teams[n / 2].sums[n % 2]; });
#else
  __trap();
#endif
}

template <class T, bool kGrouped, int kTokens>
void run(const Job& job, const Queue& queue) {
  constexpr int kBytes = sizeof(Memory<T, kTokens>);
  const int tiles = ceil_div(job.outputs, 16), processors = queue.processors();
  const int rows = 16 * ceil_div(tiles, processors * ceil_div(tiles, processors * kMostTiles));
  const int64_t width = job.width;
  const Maps maps{
      tensor_map(job.packed, width / 2, kSlab / 2, {{job.outputs, width / 2, rows}}),
      tensor_map(job.x, 128, 128, {{width / 64, 128, kSlab / 64}, {job.rows, 2 * width, job.rows}}), rows,
      static_cast<int>(rows * kSlab / 2 + job.rows * kSlab * sizeof(T))};
  const auto kernel = hopper_streaming_kernel<T, kGrouped, kTokens>;
  CUDA_CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes));
  queue.launch_early(kernel, ceil_div(job.outputs, rows), kThreads, kBytes, job, maps);
}

}  // namespace hopper_streaming

void launch_hopper_streaming(const Job& job, const Queue& queue) {
  using namespace hopper_streaming;
  specialise(job, [&](auto type, auto grouped) {
    using T = decltype(type);
    constexpr bool kGrouped = decltype(grouped)::value;
    job.rows <= 8 ? run<T, kGrouped, 8>(job, queue) : run<T, kGrouped, 16>(job, queue);
  });
}

}  // namespace ma_core::cuda::four_bit
