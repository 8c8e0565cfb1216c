// The two products that attention is made of, on three kinds of hardware. All have one interface:
//
//   Owned             a warp's 16 rows of a tile, as the left factor of `dot`
//   dot(s, a, b)      s = a b^T, for the first rows of tile b
//   gather(s, p, b)   s += p b
//   wait<n>(s...)     the results named are ready, with at most n later products still running
//
// kWarps warps must make these calls together, with the same right factor.
#pragma once

#include "cuda/tile.cuh"

namespace ma_core::cuda {

struct Synchronous {
  static constexpr int kWarps = 1;
  template <int kRunning, class... Results>
  static MA_DEVICE void wait(Results&...) {}
  static MA_DEVICE void publish_copies() {}
};

// Plain float32 multiply-adds.
struct ScalarProducts : Synchronous {
  template <class Source>
  struct Owned {
    Source tile;
    MA_DEVICE Owned(Source whole, int warp) : tile(whole.from(16 * warp)) {}
  };

  template <int kCount, class Source, int kDim, int kRows>
  static MA_DEVICE void dot(Fragment<kCount>& s, const Owned<Source>& a, Tile<float, kDim, kRows> b) {
    const auto read = [](auto tile, int row, int chunk) {
      return *reinterpret_cast<const float4*>(tile.data + tile.offset(row, chunk));
    };
    s = {};
#pragma unroll 2
    for (int chunk = 0; chunk < kDim / 4; ++chunk) {
      const float4 left[2] = {read(a.tile, lane_id() / 4, chunk), read(a.tile.from(8), lane_id() / 4, chunk)};
      s.each([&](float& x, int i, int column) {
        const float4 right = read(b.from(column / 8 * 8), quad_column() + column % 2, chunk);
        x = fmaf(left[i].w, right.w,
                 fmaf(left[i].z, right.z, fmaf(left[i].y, right.y, fmaf(left[i].x, right.x, x))));
      });
    }
  }

  template <int kColumns, int kCount, int kDim, int kRows>
  static MA_DEVICE void gather(Fragment<kColumns>& s, Fragment<kCount>& p, Tile<float, kDim, kRows> b) {
#pragma unroll 1
    for (int holder = 0; holder < 4; ++holder) {
#pragma unroll
      for (int e = 0; e < kCount / 4; ++e) {
        const int key = e / 2 * 8 + e % 2;
        const float upper = __shfl_sync(kWholeWarp, p.at(0, key), holder, 4);
        const float lower = __shfl_sync(kWholeWarp, p.at(1, key), holder, 4);
#pragma unroll
        for (int n = 0; n < kColumns / 8; ++n) {
          const int at = b.offset(2 * holder + e % 2, 2 * (n % 4) + quad_column() / 4) + threadIdx.x % 2 * 8;
          const float2 right = *reinterpret_cast<const float2*>(b.from(e / 2 * 8, n / 4 * 32).data + at);
          s.x[n][0] += upper * right.x, s.x[n][1] += upper * right.y;
          s.x[n][2] += lower * right.x, s.x[n][3] += lower * right.y;
        }
      }
    }
  }
};

template <bool kTransposed>
MA_DEVICE void load_matrices(uint32_t (&r)[4], uint32_t address) {
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(address)
                 : "memory");
  }
}

// Left factors stay in registers up to this head dim; longer ones are read from shared memory each time.
constexpr int kHeldDim = 64;

template <class Source>
struct WarpOwned;

template <class T, int kDim, int kRows>
struct WarpOwned<Tile<T, kDim, kRows>> {
  static constexpr bool kHeld = kDim <= kHeldDim;
  Tile<T, kDim, kRows> tile;
  uint32_t held[kHeld ? kDim / 16 : 1][4];

  MA_DEVICE WarpOwned(Tile<T, kDim, kRows> whole, int warp) : tile(whole.from(16 * warp)) {
#pragma unroll
    for (int k = 0; kHeld && k < kDim / 16; ++k) read(held[k], k);
  }
  MA_DEVICE void read(uint32_t (&to)[4], int k) const {
    load_matrices<false>(to, tile.address(lane_id() % 16, 2 * k + lane_id() / 16));
  }
};

// Columns 16 * k onwards of a fragment, rounded, as a left factor.
template <class T, int kCount>
MA_DEVICE void round_factor(uint32_t (&to)[4], const Fragment<kCount>& p, int k) {
#pragma unroll
  for (int e = 0; e < 4; ++e)
    to[e] = pack_pair<T>(p.x[2 * k + e / 2][e % 2 * 2], p.x[2 * k + e / 2][e % 2 * 2 + 1]);
}

