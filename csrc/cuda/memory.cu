#include "cuda/memory.hpp"
#include "cuda/runtime.cuh"

namespace ma_core::cuda {
namespace {

const Execution kDefaultStream;

}  // namespace

std::shared_ptr<void> allocate(int device, size_t bytes) {
  const Queue current(device, kDefaultStream);
  if (bytes == 0) return nullptr;
  void* address = nullptr;
  if (cudaMalloc(&address, bytes) != cudaSuccess) CUDA_CHECK(cudaGetLastError());  // which also clears it
  std::shared_ptr<void> memory(address, [](void* owned) { cudaFree(owned); });
  CUDA_CHECK(cudaMemset(address, 0, bytes));
  CUDA_CHECK(cudaStreamSynchronize(nullptr));
  return memory;
}

void copy(int device, void* to, const void* from, size_t bytes) {
  const Queue current(device, kDefaultStream);
  CUDA_CHECK(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
  CUDA_CHECK(cudaStreamSynchronize(nullptr));
}

void synchronize(int device) {
  const Queue current(device, kDefaultStream);
  CUDA_CHECK(cudaStreamSynchronize(nullptr));
}

}  // namespace ma_core::cuda
