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
    using Biased = Warp<32, 4, 256, 48, 5, kScope == Scope::OneBiasedBand ? 2 : 1>;
    using Forward = std::conditional_t<kLean, Warp<32, 8, 384, 48, 3, 2>, Biased>;
    constexpr Cards kCards = kScope == Scope::OneBiasedBand ? Cards::Hopper : Cards::All;
    return launch<kCards, Forward, Warp<32, 4, 256, 32, 4 + kLean>, Warp<32, 4, 256, 32, 4>>(kernel, a,
                                                                                             queue);
  }

  // Up to 16 queries, which one warp takes. Small thread blocks keep the most loads under way.
  static int decode(int dim, Arguments& a, const Queue& queue) {
    if (dim <= 32) return launch<Kernel::Forward, Cards::Hopper, Warp<32, 1, 128, 64, 11>>(a, queue);
    if (dim <= 64) return launch<Kernel::Forward, Cards::Hopper, Warp<64, 2, 64, 64, 8>>(a, queue);
    return launch<Kernel::Forward, Cards::Hopper, Warp<128, 2, 32, 32, 6>>(a, queue);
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
      using Forward = std::conditional_t<kScope >= Scope::Everything, Group<128, 4, 128, 64, 2>,
                                         Group<128, 8, 128, 64, 2>>;
      return launch<kCards, Forward, Group<128, 4, 64, 32, 3>, Group<128, 4, 128, 32, 2>>(kernel, a, queue);
    } else {
      return launch<kCards, Group<256, 4, 64, 32, 2>, Group<256, 4, 32, 32, 2>>(kernel, a, queue);
    }
  }

  template <int kDim>
  static int others(Kernel kernel, Arguments& a, const Queue& queue) {
    constexpr Cards kCards = Cards::Others;
    if constexpr (kDim == 64) {
      return launch<kCards, Warp<64, 4, 128, 64, 2>, Warp<64, 4, 128, 32, 2>>(kernel, a, queue);
    } else if constexpr (kDim == 128) {
      return launch<kCards, Warp<128, 4, 64, 32, 2>>(kernel, a, queue);
    } else {
      return launch<kCards, Warp<256, 4, 32, 16, 1>>(kernel, a, queue);
    }
  }
};

template <class T>
int launch_attention(Kernel kernel, const Demands& demands, Arguments& a, const Queue& queue) {
  using OneBand = HalfTilings<T, Scope::OneBand>;
  using Bands = HalfTilings<T, Scope::Bands>;
  using Everything = HalfTilings<T, Scope::Everything>;
  using Options = HalfTilings<T, Scope::EverythingWithOptions>;
  const bool hopper = kBuiltForHopper && queue.capability() == 90;
  const bool one = demands.scope == Scope::OneBand, simple = demands.scope != Scope::Everything;
  const int dim = demands.dim;
  if (hopper && kernel == Kernel::Forward && a.split_keys && a.queries <= 16 && dim <= 128)
    return Options::decode(dim, a, queue);
  auto run = one ? OneBand::narrow : Bands::narrow;
  if (hopper && demands.scope == Scope::OneBiasedBand) run = HalfTilings<T, Scope::OneBiasedBand>::narrow;
  if (demands.options) run = HalfTilings<T, Scope::BandsWithOptions>::narrow;
  if (dim <= 32 && simple && (demands.options || !(hopper && one && demands.reach > 256)))
    return run(kernel, a, queue);
  if (!hopper) {
    run = dim <= 128 ? Options::template others<128> : Options::template others<256>;
    if (dim <= 64) run = demands.options ? Options::template others<64> : Everything::template others<64>;
  } else if (demands.options) {
    run = dim <= 64    ? Options::template hopper<64>
          : dim <= 128 ? Options::template hopper<128>
                       : Options::template hopper<256>;
  } else if (dim <= 32) {
    run = one ? OneBand::template hopper<32> : Everything::template hopper<32>;
  } else if (dim <= 64) {
    run = one      ? OneBand::template hopper<64>
          : simple ? Bands::template hopper<64>
                   : Everything::template hopper<64>;
  } else if (dim <= 128) {
    run = simple ? Bands::template hopper<128> : Everything::template hopper<128>;
  } else {
    run = Everything::template hopper<256>;
  }
  return run(kernel, a, queue);
}

}  // namespace ma_core::cuda
