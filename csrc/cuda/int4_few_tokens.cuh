// The arithmetic of the two streaming kernels, which differ in how their bytes arrive.
//
// A warp serves up to four tiles of 16 rows, and 128 columns at a time, of which each lane of a quad has 32.
// The weights are the tensor cores' left factor, so 8 tokens cost no more than one. A sum does not care for
// the order of its terms: the weights stay in the order in which they are cheapest to decode, columns (0, 4),
// (1, 5), (2, 6), (3, 7) of each word, and x is permuted to match, once for all tiles.
#pragma once

#include "cuda/int4_common.cuh"

namespace ma_core::cuda::four_bit {

constexpr int kWarpTiles = 4;

// One warp's share of the sums of a tile, as its lanes hold them.
template <int kTokens>
using PartialSums = float4[kTokens / 8][32];

// A cheaper decoder, for rows with one scale. The smallest 256 numbers of type T are evenly spaced, so from
// either half of a byte, masked, one multiply-add gives (code - zero point) * kUnit exactly. A word then
// needs one shift, not three.
template <class T>
struct RowDecoder {
  using Pair = typename Decoder<T>::Pair;
  static constexpr float kUnit = Decoder<T>::kHalf ? 0x1p-9f : 0x1p-6f;
  static constexpr uint32_t kForLow = Decoder<T>::kHalf ? 0x78007800 : 0x7f007f00;   // 2^15 or 2^127
  static constexpr uint32_t kForHigh = Decoder<T>::kHalf ? 0x68006800 : 0x7d007d00;  // a sixteenth of that

  uint32_t offset;

  static MA_DEVICE RowDecoder of(float zero_point) {
    return {pack_pair<T>(-kUnit * zero_point, -kUnit * zero_point)};
  }
  // The codes `pair` and `pair + 4` of a word.
  MA_DEVICE uint32_t decode(uint32_t word, int pair) const {
    const uint32_t codes = word >> pair / 2 * 8 & (pair % 2 ? 0x00f000f0 : 0x000f000f);
    const uint32_t factor = pair % 2 ? kForHigh : kForLow;
    const Pair weights = __hfma2(reinterpret_cast<const Pair&>(codes), reinterpret_cast<const Pair&>(factor),
                                 reinterpret_cast<const Pair&>(offset));
    return reinterpret_cast<const uint32_t&>(weights);
  }
};

template <class T, bool kGrouped, int kTokens>
class FewTokens {
 public:
  // `base` is the warp's first row in the thread block. `zero_point(row)` is used where there are no groups.
  template <class Read>
  MA_DEVICE FewTokens(const Job& job, int base, Read zero_point) : job_(job), base_(base) {
#pragma unroll
    for (int n = 0; n < 2 * kWarpTiles && !kGrouped; ++n)
      decoders_[n] = RowDecoder<T>::of(zero_point(base + 8 * n + lane_id() / 4));
  }

  // `read(n, word)` gives 8 of the lane's columns of token 8 * n + lane / 4. A token that does not exist may
  // be anything: it reaches no other's sum.
  template <class Read>
  MA_DEVICE void take_x(Read read) {
#pragma unroll
    for (int n = 0; n < kTokens / 2; ++n) {
      const uint4 v = read(n / 4, n % 4);
      uint32_t (&to)[4] = x_[n / 4][n % 4];
      to[0] = __byte_perm(v.x, v.z, 0x5410), to[1] = __byte_perm(v.x, v.z, 0x7632);
      to[2] = __byte_perm(v.y, v.w, 0x5410), to[3] = __byte_perm(v.y, v.w, 0x7632);
    }
  }

  // Adds the lane's 32 codes, from `column` on, of the tile's rows lane / 4 and lane / 4 + 8.
  template <class Table>
  MA_DEVICE void add(int tile, uint4 upper, uint4 lower, const Table& table, int column) {
    const uint32_t codes[2][4] = {{upper.x, upper.y, upper.z, upper.w}, {lower.x, lower.y, lower.z, lower.w}};
    Decoder<T> of_group[2];
#pragma unroll
    for (int i = 0; i < 2 && kGrouped; ++i)
      of_group[i] = table.decoder(base_ + 16 * tile + 8 * i, column, job_);
#pragma unroll
    for (int step = 0; step < 8; ++step) {
      const int word = step / 2, pair = step % 2 * 2;
      uint32_t left[4];
#pragma unroll
      for (int e = 0; e < 4; ++e)
        left[e] = kGrouped ? of_group[e % 2].template decode<true>(codes[e % 2][word] >> 4 * (pair + e / 2))
                           : decoders_[2 * tile + e % 2].decode(codes[e % 2][word], pair + e / 2);
#pragma unroll
      for (int n = 0; n < kTokens / 8; ++n)
        WarpProducts::multiply<T>(sums_[tile].x[n], left, x_[n][word][pair], x_[n][word][pair + 1]);
    }
  }

  MA_DEVICE void hand_over(PartialSums<kTokens>* to, int tiles = kWarpTiles) const {
#pragma unroll
    for (int tile = 0; tile < kWarpTiles; ++tile) {
#pragma unroll
      for (int n = 0; n < kTokens / 8; ++n) {
        const float (&sums)[4] = sums_[tile].x[n];
        if (tile < tiles) to[tile][n][lane_id()] = {sums[0], sums[1], sums[2], sums[3]};
      }
    }
  }

 private:
  const Job& job_;
  const int base_;
  RowDecoder<T> decoders_[2 * kWarpTiles];
  uint32_t x_[kTokens / 8][4][4];
  Fragment<kTokens> sums_[kWarpTiles] = {};
};

// A warp finishes 8 tokens of one of the thread block's kTiles tiles. It asks for the scales and biases at
// the start, to have them at the end.
template <class T, bool kGrouped, int kTiles>
class Finisher {
 public:
  MA_DEVICE Finisher(const Job& job, int64_t first_row, int rows) : rows_(rows) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int64_t at = first_row + min(row(i), rows - 1);
      scales_[i] = kGrouped ? 1 : job.scales[at], biases_[i] = job.bias ? job.bias[at] : 0;
    }
  }

  // `part(n)` is the n-th of kParts arrays of PartialSums.
  template <int kParts, class Part>
  MA_DEVICE void write(const Job& job, const Share& share, int first_column, Part part) const {
    __syncthreads();
    const int eight = threadIdx.x / 32 / kTiles, token = 8 * eight + quad_column();
    if (token >= share.tokens || row(0) >= rows_) return;
    float sums[4] = {};
#pragma unroll
    for (int n = 0; n < kParts; ++n) {
      const float4 v = part(n)[tile()][eight][lane_id()];
      sums[0] += v.x, sums[1] += v.y, sums[2] += v.z, sums[3] += v.w;
    }
    constexpr float kWhole = kGrouped ? 1 : 1 / RowDecoder<T>::kUnit;
    T* const out = static_cast<T*>(job.out) + int64_t{share.first_token + token} * job.outputs + first_column;
#pragma unroll
    for (int e = 0; e < 4; ++e) {
      if (row(e / 2) < rows_ && token + e % 2 < share.tokens)
        out[e % 2 * job.outputs + row(e / 2)] = T(fmaf(kWhole * sums[e], scales_[e / 2], biases_[e / 2]));
    }
  }

 private:
  static MA_DEVICE int tile() { return threadIdx.x / 32 % kTiles; }
  static MA_DEVICE int row(int i) { return 16 * tile() + 8 * i + lane_id() / 4; }

  const int rows_;
  float scales_[2], biases_[2];
};

}  // namespace ma_core::cuda::four_bit
