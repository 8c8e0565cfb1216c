// The pipelined attention kernels. Their arithmetic is that of attention_forward.cuh and
// attention_backward.cuh, without biases and options. On wide heads, the warps work out one product's
// exponentials while the tensor cores are on the next.
#pragma once

#include "cuda/attention_backward.cuh"
#include "cuda/attention_forward.cuh"
#include "cuda/attention_pipe.cuh"

namespace ma_core::cuda::piped {

// Replaces each element of a block with `value(element, i, c)`, or with 0 where the block never shows it.
template <class Block, class Value>
MA_DEVICE void replace(Fragment<Block::kCount>& s, const Block&, Value value) {
  s.each([&](float& x, int i, int c) { x = Block::may_show(i, c) ? value(x, i, c) : 0; });
}

// Calls `weigh(scores, block)` for each block, and adds up the values with the weights that it leaves.
template <class S, class Weigh>
MA_DEVICE void sum_values(Pipe<S>& pipe, Fragment<S::kDim>& sums, Weigh weigh) {
  using Products = typename S::Products;
  const auto q = pipe.owned(0);
  pipe.run([&](auto block) {
    Fragment<block.kCount> s;
    pipe.take_turn();
    Products::dot(s, q, block.take(0));
    Products::template wait<0>(s);
    pipe.pass_turn();
    block.free(0);
    pipe.hide(s, block);
    weigh(s, block);
    Products::gather(sums, s, block.take(1));
    Products::template wait<0>(sums);
    block.free(1);
  });
}

// Adds this lane's part of each row's sum of p, as `gather` rounds it, to column 0. A product with ones would
// take fewer instructions, but it waits behind the other warps' wgmma.
template <int kCount>
MA_DEVICE void sum_rounded_rows(Fragment<8>& totals, const Fragment<kCount>& p) {
#pragma unroll
  for (int k = 0; k < kCount / 16; ++k) {
    uint32_t pairs[4];
    round_factor<__nv_bfloat16>(pairs, p, k);
    for (int e = 0; e < 4; ++e)
      totals.at(e % 2, 0) += __uint_as_float(pairs[e] << 16) + __uint_as_float(pairs[e] & 0xffff0000);
  }
}

// Returns the rows that it could not do.
template <bool kWithLse, class S>
MA_DEVICE RowFlags attend_without_maximum(const Arguments& a, Pipe<S>& pipe) {
  const float rate = a.scale * kLog2E;
  Fragment<S::kDim> sums{};
  Fragment<8> rounded{};
  float total[2] = {0, 0};
  sum_values(pipe, sums, [&](auto& s, auto block) {
    replace(s, block,
            [&](float x, int i, int) { return total[i] += x = fast_exp2(fmaf(x, rate, -kUsualPeak)), x; });
    if constexpr (S::kWide) {
      sum_rounded_rows(rounded, s);
    } else {
      WarpProducts::add_rounded_rows(rounded, s);
    }
  });

  RowFlags failed = 0;
  float inverse[2];
  for (int i = 0; i < 2; ++i) {
    const float sum = S::kWide ? quad_sum(rounded.at(i, 0)) : rounded.at(i, 0);
    failed |= (pipe.has_row(i) && !is_safe_sum(sum)) << i;
    inverse[i] = fast_inverse(sum);
  }
  sums.each([&](float& x, int i, int) { x *= inverse[i]; });
  pipe.write(sums, a.result);
  for (int i = 0; i < 2 && kWithLse; ++i) {
    const float lse = (fast_log2(quad_sum(total[i])) + kUsualPeak) * fast_inverse(rate);
    if (pipe.has_row(i) && quad_column() == 0) pipe.statistic(a.lse, i) = lse;
  }
  return failed;
}

template <class S>
MA_DEVICE void attend(const Arguments& a, Pipe<S>& pipe, RowFlags wanted) {
  const float rate = a.scale * kLog2E;
  Fragment<S::kDim> sums{};
  Softmax softmax;
  sum_values(pipe, sums, [&](auto& s, auto) { softmax.update<false>(s, sums, rate); });

  float inverse[2];
  for (int i = 0; i < 2; ++i) {
    const float total = quad_sum(softmax.total[i]);
    inverse[i] = total == 0 ? 0 : fast_inverse(total);
    if (a.lse && pipe.has_row(i) && wanted >> i & 1 && quad_column() == 0)
      pipe.statistic(a.lse, i) =
          total == 0 ? INFINITY : softmax.peak[i] + fast_log2(total) * fast_inverse(rate);
  }
  sums.each([&](float& x, int i, int) { x = inverse[i] == 0 ? 0 : x * inverse[i]; });
  pipe.write(sums, a.result, wanted);
}

template <bool kFirst, class S>
MA_DEVICE RowFlags forward(const Arguments& a, Pipe<S>& pipe, RowFlags wanted) {
  if constexpr (kFirst && S::kRetries) {
    return a.lse ? attend_without_maximum<true>(a, pipe) : attend_without_maximum<false>(a, pipe);
  } else {
    return attend(a, pipe, wanted), 0;
  }
}

template <class S>
MA_DEVICE void query_gradient(const Arguments& a, Pipe<S>& pipe) {
  using Products = typename S::Products;
  float lse[2], delta[2];
  for (int i = 0; i < 2; ++i) {
    lse[i] = pipe.has_row(i) ? pipe.statistic(a.lse, i) : INFINITY;
    delta[i] =
        row_product<typename S::T, S::kDim>(pipe.row_of(a.out, i), pipe.row_of(a.grad_out, i), a.out.chunks);
  }
  for (int i = 0; i < 2; ++i) {
    delta[i] = quad_sum(delta[i]);
    if (pipe.has_row(i) && quad_column() == 0) pipe.statistic(a.statistics, i) = {lse[i], delta[i]};
  }

  const auto q = pipe.owned(0), grad_out = pipe.owned(1);
  const float rate = a.scale * kLog2E;
  Fragment<S::kDim> sums{};
  pipe.run([&](auto block) {
    Fragment<block.kCount> s, grad_scores;
    pipe.take_turn();
    Products::dot(s, q, block.take(0));
    Products::dot(grad_scores, grad_out, block.take(1));
    Products::template wait<1>(s);
    pipe.pass_turn();
    pipe.hide(s, block);
    replace(s, block, [&](float x, int i, int) { return fast_exp2((x - lse[i]) * rate); });
    Products::template wait<0>(s, grad_scores);
    block.free(1);
    replace(grad_scores, block, [&](float x, int i, int c) { return (x - delta[i]) * s.at(i, c); });
    Products::gather(sums, grad_scores, block.tile(0));
    Products::template wait<0>(sums);
    block.free(0);
  });
  sums.each([&](float& x, int, int) { x *= a.scale; });
  pipe.write(sums, a.result);
}

template <class S>
MA_DEVICE void key_gradient(const Arguments& a, Pipe<S>& pipe) {
  using Products = typename S::Products;
  const auto k = pipe.owned(0), v = pipe.owned(1);
  const float rate = a.scale * kLog2E;
  Fragment<S::kDim> grad_k{}, grad_v{};
  pipe.run([&](auto block) {
    Fragment<block.kCount> s, grad_scores;
    const float2* statistics = block.statistics();
    Products::dot(s, k, block.take(0));
    Products::dot(grad_scores, v, block.take(1));
    Products::template wait<1>(s);
    pipe.hide(s, block);
    replace(s, block, [&](float x, int, int c) { return fast_exp2((x - statistics[c].x) * rate); });
    Products::template wait<0>(s, grad_scores);
    replace(grad_scores, block, [&](float x, int i, int c) { return (x - statistics[c].y) * s.at(i, c); });
    Products::gather(grad_v, s, block.tile(1));
    Products::gather(grad_k, grad_scores, block.tile(0));
    Products::template wait<0>(grad_k, grad_v);
    block.free(0), block.free(1);
  });
  grad_k.each([&](float& x, int, int) { x *= a.scale; });
  pipe.write(grad_k, a.result);
  pipe.write(grad_v, a.second_result, kBothRows, 1);
}

template <class S>
__global__ void __launch_bounds__(Crew<S::kWarps>::kThreads, 1)
    piped_kernel(const __grid_constant__ Arguments a, const __grid_constant__ Job job) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  const auto work = [&](int warp) {
    Pipe<S> pipe(a, job, warp);
    pipe.each_piece([&](auto first, RowFlags wanted) -> RowFlags {
      if constexpr (S::kKernel == Kernel::Forward) {
        return forward<first.value>(a, pipe, wanted);
      } else if constexpr (S::kKernel == Kernel::QueryGradient) {
        return query_gradient(a, pipe), 0;
      } else {
        return key_gradient(a, pipe), 0;
      }
    });
  };
  Route<S>(a, job).prepare();
  Crew<S::kWarps>::run([&] { Feeder<S>(a, job).run(); }, work);
#else
  __trap();
#endif
}

}  // namespace ma_core::cuda::piped
