// The two CUDA backward kernels. In the first, queries own the rows and get their gradient; in the second,
// keys do. Each recomputes the weights from the forward pass's lse.
//
// That is seven products where one kernel would need five, but every gradient is summed in registers and
// written once: there are no atomics, no float32 buffer and no pass to clear or round one, and the result is
// the same on every run. Memory is accessed as in the forward kernel.
#pragma once

#include "cuda/attention_walk.cuh"

namespace ma_core::cuda {

template <class T>
MA_DEVICE void add_chunk_product(float& sum, uint4 x, uint4 y) {
  constexpr int kEach = 16 / sizeof(T);
  T xs[kEach], ys[kEach];
  memcpy(static_cast<void*>(xs), &x, 16), memcpy(static_cast<void*>(ys), &y, 16);
#pragma unroll
  for (int e = 0; e < kEach; ++e) sum = fmaf(static_cast<float>(xs[e]), static_cast<float>(ys[e]), sum);
}

// The sum of out * grad_out over a row, which a quad reads together.
template <class T, int kDim>
MA_DEVICE float row_product(const char* out, const char* grad_out, int chunks) {
  constexpr int kEach = 16 / sizeof(T);
  float sum = 0;
#pragma unroll
  for (int first = 0; first < kDim / kEach; first += 4) {
    const int chunk = first + threadIdx.x % 4;
    const auto read = [&](const char* row) {  // without a branch, so that all the loads are under way at once
      uint4 bits{};
      asm("{.reg .pred p; setp.lt.s32 p, %5, %6; @p ld.global.nc.v4.b32 {%0,%1,%2,%3}, [%4];}"
          : "+r"(bits.x), "+r"(bits.y), "+r"(bits.z), "+r"(bits.w)
          : "l"(row + 16 * chunk), "r"(chunk), "r"(chunks));
      return bits;
    };
    const uint4 x = read(out), y = read(grad_out);
    add_chunk_product<T>(sum, x, y);
  }
  return sum;
}

// A score's gradient is weight * (grad_weight - delta) * derivative. This leaves the derivative in
// grad_weight, so that it needs no registers of its own.
MA_DEVICE void through_cap(float& grad_weight, float delta, float derivative) {
  grad_weight = fmaf(grad_weight - delta, derivative, delta);
}

template <class C>
MA_DEVICE void query_gradient(const Arguments& a) {
  using Products = typename C::Products;
  Walk<C, Kernel::QueryGradient> walk(a, blockIdx);
  float2 bias{0, 0};
  const auto share_bias = [&] {
    if (C::kBiased && a.bias_shares) {
      for (int bit = 1; bit < 32; bit *= 2)
        bias.x += __shfl_xor_sync(kWholeWarp, bias.x, bit),
            bias.y += __shfl_xor_sync(kWholeWarp, bias.y, bit);
      const uint64_t block = uint64_t{walk.batch} * a.blocks * a.pass.stride + a.first_block + blockIdx.y;
      if (lane_id() == 0) a.bias_shares[(block * a.heads + walk.head) * C::kWarps + walk.warp] = bias;
    }
  };
  if (walk.idle()) return share_bias();
  walk.start(a.q, a.grad_out);

  float lse[2], delta[2];
  for (int i = 0; i < 2; ++i) {
    const uint32_t row = walk.row_number(i);
    lse[i] = walk.has_row(i) ? walk.statistic(a.lse, i) : INFINITY;
    delta[i] = row_product<typename C::T, C::kDim>(
        a.out.at(walk.batch, walk.head, row, 0), a.grad_out.at(walk.batch, walk.head, row, 0), a.out.chunks);
  }
  for (int i = 0; i < 2; ++i) {
    delta[i] = quad_sum(delta[i]);
    if (C::kOptions && a.grad_lse) delta[i] -= walk.statistic(a.grad_lse, i) * fast_inverse(a.scale);
    if (walk.has_row(i) && quad_column() == 0 && walk.split() == 0)
      walk.statistic(a.statistics, i) = {lse[i], delta[i]};
  }

  walk.arrive();
  const auto q = walk.owned(0), grad_out = walk.owned(1);
  const float rate = a.scale * kLog2E;
  Fragment<C::kDim> sums{};
  walk.run([&](auto block) {
    Fragment<block.kCount> s, grad_scores;
    Products::dot(s, q, block.left);
    Products::dot(grad_scores, grad_out, block.right);
    Products::template wait<0>(s, grad_scores);
    walk.drop(grad_scores, block);
    walk.cap(s, [&](int i, int c, float derivative) {
      through_cap(grad_scores.at(i, c), delta[i], a.through_cap ? derivative : 1);
    });
    walk.adjust(s, block);
    grad_scores.each(
        [&](float& x, int i, int c) { x = (x - delta[i]) * fast_exp2((s.at(i, c) - lse[i]) * rate); });
    if (C::kBiased && a.bias_shares) {
      asm volatile("" : "+r"(block.first), "+r"(block.slot));  // or all distances would be kept in registers
      if (a.slopes)
        walk.each_distance(grad_scores, block, [&](float x, float distance) { bias.x -= x * distance; });
      if (a.decay) walk.each_age(grad_scores, block, [&](float x, float age) { bias.y -= x * age; });
    }
    Products::gather(sums, grad_scores, block.left);
    Products::template wait<0>(sums);
  });

  sums.each([&](float& x, int, int) { x *= a.scale; });
  walk.add_earlier(sums, a.result, 0);
  walk.write(sums, a.result, 0);
  share_bias();
}

// Two gradients of more columns than this do not fit in registers, so thread blocks share the columns out.
constexpr int kMostKeyColumns = 128;

template <class C>
MA_DEVICE void key_gradient(const Arguments& a) {
  using Products = typename C::Products;
  constexpr int kColumns = C::kDim < kMostKeyColumns ? C::kDim : kMostKeyColumns, kParts = C::kDim / kColumns;
  const int column = blockIdx.x % kParts * kColumns;
  Walk<C, Kernel::KeyGradient> walk(a, {blockIdx.x / kParts, blockIdx.y, blockIdx.z});
  if (walk.idle()) return;
  walk.start(a.k, a.v);
  walk.arrive();

  const auto k = walk.owned(0), v = walk.owned(1);
  const float rate = a.scale * kLog2E;
  Fragment<kColumns> grad_k{}, grad_v{};
  walk.run([&](auto block) {
    Fragment<block.kCount> s, grad_scores;
    Products::dot(s, k, block.left);
    Products::dot(grad_scores, v, block.right);
    Products::template wait<0>(s, grad_scores);
    const float2* statistics = walk.column_statistics(block);
    const uint32_t kept = walk.drop(grad_scores, block);
    walk.cap(s, [&](int i, int c, float derivative) {
      through_cap(grad_scores.at(i, c), statistics[c].y, derivative);
    });
    walk.adjust(s, block);
    s.each([&](float& x, int i, int c) {
      x = fast_exp2((x - statistics[c].x) * rate);
      grad_scores.at(i, c) = x * (grad_scores.at(i, c) - statistics[c].y);
    });
    walk.drop_again(s, kept);
    Products::gather(grad_v, s, block.right.from(0, column));
    Products::gather(grad_k, grad_scores, block.left.from(0, column));
    Products::template wait<0>(grad_k, grad_v);
  });

  grad_k.each([&](float& x, int, int) { x *= a.scale; });
  walk.zero_hidden_rows(grad_k), walk.zero_hidden_rows(grad_v);
  walk.add_earlier(grad_k, a.result, column);
  walk.write(grad_k, a.result, column);
  walk.add_earlier(grad_v, a.second_result, column);
  walk.write(grad_v, a.second_result, column);
}

}  // namespace ma_core::cuda
