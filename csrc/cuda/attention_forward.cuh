// The CUDA forward kernel: out = softmax(scores) v, with an online softmax in registers.
//
// At small head dims the softmax costs more instructions than the products, and half of them only track the
// maximum. bfloat16 has the range to do without: it first tries plain exponentials, and does again, with the
// maximum, only those rows whose sum left the safe range.
//
// Each query is read once and each output written once. Keys and values are read once for each thread block
// that sees them; blocks that are neighbours in memory run together, so the repeats come from the L2 cache.
#pragma once

#include "cuda/attention_walk.cuh"

namespace ma_core::cuda {

// One multiply-add scales and shifts a score, but the shift was rounded. Where it is so large that this
// matters, `top` is subtracted first. Rows choose for themselves, or a later one would leak in.
template <bool kExact, int kCount>
MA_DEVICE void prepare_shift(Fragment<kCount>& s, const float (&top)[2], float rate, float (&shift)[2]) {
  for (int i = 0; i < 2; ++i) shift[i] = -top[i] * rate;
  const bool exact[2] = {kExact || fabsf(shift[0]) > 1024, kExact || fabsf(shift[1]) > 1024};
  if (kExact || __any_sync(kWholeWarp, exact[0] || exact[1])) {
    s.each([&](float& x, int i, int) { x -= exact[i] ? top[i] : 0; });
    for (int i = 0; i < 2; ++i) shift[i] = exact[i] ? 0 : shift[i];
  }
}

// The running maximum and sum of a thread's two rows. The sum is the lane's own part until the end.
struct Softmax {
  float peak[2] = {-FLT_MAX, -FLT_MAX}, total[2] = {0, 0};

  // Turns scores into weights, and brings `sums` to the new maximum.
  template <bool kExact, int kCount, int kColumns>
  MA_DEVICE void update(Fragment<kCount>& s, Fragment<kColumns>& sums, float rate) {
    float top[2] = {peak[0], peak[1]}, keep[2], shift[2];
    s.each([&](float x, int i, int) { top[i] = fmaxf(top[i], x); });
    for (int i = 0; i < 2; ++i) {
      top[i] = quad_max(top[i]);
      keep[i] = fast_exp2((peak[i] - top[i]) * rate);
      peak[i] = top[i], total[i] *= keep[i];
    }
    prepare_shift<kExact>(s, top, rate, shift);
    s.each([&](float& x, int i, int) { total[i] += x = fast_exp2(fmaf(x, rate, shift[i])); });
    sums.each([&](float& x, int i, int) { x *= keep[i]; });
  }

