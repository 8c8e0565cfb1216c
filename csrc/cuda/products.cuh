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

// The reverse of load_matrices, on Hopper only.
template <bool kTransposed>
MA_DEVICE void store_matrices(uint32_t address, const uint32_t (&r)[4]) {
#define MA_STORE(how)                                                                                 \
  asm volatile("stmatrix.sync.aligned.m8n8.x4" how ".shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(address), \
               "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3])                                             \
               : "memory")
  if constexpr (kTransposed) {
    MA_STORE(".trans");
  } else {
    MA_STORE("");
  }
#undef MA_STORE
}

// float32 on the tensor cores, which read only 11 bits of a factor. So each is split in a high and a low
// part, and three products together keep 22. The tensor cores truncate as they add, so the small products are
// summed apart from the large, and sums over many blocks are left to ordinary additions. With kLastBit,
// `gather` spends a fourth on b's last bit, so that a lone key gives its value exactly.
template <bool kLastBit>
struct SplitProducts : Synchronous {
  template <class Source>
  struct Owned {
    Source tile;
    MA_DEVICE Owned(Source whole, int warp) : tile(whole.from(16 * warp)) {}
  };

  static constexpr uint32_t kElevenBits = 0xffffe000;
  struct Split {
    uint32_t high, low;
    static MA_DEVICE Split of(float x) {
      const uint32_t high = (__float_as_uint(x) + 0x1000) & kElevenBits;
      return {high, __float_as_uint(x - __uint_as_float(high))};
    }
  };

  static MA_DEVICE void multiply(float (&d)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3,
                                 uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
  }

  static MA_DEVICE void multiply(float (&large)[4], float (&small)[4], const Split (&a)[4], Split b0,
                                 Split b1) {
    multiply(small, a[0].low, a[1].low, a[2].low, a[3].low, b0.high, b1.high);
    multiply(large, a[0].high, a[1].high, a[2].high, a[3].high, b0.high, b1.high);
    multiply(small, a[0].high, a[1].high, a[2].high, a[3].high, b0.low, b1.low);
  }

  template <int kCount, class Source, int kDim, int kRows>
  static MA_DEVICE void dot(Fragment<kCount>& s, const Owned<Source>& a, Tile<float, kDim, kRows> b) {
    const auto read = [](Split(&to)[4], uint32_t address) {
      uint32_t bits[4];
      load_matrices<false>(bits, address);
      for (int e = 0; e < 4; ++e) to[e] = Split::of(__uint_as_float(bits[e]));
    };
    const int lane = lane_id();
    Fragment<kCount> small{};
    s = {};
#pragma unroll 4
    for (int k = 0; k < kDim / 8; ++k) {
      Split left[4], right[4];
      read(left, a.tile.address(lane % 16, 2 * k + lane / 16));
#pragma unroll
      for (int n = 0; n < kCount / 8; n += 2) {
        read(right, b.from(8 * n).address(lane % 8 + lane / 16 * 8, 2 * k + lane / 8 % 2));
        multiply(s.x[n], small.x[n], left, right[0], right[1]);
        multiply(s.x[n + 1], small.x[n + 1], left, right[2], right[3]);
      }
    }
    s.each([&](float& x, int i, int c) { x += small.at(i, c); });
  }

