// What the INT4 kernels share: which rows and which expert a thread block serves, and decoding.
//
// Here a row of x is called a token, and "row" means a row of the weights, which is a column of the output.
#pragma once

#include <algorithm>

#include "core/int4_problem.hpp"
#include "cuda/products.cuh"

namespace ma_core::cuda::four_bit {

struct Job : Int4Problem {
  int group_shift;  // column >> group_shift is the column's group
  Divisor strips;   // thread blocks side by side over the output's columns
};

// A thread block's part of the output.
struct Share {
  int64_t matrix;  // the expert's first row, among those of all experts
  int first_token, tokens;
  int strip;
};

MA_DEVICE int clamped(Integers numbers, int index, int most) {
  const int64_t value = numbers.wide ? static_cast<const int64_t*>(numbers.data)[index]
                                     : static_cast<const int32_t*>(numbers.data)[index];
  return value < 0 ? 0 : value > most ? most : value;
}

// Each expert's run is cut into batches of kTokens, and the batches of all experts are numbered in turn. The
// host does not know the runs, so it launches as many as there can be; the spare ones get no tokens.
template <int kTokens>
MA_DEVICE Share find_share(const Job& job, uint32_t batch = blockIdx.x) {
  const int strip = job.strips.peel(batch);
  if (!job.counts.data) {
    const int first = batch * kTokens;
    return {0, first, min(kTokens, job.rows - first), strip};
  }
  for (int base = 0; base < job.experts; base += 32) {
    const int expert = min(base + lane_id(), job.experts - 1);
    const int first = clamped(job.offsets, expert, job.rows);
    const int count = base + lane_id() < job.experts ? clamped(job.counts, expert, job.rows - first) : 0;
    const uint32_t own = (count + kTokens - 1) / kTokens;
    uint32_t through = own;
#pragma unroll
    for (int step = 1; step < 32; step *= 2) {
      const uint32_t earlier = __shfl_up_sync(kWholeWarp, through, step);
      if (lane_id() >= step) through += earlier;
    }
    if (const unsigned reached = __ballot_sync(kWholeWarp, batch < through)) {
      const int owner = __ffs(reached) - 1, skipped = (batch - (through - own)) * kTokens;
      return {int64_t{base + owner} * job.outputs, __shfl_sync(kWholeWarp, first + skipped, owner),
              min(kTokens, __shfl_sync(kWholeWarp, count - skipped, owner)), strip};
    }
    batch -= __shfl_sync(kWholeWarp, through, 31);
  }
  return {};
}

// The number of thread blocks, where each serves `tokens` by `columns` of the output.
inline unsigned cut(Job& job, int tokens, int columns) {
  const int64_t strips = ((job.transposed ? job.width : job.outputs) + columns - 1) / columns;
  const int64_t batches =
      std::min<int64_t>(job.rows, (job.rows + int64_t{job.experts} * (tokens - 1)) / tokens);
  MA_REQUIRE(strips * batches < int64_t{1} << 31, "the output is too large for one launch");
  job.strips = Divisor::of(strips);
  return strips * batches;
}

inline void launch(void (*kernel)(Job), Job job, int tokens, int columns, int threads, int shared_bytes,
                   const Queue& queue) {
  if (shared_bytes > 48 * 1024)
    CUDA_CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
  const unsigned blocks = cut(job, tokens, columns);
  queue.launch(kernel, blocks, threads, shared_bytes, job);
}

// Turns two codes, in the lowest four bits of each half of a word, into two weights of type T. Set into the
// mantissa of kBase, a code reads as kBase + code, so the difference from kBase + zero point is exact.
template <class T>
struct Decoder {
  static constexpr bool kHalf = std::is_same_v<T, __half>;
  using Pair = std::conditional_t<kHalf, __half2, __nv_bfloat162>;
  static constexpr float kBase = kHalf ? 1024 : 128;
  static constexpr uint32_t kBaseBits = kHalf ? 0x64006400 : 0x43004300;

  uint32_t zero, scale;

