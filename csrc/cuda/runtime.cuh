// What all CUDA launchers share: checked calls, the current device and workspace memory.
#pragma once

#include <cuda_runtime.h>

#include "core/error.hpp"
#include "core/view.hpp"

#define CUDA_CHECK(call)                                                                         \
  do {                                                                                           \
    if (const cudaError_t status = (call); status != cudaSuccess)                                \
      throw std::runtime_error(::ma_core::join(#call, " failed: ", cudaGetErrorString(status))); \
  } while (false)

#define MA_DEVICE __device__ __forceinline__

namespace ma_core::cuda {

#ifdef MA_HOPPER
constexpr bool kBuiltForHopper = true;
#else
constexpr bool kBuiltForHopper = false;
#endif

constexpr unsigned kWholeWarp = 0xffffffff;

// `base + count * size` bytes, in one instruction that the compiler cannot take apart.
template <class T>
MA_DEVICE T* advance(T* base, uint32_t count, uint32_t size) {
  asm("mad.wide.u32 %0, %1, %2, %0;" : "+l"(base) : "r"(count), "r"(size));
  return base;
}

MA_DEVICE void prefetch_line(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// A kernel that Queue::launch_early started calls this before it touches memory.
MA_DEVICE void wait_for_earlier_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets such a kernel take its place even before this one's thread blocks end.
MA_DEVICE void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// One call's device and stream. The device is current for as long as this lives.
class Queue {
 public:
  Queue(int device, const Execution& execution) : device_(device), execution_(execution) {
    CUDA_CHECK(cudaGetDevice(&previous_));
    CUDA_CHECK(cudaSetDevice(device));  // also binds the context to a thread that has none yet
    int major = 0, minor = 0;
    CUDA_CHECK(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
    CUDA_CHECK(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device));
    capability_ = 10 * major + minor;
    if (capability_ >= 80) return;
    cudaSetDevice(previous_);
    throw std::runtime_error(
        join("cuda:", device, " is sm_", capability_, "; the engine needs sm_80 or newer"));
  }
  Queue(const Queue&) = delete;
  ~Queue() {
    if (previous_ != device_) cudaSetDevice(previous_);
  }

  int capability() const { return capability_; }
  int processors() const {
    int count = 0;
    CUDA_CHECK(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device_));
    return count;
  }

  template <class T>
  T* take(size_t count) const {
    if (count == 0) return nullptr;
    MA_REQUIRE(execution_.workspace, "this call needs execution.workspace");
    return static_cast<T*>(execution_.workspace(count * sizeof(T)));
  }

  template <class T>
  void clear(T* value) const {
    CUDA_CHECK(cudaMemsetAsync(value, 0, sizeof(T), static_cast<cudaStream_t>(execution_.stream)));
  }

  template <class... Parameters, class... Arguments>
  void launch(void (*kernel)(Parameters...), dim3 grid, int threads, int shared_bytes,
              const Arguments&... arguments) const {
    if (grid.x == 0) return;
    kernel<<<grid, threads, shared_bytes, static_cast<cudaStream_t>(execution_.stream)>>>(arguments...);
    CUDA_CHECK(cudaGetLastError());
  }

  // Lets the kernel start while the one before it drains. It must have been built for Hopper or later.
  template <class... Arguments>
  void launch_early(void (*kernel)(Arguments...), dim3 grid, int threads, int shared_bytes,
                    const Arguments&... arguments) const {
    if (grid.x == 0) return;
    cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{
        grid, dim3(threads), size_t(shared_bytes), static_cast<cudaStream_t>(execution_.stream), &early, 1};
    CUDA_CHECK(cudaLaunchKernelEx(&config, kernel, arguments...));
  }

 private:
  int device_, previous_ = 0, capability_ = 0;
  const Execution& execution_;
};

// Division of a number below 2^31 by a fixed one, as a multiplication.
struct Divisor {
  uint32_t value, magic, shift;

  static Divisor of(uint32_t value) {
    uint32_t shift = 0;
    while (uint64_t{1} << shift < value) ++shift;
    return {value, static_cast<uint32_t>((((uint64_t{1} << shift) - value) << 32) / value + 1), shift};
  }
  MA_DEVICE uint32_t divide(uint32_t n) const { return (__umulhi(n, magic) + n) >> shift; }
  // Divides `n` and returns the remainder.
  MA_DEVICE int peel(uint32_t& n) const {
    const uint32_t whole = n;
    n = divide(n);
    return whole - n * value;
  }
};

}  // namespace ma_core::cuda
