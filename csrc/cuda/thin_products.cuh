// The products of products.cuh for 24 rows of a narrow bfloat16 tile. That is all that a warp sees of a band
// of at most 9, and a quarter less to read and multiply than the 32 rows that WarpProducts would take.
#pragma once

#include "cuda/products.cuh"

namespace ma_core::cuda {

struct ThinProducts : Synchronous {
  using T = __nv_bfloat16;
  static constexpr int kCount = 24, kWidestBand = kCount - 15;
  template <class Source>
  using Owned = WarpOwned<Source>;

  template <class Source, int kRows>
  static MA_DEVICE void dot(Fragment<kCount>& s, const Owned<Source>& a, Tile<T, 32, kRows> b) {
    s = {};
#pragma unroll
    for (int n = 0; n < kCount / 8; ++n) {
      uint32_t right[4];
      read_eight<false>(right, b.from(8 * n));
      for (int k = 0; k < 2; ++k)
        WarpProducts::multiply<T>(s.x[n], a.held[k], right[2 * k], right[2 * k + 1]);
    }
  }

  template <int kRows>
  static MA_DEVICE void gather(Fragment<32>& s, Fragment<kCount>& p, Tile<T, 32, kRows> b) {
    WarpProducts::gather(s, p, b);  // of the first 16 rows
    uint32_t right[4];
    read_eight<true>(right, b.from(16));
    for (int n = 0; n < 4; ++n) multiply_last(s.x[n], p, right[n]);
  }

  static MA_DEVICE void add_rounded_rows(Fragment<8>& totals, const Fragment<kCount>& p) {
    WarpProducts::add_rounded_rows(totals, p);
    multiply_last(totals.x[0], p, WarpProducts::kTwoOnes);
  }

 private:
  template <bool kTransposed, int kRows>
  static MA_DEVICE void read_eight(uint32_t (&to)[4], Tile<T, 32, kRows> b) {
    load_matrices<kTransposed>(to, b.address(lane_id() % 8, lane_id() / 8));
  }

  // d += (the last 8 columns of p) b. On Hopper, that has the bits of a product over 16 with zeros for the
  // rest.
  static MA_DEVICE void multiply_last(float (&d)[4], const Fragment<kCount>& p, uint32_t b) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(pack_pair<T>(p.x[2][0], p.x[2][1])), "r"(pack_pair<T>(p.x[2][2], p.x[2][3])), "r"(b));
  }
};

}  // namespace ma_core::cuda
