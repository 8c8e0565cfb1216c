// Tiles in shared memory, and their way in from global memory and out of registers.
//
// A tile is cut into blocks of columns that are 128 bytes wide, or 64 if its rows are no longer. The 16-byte
// chunks of a row are permuted by the row's number. That avoids bank conflicts, and is the layout that
// Hopper's tensor cores read by themselves.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "cuda/attention_arguments.cuh"

namespace ma_core::cuda {

MA_DEVICE int lane_id() { return threadIdx.x % 32; }
MA_DEVICE uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Starts a copy to shared memory. If not `valid`, it reads nothing and writes zeros. With kNeighbours, the L2
// cache also fetches the 256 bytes around it.
template <int kBytes, bool kNeighbours = false>
MA_DEVICE void copy_async(uint32_t to, const void* from, bool valid) {
  const int size = valid ? kBytes : 0;
  if constexpr (kNeighbours) {
    asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], %3, %2;" ::"r"(to), "l"(from), "r"(size),
                 "n"(kBytes)
                 : "memory");
  } else if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(size) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(to), "l"(from), "r"(size), "n"(kBytes)
                 : "memory");
  }
}

MA_DEVICE void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

MA_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int kPending>
MA_DEVICE void wait_for_all_but() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

template <class T, int kDim, int kRows>
struct Tile {
  static constexpr int kBytes = kRows * kDim * sizeof(T);
  static constexpr int kRowBytes = kDim * sizeof(T) < 128 ? 64 : 128;
  static constexpr int kRowChunks = kRowBytes / 16;
  static constexpr int kBlockBytes = kRows * kRowBytes;
  static_assert(kDim * sizeof(T) % kRowBytes == 0 && kRows % 16 == 0);

  const char* data;

  static MA_DEVICE int offset(unsigned row, unsigned chunk) {
    const unsigned twist = (kRowBytes == 128 ? row : row / 2) % kRowChunks;
    return chunk / kRowChunks * kBlockBytes + row * kRowBytes + (chunk % kRowChunks ^ twist) * 16;
  }
  MA_DEVICE uint32_t address(int row, int chunk) const {
    int own = offset(row, chunk);
    if (kDim == 32 && sizeof(T) == 2) asm("" : "+r"(own));  // or the compiler works it out anew for each tile
    return shared_address(data) + own;
  }
  // `row` is a multiple of 8, and `column` one of a block's width.
  MA_DEVICE Tile from(int row, int column = 0) const {
    return {data + row * kRowBytes + column * static_cast<int>(sizeof(T)) / kRowBytes * kBlockBytes};
  }
};

// Rows `first`, `first + step` and so on of one head.
struct Rows {
  uint32_t batch, head;
  uint32_t first, step;
  int count;
};

// The thread block starts copying the same rows of several operands to consecutive tiles. Up to the next
// multiple of kGrain, it writes zeros for the rest. Thread blocks of one warp, which decode narrow heads,
// also prefetch the neighbouring heads into the L2 cache.
template <int kThreads, int kGrain, class T, int kDim, int kRows, class... Operands>
MA_DEVICE void fill(Tile<T, kDim, kRows> tile, Rows rows, const Operands&... operands) {
  constexpr int kChunks = tile.kRowChunks, kSweep = kThreads / kChunks,
                kBlocks = tile.kBytes / tile.kBlockBytes;
  constexpr int kTurn = kGrain > kRows ? kRows : kGrain > kSweep ? kGrain : kSweep;
  static_assert(kSweep % 8 == 0 && kRows % kTurn == 0 && kTurn % kSweep == 0);
  const int row = threadIdx.x / kChunks, chunk = threadIdx.x % kChunks;
  const int chunks[] = {operands.chunks...};
  const char* sources[] = {operands.at(rows.batch, rows.head, rows.first + row * rows.step, chunk)...};
  const uint64_t steps[] = {uint64_t{operands.row_bytes} * rows.step * kSweep...};
  uint32_t to = tile.address(row, chunk);
#pragma unroll 1  // unrolled, it computes each address from the start
  for (int left = rows.count; left > 0; left -= kTurn, to += kTurn * tile.kRowBytes) {
#pragma unroll
    for (int r = 0; r < kTurn; r += kSweep) {
#pragma unroll
      for (int n = 0; n < sizeof...(Operands); sources[n] += steps[n], ++n) {
#pragma unroll
        for (int block = 0; block < kBlocks; ++block) {
          copy_async<16, kThreads == 32>(to + (n * kBlocks + block) * tile.kBlockBytes + r * tile.kRowBytes,
                                         sources[n] + block * tile.kRowBytes,
                                         r + row < left && block * kChunks + chunk < chunks[n]);
        }
      }
    }
    if (kTurn == kRows) break;
  }
}

