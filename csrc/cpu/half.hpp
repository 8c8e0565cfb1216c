// The two 16-bit formats, as storage only. Conversions round to nearest even, and vectorise in a loop.
#pragma once

#include "cpu/vector.hpp"

namespace ma_core::cpu::MA_ISA {

struct BFloat16 {
  uint16_t bits;

  MA_INLINE explicit BFloat16(float x) {
    const uint32_t wide = bit_cast<uint32_t>(x);
    bits = x != x ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  MA_INLINE operator float() const { return bit_cast<float>(uint32_t{bits} << 16); }
};

struct Float16 {
  uint16_t bits;

  MA_INLINE explicit Float16(float x) {
    const uint32_t size = bit_cast<uint32_t>(x) & 0x7fffffff;
    // Floats next to 0.5 are spaced like the subnormals, so the addition does the rounding.
    const uint32_t subnormal = bit_cast<uint32_t>(bit_cast<float>(size) + 0.5f) - 0x3f000000;
    const uint32_t normal = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    const uint32_t special = size > 0x7f800000 ? 0x7e00 : 0x7c00;
    bits = (bit_cast<uint32_t>(x) >> 16 & 0x8000) |
           (size < 113 << 23 ? subnormal : (size < 143 << 23 ? normal : special));
  }
  MA_INLINE operator float() const {
    const uint32_t size = bits & 0x7fff;
    const uint32_t normal = (size << 13) + (size >= 0x7c00 ? 224 << 23 : 112 << 23);
    const uint32_t subnormal = bit_cast<uint32_t>(static_cast<int>(size) * 0x1p-24f);
    return bit_cast<float>((bits & 0x8000u) << 16 | (size < 0x400 ? subnormal : normal));
  }
};

}  // namespace ma_core::cpu::MA_ISA