  static MA_DEVICE Decoder of(float zero_point) {
    return {pack_pair<T>(kBase + zero_point, kBase + zero_point), 0};
  }
  template <bool kScaled>
  MA_DEVICE uint32_t decode(uint32_t codes) const {
    asm("lop3.b32 %0, %0, 0x000f000f, %1, 0xea;" : "+r"(codes) : "r"(kBaseBits));  // a & b | c
    Pair weights = __hsub2(reinterpret_cast<const Pair&>(codes), reinterpret_cast<const Pair&>(zero));
    if constexpr (kScaled) weights = __hmul2(weights, reinterpret_cast<const Pair&>(scale));
    return reinterpret_cast<const uint32_t&>(weights);
  }
};

// Decodes one half of 128 columns of a warp's 16 rows, as left factors. `decoder(i, column)` is that of a
// thread's row i. Of each four bytes of a row, lane % 4 picks the one that the tensor cores expect from it.
template <bool kScaled, int kRows, class Decoders>
MA_DEVICE void decode_half(uint32_t (&left)[4][4], Tile<uint8_t, 64, kRows> codes, int half,
                           Decoders decoder) {
#pragma unroll
  for (int n = 0; n < 4; ++n) {
    const int piece = 2 * half + n / 2, i = n % 2;
    const uint4 v = *reinterpret_cast<const uint4*>(codes.data + codes.offset(8 * i + lane_id() / 4, piece));
    const uint32_t words[] = {v.x, v.y, v.z, v.w};
    const auto own = decoder(i, 32 * piece);
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const uint32_t byte = __byte_perm(words[word], 0, 0x4440 + threadIdx.x % 4);
      left[n / 2 * 2 + word / 2][word % 2 * 2 + i] = own.template decode<kScaled>(byte * 0x1001);
    }
  }
}

// sums += left x^T, for 64 columns of a tile. It returns once the product before it has ended.
template <class T, int kTokens, int kColumns>
MA_DEVICE void start_product(Fragment<kTokens>& sums, uint32_t (&left)[4][4], Tile<T, kColumns, kTokens> x) {
#pragma unroll
  for (uint32_t (&a)[4] : left) asm volatile("" : "+r"(a[0]), "+r"(a[1]), "+r"(a[2]), "+r"(a[3]));
  GroupProducts::begin();
#pragma unroll
  for (int k = 0; k < 4; ++k)
    GroupProducts::multiply<T, kTokens, false>(sums.x, left[k], GroupProducts::describe(x, 32 * k));
  GroupProducts::commit();
  GroupProducts::wait<1>();
}

// The decoders of 32 neighbouring groups for each of a thread block's rows, in shared memory. Fetched one at
// a time where they are needed, they would take as many memory transactions as the weights.
template <class T, int kRows>
struct GroupTable {
  uint32_t entries[kRows][32];

  // The kWarps warps that share the table call this before each step over the columns. Steps are of a power
  // of two, at most 1024.
  template <int kWarps, int kInFlight>
  MA_DEVICE void reach(int column, const Job& job, int64_t first_row, int rows) {
    if (column & ((32 << job.group_shift) - 1)) return;
    const auto meet = [] { kWarps == 1 ? __syncwarp() : __syncthreads(); };
    if (column > 0 || kWarps == 1) meet();
    const int64_t first =
        first_row * job.groups + min((column >> job.group_shift) + lane_id(), job.groups - 1);
#pragma unroll kInFlight
    for (int n = 0; n < kRows; n += kWarps) {
      const int row = n + (kWarps == 1 ? 0 : threadIdx.x / 32);
      const int64_t group = first + int64_t{min(row, rows - 1)} * job.groups;
      entries[row][lane_id() ^ row % 8 * 4] =
          pack_pair<T>(Decoder<T>::kBase + __ldg(job.zero_points + group), __ldg(job.scales + group));
    }
    meet();
  }

  // For row `base + lane / 4`, where `base` is a multiple of 8.
  MA_DEVICE Decoder<T> decoder(int base, int column, const Job& job) const {
    const uint32_t entry = entries[base + lane_id() / 4][(column >> job.group_shift & 31) ^ (lane_id() & 28)];
    return {__byte_perm(entry, 0, 0x1010), __byte_perm(entry, 0, 0x3232)};
  }
};

// Calls `run` with a value of the 16-bit type of x, and one whose type says whether there are groups.
template <class Run>
void specialise(const Job& job, Run run) {
  const auto with = [&](auto type) {
    job.groups > 1 ? run(type, std::true_type{}) : run(type, std::false_type{});
  };
  job.dtype == DType::Float16 ? with(__half{}) : with(__nv_bfloat16{});
}

// The kernels, each in a translation unit of its own. int4.cu knows what they need.
void launch_streaming(const Job& job, int tokens, const Queue& queue);
void launch_hopper_streaming(const Job& job, const Queue& queue);
void launch_streaming_fp32(const Job& job, const Queue& queue);
void launch_tiled(const Job& job, bool hopper, const Queue& queue);
void launch_piped(const Job& job, int tokens, const Queue& queue);
void launch_general(const Job& job, const Queue& queue);

}  // namespace ma_core::cuda::four_bit
