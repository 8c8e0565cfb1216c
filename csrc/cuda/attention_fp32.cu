// Chooses the tiling for float32. Its numbers are head dim, warps, panel, block and resident thread blocks.
#include "cuda/attention_launch.cuh"

namespace ma_core::cuda {

template <int... kNumbers>
using Scalar = Tiling<float, ScalarProducts, Scope::Everything, kNumbers...>;

template <>
int launch_attention<float>(Kernel kernel, const Demands& demands, Arguments& a, const Queue& queue) {
  if (demands.dim <= 32) return launch<Cards::All, Scalar<32, 4, 192, 32, 3>>(kernel, a, queue);
  if (demands.dim <= 64) return launch<Cards::All, Scalar<64, 4, 64, 32, 2>>(kernel, a, queue);
  if (demands.dim <= 128) return launch<Cards::All, Scalar<128, 4, 32, 16, 2>>(kernel, a, queue);
  return launch<Cards::All, Scalar<256, 2, 16, 16, 2>>(kernel, a, queue);
}

}  // namespace ma_core::cuda