// A warp's 16 x kColumns matrix in registers, as tensor cores hold it: x[n][2 * i + j] is row
// lane / 4 + 8 * i, column 8 * n + 2 * (lane % 4) + j. The four lanes that share two rows are a *quad*.
template <int kColumns>
struct Fragment {
  float x[kColumns / 8][4];

  // Calls `visit(element, i, column less the lane's own offset)`.
  template <class Visit>
  MA_DEVICE void each(Visit visit) {
#pragma unroll
    for (int n = 0; n < kColumns / 8; ++n) {
#pragma unroll
      for (int e = 0; e < 4; ++e) visit(x[n][e], e / 2, 8 * n + e % 2);
    }
  }
  MA_DEVICE float& at(int i, int column) { return x[column / 8][2 * i + column % 2]; }
};

MA_DEVICE int quad_column() { return 2 * (threadIdx.x % 4); }

MA_DEVICE float quad_sum(float x) {
  x += __shfl_xor_sync(kWholeWarp, x, 1);
  return x + __shfl_xor_sync(kWholeWarp, x, 2);
}

MA_DEVICE float quad_max(float x) {
  x = fmaxf(x, __shfl_xor_sync(kWholeWarp, x, 1));
  return fmaxf(x, __shfl_xor_sync(kWholeWarp, x, 2));
}

template <class T>
MA_DEVICE uint32_t pack_pair(float low, float high) {
  uint32_t pair;
  if constexpr (std::is_same_v<T, __half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

// Lanes that differ in `bit` trade the upper one's `a` for the lower one's `b`.
MA_DEVICE void trade(uint32_t& a, uint32_t& b, int bit) {
  const bool upper = threadIdx.x & bit;
  const uint32_t received = __shfl_xor_sync(kWholeWarp, upper ? a : b, bit);
  a = upper ? received : a;
  b = upper ? b : received;
}

MA_DEVICE void write_chunk(void* to, uint4 chunk) {
  asm volatile("st.global.v4.b32 [%0], {%1,%2,%3,%4};" ::"l"(to), "r"(chunk.x), "r"(chunk.y), "r"(chunk.z),
               "r"(chunk.w)
               : "memory");
}

// Without a branch.
MA_DEVICE void write_chunk_if(bool valid, void* to, uint4 chunk) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %5, 0; @p st.global.v4.b32 [%0], {%1,%2,%3,%4};}" ::"l"(to),
               "r"(chunk.x), "r"(chunk.y), "r"(chunk.z), "r"(chunk.w), "r"(int{valid})
               : "memory");
}

// Writes row i of a fragment to `to`, which has room for `columns` more columns. The whole warp calls it.
template <class T, bool kAnyWidth, int kColumns>
MA_DEVICE void write_row(Fragment<kColumns>& from, int i, T* to, int columns, bool valid) {
  if (sizeof(T) == 4 || (kAnyWidth && columns % 8 != 0)) {
    from.each([&](float x, int row, int column) {
      if (row == i && valid && column + quad_column() < columns) to[column + quad_column()] = T(x);
    });
  } else if constexpr (sizeof(T) == 2) {
#pragma unroll
    for (int c = 0; c < kColumns; c += 32) {  // the quad transposes, so that each lane stores 16 bytes
      uint32_t w[4];
#pragma unroll
      for (int n = 0; n < 4; ++n) w[n] = pack_pair<T>(from.at(i, c + 8 * n), from.at(i, c + 8 * n + 1));
      trade(w[0], w[1], 1), trade(w[2], w[3], 1), trade(w[0], w[2], 2), trade(w[1], w[3], 2);
      const int column = c + 4 * quad_column();
      if (valid && column < columns) write_chunk(to + column, {w[0], w[1], w[2], w[3]});
    }
  }
}

}  // namespace ma_core::cuda
