// x W^T for few tokens of float32, in plain multiply-adds. The width is a multiple of 32.
//
// A warp serves four rows, so that each value of x that it reads is used four times. Its lanes read
// neighbouring words of eight codes, several words ahead, and add up by shuffles at the end.
#include "cuda/int4_common.cuh"

namespace ma_core::cuda::four_bit {
namespace streaming_fp32 {

constexpr int kWarps = 4, kRows = 4, kWords = 4;

// The code at bit 4 * n, less the zero point. Set into the mantissa of the right power of two, it needs no
// shift.
MA_DEVICE float centred(uint32_t codes, int n, float zero_point) {
  const uint32_t base = (127 + 23 - 4 * n) << 23;
  return __uint_as_float((codes & 15 << 4 * n) | base) - (__uint_as_float(base) + zero_point);
}

template <int kTokens, bool kGrouped>
__global__ void __launch_bounds__(32 * kWarps, 4) streaming_fp32_kernel(const Job job) {
  const Share share = find_share<kTokens>(job);
  const int first = (share.strip * kWarps + threadIdx.x / 32) * kRows, words = job.width / 8;
  if (share.tokens <= 0 || first >= job.outputs) return;
  const auto row = [&](int r) { return share.matrix + min(first + r, job.outputs - 1); };
  const float4* const x = static_cast<const float4*>(job.x) + int64_t{share.first_token} * 2 * words;

  float sums[kRows][kTokens] = {};
  for (int start = lane_id(); start < words; start += 32 * kWords) {
    uint32_t codes[kWords][kRows];
#pragma unroll
    for (int n = 0; n < kWords * kRows; ++n) {
      const int word = min(start + n / kRows * 32, words - 1);
      codes[n / kRows][n % kRows] =
          __ldcs(reinterpret_cast<const uint32_t*>(job.packed) + row(n % kRows) * words + word);
    }
#pragma unroll
    for (int w = 0; w < kWords; ++w) {
      const int word = min(start + 32 * w, words - 1);
      float4 values[kTokens][2];
#pragma unroll
      for (int n = 0; n < 2 * kTokens; ++n)
        values[n / 2][n % 2] = __ldg(x + (int64_t{min(n / 2, share.tokens - 1)} * words + word) * 2 + n % 2);
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const int64_t group = kGrouped ? row(r) * job.groups + (8 * word >> job.group_shift) : row(r);
        const float zero_point = __ldg(job.zero_points + group), scale = __ldg(job.scales + group);
#pragma unroll
        for (int token = 0; token < kTokens; ++token) {
          float part = 0;
#pragma unroll
          for (int n = 0; n < 8; ++n)
            part += centred(codes[w][r] >> n / 4 * 16, n % 4, zero_point) * (&values[token][n / 4].x)[n % 4];
          if (word == start + 32 * w) sums[r][token] += part * scale;
        }
      }
    }
  }
#pragma unroll
  for (int n = 0; n < kRows * kTokens; ++n) {
    const int r = n % kRows, token = n / kRows;
    float sum = sums[r][token];
#pragma unroll
    for (int bit = 1; bit < 32; bit *= 2) sum += __shfl_xor_sync(kWholeWarp, sum, bit);
    if (lane_id() != n || token >= share.tokens || first + r >= job.outputs) continue;
    static_cast<float*>(job.out)[int64_t{share.first_token + token} * job.outputs + first + r] =
        job.bias ? sum + job.bias[row(r)] : sum;
  }
}

}  // namespace streaming_fp32

void launch_streaming_fp32(const Job& job, const Queue& queue) {
  using namespace streaming_fp32;
  const bool one = job.rows == 1;
  const auto kernel = job.groups > 1
                          ? (one ? streaming_fp32_kernel<1, true> : streaming_fp32_kernel<4, true>)
                          : (one ? streaming_fp32_kernel<1, false> : streaming_fp32_kernel<4, false>);
  launch(kernel, job, one ? 1 : 4, kWarps * kRows, 32 * kWarps, 0, queue);
}

}  // namespace ma_core::cuda::four_bit
