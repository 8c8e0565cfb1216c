// x W^T and x W with four-bit weights. Compiled once for each instruction set, with MA_ISA as its namespace.
//
// A vector of bytes is widened and decoded into two vectors of weights, those of the even columns and those
// of the odd ones. x is arranged in the same order beforehand. With AVX-512, decoding is one look-up in a
// register that holds the 16 weights that a group can have. Four rows of weights are read side by side, front
// to back, and each decoded vector serves several tokens. A token's sum has the same order whatever its
// neighbours are, so one tick alone gives the bits that it gives in a batch.
#include "cpu/int4_kernels.hpp"

#include "cpu/half.hpp"

namespace ma_core::cpu::MA_ISA {
namespace {

using Floats = Vec<float>;
constexpr int kBytes = kLanes<float>, kBlock = 2 * kBytes;  // decoded at once, and their columns
constexpr int kRows = 4, kMostTokens = 4;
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

// Decodes the low or the high half of the byte in each lane. Unless kScaled, it leaves out the scale.
template <bool kScaled>
class Decoder {
 public:
  Decoder() = default;
  MA_INLINE Floats high(Ints<float> bytes) const { return weights(bytes >> 4); }
#ifdef __AVX512F__
  static_assert(kScaled, "the table holds the scale at no cost");
  MA_INLINE Decoder(float zero_point, float scale) : table_((iota<float>() - zero_point) * scale) {}
  MA_INLINE Floats low(Ints<float> bytes) const { return weights(bytes); }

 private:
  MA_INLINE Floats weights(Ints<float> codes) const {
    return _mm512_maskz_permutexvar_ps(0xffff, __m512i(codes), table_);
  }

  Floats table_;
#else
  MA_INLINE Decoder(float zero_point, float scale) : zero_point_(splat(zero_point)), scale_(splat(scale)) {}
  MA_INLINE Floats low(Ints<float> bytes) const { return weights(bytes & 15); }

 private:
  MA_INLINE Floats weights(Ints<float> codes) const {
    const Floats steps = __builtin_convertvector(codes, Floats) - zero_point_;
    return kScaled ? steps * scale_ : steps;
  }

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

// Four rows of weights, from the expert's row `column` on. Any beyond `end` repeat the first. Unless kScaled,
// a row has one scale, which multiplies its sums instead of its weights.
template <bool kScaled>
class Strip {
 public:
  MA_INLINE Strip(const Int4Problem& p, const Int4Item& item, int column)
      : p_(p),
        first_(int64_t{item.expert} * p.outputs + column),
        first_out_(int64_t{item.first_token} * p.outputs + column),
        count_(lesser(kRows, item.first_column + item.columns - column)) {
    MA_UNROLL for (int r = 0; r < kRows; ++r) rows_[r] = first_ + (r < count_ ? r : 0);
  }

  // Calls `take(r, column, even, odd)` for kCount rows from `row` on, and each block of their bytes from `at`
  // up to `end`.
  template <int kCount, class Take>
  MA_INLINE void decode(int row, int64_t at, int64_t end, Take take) const {
    const Int4Problem& p = p_;
    const int64_t row_bytes = p.width / 2, whole = end / kBytes * kBytes;
    const int group_bytes = p.groups == 1 ? row_bytes : row_bytes / p.groups;
    const int64_t* const rows = rows_ + row;
    Decoder<kScaled> decoders[kCount];
    const auto step = [&](auto read) {
      MA_UNROLL for (int r = 0; r < kCount; ++r) {
        const Ints<float> codes = read(p.packed + rows[r] * row_bytes + at);
        take(r, 2 * at, decoders[r].low(codes), decoders[r].high(codes));
      }
    };
    const uint8_t* const ahead = p.packed + first_ * row_bytes + kAhead;  // four rows lie in one piece
    int group = at ? at / group_bytes : 0;
    do {
      __builtin_prefetch(p.zero_points + (first_ + 2 * kRows) * p.groups + kRows * group);
      __builtin_prefetch(p.scales + (first_ + 2 * kRows) * p.groups + kRows * group);
      MA_UNROLL for (int r = 0; r < kCount; ++r)
          decoders[r] = {p.zero_points[rows[r] * p.groups + group], p.scales[rows[r] * p.groups + group]};
      for (const int64_t stop = lesser(++group * group_bytes, whole); at != stop; at += kBytes) {
        __builtin_prefetch(ahead + kRows * (row_bytes + at), 0, 2);
        step([](const uint8_t* bytes) { return widen(bytes); });
      }
    } while (at < whole);
    if (at < end) step([&](const uint8_t* bytes) { return widen(bytes, end - at); });
  }

  MA_INLINE void write(int token, const Floats (&sums)[kRows]) const {
    const Int4Problem& p = p_;
    const auto of_rows = [&](const float* all) {
      return Four{all[rows_[0]], all[rows_[1]], all[rows_[2]], all[rows_[3]]};
    };
    const Four bias = p.bias ? of_rows(p.bias) : Four{}, total = totals(sums[0], sums[1], sums[2], sums[3]);
    const Four result = kScaled ? total + bias : total * of_rows(p.scales) + bias;
    const int64_t index = first_out_ + int64_t{token} * p.outputs;
    if (p.dtype == DType::Float32 && count_ == kRows) {
      __builtin_memcpy(static_cast<float*>(p.out) + index, &result, sizeof result);
    } else {
      with_type(p.dtype, [&](auto* type) {
        using T = std::remove_pointer_t<decltype(type)>;
        for (int r = 0; r < count_; ++r) static_cast<T*>(p.out)[index + r] = T(result[r]);
      });
    }
  }