  // A lane's two columns of p meet the same two rows of b, so p needs no shuffling.
  template <int kColumns, int kCount, int kDim, int kRows>
  static MA_DEVICE void gather(Fragment<kColumns>& s, Fragment<kCount>& p, Tile<float, kDim, kRows> b) {
    Split left[kCount / 8][4];
    p.each([&](float x, int i, int c) { left[c / 8][i + c % 2 * 2] = Split::of(x); });
#pragma unroll
    for (int n = 0; n < kColumns / 8; ++n) {
      float large[4] = {}, small[4] = {};
#pragma unroll
      for (int k = 0; k < kCount / 8; ++k) {
        const auto read = [&](int j) {
          const int at = b.offset(quad_column() + j, n % 4 * 2 + lane_id() / 16) + lane_id() / 4 % 4 * 4;
          return Split::of(*reinterpret_cast<const float*>(b.from(8 * k, n / 4 * 32).data + at));
        };
        Split right[2] = {read(0), read(1)};
        if constexpr (kLastBit) {
          uint32_t rest[2];
          for (int j = 0; j < 2; ++j) {
            const float low = __uint_as_float(right[j].low);
            right[j].low &= kElevenBits;
            rest[j] = __float_as_uint(low - __uint_as_float(right[j].low));
          }
          multiply(small, left[k][0].high, left[k][1].high, left[k][2].high, left[k][3].high, rest[0],
                   rest[1]);
        }
        multiply(large, small, left[k], right[0], right[1]);
      }
      for (int e = 0; e < 4; ++e) s.x[n][e] += large[e] + small[e];
    }
  }
};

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

// Rounds a fragment, and calls `take(i, chunk)` with chunk lane % 4 of each of a thread's rows. On Hopper,
// the way through a spare tile of 16 x 32 takes fewer instructions than shuffles. `as_factor(k)` is where
// this lane would read that tile as a left factor, and `own` where its first chunk lies.
template <class T, class Place, class Take>
MA_DEVICE void each_chunk(const Fragment<32>& s, Place as_factor, uint32_t own, Take take) {
  __syncwarp();
#pragma unroll
  for (int k = 0; k < 2; ++k) {
    uint32_t words[4];
    round_factor<T>(words, s, k);
    store_matrices<false>(as_factor(k), words);
  }
  __syncwarp();
  uint4 chunks[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    asm volatile("ld.shared.v4.b32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(chunks[i].x), "=r"(chunks[i].y), "=r"(chunks[i].z), "=r"(chunks[i].w)
                 : "r"(own + 512 * i)
                 : "memory");
  }
  take(0, chunks[0]), take(1, chunks[1]);
}

// mma.sync: each warp on its own, so it can visit just the keys that its 16 rows see.
struct WarpProducts : Synchronous {
  template <class Source>
  using Owned = WarpOwned<Source>;
  static constexpr uint32_t kTwoOnes = 0x3f803f80;  // in bfloat16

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

  // A transposed factor may span blocks of columns, so it also says how far apart those lie.
  template <bool kTransposed = false, class Source>
  static MA_DEVICE uint64_t describe(Source tile, int byte = 0) {
    constexpr uint64_t kEightRows = 8 * Source::kRowBytes / 16, kSwizzle = Source::kRowBytes == 128 ? 1 : 2;
    constexpr uint32_t kLeading = kTransposed ? Source::kBlockBytes / 16 : kEightRows;
    const uint32_t low = (shared_address(tile.data) % (1 << 18) / 16 | kLeading << 16) + byte / 16;
    return (kSwizzle << 62 | kEightRows << 32) | low;
  }

#define MA_D8(n) "+f"(d[n][0]), "+f"(d[n][1]), "+f"(d[n][2]), "+f"(d[n][3])
#define MA_D32(n) MA_D8(n), MA_D8(n + 1), MA_D8(n + 2), MA_D8(n + 3)
#define MA_D64(n) MA_D32(n), MA_D32(n + 4)
#define MA_D128(n) MA_D64(n), MA_D64(n + 8)
#define MA_D256(n) MA_D128(n), MA_D128(n + 16)
#define MA_TEN(n) "%" #n "0,%" #n "1,%" #n "2,%" #n "3,%" #n "4,%" #n "5,%" #n "6,%" #n "7,%" #n "8,%" #n "9,"
#define MA_SUMS32 MA_TEN() "%10,%11,%12,%13,%14,%15"
#define MA_SUMS64 MA_TEN() MA_TEN(1) MA_TEN(2) "%30,%31"
#define MA_SIXTY MA_TEN() MA_TEN(1) MA_TEN(2) MA_TEN(3) MA_TEN(4) MA_TEN(5)
#define MA_SUMS128 MA_SIXTY "%60,%61,%62,%63"
#define MA_SUMS256                                            \
  MA_SIXTY MA_TEN(6) MA_TEN(7) MA_TEN(8) MA_TEN(9) MA_TEN(10) \
      MA_TEN(11) "%120,%121,%122,%123,%124,%125,%126,%127"
#define MA_WGMMA_AS(type, n, add, operands, ...)                                                \
  asm volatile("{.reg .pred p; setp.ne.b32 p, " add ", 0; wgmma.mma_async.sync.aligned.m64n" #n \
               "k16.f32." type "." type " {" MA_SUMS##n "}, " operands ";}"                     \
               : MA_D##n(0)                                                                     \
               : __VA_ARGS__)
#define MA_WGMMA(n, ...)                                    \
  if constexpr (kWidth == n && std::is_same_v<T, __half>) { \
    MA_WGMMA_AS("f16", n, __VA_ARGS__);                     \
  } else if constexpr (kWidth == n) {                       \
    MA_WGMMA_AS("bf16", n, __VA_ARGS__);                    \
  }

