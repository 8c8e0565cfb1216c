// The kernel that joins splits: outputs weighted by their share of the softmax, or gradients summed. A thread
// block takes 32 columns of one row. Its warps share out the splits, and have all their reads under way at
// once.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <cfloat>

#include "core/attention_problem.hpp"
#include "cuda/attention_splits.cuh"

namespace ma_core::cuda {
namespace {

constexpr int kMostWarps = 32, kSplitsAtOnce = 12;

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
  __shared__ float tops[kMostWarps], totals[kMostWarps], sums[kMostWarps][32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32;
  const uint32_t row = blockIdx.x, query = row / job.heads % job.queries,
                 batch = row / job.heads / job.queries;
  const size_t rows = gridDim.x,
               statistic = (size_t{batch} * job.heads + row % job.heads) * job.queries + query;
  const int column = min(32 * blockIdx.y + lane, job.columns - 1);
  // Returns this lane's weight, and moves `top` up to the greatest lse of the lanes.
  const auto weigh = [&](float lse, float& top) {
    top = fmaxf(top, lse);
    for (int bit = 1; bit < 32; bit *= 2) top = fmaxf(top, __shfl_xor_sync(kWholeWarp, top, bit));
    return expf((lse - top) * job.scale);
  };
  float top = -FLT_MAX, total = 0, sum = 0;
  wait_for_earlier_kernel();
#pragma unroll 1
  for (int first = warp * kSplitsAtOnce; first < job.splits; first += warps * kSplitsAtOnce) {
    const int count = min(job.splits - first, kSplitsAtOnce);
    float lse = INFINITY, parts[kSplitsAtOnce];
    if (lane < count) lse = job.part_lse ? job.part_lse[(first + lane) * rows + statistic] : 0;
    const float* part = job.parts + (first * rows + row) * job.columns + column;
#pragma unroll
    for (int n = 0; n < kSplitsAtOnce; ++n, part += rows * job.columns) parts[n] = n < count ? *part : 0;
    const float before = top, weight = weigh(lse == INFINITY ? -INFINITY : lse, top);
    const float keep = expf((before - top) * job.scale);
    total *= keep, sum *= keep;
#pragma unroll
    for (int n = 0; n < kSplitsAtOnce; ++n) {
      const float own = __shfl_sync(kWholeWarp, weight, n);
      total += own, sum += own * parts[n];
    }
  }
  if (lane == 0) tops[warp] = top, totals[warp] = total;
  sums[warp][lane] = sum;
  __syncthreads();
  if (warp > 0) return;

  const float weight = weigh(lane < warps ? tops[lane] : -INFINITY, top);
  total = sum = 0;
#pragma unroll 4
  for (int w = 0; w < warps; ++w) {
    const float own = __shfl_sync(kWholeWarp, weight, w);
    total += own * totals[w], sum += own * sums[w][lane];
  }
  if (32 * blockIdx.y + lane >= job.columns) return;
  if (job.lse && column == 0) job.lse[statistic] = total == 0 ? INFINITY : top + logf(total) / job.scale;
  if (job.part_lse) sum = total == 0 ? 0 : sum / total;
  const size_t at = (job.folded ? statistic : row) * job.columns + column;
  if (job.dtype == DType::Float32) static_cast<float*>(job.result)[at] = sum;
  if (job.dtype == DType::BFloat16) static_cast<__nv_bfloat16*>(job.result)[at] = __float2bfloat16(sum);
  if (job.dtype == DType::Float16) static_cast<__half*>(job.result)[at] = __float2half(sum);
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
  const int warps = std::min(kMostWarps, ceil_div(a.splits, kSplitsAtOnce));
  const dim3 blocks(a.batch * a.heads * a.queries, ceil_div(job.columns, 32));
  cudaFuncAttributes built;  // only code for Hopper and later waits for the kernel before it
  CUDA_CHECK(cudaFuncGetAttributes(&built, join_rows));
  if (built.ptxVersion >= 90) return queue.launch_early(join_rows, blocks, 32 * warps, 0, job);
  queue.launch(join_rows, blocks, 32 * warps, 0, job);
}

}  // namespace ma_core::cuda