  // Divides `sums` by the weights' sum. One lane calls `keep(i, lse)` for each row that `wants(i)` it.
  template <int kColumns, class Wants, class Keep>
  MA_DEVICE void finish(Fragment<kColumns>& sums, float rate, Wants wants, Keep keep) const {
    float inverse[2];
    for (int i = 0; i < 2; ++i) {
      const float sum = quad_sum(total[i]);
      inverse[i] = sum == 0 ? 0 : fast_inverse(sum);
      if (wants(i) && quad_column() == 0)
        keep(i, sum == 0 ? INFINITY : peak[i] + fast_log2(sum) * fast_inverse(rate));
    }
    sums.each([&](float& x, int i, int) { x = inverse[i] == 0 ? 0 : x * inverse[i]; });
  }
};

// What stands in for the maximum, as a power of 2. Large scores are more common than very negative rows.
constexpr float kUsualPeak = 32;

// False for a row with a score over about 66, or none over -44. The others' results stay finite for values up
// to 2^64.
MA_DEVICE bool is_safe_sum(float sum) { return sum >= 0x1p-96f && sum <= 0x1p64f; }

// Returns the rows that it could not do.
template <bool kWithLse, class C>
MA_DEVICE RowFlags attend_without_maximum(const Arguments& a, Walk<C, Kernel::Forward>& walk) {
  using Products = typename C::Products;
  const auto q = walk.owned(0);
  const float rate = a.scale * kLog2E;
  Fragment<C::kDim> sums{};
  Fragment<8>
      rounded{};  // the output divides by the weights that it used, so a lone key gives its value exactly
  float total[2] = {0, 0};
  walk.run([&](auto block) {
    Fragment<block.kCount> s;
    Products::dot(s, q, block.left);
    Products::template wait<0>(s);
    walk.adjust(s, block);
    s.each([&](float& x, int i, int) { total[i] += x = fast_exp2(fmaf(x, rate, -kUsualPeak)); });
    WarpProducts::add_rounded_rows(rounded, s);
    Products::gather(sums, s, block.right);
    Products::template wait<0>(sums);
  });

  RowFlags failed = 0;
  const float inverse[2] = {fast_inverse(rounded.at(0, 0)), fast_inverse(rounded.at(1, 0))};
  sums.each([&](float& x, int i, int) { x *= inverse[i]; });
  walk.write(sums, a.result, 0);
  for (int i = 0; i < 2; ++i) {
    if (walk.has_row(i) && !is_safe_sum(rounded.at(i, 0))) failed |= 1 << i;
    if (!kWithLse) continue;
    const float lse = (fast_log2(quad_sum(total[i])) + kUsualPeak) * fast_inverse(rate);
    if (walk.has_row(i) && quad_column() == 0) walk.statistic(a.lse, i) = lse;
  }
  return failed;
}

template <class C>
MA_DEVICE void attend(const Arguments& a, Walk<C, Kernel::Forward>& walk, RowFlags wanted) {
  using Products = typename C::Products;
  Fragment<C::kDim> sums{};
  Softmax softmax;
  walk.add_earlier(sums, a.result, 0);
  for (int i = 0; i < 2 && !C::kSimple && a.result.earlier; ++i) {
    const float lse = walk.has_row(i) ? walk.statistic(a.lse, i) : INFINITY;
    if (lse != INFINITY) softmax.peak[i] = lse, softmax.total[i] = 0.25f;
  }

  const auto q = walk.owned(0);
  const float rate = a.scale * kLog2E;
  walk.run([&](auto block) {
    Fragment<block.kCount> s;
    Products::dot(s, q, block.left);
    Products::template wait<0>(s);
    walk.cap(s, [](int, int, float) {});
    walk.adjust(s, block);
    softmax.update<sizeof(typename C::T) == 4>(s, sums, rate);
    walk.drop(s, block);
    Products::gather(sums, s, block.right);
    Products::template wait<0>(sums);
  });
  softmax.finish(
      sums, rate, [&](int i) { return a.lse && walk.has_row(i) && wanted >> i & 1; },
      [&](int i, float lse) { walk.statistic(a.lse, i) = lse; });
  walk.write(sums, a.result, 0, wanted);
}

template <class C>
MA_DEVICE void forward(const Arguments& a) {
  if constexpr (C::kWarps <= 2) admit_next_kernel();  // in decoding, the one that joins the splits
  uint3 index = blockIdx;
  const auto each_round = [&](auto work) {
    Walk<C, Kernel::Forward> walk(a, index);
    if (walk.idle()) return;
    walk.start(a.q);
    walk.arrive();
#pragma unroll 1
    do work(walk);
    while (walk.next_round());
  };
  RowFlags wanted = ~0u;  // two bits for each round
  if constexpr (C::kSimple && !C::kOptions && std::is_same_v<typename C::T, __nv_bfloat16>) {
    wanted = 0;
    if (a.lse) {
      each_round([&](auto& walk) { wanted |= attend_without_maximum<true>(a, walk) << 2 * walk.round; });
    } else {
      each_round([&](auto& walk) { wanted |= attend_without_maximum<false>(a, walk) << 2 * walk.round; });
    }
    if (!__syncthreads_or(wanted)) return;
    // Or the first try would keep registers for the second.
    asm volatile("" : "+r"(index.x), "+r"(index.y), "+r"(index.z));
  }
  each_round([&](auto& walk) { attend(a, walk, wanted >> 2 * walk.round); });
}

}  // namespace ma_core::cuda