  // d += a b^T, or d += a b if kTransposed
  template <class T, int kWidth, bool kTransposed>
  static MA_DEVICE void multiply(float (*d)[4], const uint32_t (&a)[4], uint64_t b) {
    static_assert(kWidth == 32 || kWidth == 64 || kWidth == 128 || kWidth == 256);
#define MA_INPUTS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int{kTransposed})
    MA_WGMMA(32, "1", "{%16,%17,%18,%19}, %20, p, 1, 1, %21", MA_INPUTS)
    MA_WGMMA(64, "1", "{%32,%33,%34,%35}, %36, p, 1, 1, %37", MA_INPUTS)
    MA_WGMMA(128, "1", "{%64,%65,%66,%67}, %68, p, 1, 1, %69", MA_INPUTS)
    MA_WGMMA(256, "1", "{%128,%129,%130,%131}, %132, p, 1, 1, %133", MA_INPUTS)
  }

  // d = a b^T, or d += a b^T
  template <class T, int kWidth>
  static MA_DEVICE void multiply(float (*d)[4], uint64_t a, uint64_t b, int add) {
    static_assert(kWidth == 32 || kWidth == 64 || kWidth == 128);
    MA_WGMMA(32, "%18", "%16, %17, p, 1, 1, 0, 0", "l"(a), "l"(b), "r"(add))
    MA_WGMMA(64, "%34", "%32, %33, p, 1, 1, 0, 0", "l"(a), "l"(b), "r"(add))
    MA_WGMMA(128, "%66", "%64, %65, p, 1, 1, 0, 0", "l"(a), "l"(b), "r"(add))
  }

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
    begin();
#pragma unroll
    for (int k = 0; k < kDim / 16; ++k) {
      multiply<T, kCount>(s.x, describe(a.tile, k / 4 * Source::kBlockBytes + k % 4 * 32),
                          describe(b, k / 4 * b.kBlockBytes + k % 4 * 32), k > 0);
    }
    commit();
  }

  template <int kColumns, int kCount, class T, int kDim, int kRows>
  static MA_DEVICE void gather(Fragment<kColumns>& s, Fragment<kCount>& p, Tile<T, kDim, kRows> b) {
    uint32_t left[kCount / 16][4];
#pragma unroll
    for (int k = 0; k < kCount / 16; ++k) {
      round_factor<T>(left[k], p, k);
      asm volatile("" : "+r"(left[k][0]), "+r"(left[k][1]), "+r"(left[k][2]), "+r"(left[k][3]));
    }
    pin(s);
    begin();
#pragma unroll
    for (int k = 0; k < kCount / 16; ++k)
      multiply<T, kColumns, true>(s.x, left[k], describe<true>(b, 16 * k * b.kRowBytes));
    commit();
  }
};

}  // namespace ma_core::cuda