 private:
  const Int4Problem& p_;
  int64_t first_, first_out_, rows_[kRows];
  int count_;
};

// Decodes the weights anew for each kTokens tokens, straight into the registers.
template <bool kScaled, int kTokens>
[[gnu::noinline]] void multiply_tokens(const Int4Problem p, const Int4Item& item, const float* x, int token) {
  constexpr int kAtOnce = kTokens * kRows > kRegisters / 2 ? 2 : kRows;  // rows
  const int64_t x_step = arranged_size(p.width);
  for (; token + kTokens <= item.tokens; token += kTokens) {
    for (int column = item.first_column; column < item.first_column + item.columns; column += kRows) {
      const Strip<kScaled> strip(p, item, column);
      const float* own = x + token * x_step;
      Floats sums[kTokens][kRows] = {};
      MA_UNROLL for (int row = 0; row < kRows; row += kAtOnce) {
        strip.template decode<kAtOnce>(row, 0, p.width / 2, [&](int r, int64_t at, Floats even, Floats odd) {
          MA_UNROLL for (int t = 0; t < kTokens; ++t) {
            sums[t][row + r] += even * load(own + t * x_step + at);
            sums[t][row + r] += odd * load(own + t * x_step + at + kBytes);
          }
        });
      }
      MA_UNROLL for (int t = 0; t < kTokens; ++t) strip.write(token + t, sums[t]);
    }
  }
  if constexpr (kTokens > 1) {
    if (token < item.tokens) multiply_tokens<kScaled, kTokens / 2>(p, item, x, token);
  }
}

// Adds the products of kTokens tokens with `count` vectors of a decoded panel.
template <int kTokens>
MA_INLINE void add_panel(Floats (*to)[kRows], const Floats (*panel)[kRows], int count, const float* x,
                         int64_t x_step) {
  Floats sums[kTokens][kRows];
  MA_UNROLL for (int n = 0; n < kTokens * kRows; ++n) sums[n / kRows][n % kRows] = to[n / kRows][n % kRows];
  for (int n = 0; n < count; ++n, x += kBytes) {
    MA_UNROLL for (int r = 0; r < kRows; ++r) {
      MA_UNROLL for (int t = 0; t < kTokens; ++t) sums[t][r] += panel[n][r] * load(x + t * x_step);
    }
  }
  MA_UNROLL for (int n = 0; n < kTokens * kRows; ++n) to[n / kRows][n % kRows] = sums[n / kRows][n % kRows];
}

// Decodes the weights once for all tokens, a panel at a time.
template <bool kScaled>
[[gnu::noinline]] void multiply_panels(const Int4Problem p, const Int4Item& item, const float* x) {
  constexpr int kPanelBytes = 256;
  const int64_t x_step = arranged_size(p.width);
  Floats panel[2 * kPanelBytes / kBytes][kRows], sums[kInt4ItemTokens][kRows];
  for (int column = item.first_column; column < item.first_column + item.columns; column += kRows) {
    const Strip<kScaled> strip(p, item, column);
    __builtin_memset(sums, 0, item.tokens * sizeof sums[0]);
    for (int start = 0; start < p.width / 2; start += kPanelBytes) {
      const int end = lesser(start + kPanelBytes, p.width / 2), count = 2 * ceil_div(end - start, kBytes);
      strip.template decode<kRows>(0, start, end, [&](int r, int64_t at, Floats even, Floats odd) {
        Floats(*to)[kRows] = panel + uint64_t(at - 2 * start) / kBytes;
        to[0][r] = even, to[1][r] = odd;
      });
      for (int token = 0; token < item.tokens;) {
        const float* own = x + token * x_step + 2 * start;
        if (const int left = item.tokens - token; left == 2 || left == 4) {
          add_panel<2>(sums + token, panel, count, own, x_step), token += 2;
        } else {
          add_panel<3>(sums + token, panel, count, own, x_step), token += 3;
        }
      }
    }
    for (int token = 0; token < item.tokens; ++token) strip.write(token, sums[token]);
  }
}

template <bool kScaled>
void multiply_as(const Int4Problem& p, const Int4Item& item, const float* arranged) {
  // Without AVX-512's look-up, decoding a vector takes as long as its products with four tokens.
  if (kRegisters == 16 && (item.tokens == 3 || item.tokens > kMostTokens))
    return multiply_panels<kScaled>(p, item, arranged);
  multiply_tokens<kScaled, kMostTokens>(p, item, arranged, 0);
}

void multiply(const Int4Problem& p, const Int4Item& item, const float* arranged) {
#ifndef __AVX512F__
  if (p.groups == 1) return multiply_as<false>(p, item, arranged);
#endif
  multiply_as<true>(p, item, arranged);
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
    const Decoder<true> decoder(p.zero_points[row * p.groups + group], p.scales[row * p.groups + group]);
    const Floats even = decoder.low(codes), odd = decoder.high(codes);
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
  constexpr int kTokens = kRegisters / 4;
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
