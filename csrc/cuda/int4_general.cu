// x W^T and x W for any type, width and alignment: float32 tokens, ragged widths and the backward pass.
//
// A thread block decodes 64 x 32 weights at a time into shared memory, beside 128 x 32 of x, and multiplies
// them on the tensor cores in tf32. That holds 16-bit tokens exactly. For float32, each factor is split into
// a high and a low part, and three products give float32's precision. Neighbouring lanes read neighbouring
// elements, and the next step's are on their way during this step's products.
#include "cuda/int4_common.cuh"

namespace ma_core::cuda::four_bit {
namespace general {

constexpr int kTokens = 128, kColumns = 64, kDepth = 32, kThreads = 256;

struct Split {
  uint32_t high, low;

  MA_DEVICE Split(float value = 0) {
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(high) : "f"(value));
    low = __float_as_uint(value - __uint_as_float(high));
  }
};

MA_DEVICE void multiply(float (&d)[4], const Split (&a)[4], uint32_t Split::* left, uint32_t b0,
                        uint32_t b1) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0].*left), "r"(a[1].*left), "r"(a[2].*left), "r"(a[3].*left), "r"(b0), "r"(b1));
}

template <class T>
__global__ void __launch_bounds__(kThreads, 2) general_kernel(const Job job) {
  constexpr int kOwnTokens = kTokens * kDepth / kThreads, kOwnBytes = kColumns * kDepth / 2 / kThreads;
  __shared__ float tokens[kTokens][kDepth + 4], weights[kColumns][kDepth + 4];
  const Share share = find_share<kTokens>(job);
  if (share.tokens <= 0) return;
  const int depth = job.transposed ? job.outputs : job.width,
            columns = job.transposed ? job.width : job.outputs;
  const int lane = lane_id(), warp = threadIdx.x / 32, first_column = share.strip * kColumns;
  const T* const x = static_cast<const T*>(job.x) + int64_t{share.first_token} * depth;
  // This thread decodes kOwnBytes neighbouring bytes of one row, which lie in one group.
  const int per_row = (job.transposed ? kColumns : kDepth) / (2 * kOwnBytes);
  const int own_row = threadIdx.x / per_row, own_column = threadIdx.x % per_row * 2 * kOwnBytes;

  T next_x[kOwnTokens];
  uint8_t next_bytes[kOwnBytes];
  float zero_point, scale;
  const auto fetch = [&](int start) {
#pragma unroll
    for (int n = 0; n < kOwnTokens; ++n) {
      const int token = warp + kThreads / 32 * n;
      next_x[n] =
          token < share.tokens && start + lane < depth ? x[int64_t{token} * depth + start + lane] : T(0.f);
    }
    const int row = own_row + (job.transposed ? start : first_column);
    const int column = own_column + (job.transposed ? first_column : start);
    const bool valid = row < job.outputs && column < job.width;
    const int64_t group = (share.matrix + row) * job.groups + (column >> job.group_shift);
    zero_point = valid ? job.zero_points[group] : 0, scale = valid ? job.scales[group] : 0;
    const uint8_t* const bytes = job.packed + (share.matrix + row) * (job.width / 2) + column / 2;
#pragma unroll
    for (int n = 0; n < kOwnBytes; ++n) next_bytes[n] = valid && column + 2 * n < job.width ? bytes[n] : 0;
  };

  const int token_base = warp / 2 * 32, column_base = warp % 2 * 32;
  Fragment<32> sums[2] = {};
  fetch(0);
  for (int start = 0; start < depth; start += kDepth) {
    __syncthreads();
#pragma unroll
    for (int n = 0; n < kOwnTokens; ++n) tokens[warp + kThreads / 32 * n][lane] = float(next_x[n]);
#pragma unroll
    for (int n = 0; n < 2 * kOwnBytes; ++n) {
      float& to = job.transposed ? weights[own_column + n][own_row] : weights[own_row][own_column + n];
      to = ((next_bytes[n / 2] >> n % 2 * 4 & 15) - zero_point) * scale;
    }
    __syncthreads();
    fetch(start + kDepth);
    if (token_base >= share.tokens) continue;
    Fragment<32> part[2] = {};  // the tensor cores round towards zero, so long sums are kept out of them
#pragma unroll
    for (int k = 0; k < kDepth; k += 8) {
      Split left[2][4];
#pragma unroll
      for (int e = 0; e < 8; ++e)
        left[e / 4][e % 4] =
            tokens[token_base + e / 4 * 16 + e % 2 * 8 + lane / 4][k + e % 4 / 2 * 4 + lane % 4];
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        const float* const from = &weights[column_base + 8 * n + lane / 4][k + lane % 4];
        const Split near = from[0], far = from[4];
#pragma unroll
        for (int m = 0; m < 2; ++m) {
          if constexpr (sizeof(T) == 4) {
            multiply(part[m].x[n], left[m], &Split::low, near.high, far.high);
            multiply(part[m].x[n], left[m], &Split::high, near.low, far.low);
          }
          multiply(part[m].x[n], left[m], &Split::high, near.high, far.high);
        }
      }
    }
#pragma unroll
    for (int m = 0; m < 2; ++m)
      sums[m].each([&](float& sum, int i, int column) { sum += part[m].at(i, column); });
  }

  T* const out = static_cast<T*>(job.out) + int64_t{share.first_token} * columns;
#pragma unroll
  for (int m = 0; m < 2; ++m) {
    sums[m].each([&](float sum, int i, int offset) {
      const int token = token_base + 16 * m + 8 * i + lane / 4;
      const int column = first_column + column_base + offset + quad_column();
      if (token >= share.tokens || column >= columns) return;
      out[int64_t{token} * columns + column] = T(job.bias ? sum + job.bias[share.matrix + column] : sum);
    });
  }
}

}  // namespace general

void launch_general(const Job& job, const Queue& queue) {
  using namespace general;
  const auto kernel = job.dtype == DType::Float32   ? general_kernel<float>
                      : job.dtype == DType::Float16 ? general_kernel<__half>
                                                    : general_kernel<__nv_bfloat16>;
  launch(kernel, job, kTokens, kColumns, kThreads, 0, queue);
}

}  // namespace ma_core::cuda::four_bit
