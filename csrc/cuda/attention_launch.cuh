// Launches an attention kernel with a given tiling.
#pragma once

#include <algorithm>

#include "cuda/attention_backward.cuh"
#include "cuda/attention_forward.cuh"
#include "cuda/attention_splits.cuh"

namespace ma_core::cuda {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool kCompilingHopper = true;
#else
constexpr bool kCompilingHopper = false;
#endif

#ifdef MA_HOPPER
constexpr bool kBuiltForHopper = true;
#else
constexpr bool kBuiltForHopper = false;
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
  const auto kernel = attention_kernel<C, kKernel, kCards>;
  if (Memory::kEnd > 48 * 1024)
    CUDA_CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, Memory::kEnd));
  const int stride = a.pass.stride,
            parts = kKernel == Kernel::KeyGradient ? ceil_div(C::kDim, kMostKeyColumns) : 1;
  a.owner_heads = kKernel == Kernel::KeyGradient ? a.heads / a.group.value : a.heads;
  a.blocks = ceil_div(ceil_div(a.plan.owners.end - a.plan.owners.begin, stride), C::kOwners);
  a.residues = Divisor::of(stride);
  a.owners_begin = Boundary::at(a.plan.owners.begin, stride),
  a.owners_end = Boundary::at(a.plan.owners.end, stride);
  a.head_count = Divisor::of(a.owner_heads), a.splits = 1;
  if (kKernel != Kernel::KeyGradient && a.split_keys)
    plan_splits(kKernel, int64_t{a.batch} * a.heads * a.blocks, queue.processors() * C::kResident, C::kPanel,
                a, queue);
  constexpr uint32_t kSide = 65535;  // CUDA's limit for a grid's second and third axes
  for (a.first_batch = 0; a.first_batch < a.batch; a.first_batch += kSide) {
    for (a.first_block = 0; a.first_block < a.blocks * stride; a.first_block += kSide) {
      const dim3 grid(a.owner_heads * parts * a.splits, std::min(kSide, a.blocks * stride - a.first_block),
                      std::min(kSide, a.batch - a.first_batch));
      queue.launch(kernel, grid, C::kThreads, a.tables.other_clock ? Memory::kEnd : Memory::kClocks, a);
    }
  }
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