// mma.sync: each warp on its own, so it can visit just the keys that its 16 rows see.
struct WarpProducts : Synchronous {
  template <class Source>
  using Owned = WarpOwned<Source>;

  template <class T>
  static MA_DEVICE void multiply(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define MA_MMA(type)                                         \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type \
      ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "         \
      "{%0,%1,%2,%3};"                                       \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
    if constexpr (std::is_same_v<T, __half>) {
      MA_MMA("f16");
    } else {
      MA_MMA("bf16");
    }
#undef MA_MMA
  }

  // Adds each row's sum of p, as `gather` rounds it, to every column of `totals`.
  template <int kCount>
  static MA_DEVICE void add_rounded_rows(Fragment<8>& totals, const Fragment<kCount>& p) {
    constexpr uint32_t kTwoOnes = 0x3f803f80;
#pragma unroll
    for (int k = 0; k < kCount / 16; ++k) {
      uint32_t left[4];
      round_factor<__nv_bfloat16>(left, p, k);
      multiply<__nv_bfloat16>(totals.x[0], left, kTwoOnes, kTwoOnes);
    }
  }

  template <int kCount, class Source, class T, int kDim, int kRows>
  static MA_DEVICE void dot(Fragment<kCount>& s, const Owned<Source>& a, Tile<T, kDim, kRows> b) {
    const int lane = lane_id();
    s = {};
#pragma unroll
    for (int k = 0; k < kDim / 16; ++k) {
      uint32_t left[4], right[4];
      if constexpr (Owned<Source>::kHeld) {
        for (int e = 0; e < 4; ++e) left[e] = a.held[k][e];
      } else {
        a.read(left, k);
      }
#pragma unroll
      for (int n = 0; n < kCount / 16; ++n) {
        load_matrices<false>(right, b.from(16 * n).address(lane % 8 + lane / 16 * 8, 2 * k + lane / 8 % 2));
        multiply<T>(s.x[2 * n], left, right[0], right[1]);
        multiply<T>(s.x[2 * n + 1], left, right[2], right[3]);
      }
    }
  }

  template <int kColumns, int kCount, class T, int kDim, int kRows>
  static MA_DEVICE void gather(Fragment<kColumns>& s, Fragment<kCount>& p, Tile<T, kDim, kRows> b) {
#pragma unroll
    for (int k = 0; k < kCount / 16; ++k) {
      uint32_t left[4], right[4];
      round_factor<T>(left, p, k);
#pragma unroll
      for (int n = 0; n < kColumns / 16; ++n) {
        load_matrices<true>(right, b.from(16 * k).address(lane_id() % 16, 2 * n + lane_id() / 16));
        multiply<T>(s.x[2 * n], left, right[0], right[1]);
        multiply<T>(s.x[2 * n + 1], left, right[2], right[3]);
      }
    }
  }
};

// wgmma, on Hopper only: four warps share each right factor, which the tensor cores read from shared memory
// while the warps go on.
struct GroupProducts {
  static constexpr int kWarps = 4;

  // Not held in registers: ptxas 13.0 overwrites a left factor that should outlive a loop's first turn.
  template <class Source>
  struct Owned {
    Source tile;
    MA_DEVICE Owned(Source whole, int warp) : tile(whole.from(warp / 4 * 64)) {}
  };

  template <class Source>
  static MA_DEVICE uint64_t describe(Source tile, int byte = 0) {
    constexpr uint64_t kEightRows = 8 * Source::kRowBytes / 16, kSwizzle = Source::kRowBytes == 128 ? 1 : 2;
    const uint32_t low = (shared_address(tile.data) % (1 << 18) / 16 | kEightRows << 16) + byte / 16;
    return (kSwizzle << 62 | kEightRows << 32) | low;
  }

#define MA_D4(n) "+f"(d[n][0]), "+f"(d[n][1]), "+f"(d[n][2]), "+f"(d[n][3])
#define MA_D32 MA_D4(0), MA_D4(1), MA_D4(2), MA_D4(3)
#define MA_D64 MA_D32, MA_D4(4), MA_D4(5), MA_D4(6), MA_D4(7)
#define MA_FIRST16 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define MA_FIRST32 MA_FIRST16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define MA_WGMMA_AS(type, n, add, operands, ...)                                                \
  asm volatile("{.reg .pred p; setp.ne.b32 p, " add ", 0; wgmma.mma_async.sync.aligned.m64n" #n \
               "k16.f32." type "." type " " operands ";}"                                       \
               : MA_D##n                                                                        \
               : __VA_ARGS__)
#define MA_WGMMA(...)                        \
  if constexpr (std::is_same_v<T, __half>) { \
    MA_WGMMA_AS("f16", __VA_ARGS__);         \
  } else {                                   \
    MA_WGMMA_AS("bf16", __VA_ARGS__);        \
  }

