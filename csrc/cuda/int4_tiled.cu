// x W^T for many tokens of 16 bits, where the time is that of the tensor cores.
//
// A thread block copies 128 columns of its tokens and of its packed rows at a time to shared memory, several
// stages ahead. The weights are the left factor: each warp decodes its own rows straight into the registers
// that the tensor cores read, so no decoded weight touches memory. On Hopper, one half of a stage is decoded
// while wgmma works on the half before. A tile has more rows than tokens, as a row is a quarter of the bytes.
// The result is transposed through shared memory, and leaves in stores of 16 bytes.
#include "cuda/int4_common.cuh"

namespace ma_core::cuda::four_bit {
namespace tiled {

constexpr int kChunk = 128;

template <class Element, bool kHasGroups, bool kOnHopper, int kWarpCount, int kTilesPerWarp, int kTokenCount>
struct Shape {
  using T = Element;
  static constexpr bool kGrouped = kHasGroups, kHopper = kOnHopper;
  static constexpr int kWarps = kWarpCount, kTiles = kTilesPerWarp, kTokens = kTokenCount;
  static constexpr int kThreads = 32 * kWarps, kRows = 16 * kWarps * kTiles;
  // wgmma may still be reading the stage before the current one.
  static constexpr int kAhead = 2, kStages = kAhead + 1 + kHopper;
  using Tokens = Tile<T, kChunk, kTokens>;
  using Codes = Tile<uint8_t, kChunk / 2, kRows>;
  using Groups = GroupTable<T, kRows>;
  static constexpr int kStageBytes = Tokens::kBytes + Codes::kBytes;
  static constexpr int kBytes = kStages * kStageBytes + kGrouped * sizeof(Groups);
  using Result = T[kTokens][kRows + 8];
  static_assert(kStageBytes % 1024 == 0 && sizeof(Result) <= kStages * kStageBytes);
  static_assert(kBytes <= (kHopper ? 227 : 99) * 1024, "too much shared memory");

  struct Stage {
    Tokens x;
    Codes codes;
    int chunk;  // its first column
    MA_DEVICE Stage(const char* shared, unsigned turn)
        : x{shared + turn % kStages * kStageBytes}, codes{x.data + Tokens::kBytes}, chunk(turn * kChunk) {}
  };
};

template <class S>
class Block {
  using T = typename S::T;
  using Stage = typename S::Stage;

 public:
  MA_DEVICE Block(const Job& job, const Share& share, char* shared)
      : job_(job),
        share_(share),
        shared_(shared),
        first_row_(share.matrix + share.strip * S::kRows),
        rows_(min(S::kRows, job.outputs - share.strip * S::kRows)) {}

  MA_DEVICE void run() {
#pragma unroll
    for (int turn = 0; turn < S::kAhead; ++turn) fetch(turn);
#pragma unroll
    for (int n = 0; n < 2 * S::kTiles && !S::kGrouped; ++n)
      decoders_[n / 2][n % 2] =
          Decoder<T>::of(job_.zero_points[first_row_ + min(row(n / 2, n % 2), rows_ - 1)]);
#pragma unroll
    for (int tile = 0; tile < S::kTiles; ++tile) GroupProducts::pin(sums_[tile]);
    int turn = 0;
#pragma unroll 1
    do {
      if constexpr (S::kGrouped)
        groups().template reach<S::kWarps, 4>(turn * kChunk, job_, first_row_, rows_);
      wait_for_all_but<S::kAhead - 1>();
      if constexpr (S::kHopper) GroupProducts::publish_copies();
      __syncthreads();
      const Stage stage(shared_, turn);
      multiply(stage, 0);
      fetch(turn + S::kAhead);
      multiply(stage, 1);
    } while (++turn * kChunk < job_.width);
    if constexpr (S::kHopper) {
#pragma unroll
      for (int tile = 0; tile < S::kTiles; ++tile) GroupProducts::wait<0>(sums_[tile]);
    }
    write();
  }

 private:
  static MA_DEVICE int row(int tile, int i) {
    return 16 * (S::kTiles * (threadIdx.x / 32) + tile) + 8 * i + lane_id() / 4;
  }

  // What lies beyond the last token, row or column is filled with zeros.
  MA_DEVICE void fetch(int turn) const {
    const int chunk = turn * kChunk;
    if (chunk >= job_.width) return commit_copies();
    const Stage stage(shared_, turn);
    {
      const int token = threadIdx.x / 16, piece = threadIdx.x % 16, column = chunk + 8 * piece;
      const T* from =
          static_cast<const T*>(job_.x) + int64_t{share_.first_token + token} * job_.width + column;
#pragma unroll
      for (int n = 0; n < S::kTokens; n += S::kThreads / 16) {
        copy_async<16>(stage.x.from(n).address(token, piece), advance(from, n, 2 * job_.width),
                       token + n < share_.tokens && column < job_.width);
      }
    }
    {
      const int row = threadIdx.x / 4, piece = threadIdx.x % 4, column = chunk + 32 * piece;
      const uint8_t* from = job_.packed + (first_row_ + row) * (job_.width / 2) + column / 2;
#pragma unroll
      for (int n = 0; n < S::kRows; n += S::kThreads / 4) {
        const bool valid = row + n < rows_ && column < job_.width;
        copy_async<16>(stage.codes.from(n).address(row, piece), advance(from, n, job_.width / 2), valid);
      }
    }
    commit_copies();
  }

