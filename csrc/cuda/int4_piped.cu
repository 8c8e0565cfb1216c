// x W^T for a hundred tokens or more, on Hopper. The products are those of int4_tiled.cu, but the copy engine
// brings the inputs, and a thread block takes one tile after another, so the next tile's inputs arrive while
// the last one's results leave.
#include "cuda/int4_common.cuh"
#include "cuda/pipeline.cuh"

namespace ma_core::cuda::four_bit {
namespace piped {

// Among tiles of 256 tokens, one with no more than this takes narrower products.
constexpr int kFewTokens = 64;

struct Sources {
  CUtensorMap x, few_x, codes;
  uint32_t tiles;
};

template <class Element, bool kHasGroups, int kTokenCount>
struct Shape {
  using T = Element;
  static constexpr bool kGrouped = kHasGroups;
  static constexpr int kWarps = 8, kRows = 16 * kWarps, kTokens = kTokenCount;
  static constexpr int kTokenSlots = kTokens == 256 ? 5 : 7, kCodeSlots = kTokens == 256 ? 3 : 5;
  using Tokens = Tile<T, 64, kTokens>;
  using Codes = Tile<uint8_t, 64, kRows>;  // twice as many columns

  struct Memory {
    char x[kTokenSlots][Tokens::kBytes], codes[kCodeSlots][Codes::kBytes];
    alignas(16) T results[kWarps][16][16];  // by token, then by row
    GroupTable<T, 16> groups[kGrouped ? kWarps : 1];
    typename Ring<kTokenSlots>::Barriers x_barriers;
    typename Ring<kCodeSlots>::Barriers code_barriers;
  };
  static_assert(sizeof(Memory) <= 227 * 1024, "too much shared memory");
};

template <class S>
class Block {
  using T = typename S::T;

 public:
  MA_DEVICE Block(const Job& job, const Sources& sources)
      : job_(job), sources_(sources), x_(memory().x_barriers), codes_(memory().code_barriers) {
    x_.prepare(S::kWarps), codes_.prepare(S::kWarps);
  }

  MA_DEVICE void feed() {
    each_tile([&](const Share& share) {
      const bool few = has_few(share);
      const auto fetch = [&](Slot slot, auto& slots, int bytes, const CUtensorMap& from, int column,
                             int row) {
        slot.claim(/*fenced=*/&from == &sources_.codes);
        if (elected()) slot.expect(bytes), slot.copy(slots[slot.index], from, column, row);
      };
      for (int column = 0; column < job_.width; column += 128) {
        fetch(codes_.next(), memory().codes, S::Codes::kBytes, sources_.codes, column / 4,
              share.matrix + share.strip * S::kRows);
        for (int half = 0; half < 128; half += 64) {
          fetch(x_.next(), memory().x, (few ? kFewTokens : S::kTokens) * 128,
                few ? sources_.few_x : sources_.x, column + half, share.first_token);
        }
      }
    });
  }

  MA_DEVICE void work(int warp) {
    each_tile([&](const Share& share) {
      has_few(share) ? multiply<kFewTokens>(share, warp) : multiply<S::kTokens>(share, warp);
    });
  }

 private:
  static MA_DEVICE bool has_few(const Share& share) {
    return S::kTokens == 256 && __all_sync(kWholeWarp, share.tokens <= kFewTokens);
  }

  template <int kTokens>
  MA_DEVICE void multiply(const Share& share, int warp) {
    // A warp beyond the last row repeats that row's work.
    const int output = share.strip * S::kRows + 16 * warp, rows = job_.outputs - output;
    const int64_t first_row = share.matrix + min(output, job_.outputs - 1);
    Decoder<T> decoders[2];
    float scales[2], biases[2];
    for (int i = 0; i < 2; ++i) {
      const int64_t row = first_row + max(min(lane_id() / 4 + 8 * i, rows - 1), 0);
      if (!S::kGrouped) decoders[i] = Decoder<T>::of(job_.zero_points[row]);
      scales[i] = S::kGrouped ? 1 : job_.scales[row], biases[i] = job_.bias ? job_.bias[row] : 0;
    }
    auto& groups = memory().groups[S::kGrouped ? warp : 0];
    Fragment<kTokens> sums{};
    GroupProducts::pin(sums);
    Slot before;
    int start = 0;
#pragma unroll 1
    do {
      if constexpr (S::kGrouped) groups.template reach<1, 16>(start, job_, first_row, max(rows, 1));
      const Slot codes = codes_.next();
      codes.wait();
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        uint32_t left[4][4];
        decode_half<S::kGrouped>(left, typename S::Codes{memory().codes[codes.index]}.from(16 * warp), half,
                                 [&](int i, int column) {
                                   return S::kGrouped ? groups.decoder(8 * i, start + column, job_)
                                                      : decoders[i];
                                 });
        const Slot x = x_.next();
        x.wait();
        start_product(sums, left, Tile<T, 64, kTokens>{memory().x[x.index]});
        if (half || start) before.release();
        before = x;
      }
      codes.release();
    } while ((start += 128) < job_.width);
    GroupProducts::wait<0>(sums);
    before.release();
    sums.each([&](float& sum, int i, int) { sum = fmaf(sum, scales[i], biases[i]); });
    write(sums, share, warp, output);
  }

