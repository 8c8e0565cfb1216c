// What Hopper's pipelined kernels share. In them, the copy engine fills a ring of slots in shared memory,
// while the warps multiply what has arrived.
#pragma once

#include <cuda.h>

#include "cuda/tile.cuh"

namespace ma_core::cuda {

// One axis of a tensor after its innermost, and how much of it one copy takes.
struct Axis {
  int64_t size, stride_bytes;
  int box;
};

// A tensor as the copy engine takes it. A copy of `box_bytes` from each row lands in the order of a Tile,
// with zeros for what lies outside the tensor.
template <int kAxes>
CUtensorMap tensor_map(const void* data, int64_t row_bytes, int box_bytes, const Axis (&axes)[kAxes]) {
  static const auto encode = [] {  // looked up late, so that the module loads without a driver
    void* function = nullptr;
#if CUDART_VERSION >= 12050
    CUDA_CHECK(
        cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault));
#else
    CUDA_CHECK(cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &function, cudaEnableDefault));
#endif
    if (!function) throw std::runtime_error("this CUDA driver lacks cuTensorMapEncodeTiled");
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  cuuint64_t sizes[kAxes + 1] = {static_cast<cuuint64_t>(row_bytes / 2)}, strides[kAxes];
  cuuint32_t box[kAxes + 1] = {static_cast<cuuint32_t>(box_bytes / 2)}, steps[kAxes + 1] = {1};
  for (int n = 0; n < kAxes; ++n)
    sizes[n + 1] = axes[n].size, strides[n] = axes[n].stride_bytes, box[n + 1] = axes[n].box,
              steps[n + 1] = 1;
  CUtensorMap map;
  const CUresult status = encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, kAxes + 1, const_cast<void*>(data),
                                 sizes, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                                 box_bytes == 128 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B,
                                 CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) throw std::runtime_error(join("cuTensorMapEncodeTiled failed: ", int{status}));
  return map;
}

// True in one lane of a warp. Unlike a test of the lane's number, it lets the compiler see that.
MA_DEVICE bool elected() {
  uint32_t chosen;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p;}" : "=r"(chosen));
  return chosen;
}

MA_DEVICE void prefetch(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Brings a box to the L2 cache.
MA_DEVICE void prefetch(const CUtensorMap& map, int x, int y) {
  asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(&map), "r"(x), "r"(y)
               : "memory");
}

MA_DEVICE void wait_for_phase(uint32_t barrier, uint32_t parity) {
  asm volatile(
      "{.reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra AGAIN;}" ::"r"(
          barrier),
      "r"(parity)
      : "memory");
}

// One turn of one slot. It has two barriers: one says that it is full, and the next that it is free.
struct Slot {
  uint32_t barriers, index, parity;

  // For every lane of the warps that read it.
  MA_DEVICE void wait() const { wait_for_phase(barriers, parity); }
  MA_DEVICE void release() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barriers + 8) : "memory");
  }

  // For the warp that fills it. A release can overtake its warp's ordinary loads, so if the slot saw any, the
  // next copy must be `fenced`.
  MA_DEVICE void claim(bool fenced) const {
    wait_for_phase(barriers + 8, parity ^ 1);
    if (fenced) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }
  // The slot is not full until the lanes' `copy_async` calls have ended too.
  MA_DEVICE void expect_own_copies() const {
    asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(barriers) : "memory");
    __syncwarp();
  }
  // One lane calls the rest. Along a row, coordinates count 16 bits.
  MA_DEVICE void expect(uint32_t bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barriers), "r"(bytes)
                 : "memory");
  }
#define MA_COPY(shape, hint, place, ...)                                                                 \
  asm volatile("cp.async.bulk.tensor." shape ".shared::cluster.global.mbarrier::complete_tx::bytes" hint \
               " [%0], " place ";" ::"r"(shared_address(to)),                                            \
               "l"(&from), "r"(barriers), __VA_ARGS__                                                    \
               : "memory")
  MA_DEVICE void copy(const void* to, const CUtensorMap& from, int x, int y) const {
    MA_COPY("2d", "", "[%1, {%3,%4}], [%2]", "r"(x), "r"(y));
  }
  MA_DEVICE void copy(const void* to, const CUtensorMap& from, int x, int y, int z) const {
    MA_COPY("3d", "", "[%1, {%3,%4,%5}], [%2]", "r"(x), "r"(y), "r"(z));
  }
  MA_DEVICE void copy(const void* to, const CUtensorMap& from, int x, int y, int z, int w) const {
    MA_COPY("4d", "", "[%1, {%3,%4,%5,%6}], [%2]", "r"(x), "r"(y), "r"(z), "r"(w));
  }
  // What is read only once should be the first to leave the L2 cache.
  MA_DEVICE void copy_once(const void* to, const CUtensorMap& from, int x, int y) const {
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    MA_COPY("2d", ".L2::cache_hint", "[%1, {%3,%4}], [%2], %5", "r"(x), "r"(y), "l"(policy));
  }
#undef MA_COPY
};

// A warp's place in a ring. The feeding warp and each working warp take every turn.
template <int kSlots>
class Ring {
 public:
  using Barriers = uint64_t[kSlots][2];

  explicit MA_DEVICE Ring(Barriers& barriers) : first_(shared_address(barriers)) {}

  // Before the thread block's first barrier.
  MA_DEVICE void prepare(int reading_warps) const {
    if (threadIdx.x >= 2 * kSlots) return;
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(first_ + 8 * threadIdx.x),
                 "r"(threadIdx.x % 2 ? 32 * reading_warps : 1)
                 : "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }

  // For warps that take only some turns.
  MA_DEVICE Slot at(uint32_t turn) const {
    return {first_ + 16 * (turn % kSlots), turn % kSlots, turn / kSlots % 2};
  }

  MA_DEVICE Slot next() {
    const Slot slot{first_ + 16 * index_, index_, parity_};
    if (++index_ == kSlots) index_ = 0, parity_ ^= 1;
    return slot;
  }

 private:
  uint32_t first_, index_ = 0, parity_ = 0;
};

// A thread block of kWarps warps that multiply, and four more. Of those, one feeds the ring, and all hand
// over their registers, down to kLeastFeeding.
template <int kWarps, int kLeastFeeding = 24>
struct Crew {
  static constexpr int kThreads = 32 * (kWarps + 4), kAtLaunch = 65536 / kThreads / 8 * 8;
  static constexpr int kWorking = (kAtLaunch * (kWarps + 4) - 4 * kLeastFeeding) / kWarps / 8 * 8;
  static constexpr int kFeeding = (kAtLaunch * (kWarps + 4) - kWarps * kWorking) / 4 / 8 * 8;

  // Calls `feed()` or `work(warp)`.
  template <class Feed, class Work>
  static MA_DEVICE void run(Feed feed, Work work) {
    const int warp = __shfl_sync(kWholeWarp, threadIdx.x / 32, 0);
    __syncthreads();
    if (warp >= kWarps) {
      asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kFeeding));
      if (warp == kWarps) feed();
    } else {
      asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kWorking));
      work(warp);
    }
  }
};

}  // namespace ma_core::cuda
