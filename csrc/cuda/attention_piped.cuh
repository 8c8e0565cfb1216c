// The pipelined attention kernels. Their arithmetic is that of attention_forward.cuh and
// attention_backward.cuh, without biases and options. On wide heads, the warps work out one product's
// exponentials while the tensor cores are on the next.
#pragma once

#include "cuda/attention_feeder.cuh"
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
  pipe.run([&](auto block) {
    Fragment<block.kCount> s;
    pipe.take_turn();
    block.dot(s, 0);
    block.template wait<0>(s);
    pipe.pass_turn();
    block.free(0);
    pipe.hide(s, block);
    weigh(s, block);
    block.gather(sums, s, block.take(1));
    block.template wait<0>(sums);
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
      decltype(block)::Products::add_rounded_rows(rounded, s);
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
  softmax.finish(
      sums, rate, [&](int i) { return a.lse && pipe.has_row(i) && wanted >> i & 1; },
      [&](int i, float lse) { pipe.statistic(a.lse, i) = lse; });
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
  float lse[2], delta[2];
  for (int i = 0; i < 2; ++i) lse[i] = pipe.has_row(i) ? pipe.statistic(a.lse, i) : INFINITY;
  pipe.read_deltas(delta);
  const float rate = a.scale * kLog2E;
  Fragment<S::kDim> sums{};
  pipe.run([&](auto block) {
    Fragment<block.kCount> s, grad_scores;
    pipe.take_turn();
    block.dot(s, 0);
    block.dot(grad_scores, 1);
    block.template wait<1>(s);
    pipe.pass_turn();
    pipe.hide(s, block);
    if constexpr (block.kThin) {  // too few scores to repay the test
      replace(s, block, [&](float x, int i, int) { return fast_exp2((x - lse[i]) * rate); });
    } else {
      float shift[2];
      prepare_shift<false>(s, lse, rate, shift);
      replace(s, block, [&](float x, int i, int) { return fast_exp2(fmaf(x, rate, shift[i])); });
    }
    block.template wait<0>(s, grad_scores);
    block.free(1);
    replace(grad_scores, block, [&](float x, int i, int c) { return (x - delta[i]) * s.at(i, c); });
    block.gather(sums, grad_scores, block.tile(0));
    block.template wait<0>(sums);
    block.free(0);
  });
  for (int i = 0; i < 2; ++i) {
    if (pipe.has_row(i) && quad_column() == 0) pipe.statistic(a.statistics, i) = {lse[i], delta[i]};
  }
  sums.each([&](float& x, int, int) { x *= a.scale; });
  pipe.write(sums, a.result);
}

template <class S>
MA_DEVICE void key_gradient(const Arguments& a, Pipe<S>& pipe) {
  const float rate = a.scale * kLog2E;
  Fragment<S::kDim> grad_k{}, grad_v{};
  pipe.run([&](auto block) {
    Fragment<block.kCount> s, grad_scores;
    const float2* statistics = block.statistics();
    block.dot(s, 0);
    block.dot(grad_scores, 1);
    block.template wait<1>(s);
    pipe.hide(s, block);
    float delta[block.kCount];  // read along with the lse, where the registers allow
    replace(s, block, [&](float x, int, int c) {
      return delta[c] = statistics[c].y, fast_exp2((x - statistics[c].x) * rate);
    });
    block.template wait<0>(s, grad_scores);
    replace(grad_scores, block, [&](float x, int i, int c) {
      return (x - (S::kWide ? statistics[c].y : delta[c])) * s.at(i, c);
    });
    block.gather(grad_v, s, block.tile(1));
    block.gather(grad_k, grad_scores, block.tile(0));
    block.template wait<0>(grad_k, grad_v);
    block.free(0), block.free(1);
  });
  grad_k.each([&](float& x, int, int) { x *= a.scale; });
  pipe.write(grad_k, a.result);
  pipe.write(grad_v, a.second_result, kBothRows, 1);
}

template <class S>
__global__ void __launch_bounds__(S::Crew::kThreads, 1)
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
  S::Crew::run([&] { Feeder<S>(a, job).run(); }, work);
#else
  __trap();
#endif
}

}  // namespace ma_core::cuda::piped
