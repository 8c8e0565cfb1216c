// x W^T and x W with four-bit weights. Compiled once for each instruction set, with MA_ISA as its namespace.
//
// A vector of bytes is widened and decoded into two vectors of weights, those of the even columns and those
// of the odd ones, which never leave the registers. x is arranged in the same order beforehand. With AVX-512,
// decoding is one look-up in a register that holds the 16 weights that a group can have. Four rows of weights
// are read side by side, front to back, and each decoded vector serves several tokens. A token's sum has the
// same order whatever its neighbours are, so one tick alone gives the bits that it gives in a batch.
#include "cpu/int4_kernels.hpp"

#include "cpu/half.hpp"

namespace ma_core::cpu::MA_ISA {
namespace {

using Floats = Vec<float>;
constexpr int kBytes = kLanes<float>, kBlock = 2 * kBytes;  // decoded at once, and their columns
constexpr int kRows = 4, kMostTokens = kRegisters / 8;
constexpr int kAhead = 8192;  // bytes of weights that are prefetched beyond the next four rows
constexpr auto kEveryLane = std::make_integer_sequence<int, kBytes>{};

MA_INLINE Ints<float> widen(const uint8_t* bytes) {
#if defined(__AVX512F__)
  return Ints<float>(
      _mm512_maskz_cvtepu8_epi32(0xffff, _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes))));
#elif defined(__AVX2__)
  return Ints<float>(_mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(bytes))));
#else
  return Ints<float>{bytes[0], bytes[1], bytes[2], bytes[3]};
#endif
}

// For the end of a row, which may be the end of the memory.
MA_INLINE Ints<float> widen(const uint8_t* bytes, int count) {
  uint8_t padded[kBytes] = {};
  for (int n = 0; n < count; ++n) padded[n] = bytes[n];
  return widen(padded);
}

// Decodes the lowest four bits of each lane.
class Decoder {
 public:
  Decoder() = default;
#ifdef __AVX512F__
  MA_INLINE Decoder(float zero_point, float scale) : table_((iota<float>() - zero_point) * scale) {}
  MA_INLINE Floats operator()(Ints<float> codes) const {
    return _mm512_maskz_permutexvar_ps(0xffff, __m512i(codes), table_);
  }

 private:
  Floats table_;
#else
  MA_INLINE Decoder(float zero_point, float scale) : zero_point_(splat(zero_point)), scale_(splat(scale)) {}
  MA_INLINE Floats operator()(Ints<float> codes) const {
    return (__builtin_convertvector(codes & 15, Floats) - zero_point_) * scale_;
  }

 private:
  Floats zero_point_, scale_;
#endif
};

// Calls `work` with a null pointer to the type of x.
template <class Work>
MA_INLINE void with_type(DType dtype, Work work) {
  if (dtype == DType::Float32) return work(static_cast<float*>(nullptr));
  dtype == DType::BFloat16 ? work(static_cast<BFloat16*>(nullptr)) : work(static_cast<Float16*>(nullptr));
}

void arrange(const Int4Problem& p, const Int4Item& item, float* __restrict to) {
  with_type(p.dtype, [&](auto* type) {
    for (int64_t token = 0; token < item.tokens; ++token) {
      const auto* from =
          static_cast<decltype(type)>(const_cast<void*>(p.x)) + (item.first_token + token) * p.width;
      float* row = to + token * arranged_size(p.width);
      int start = 0;
      for (; start + kBlock <= p.width; start += kBlock) {
        for (int n = 0; n < kBytes; ++n)
          row[start + n] = from[start + 2 * n], row[start + kBytes + n] = from[start + 2 * n + 1];
      }
      for (int n = 0; n < kBlock && start < p.width; ++n)
        row[start + n % 2 * kBytes + n / 2] = start + n < p.width ? float(from[start + n]) : 0;
    }
  });
}

using Four = VectorOf<float, 4>::type;

// The sum of the lanes of each of four vectors.
MA_INLINE Four totals(Floats a, Floats b, Floats c, Floats d) {
  exchange<float, 1>(a, b, kEveryLane), exchange<float, 1>(c, d, kEveryLane);
  a += b, c += d;
  exchange<float, 2>(a, c, kEveryLane);
  a += c;
  Four sum = {a[0], a[1], a[2], a[3]};
  MA_UNROLL for (int n = 4; n < kBytes; n += 4) sum += Four{a[n], a[n + 1], a[n + 2], a[n + 3]};
  return sum;
}

