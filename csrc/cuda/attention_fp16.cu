#include "cuda/attention_half.cuh"

namespace ma_core::cuda {

template int launch_attention<__half>(Kernel, const Demands&, Arguments&, const Queue&);

}  // namespace ma_core::cuda
