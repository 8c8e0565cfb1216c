// What the kernels of a training step share. They are short and many, so each is launched while the one
// before it drains.
#pragma once

#include <vector>

#include "cuda/runtime.cuh"
#include "cuda/training.hpp"

namespace ma_core::cuda::training {

inline float* floats(const View& view) { return static_cast<float*>(view.data); }

// The first line of every kernel that `launch` starts.
MA_DEVICE void wait_for_turn() { wait_for_earlier_kernel(), admit_next_kernel(); }

template <class Arguments>
void launch(const Queue& queue, void (*kernel)(Arguments), dim3 grid, int threads,
            const Arguments& arguments) {
  cudaFuncAttributes built;  // code for an older card has no wait_for_turn
  CUDA_CHECK(cudaFuncGetAttributes(&built, kernel));
  if (built.ptxVersion >= 90) return queue.launch_early(kernel, grid, threads, 0, arguments);
  queue.launch(kernel, grid, threads, 0, arguments);
}

// The sum over a block of up to 1,024 threads, in a fixed order. Every thread gets it.
MA_DEVICE float block_sum(float x) {
  __shared__ float of_warps[32];
  for (int step = 16; step > 0; step /= 2) x += __shfl_xor_sync(kWholeWarp, x, step);
  __syncthreads();  // an earlier call has been read
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = x;
  __syncthreads();
  float sum = 0;
  for (int warp = 0; warp < blockDim.x / 32; ++warp) sum += of_warps[warp];
  return sum;
}

// sum += a b, for 16 x 16 by 16 x 8 in bfloat16.
MA_DEVICE void mma(float (&sum)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0,
                   uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

// A matrix with a row for each tick.
struct Ticks {
  void* data;
  int columns;
  bool narrow;  // bfloat16, or else float32

  // Whether the tensor cores can take it as it lies.
  __host__ __device__ bool is_factor() const { return narrow && columns % 32 == 0; }
};

// The gradient of a linear layer: weight = outputs^T inputs, and bias = the sums of outputs' columns. Both
// factors are in bfloat16, and may have more columns than the layer.
struct LayerGradient {
  Ticks outputs, inputs;
  int output_count, input_count;
  float *weight, *bias;
};

constexpr int kMostLayers = 3 + kMostParts;

void sum_layer_gradients(const std::vector<LayerGradient>& layers, int64_t rows, const Queue& queue);

}  // namespace ma_core::cuda::training