// Writes `count` of the four outputs from `first` on, for kTokens tokens.
template <int kTokens>
MA_INLINE void multiply_tile(const Int4Problem& p, const float* x, int64_t first, int count,
                             int64_t out_index) {
  const int64_t row_bytes = p.width / 2, x_step = arranged_size(p.width);
  const int group_bytes = p.groups == 1 ? row_bytes : row_bytes / p.groups;
  int64_t rows[kRows];
  MA_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = first + (r < count ? r : 0);
  Floats sums[kTokens][kRows] = {};
  Decoder decoders[kRows];
  const auto add = [&](int64_t at, auto read) {
    MA_UNROLL for (int r = 0; r < kRows; ++r) {
      const Ints<float> codes = read(p.packed + rows[r] * row_bytes + at);
      const Floats even = decoders[r](codes), odd = decoders[r](codes >> 4);
      MA_UNROLL for (int t = 0; t < kTokens; ++t) {
        sums[t][r] += even * load(x + t * x_step + 2 * at);
        sums[t][r] += odd * load(x + t * x_step + 2 * at + kBytes);
      }
    }
  };
  const uint8_t* const ahead = p.packed + first * row_bytes + kAhead;  // four rows lie in one piece
  int64_t at = 0;
  for (int group = 0; group < p.groups; ++group) {
    __builtin_prefetch(p.zero_points + (first + 2 * kRows) * p.groups + kRows * group);
    __builtin_prefetch(p.scales + (first + 2 * kRows) * p.groups + kRows * group);
    MA_UNROLL for (int r = 0; r < kRows; ++r)
        decoders[r] = {p.zero_points[rows[r] * p.groups + group], p.scales[rows[r] * p.groups + group]};
    for (const int64_t end = at + group_bytes / kBytes * kBytes; at != end; at += kBytes) {
      __builtin_prefetch(ahead + kRows * (row_bytes + at), 0, 2);
      add(at, [](const uint8_t* bytes) { return widen(bytes); });
    }
  }
  if (at < row_bytes) add(at, [&](const uint8_t* bytes) { return widen(bytes, row_bytes - at); });

  Four bias = {};
  if (p.bias) bias = Four{p.bias[rows[0]], p.bias[rows[1]], p.bias[rows[2]], p.bias[rows[3]]};
  MA_UNROLL for (int t = 0; t < kTokens; ++t) {
    const Four result = totals(sums[t][0], sums[t][1], sums[t][2], sums[t][3]) + bias;
    const int64_t index = out_index + int64_t{t} * p.outputs;
    if (p.dtype == DType::Float32 && count == kRows) {
      __builtin_memcpy(static_cast<float*>(p.out) + index, &result, sizeof result);
    } else {
      with_type(p.dtype, [&](auto* type) {
        using T = std::remove_pointer_t<decltype(type)>;
        for (int r = 0; r < count; ++r) static_cast<T*>(p.out)[index + r] = T(result[r]);
      });
    }
  }
}

template <int kTokens>
[[gnu::noinline]] void multiply_tokens(const Int4Problem problem, const Int4Item& item, const float* x,
                                       int token) {
  const int end = item.first_column + item.columns;
  for (; token + kTokens <= item.tokens; token += kTokens) {
    for (int column = item.first_column; column < end; column += kRows) {
      multiply_tile<kTokens>(problem, x + token * arranged_size(problem.width),
                             int64_t{item.expert} * problem.outputs + column, lesser(kRows, end - column),
                             int64_t{item.first_token + token} * problem.outputs + column);
    }
  }
  if constexpr (kTokens > 1) {
    if (token < item.tokens) multiply_tokens<kTokens / 2>(problem, item, x, token);
  }
}

void multiply(const Int4Problem& p, const Int4Item& item, const float* arranged) {
  multiply_tokens<kMostTokens>(p, item, arranged, 0);
}

// One block of the output's columns, for up to kTokens tokens: each row of weights is added, times a value of
// x.
template <class T, int kTokens>
void transposed_tile(const Int4Problem& p, int expert, int64_t first_token, int tokens, int column) {
  const int columns = lesser(kBlock, p.width - column), group = column / (p.width / p.groups);
  const T* x[kTokens];
  MA_UNROLL for (int t = 0; t < kTokens; ++t) x[t] =
      static_cast<const T*>(p.x) + (first_token + (t < tokens ? t : 0)) * p.outputs;
  Floats sums[kTokens][2] = {};
  for (int n = 0; n < p.outputs; ++n) {
    const int64_t row = int64_t{expert} * p.outputs + n;
    const uint8_t* bytes = p.packed + row * (p.width / 2) + column / 2;
    const Ints<float> codes = columns == kBlock ? widen(bytes) : widen(bytes, columns / 2);
    const Decoder decoder(p.zero_points[row * p.groups + group], p.scales[row * p.groups + group]);
    const Floats even = decoder(codes), odd = decoder(codes >> 4);
    MA_UNROLL for (int t = 0; t < kTokens; ++t) sums[t][0] += even * float(x[t][n]),
        sums[t][1] += odd * float(x[t][n]);
  }
  float results[kTokens][2][kBytes];
  MA_UNROLL for (int t = 0; t < kTokens; ++t) store(results[t][0], sums[t][0]),
      store(results[t][1], sums[t][1]);
  for (int t = 0; t < tokens; ++t) {
    T* out = static_cast<T*>(p.out) + (first_token + t) * p.width + column;
    for (int n = 0; n < columns; ++n) out[n] = T(results[t][n % 2][n / 2]);
  }
}

void multiply_transposed(const Int4Problem& p, const Int4Item& item) {
  constexpr int kTokens = 2 * kMostTokens;
  with_type(p.dtype, [&](auto* type) {
    for (int token = 0; token < item.tokens; token += kTokens) {
      for (int column = 0; column < item.columns; column += kBlock) {
        transposed_tile<std::remove_pointer_t<decltype(type)>, kTokens>(
            p, item.expert, item.first_token + token, lesser(kTokens, item.tokens - token),
            item.first_column + column);
      }
    }
  });
}

}  // namespace

const Int4Kernels kInt4{arrange, multiply, multiply_transposed};

}  // namespace ma_core::cpu::MA_ISA
