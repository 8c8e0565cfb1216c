// Launches an attention kernel with a given tiling.
#pragma once

#include "cuda/attention_backward.cuh"
#include "cuda/attention_forward.cuh"

namespace ma_core::cuda {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool kCompilingHopper = true;
#else
constexpr bool kCompilingHopper = false;
#endif

// Which cards a tiling is chosen for. For the others it compiles to nothing.
enum class Cards { All, Hopper, Others };

template <class C, Kernel kKernel, Cards kCards>
__global__ void __launch_bounds__(C::kThreads, C::kResident)
    attention_kernel(const __grid_constant__ Arguments a) {
  if constexpr (kCards != Cards::All && kCompilingHopper != (kCards == Cards::Hopper)) {
    __trap();
  } else if constexpr (kKernel == Kernel::Forward) {
    forward<C>(a);
  } else if constexpr (kKernel == Kernel::QueryGradient) {
    query_gradient<C>(a);
  } else {
    key_gradient<C>(a);
  }
}

template <Kernel kKernel, Cards kCards, class C>
int launch(Arguments& a, const Queue& queue) {
  using Memory = Storage<C, kKernel>;
  static_assert(Memory::kEnd <= (kCards == Cards::Hopper ? 227 : 99) * 1024, "too much shared memory");
  launch_grid(kKernel,
              {attention_kernel<C, kKernel, kCards>, C::kThreads, C::kOwners, C::kPanel, C::kResident,
               kKernel == Kernel::KeyGradient ? ceil_div(C::kDim, kMostKeyColumns) : 1, Memory::kClocks,
               Memory::kEnd},
              a, queue);
  return C::kWarps;
}

// Launches one of the three kernels, each with its own tiling.
template <Cards kCards, class Forward, class Queries = Forward, class Keys = Queries>
int launch(Kernel kernel, Arguments& a, const Queue& queue) {
  if (kernel == Kernel::Forward) return launch<Kernel::Forward, kCards, Forward>(a, queue);
  if (kernel == Kernel::QueryGradient) return launch<Kernel::QueryGradient, kCards, Queries>(a, queue);
  return launch<Kernel::KeyGradient, kCards, Keys>(a, queue);
}

}  // namespace ma_core::cuda
