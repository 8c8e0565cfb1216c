// Chooses the tiling for float32. Its numbers are head dim, warps, panel, block and resident thread blocks.
#include "cuda/attention_launch.cuh"

namespace ma_core::cuda {

template <Scope kScope, int... kNumbers>
int launch_split(Kernel kernel, Arguments& a, const Queue& queue) {
  return launch<Cards::All, Tiling<float, SplitProducts<true>, kScope, kNumbers...>,
                Tiling<float, SplitProducts<false>, kScope, kNumbers...>>(kernel, a, queue);
}

template <>
int launch_attention<float>(Kernel kernel, const Demands& demands, Arguments& a, const Queue& queue) {
  if (demands.dim <= 32 && demands.scope <= Scope::Bands)
    return launch_split<Scope::Bands, 32, 4, 192, 32, 3>(kernel, a, queue);
  if (demands.dim <= 32) return launch_split<Scope::Everything, 32, 4, 192, 32, 3>(kernel, a, queue);
  if (demands.dim <= 64) return launch_split<Scope::Everything, 64, 4, 64, 32, 2>(kernel, a, queue);
  if (demands.dim <= 128) return launch_split<Scope::Everything, 128, 4, 32, 16, 2>(kernel, a, queue);
  return launch_split<Scope::Everything, 256, 2, 16, 16, 2>(kernel, a, queue);
}

}  // namespace ma_core::cuda
