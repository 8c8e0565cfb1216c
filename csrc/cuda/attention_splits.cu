// The kernel that joins splits: outputs weighted by their share of the softmax, or gradients summed. A thread
// block takes one row. Its warps share out the splits, and its lanes the columns, so reads are coalesced.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>

#include "core/attention_problem.hpp"
#include "cuda/attention_splits.cuh"

namespace ma_core::cuda {
namespace {

constexpr int kMostWarps = 32;

struct JoinJob {
  const float* parts;     // [splits, batch, queries, heads, columns]
  const float* part_lse;  // [splits, batch, heads, queries], or null for gradients
  void* result;
  float* lse;
  DType dtype;
  int splits, queries, heads, columns;
  bool folded;
  float scale;
};

__global__ void __launch_bounds__(32 * kMostWarps) join_rows(const JoinJob job) {
  extern __shared__ float shares[];  // [warps, columns]
  __shared__ float totals[kMostWarps];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32;
  const uint32_t row = blockIdx.x, query = row / job.heads % job.queries,
                 batch = row / job.heads / job.queries;
  const size_t rows = gridDim.x,
               statistic = (size_t{batch} * job.heads + row % job.heads) * job.queries + query;
  const auto lse_of = [&](int split) {
    const float lse = job.part_lse[split * rows + statistic];
    return lse == INFINITY ? -INFINITY : lse;
  };
  float top = -INFINITY, total = 0, sums[kMaxHeadDim / 32] = {};
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
#pragma unroll 8
  for (int split = lane; job.part_lse && split < job.splits; split += 32) top = fmaxf(top, lse_of(split));
  for (int bit = 1; bit < 32; bit *= 2) top = fmaxf(top, __shfl_xor_sync(kWholeWarp, top, bit));
  if (top == -INFINITY) top = 0;
#pragma unroll 4
  for (int split = warp; split < job.splits; split += warps) {
    const float weight = job.part_lse ? expf((lse_of(split) - top) * job.scale) : 1;
    const float* part = job.parts + (split * rows + row) * job.columns;
    total += weight;
#pragma unroll
    for (int n = 0; n < kMaxHeadDim / 32; ++n) {
      if (32 * n + lane < job.columns) sums[n] += weight * part[32 * n + lane];
    }
  }
#pragma unroll
  for (int n = 0; n < kMaxHeadDim / 32; ++n) {
    if (32 * n + lane < job.columns) shares[warp * job.columns + 32 * n + lane] = sums[n];
  }
  if (lane == 0) totals[warp] = total;
  __syncthreads();

  total = 0;
  for (int w = 0; w < warps; ++w) total += totals[w];
  if (job.lse && threadIdx.x == 0) job.lse[statistic] = total == 0 ? INFINITY : top + logf(total) / job.scale;
  for (int column = threadIdx.x; column < job.columns; column += blockDim.x) {
    float x = 0;
    for (int w = 0; w < warps; ++w) x += shares[w * job.columns + column];
    if (job.part_lse) x = total == 0 ? 0 : x / total;
    const size_t at = (job.folded ? statistic : row) * job.columns + column;
    if (job.dtype == DType::Float32) static_cast<float*>(job.result)[at] = x;
    if (job.dtype == DType::BFloat16) static_cast<__nv_bfloat16*>(job.result)[at] = __float2bfloat16(x);
    if (job.dtype == DType::Float16) static_cast<__half*>(job.result)[at] = __float2half(x);
  }
}

}  // namespace

void plan_splits(Kernel kernel, int64_t blocks, int slots, int panel, Arguments& a, const Queue& queue) {
  // The time is that of the longest split, and a little to start one, for each wave of thread blocks.
  const int panels = ceil_div(a.split_keys, panel);
  const auto cost = [&](int splits) {
    return (blocks * splits + slots - 1) / slots * (ceil_div(panels, splits) + 2);
  };
  for (int waves = 1; waves <= 4; ++waves) {
    const int splits = std::clamp<int64_t>(int64_t{waves} * slots / blocks, 1, panels);
    if (cost(splits) < cost(a.splits)) a.splits = splits;
  }
  if (a.splits == 1 && !a.folded) return;
  const size_t rows = size_t{a.splits} * a.batch * a.heads * a.queries;
  a.result.data = a.result.later = queue.take<float>(rows * (a.result.columns + 1));
  if (kernel == Kernel::Forward) a.lse = a.result.later + rows * a.result.columns;
}

void join_splits(Kernel kernel, const Arguments& a, const View& result, float* lse, const Queue& queue) {
  if (a.splits == 1 && !a.folded) return;
  const JoinJob job{a.result.later,
                    kernel == Kernel::Forward ? a.lse : nullptr,
                    result.data,
                    lse,
                    result.dtype,
                    static_cast<int>(a.splits),
                    static_cast<int>(a.queries),
                    static_cast<int>(a.heads),
                    a.result.columns,
                    a.folded,
                    a.scale};
  const int warps = std::min(kMostWarps, ceil_div(a.splits, 4));
  const int blocks = a.batch * a.heads * a.queries, bytes = sizeof(float) * warps * job.columns;
  cudaFuncAttributes built;  // only code for Hopper and later waits for the kernel before it
  CUDA_CHECK(cudaFuncGetAttributes(&built, join_rows));
  if (built.ptxVersion >= 90) return queue.launch_early(join_rows, blocks, 32 * warps, bytes, job);
  queue.launch(join_rows, blocks, 32 * warps, bytes, job);
}

}  // namespace ma_core::cuda