  // d += a b
  template <class T, int kWidth>
  static MA_DEVICE void multiply(float (*d)[4], const uint32_t (&a)[4], uint64_t b) {
    if constexpr (kWidth == 64) {
      MA_WGMMA(64, "%37", "{" MA_FIRST32 "}, {%32,%33,%34,%35}, %36, p, 1, 1, 1", "r"(a[0]), "r"(a[1]),
               "r"(a[2]), "r"(a[3]), "l"(b), "r"(1))
    } else {
      MA_WGMMA(32, "%21", "{" MA_FIRST16 "}, {%16,%17,%18,%19}, %20, p, 1, 1, 1", "r"(a[0]), "r"(a[1]),
               "r"(a[2]), "r"(a[3]), "l"(b), "r"(1))
    }
  }

  // d = a b^T, or d += a b^T
  template <class T, int kWidth>
  static MA_DEVICE void multiply(float (*d)[4], uint64_t a, uint64_t b, int add) {
    if constexpr (kWidth == 64) {
      MA_WGMMA(64, "%34", "{" MA_FIRST32 "}, %32, %33, p, 1, 1, 0, 0", "l"(a), "l"(b), "r"(add))
    } else {
      MA_WGMMA(32, "%18", "{" MA_FIRST16 "}, %16, %17, p, 1, 1, 0, 0", "l"(a), "l"(b), "r"(add))
    }
  }
#undef MA_WGMMA
#undef MA_WGMMA_AS
#undef MA_FIRST32
#undef MA_FIRST16
#undef MA_D64
#undef MA_D32
#undef MA_D4

  static MA_DEVICE void begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
  static MA_DEVICE void commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
  static MA_DEVICE void publish_copies() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

  // Keeps the compiler from moving a use of these registers across the neighbouring instructions.
  template <int kColumns>
  static MA_DEVICE void pin(Fragment<kColumns>& s) {
    s.each([](float& x, int, int) { asm volatile("" : "+f"(x)::"memory"); });
  }

  template <int kRunning, class... Results>
  static MA_DEVICE void wait(Results&... results) {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kRunning) : "memory");
    (pin(results), ...);
  }

  template <int kCount, class Source, class T, int kDim, int kRows>
  static MA_DEVICE void dot(Fragment<kCount>& s, const Owned<Source>& a, Tile<T, kDim, kRows> b) {
    constexpr int kWidth = kCount < 64 ? 32 : 64;
    begin();
#pragma unroll
    for (int k = 0; k < kDim / 16; ++k) {
#pragma unroll
      for (int n = 0; n < kCount; n += kWidth) {
        const uint64_t right = describe(b, k / 4 * b.kBlockBytes + k % 4 * 32 + n * b.kRowBytes);
        multiply<T, kWidth>(s.x + n / 8, describe(a.tile, k / 4 * Source::kBlockBytes + k % 4 * 32), right,
                            k > 0);
      }
    }
    commit();
  }

  template <int kColumns, int kCount, class T, int kDim, int kRows>
  static MA_DEVICE void gather(Fragment<kColumns>& s, Fragment<kCount>& p, Tile<T, kDim, kRows> b) {
    constexpr int kWidth = kColumns < 64 ? 32 : 64;
    uint32_t left[kCount / 16][4];
#pragma unroll
    for (int k = 0; k < kCount / 16; ++k) {
      round_factor<T>(left[k], p, k);
      asm volatile("" : "+r"(left[k][0]), "+r"(left[k][1]), "+r"(left[k][2]), "+r"(left[k][3]));
    }
    pin(s);
    begin();
#pragma unroll
    for (int k = 0; k < kCount / 16; ++k) {
#pragma unroll
      for (int n = 0; n < kColumns; n += kWidth)
        multiply<T, kWidth>(s.x + n / 8, left[k], describe(b, n / 64 * b.kBlockBytes + 16 * k * b.kRowBytes));
    }
    commit();
  }
};

}  // namespace ma_core::cuda
