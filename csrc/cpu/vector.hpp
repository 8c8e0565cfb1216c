// The vector type that the CPU kernels are written over, for the instruction set being compiled.
//
// Each set gets its own namespace, MA_ISA. Code in it uses no template or inline function of the standard
// library: the linker keeps one copy of those, and might keep the one that needs AVX-512.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "core/plan.hpp"

#ifdef __SSE2__
#include <immintrin.h>
#endif

#define MA_UNROLL _Pragma("GCC unroll 32")

namespace ma_core::cpu::MA_ISA {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16, kRegisters = 32;
#else
constexpr int kVectorBytes = 16, kRegisters = 16;
#endif

template <class T, int kCount>
struct VectorOf {
  typedef T type __attribute__((vector_size(kCount * sizeof(T))));
};

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);
template <class T>
using Vec = typename VectorOf<T, kLanes<T>>::type;
// The integer that is as wide as T.
template <class T>
using Int = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
template <class T>
using Ints = Vec<Int<T>>;
template <class T>
constexpr T kInfinity = __builtin_inff();
template <class T>
constexpr T kLowest = sizeof(T) == 4 ? -__FLT_MAX__ : -__DBL_MAX__;

template <class To, class From>
MA_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
MA_INLINE Vec<T> load(const T* from) {
  Vec<T> v;
  __builtin_memcpy(&v, from, sizeof v);
  return v;
}

template <class T>
MA_INLINE void store(T* to, Vec<T> v) {
  typedef T Unaligned __attribute__((vector_size(kVectorBytes), aligned(sizeof(T))));
  *reinterpret_cast<Unaligned*>(to) = v;
}

template <class T>
MA_INLINE Vec<T> splat(T x) {
  return x - Vec<T>{};
}

// `b` if either is NaN.
template <class V>
MA_INLINE V max(V a, V b) {
  return a > b ? a : b;
}

template <class T>
MA_INLINE Vec<T> abs(Vec<T> x) {
  return bit_cast<Vec<T>>(bit_cast<Ints<T>>(x) & ~bit_cast<Int<T>>(T(-0.0)));
}

template <class T>
MA_INLINE Vec<T> iota() {
  Vec<T> v;
  MA_UNROLL for (int lane = 0; lane < kLanes<T>; ++lane) v[lane] = lane;
  return v;
}

// 2^x for x up to about 100. Exactly 1 at 0 and 0 at -infinity; NaN stays NaN. Relative error 2e-7.
MA_INLINE Vec<float> exp2(Vec<float> x) {
#ifdef __AVX512F__
  const Vec<float> f = _mm512_maskz_reduce_ps(0xffff, x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
  const Vec<float> p =
      1.f + f * (0.693151312f +
                 f * (0.240164444f + f * (0.055799935f + f * (0.00901699972f + f * 0.00186714452f))));
  return _mm512_maskz_scalef_ps(0xffff, p, x);
#else
  constexpr float kRound = 0x1.8p23f + 127;  // adding it leaves the biased exponent in the low bits
  x = max(splat(-127.f), x);
  const Vec<float> rounded = x + kRound, f = x - (rounded - kRound);
  const Vec<float> p =
      1.f + f * (0.693146978f +
                 f * (0.24022242f + f * (0.0555073377f + f * (0.00967151753f + f * 0.00132647352f))));
  return p * bit_cast<Vec<float>>(bit_cast<Vec<uint32_t>>(rounded) << 23);
#endif
}

MA_INLINE Vec<double> exp2(Vec<double> x) {
  constexpr double kRound = 0x1.8p52 + 1023;
  x = max(splat(-1023.0), x);
  const Vec<double> rounded = x + kRound, y = (x - (rounded - kRound)) * 0.6931471805599453;
  Vec<double> p = splat(1.0);
  MA_UNROLL for (int n = 13; n > 0; --n) p = 1.0 + p * (y * (1.0 / n));
  return p * bit_cast<Vec<double>>(bit_cast<Vec<uint64_t>>(rounded) << 52);
}

// The natural logarithm of a positive, normal number. Exactly 0 at 1; NaN stays NaN.
template <class T>
MA_INLINE Vec<T> log(Vec<T> x) {
  constexpr int kMantissa = sizeof(T) == 4 ? 23 : 52, kTerms = sizeof(T) == 4 ? 5 : 11;
  using Bits = Vec<std::make_unsigned_t<Int<T>>>;
  const Bits bits = bit_cast<Bits>(x);
  const Ints<T> exponent =
      bit_cast<Ints<T>>(bits - bit_cast<Bits>(splat(T(0.7071067811865476)))) >> kMantissa;
  const Vec<T> m = bit_cast<Vec<T>>(bits - (bit_cast<Bits>(exponent) << kMantissa));
  const Vec<T> z = (m - 1) / (m + 1);  // log m = 2 atanh z
  Vec<T> series{};
  MA_UNROLL for (int n = kTerms - 1; n >= 0; --n) series = series * (z * z) + T(2.0 / (2 * n + 1));
  return x == x ? z * series + __builtin_convertvector(exponent, Vec<T>) * T(0.6931471805599453) : x;
}

// Near 0 the exponential would cancel, and the series takes over.
template <class T>
MA_INLINE Vec<T> tanh(Vec<T> x) {
  const Vec<T> size = abs<T>(x), square = x * x, e = exp2(size * T(-2.8853900817779268));
  const Vec<T> series =
      1 + square * (T(-1. / 3) + square * (T(2. / 15) + square * (T(-17. / 315) + square * T(62. / 2835))));
  return size < T(sizeof(T) == 4 ? 0.3 : 0.04) ? x * series : (x < 0 ? e - 1 : 1 - e) / (1 + e);
}

// Exchanges the off-diagonal blocks of side kStep between two rows.
template <class T, int kStep, int... kLane>
MA_INLINE void exchange(Vec<T>& a, Vec<T>& b, std::integer_sequence<int, kLane...>) {
  constexpr int n = kLanes<T>;
#ifdef __clang__
  const Vec<T> upper = __builtin_shufflevector(a, b, (kLane & kStep ? n + kLane - kStep : kLane)...);
  b = __builtin_shufflevector(a, b, (kLane & kStep ? n + kLane : kLane + kStep)...);
#else
  const Vec<T> upper = __builtin_shuffle(a, b, Ints<T>{(kLane & kStep ? n + kLane - kStep : kLane)...});
  b = __builtin_shuffle(a, b, Ints<T>{(kLane & kStep ? n + kLane : kLane + kStep)...});
#endif
  a = upper;
}

template <class T, int kStep = 1>
MA_INLINE void transpose(Vec<T> (&rows)[kLanes<T>]) {
  MA_UNROLL for (int row = 0; row < kLanes<T>; ++row) {
    if (!(row & kStep))
      exchange<T, kStep>(rows[row], rows[row | kStep], std::make_integer_sequence<int, kLanes<T>>{});
  }
  if constexpr (2 * kStep < kLanes<T>) transpose<T, 2 * kStep>(rows);
}

// Steep biases give weights so small that they are subnormal, and those are far slower on x86.
class FlushToZero {
#ifdef __SSE2__
 public:
  MA_INLINE FlushToZero() : saved_(_mm_getcsr()) { _mm_setcsr(saved_ | _MM_FLUSH_ZERO_ON); }
  MA_INLINE ~FlushToZero() { _mm_setcsr(saved_); }

 private:
  unsigned saved_;
#endif
};

}  // namespace ma_core::cpu::MA_ISA
