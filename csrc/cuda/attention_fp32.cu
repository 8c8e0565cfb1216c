// Chooses the tiling for float32. Its numbers are head dim, warps, panel, block and resident thread blocks.
#include "cuda/attention_launch.cuh"

namespace ma_core::cuda {

template <Cards kCards, Scope kScope, int... kNumbers>
int launch_split(Kernel kernel, Arguments& a, const Queue& queue) {
  return launch<kCards, Tiling<float, SplitProducts<true>, kScope, kNumbers...>,
                Tiling<float, SplitProducts<false>, kScope, kNumbers...>>(kernel, a, queue);
}

template <>
int launch_attention<float>(Kernel kernel, const Demands& demands, Arguments& a, const Queue& queue) {
  constexpr Scope kAll = Scope::Everything, kOptions = Scope::EverythingWithOptions;
  auto run = launch_split<Cards::All, kOptions, 256, 2, 16, 16, 2>;
  if (demands.dim <= 128 && kBuiltForHopper && queue.capability() == 90)
    run = launch_split<Cards::Hopper, kOptions, 128, 4, 32, 16, 2>;
  if (demands.dim <= 128 && !demands.options) run = launch_split<Cards::All, kAll, 128, 4, 32, 16, 2>;
  if (demands.dim <= 64)
    run = demands.options ? launch_split<Cards::All, kOptions, 64, 4, 64, 32, 2>
                          : launch_split<Cards::All, kAll, 64, 4, 64, 32, 2>;
  if (demands.dim <= 32 && !demands.options)
    run = demands.scope == kAll ? launch_split<Cards::All, kAll, 32, 4, 192, 32, 3>
                                : launch_split<Cards::All, Scope::Bands, 32, 4, 192, 32, 3>;
  return run(kernel, a, queue);
}

}  // namespace ma_core::cuda