  static MA_DEVICE typename S::Memory& memory() {
    extern __shared__ __align__(1024) char shared[];
    return *reinterpret_cast<typename S::Memory*>(shared);
  }

  template <class Visit>
  MA_DEVICE void each_tile(Visit visit) const {
#pragma unroll 1
    for (uint32_t tile = blockIdx.x; tile < sources_.tiles; tile += gridDim.x) {
      const Share share = find_share<S::kTokens>(job_, tile);
      if (__all_sync(kWholeWarp, share.tokens <= 0)) return;
      visit(share);
    }
  }

  // Transposes 16 tokens at a time through shared memory, so that a lane has 16 bytes of one token.
  template <int kTokens>
  MA_DEVICE void write(const Fragment<kTokens>& sums, const Share& share, int warp, int output) const {
    const int lane = lane_id(), token = lane / 2, row = lane % 2 * 8, rows = job_.outputs - output - row;
    auto& result = memory().results[warp];
    T* to = static_cast<T*>(job_.out) + int64_t{share.first_token + token} * job_.outputs + output + row;
#pragma unroll
    for (int k = 0; k < kTokens / 16; ++k, to += int64_t{16} * job_.outputs) {
      uint32_t words[4];
      round_factor<T>(words, sums, k);
      __syncwarp();
      store_matrices<true>(shared_address(&result[lane / 16 * 8 + lane % 8][lane & 8]), words);
      __syncwarp();
      if (16 * k + token >= share.tokens || rows <= 0) continue;
      if (job_.outputs % 8 == 0) {
        *reinterpret_cast<uint4*>(to) = reinterpret_cast<const uint4&>(result[token][row]);
      } else {
#pragma unroll 1
        for (int n = 0; n < min(rows, 8); ++n) to[n] = result[token][row + n];
      }
    }
  }

  const Job& job_;
  const Sources& sources_;
  Ring<S::kTokenSlots> x_;
  Ring<S::kCodeSlots> codes_;
};

template <class S>
__global__ void __launch_bounds__(Crew<S::kWarps>::kThreads, 1)
    piped_kernel(const __grid_constant__ Job job, const __grid_constant__ Sources sources) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  Block<S> block(job, sources);
  Crew<S::kWarps>::run([&] { block.feed(); }, [&](int warp) { block.work(warp); });
#else
  __trap();
#endif
}

template <class S>
void run(Job job, const Queue& queue) {
  const uint32_t tiles = cut(job, S::kTokens, S::kRows);
  if (tiles == 0) return;
  const int64_t width = job.width, rows = int64_t{job.experts} * job.outputs;
  const auto tokens = [&](int box) {
    return tensor_map(job.x, 2 * width, 128, {{job.rows, 2 * width, box}});
  };
  const Sources sources{tokens(S::kTokens), S::kTokens == 256 ? tokens(kFewTokens) : CUtensorMap{},
                        tensor_map(job.packed, width / 2, 64, {{rows, width / 2, S::kRows}}), tiles};
  constexpr int kBytes = sizeof(typename S::Memory);
  CUDA_CHECK(cudaFuncSetAttribute(piped_kernel<S>, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes));
  queue.launch(piped_kernel<S>, std::min<uint32_t>(tiles, queue.processors()), Crew<S::kWarps>::kThreads,
               kBytes, job, sources);
}

}  // namespace piped

void launch_piped(const Job& job, int tokens, const Queue& queue) {
  using namespace piped;
  specialise(job, [&](auto type, auto grouped) {
    using T = decltype(type);
    constexpr bool kGrouped = decltype(grouped)::value;
    tokens == 256 ? run<Shape<T, kGrouped, 256>>(job, queue) : run<Shape<T, kGrouped, 128>>(job, queue);
  });
}

}  // namespace ma_core::cuda::four_bit