  MA_DEVICE typename S::Groups& groups() const {
    return *reinterpret_cast<typename S::Groups*>(shared_ + S::kStages * S::kStageBytes);
  }

  MA_DEVICE void decode(uint32_t (&left)[4][4], const Stage& stage, int half, int tile) {
    decode_half<S::kGrouped>(left, stage.codes.from(row(tile, 0) & ~15), half, [&](int i, int column) {
      return S::kGrouped ? groups().decoder(row(tile, i) & ~7, stage.chunk + column, job_)
                         : decoders_[tile][i];
    });
  }

  MA_DEVICE void multiply(const Stage& stage, int half) {
    uint32_t left[S::kTiles][4][4];
    if constexpr (S::kHopper) {
#pragma unroll
      for (int tile = 0; tile < S::kTiles; ++tile) {
        decode(left[tile], stage, half, tile);
        start_product(sums_[tile], left[tile], stage.x.from(0, 64 * half));
      }
    } else {
#pragma unroll
      for (int tile = 0; tile < S::kTiles; ++tile) decode(left[tile], stage, half, tile);
      const int lane = lane_id();
#pragma unroll
      for (int k = 0; k < 4; ++k) {
#pragma unroll
        for (int n = 0; n < S::kTokens / 16; ++n) {
          uint32_t right[4];
          load_matrices<false>(
              right, stage.x.from(16 * n).address(lane % 8 + lane / 16 * 8, 8 * half + 2 * k + lane / 8 % 2));
#pragma unroll
          for (int tile = 0; tile < S::kTiles; ++tile) {
            WarpProducts::multiply<T>(sums_[tile].x[2 * n], left[tile][k], right[0], right[1]);
            WarpProducts::multiply<T>(sums_[tile].x[2 * n + 1], left[tile][k], right[2], right[3]);
          }
        }
      }
    }
  }

  MA_DEVICE void write() {
    auto& result = *reinterpret_cast<typename S::Result*>(shared_);
    __syncthreads();
#pragma unroll
    for (int tile = 0; tile < S::kTiles; ++tile) {
      float scales[2], biases[2];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int64_t at = first_row_ + min(row(tile, i), rows_ - 1);
        scales[i] = S::kGrouped ? 1 : job_.scales[at], biases[i] = job_.bias ? job_.bias[at] : 0;
      }
      sums_[tile].each([&](float sum, int i, int column) {
        result[column + quad_column()][row(tile, i)] = T(fmaf(sum, scales[i], biases[i]));
      });
    }
    __syncthreads();
    T* const out =
        static_cast<T*>(job_.out) + int64_t{share_.first_token} * job_.outputs + share_.strip * S::kRows;
    const auto store = [&](auto piece) {
      using Piece = decltype(piece);
      constexpr int kSize = sizeof(Piece) / sizeof(T), kPieces = S::kRows / kSize;
      for (int n = threadIdx.x; n < share_.tokens * kPieces; n += S::kThreads) {
        const int token = n / kPieces, row = n % kPieces * kSize;
        if (row < rows_)
          *reinterpret_cast<Piece*>(out + int64_t{token} * job_.outputs + row) =
              reinterpret_cast<const Piece&>(result[token][row]);
      }
    };
    job_.outputs % 8 == 0 ? store(uint4{}) : store(T{});
  }

  const Job& job_;
  const Share& share_;
  char* const shared_;
  const int64_t first_row_;
  const int rows_;
  Decoder<T> decoders_[S::kTiles][2];
  Fragment<S::kTokens> sums_[S::kTiles] = {};
};

template <class S>
__global__ void __launch_bounds__(S::kThreads, 2) tiled_kernel(const __grid_constant__ Job job) {
#ifndef __CUDA_ARCH_FEAT_SM90_ALL
  if constexpr (S::kHopper) {
    __trap();
  } else
#endif
  {
    extern __shared__ __align__(1024) char stages[];
    const Share share = find_share<S::kTokens>(job);
    if (share.tokens > 0) Block<S>(job, share, stages).run();
  }
}

template <class S>
void run(const Job& job, const Queue& queue) {
  launch(tiled_kernel<S>, job, S::kTokens, S::kRows, S::kThreads, S::kBytes, queue);
}

}  // namespace tiled

void launch_tiled(const Job& job, bool hopper, const Queue& queue) {
  using namespace tiled;
  specialise(job, [&](auto type, auto grouped) {
    using T = decltype(type);
    constexpr bool kGrouped = decltype(grouped)::value;
    if (hopper) return run<Shape<T, kGrouped, true, 8, 1, 64>>(job, queue);
    run<Shape<T, kGrouped, false, 4, 2, 64>>(job, queue);
  });
}

}  // namespace ma_core::cuda::four_bit
