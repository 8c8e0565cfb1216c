// x W^T for few tokens of 16 bits on any card, where the time is that of reading the weights once.
//
// A thread block serves 64 rows. Its warps split the width into chunks of 128 columns, and meet only at the
// end, to add up. Each warp keeps one chunk of all its tiles in flight, in shared memory of its own, and
// refills a tile's slot as soon as it has read it. A lane copies the 16 bytes of a row that it decodes
// itself.
#include "cuda/int4_few_tokens.cuh"

namespace ma_core::cuda::four_bit {
namespace streaming {

constexpr int kChunk = 128, kRows = 16 * kWarpTiles, kWarps = 2 * kWarpTiles, kStep = kChunk * kWarps;

template <int kTokens>
struct WarpMemory {
  union {
    uint4 codes[kWarpTiles][2][32];  // rows lane / 4 and lane / 4 + 8
    PartialSums<kTokens> sums[kWarpTiles];
  };
  uint4 x[kTokens][kChunk / 8];

  // A token's piece of 8 columns, placed so that neither copying nor reading meets a bank conflict.
  MA_DEVICE uint4& piece(unsigned token, unsigned n) { return x[token][n ^ n / 8 ^ token % 2 * 2]; }
};

// The weights are read once, so they should be the first to leave the cache.
MA_DEVICE void copy_weights_async(uint32_t to, const void* from, bool valid, uint64_t policy) {
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(to), "l"(from),
               "r"(valid ? 16 : 0), "l"(policy)
               : "memory");
}

template <class T, bool kGrouped, int kTokens>
__global__ void __launch_bounds__(32 * kWarps, 2) streaming_kernel(const __grid_constant__ Job job) {
  extern __shared__ uint4 shared[];
  const auto memories = reinterpret_cast<WarpMemory<kTokens>*>(shared);
  auto& table = *reinterpret_cast<GroupTable<T, kRows>*>(memories + kWarps);
  const unsigned lane = lane_id(), warp = threadIdx.x / 32;
  auto& own = memories[warp];
  const Share share = find_share<kTokens>(job);
  if (share.tokens <= 0) return;

  const int64_t first_row = share.matrix + share.strip * kRows;
  const int rows = min(kRows, job.outputs - share.strip * kRows), row_bytes = job.width / 2;
  const uint8_t* const packed = job.packed + (first_row + lane / 4) * row_bytes;
  const T* const x = static_cast<const T*>(job.x) + int64_t{share.first_token} * job.width;
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));

  const auto fetch_x = [&](int chunk) {
    const int column = chunk + lane % 16 * 8;
#pragma unroll
    for (int n = 0; n < kTokens; n += 2) {
      const int token = n + lane / 16;
      if (n >= share.tokens) break;
      copy_async<16>(shared_address(&own.piece(token, lane % 16)), advance(x + column, token, 2 * job.width),
                     token < share.tokens && column < job.width);
    }
  };
  const auto fetch_tile = [&](int chunk, int tile) {
    const unsigned column = chunk + lane % 4 * 32;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = 16 * tile + 8 * i;
      copy_weights_async(shared_address(&own.codes[tile][i][lane]),
                         advance(packed + column / 2, row, row_bytes),
                         column < job.width && row + lane / 4 < rows, policy);
    }
    commit_copies();
  };

  fetch_x(kChunk * warp);
#pragma unroll
  for (int tile = 0; tile < kWarpTiles; ++tile) fetch_tile(kChunk * warp, tile);
  const Finisher<T, kGrouped, kWarpTiles> finisher(job, first_row, rows);
  FewTokens<T, kGrouped, kTokens> sums(
      job, 0, [&](int row) { return job.zero_points[first_row + min(row, rows - 1)]; });
#pragma unroll 1
  for (int start = 0; start < job.width; start += kStep) {
    if constexpr (kGrouped) table.template reach<kWarps, 8>(start, job, first_row, rows);
    const int chunk = start + kChunk * warp;
    if (chunk >= job.width) break;
#pragma unroll
    for (int tile = 0; tile < kWarpTiles; ++tile) {
      wait_for_all_but<kWarpTiles - 1>();
      if (tile == 0) {
        __syncwarp();
        sums.take_x([&](int n, int word) { return own.piece(8 * n + lane / 4, lane % 4 * 4 + word); });
        __syncwarp();
        fetch_x(chunk + kStep);
      }
      sums.add(tile, own.codes[tile][0][lane], own.codes[tile][1][lane], table, chunk + lane % 4 * 32);
      fetch_tile(chunk + kStep, tile);
    }
  }
  wait_for_copies();  // past the last column, they write zeros
  __syncwarp();
  sums.hand_over(own.sums);
  finisher.template write<kWarps>(job, share, share.strip * kRows,
                                  [&](int n) -> auto& { return memories[n].sums; });
}

template <class T, bool kGrouped, int kTokens>
void run(const Job& job, const Queue& queue) {
  launch(streaming_kernel<T, kGrouped, kTokens>, job, kTokens, kRows, 32 * kWarps,
         kWarps * sizeof(WarpMemory<kTokens>) + kGrouped * sizeof(GroupTable<T, kRows>), queue);
}

}  // namespace streaming

void launch_streaming(const Job& job, int tokens, const Queue& queue) {
  using namespace streaming;
  specialise(job, [&](auto type, auto grouped) {
    using T = decltype(type);
    constexpr bool kGrouped = decltype(grouped)::value;
    tokens == 8 ? run<T, kGrouped, 8>(job, queue) : run<T, kGrouped, 16>(job, queue);
  });
}

}  // namespace ma_core::cuda::four_bit
