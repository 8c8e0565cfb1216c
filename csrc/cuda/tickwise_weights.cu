// The gradients of several linear layers' weights and biases, which are sums over all ticks, in two launches.
//
// A block sums a 64 x 64 tile of one weight over a share of the ticks, and each of its warps over 16 ticks at
// a time. Any order of ticks and columns will do, so a lane takes its factors for the tensor cores straight
// from eight loads of 16 bytes, with the next eight already under way. The warps' sums meet in shared memory,
// and the blocks' in a second kernel, both in a fixed order.
#include <algorithm>

#include "cuda/training.cuh"

namespace ma_core::cuda::training {
namespace weights {

constexpr int kSide = 64, kWarps = 8, kThreads = 32 * kWarps, kLeastShare = 256;
// A lane's sums[t][u][2 * i + e] is output 8 * (lane / 4) + 2 * t + i, and input 8 * (2 * (lane % 4) + e) +
// u. At u = 8 is the bias. In memory, the lane is the last index.
constexpr int kPassFloats = 9 * 4 * 32, kTileFloats = 4 * kPassFloats;

struct Arguments {
  LayerGradient layers[kMostLayers];
  int end_tile[kMostLayers];
  int64_t rows, share;
  int shares;
  float* sums;  // [tile, share, kTileFloats]
};

struct Place {
  LayerGradient layer;
  int output, input;
};

MA_DEVICE Place place_of(const Arguments& a, int tile) {
  int n = 0;
  while (tile >= a.end_tile[n]) ++n;
  const int within = tile - (n ? a.end_tile[n - 1] : 0),
            across = (a.layers[n].input_count + kSide - 1) / kSide;
  return {a.layers[n], within / across * kSide, within % across * kSide};
}

// Eight columns of four ticks, in pairs.
struct Loaded {
  uint32_t pairs[4][4];

  MA_DEVICE Loaded(const Ticks& from, int column, int64_t row, int64_t end) {
#pragma unroll
    for (int i = 0; i < 4; ++i, row += 4) {
      uint4 v{};
      if (row < end && column < from.columns)
        v = *reinterpret_cast<const uint4*>(static_cast<const uint16_t*>(from.data) + row * from.columns +
                                            column);
      pairs[i][0] = v.x, pairs[i][1] = v.y, pairs[i][2] = v.z, pairs[i][3] = v.w;
    }
  }
  // One column of the first two ticks, or of the last two.
  MA_DEVICE uint32_t of(int column, int half) const {
    return __byte_perm(pairs[2 * half][column / 2], pairs[2 * half + 1][column / 2],
                       column % 2 ? 0x7632 : 0x5410);
  }
};

__global__ void __launch_bounds__(kThreads, 1) sum_shares(const __grid_constant__ Arguments a) {
  wait_for_turn();
  constexpr uint32_t kTwoOnes = 0x3f803f80;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const auto [layer, output, input] = place_of(a, blockIdx.x);
  const int64_t end = min(a.rows, (blockIdx.y + 1) * a.share);
  const int left_column = output + lane / 4 * 8, right_column = input + lane / 4 * 8;

  float sums[4][9][4] = {};
  int64_t row = blockIdx.y * a.share + 16 * warp;
  Loaded next_left(layer.outputs, left_column, row + lane % 4, end);
  Loaded next_right(layer.inputs, right_column, row + lane % 4, end);
  while (row < end) {
    const Loaded left = next_left, right = next_right;
    row += 16 * kWarps;
    next_left = Loaded(layer.outputs, left_column, row + lane % 4, end);
    next_right = Loaded(layer.inputs, right_column, row + lane % 4, end);
#pragma unroll
    for (int t = 0; t < 4; ++t) {
#pragma unroll
      for (int u = 0; u < 9; ++u) {
        mma(sums[t][u], left.of(2 * t, 0), left.of(2 * t + 1, 0), left.of(2 * t, 1), left.of(2 * t + 1, 1),
            u < 8 ? right.of(u % 8, 0) : kTwoOnes, u < 8 ? right.of(u % 8, 1) : kTwoOnes);
      }
    }
  }

  __shared__ float of_warps[kWarps][kPassFloats];
  float* to = a.sums + (int64_t{blockIdx.x} * a.shares + blockIdx.y) * kTileFloats;
#pragma unroll
  for (int t = 0; t < 4; ++t) {
#pragma unroll
    for (int n = 0; n < 36; ++n) of_warps[warp][32 * n + lane] = sums[t][n / 4][n % 4];
    __syncthreads();
    for (int n = threadIdx.x; n < kPassFloats; n += kThreads) {
      float sum = 0;
#pragma unroll
      for (int from = 0; from < kWarps; ++from) sum += of_warps[from][n];
      to[t * kPassFloats + n] = sum;
    }
    __syncthreads();
  }
}

__global__ void __launch_bounds__(kThreads) add_shares(const __grid_constant__ Arguments a) {
  wait_for_turn();
  const int n = blockIdx.y * kThreads + threadIdx.x;
  const int t = n / kPassFloats, u = n % kPassFloats / 128, i = n / 64 % 2, e = n / 32 % 2, lane = n % 32;
  auto [layer, output, input] = place_of(a, blockIdx.x);
  const float* from = a.sums + int64_t{blockIdx.x} * a.shares * kTileFloats + n;
  float sum = 0;
#pragma unroll 16
  for (int share = 0; share < a.shares; ++share) sum += from[share * kTileFloats];
  output += lane / 4 * 8 + 2 * t + i, input += 8 * (2 * (lane % 4) + e);
  if (output >= layer.output_count) return;
  if (u == 8 && input == 0) layer.bias[output] = sum;
  if (u < 8 && input + u < layer.input_count) layer.weight[output * layer.input_count + input + u] = sum;
}

}  // namespace weights

void sum_layer_gradients(const std::vector<LayerGradient>& layers, int64_t rows, const Queue& queue) {
  using namespace weights;
  static_assert(kTileFloats % kThreads == 0);
  Arguments a{};
  int tiles = 0;
  for (size_t n = 0; n < layers.size(); ++n) {
    a.layers[n] = layers[n];
    a.end_tile[n] = tiles += ceil_div(layers[n].output_count, kSide) * ceil_div(layers[n].input_count, kSide);
  }
  if (tiles == 0) return;
  const int64_t most = std::max(queue.processors() / tiles, 1);
  a.rows = rows, a.share = std::max<int64_t>(((rows + most - 1) / most + 15) / 16 * 16, kLeastShare);
  a.shares = (rows + a.share - 1) / a.share;
  a.sums = queue.take<float>(size_t{1} * tiles * a.shares * kTileFloats);
  launch(queue, sum_shares, dim3(tiles, a.shares), kThreads, a);
  launch(queue, add_shares, dim3(tiles, kTileFloats / kThreads), kThreads, a);
}

}  // namespace ma_core::cuda::training
