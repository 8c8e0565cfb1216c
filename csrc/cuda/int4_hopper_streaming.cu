// x W^T for one matrix and up to 16 tokens of 16 bits on Hopper, where the time is that of reading the
// weights once.
//
// The rows are shared out evenly, one thread block to a multiprocessor where they suffice, so that each reads
// x only once. The copy engine brings slabs of 256 columns, of weights and of x, and the warps spend no
// instruction on addresses. Teams of four warps take the slabs in turn; each keeps two in flight and refills
// its own, so teams meet only at the end. The kernel starts while the one before it drains, and meanwhile
// asks for its first weights to be brought to the cache.
#include <cuda.h>

#include "cuda/int4_few_tokens.cuh"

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
  uint64_t arrived[kTeams][kDepth], used[kTeams][kDepth];
  union {
    GroupTable<T, kMostRows> table;
    float zero_points[kMostRows];
  };
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
MA_DEVICE void wait_for_phase(uint64_t& barrier, int parity) {
  asm volatile(
      "{.reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra "
      "again;}" ::"r"(shared_address(&barrier)),
      "r"(parity)
      : "memory");
}

MA_DEVICE void initialise(uint64_t& barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(&barrier)), "r"(arrivals)
               : "memory");
}

MA_DEVICE void arrive(uint64_t& barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(&barrier)) : "memory");
}

template <int kTokens>
MA_DEVICE void fetch(Slab<kTokens>& slab, uint64_t& arrived, const Maps& maps, int row, int column) {
  const uint32_t barrier = shared_address(&arrived);
  uint64_t policy;  // the weights are read once, so they should be the first to leave the cache
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(maps.slab_bytes)
               : "memory");
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(slab.codes)),
      "l"(&maps.codes), "r"(column / 2), "r"(row), "r"(barrier), "l"(policy)
      : "memory");
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], "
      "[%5];" ::"r"(shared_address(slab.x)),
      "l"(&maps.x), "r"(0), "r"(column / 64), "r"(0), "r"(barrier)
      : "memory");
}

// Asks the cache for the scales and the first slab of weights. This may run ahead of a kernel that writes
// them, since the cache stays coherent.
MA_DEVICE void prefetch(const Job& job, const Maps& maps, int first_row, int rows) {
  if (threadIdx.x * 32 < rows * job.groups + 32) {
    const int64_t at = int64_t{first_row} * job.groups + min(threadIdx.x * 32, rows * job.groups - 1);
    asm volatile("prefetch.global.L2 [%0];" ::"l"(job.zero_points + at));
    asm volatile("prefetch.global.L2 [%0];" ::"l"(job.scales + at));
  }
  const int column = threadIdx.x / 128 * kSlab;
  if (threadIdx.x % 128 != 0 || column >= job.width) return;
  asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(&maps.codes),
               "r"(column / 2), "r"(first_row)
               : "memory");
  asm volatile("prefetch.tensormap [%0];" ::"l"(&maps.x) : "memory");
}
#endif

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
  const auto fetch_turn = [&](unsigned turn) {
    const int column = turn * kStep + team * kSlab;
    if (leader && column < job.width)
      fetch(own.slabs[turn % kDepth], memory.arrived[team][turn % kDepth], maps, first_row, column);
  };

  asm volatile("griddepcontrol.launch_dependents;");
  prefetch(job, maps, first_row, rows);
  if (leader) {
    for (int n = 0; n < kDepth; ++n)
      initialise(memory.arrived[team][n], 1), initialise(memory.used[team][n], 128);
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }
  asm volatile("griddepcontrol.wait;" ::: "memory");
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
    wait_for_phase(memory.arrived[team][turn % kDepth], turn / kDepth % 2);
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
    arrive(memory.used[team][turn % kDepth]);
    if (leader) wait_for_phase(memory.used[team][turn % kDepth], turn / kDepth % 2);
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

// The driver's function is looked up when it is first needed, so that the module loads without a driver.
void describe(CUtensorMap& map, CUtensorMapDataType type, const void* data,
              std::initializer_list<cuuint64_t> sizes, std::initializer_list<cuuint64_t> strides,
              std::initializer_list<cuuint32_t> box) {
  static const auto encode = [] {
    void* function = nullptr;
#if CUDART_VERSION >= 12050
    CUDA_CHECK(
        cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault));
#else
    CUDA_CHECK(cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &function, cudaEnableDefault));
#endif
    if (!function) throw std::runtime_error("the CUDA driver has no cuTensorMapEncodeTiled");
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  constexpr cuuint32_t kEvery[] = {1, 1, 1};
  const CUresult status =
      encode(&map, type, sizes.size(), const_cast<void*>(data), sizes.begin(), strides.begin(), box.begin(),
             kEvery, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS)
    throw std::runtime_error(join("cuTensorMapEncodeTiled failed with code ", status));
}

template <class T, bool kGrouped, int kTokens>
void run(const Job& job, const Queue& queue) {
  constexpr int kBytes = sizeof(Memory<T, kTokens>);
  const int tiles = ceil_div(job.outputs, 16), processors = queue.processors();
  const int rows = 16 * ceil_div(tiles, processors * ceil_div(tiles, processors * kMostTiles));
  const cuuint64_t width = job.width;
  const cuuint32_t tokens = job.rows;
  Maps maps{{}, {}, rows, static_cast<int>(rows * kSlab / 2 + tokens * kSlab * sizeof(T))};
  describe(maps.codes, CU_TENSOR_MAP_DATA_TYPE_UINT8, job.packed, {width / 2, cuuint64_t(job.outputs)},
           {width / 2}, {kSlab / 2, cuuint32_t(rows)});
  describe(maps.x, CU_TENSOR_MAP_DATA_TYPE_UINT16, job.x, {64, width / 64, tokens}, {128, 2 * width},
           {64, kSlab / 64, tokens});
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
