// Chooses the tiling for the 16-bit types. Its numbers are head dim, warps, panel, block, resident thread
// blocks and rounds. Those for Hopper were the fastest of many on an H200; the others are sized to fit every
// card.
#pragma once

#include "cuda/attention_launch.cuh"

namespace ma_core::cuda {

template <class T, Scope kScope>
struct HalfTilings {
  template <int... kNumbers>
  using Warp = Tiling<T, WarpProducts, kScope, kNumbers...>;
  template <int... kNumbers>
  using Group = Tiling<T, GroupProducts, kScope, kNumbers...>;

  // Narrow heads, where a warp does best to visit just the keys that its own rows see.
  static int narrow(Kernel kernel, Arguments& a, const Queue& queue) {
    constexpr bool kLean = kScope == Scope::OneBand;
    using Forward = std::conditional_t<kLean, Warp<32, 8, 384, 48, 3, 2>, Warp<32, 4, 256, 48, 5>>;
    return launch<Cards::All, Forward, Warp<32, 4, 256, 32, 4 + kLean>, Warp<32, 4, 256, 32, 4>>(kernel, a,
                                                                                                 queue);
  }

  template <int kDim>
  static int hopper(Kernel kernel, Arguments& a, const Queue& queue) {
    constexpr Cards kCards = Cards::Hopper;
    constexpr bool kLean = kScope == Scope::OneBand;
    if constexpr (kDim == 32) {
      using Backward = Group<32, 4, 256, 64, 3 + kLean>;
      return launch<kCards, Group<32, 8, 512, 64, 2 + kLean>, Backward>(kernel, a, queue);
    } else if constexpr (kDim == 64) {
      using Queries = std::conditional_t<kLean, Group<64, 8, 256, 64, 2>, Group<64, 4, 192, 64, 3>>;
      return launch<kCards, Group<64, 8, 384, 64, 2>, Queries, Group<64, 4, 192, kLean ? 64 : 32, 3>>(
          kernel, a, queue);
    } else if constexpr (kDim == 128) {
      using Forward = std::conditional_t<kScope == Scope::Everything, Group<128, 4, 128, 64, 2>,
                                         Group<128, 8, 128, 64, 2>>;
      return launch<kCards, Forward, Group<128, 4, 64, 32, 3>, Group<128, 4, 128, 32, 2>>(kernel, a, queue);
    } else {
      return launch<kCards, Group<256, 4, 64, 32, 2>, Group<256, 4, 32, 32, 2>>(kernel, a, queue);
    }
  }

  static int others(int dim, Kernel kernel, Arguments& a, const Queue& queue) {
    constexpr Cards kCards = Cards::Others;
    if (dim <= 64) return launch<kCards, Warp<64, 4, 128, 64, 2>, Warp<64, 4, 128, 32, 2>>(kernel, a, queue);
    if (dim <= 128) return launch<kCards, Warp<128, 4, 64, 32, 2>>(kernel, a, queue);
    return launch<kCards, Warp<256, 4, 32, 16, 1>>(kernel, a, queue);
  }
};

template <class T>
int launch_attention(Kernel kernel, const Demands& demands, Arguments& a, const Queue& queue) {
  using OneBand = HalfTilings<T, Scope::OneBand>;
  using Bands = HalfTilings<T, Scope::Bands>;
  using Everything = HalfTilings<T, Scope::Everything>;
  const bool hopper = kBuiltForHopper && queue.capability() == 90;
  const bool one = demands.scope == Scope::OneBand, simple = demands.scope <= Scope::Bands;
  if (demands.dim <= 32 && demands.scope == Scope::Options)
    return HalfTilings<T, Scope::Options>::narrow(kernel, a, queue);
  auto run = one ? OneBand::narrow : Bands::narrow;
  if (demands.dim <= 32 && simple && !(hopper && one && demands.reach > 256)) return run(kernel, a, queue);
  if (!hopper) return Everything::others(demands.dim, kernel, a, queue);
  if (demands.dim <= 32) {
    run = one ? OneBand::template hopper<32> : Everything::template hopper<32>;
  } else if (demands.dim <= 64) {
    run = one      ? OneBand::template hopper<64>
          : simple ? Bands::template hopper<64>
                   : Everything::template hopper<64>;
  } else if (demands.dim <= 128) {
    run = simple ? Bands::template hopper<128> : Everything::template hopper<128>;
  } else {
    run = Everything::template hopper<256>;
  }
  return run(kernel, a, queue);
}

}  // namespace ma_core::cuda
