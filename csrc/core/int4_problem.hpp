// A product with four-bit weights, as the back ends are handed it.
#pragma once

#include "core/view.hpp"

namespace ma_core {

// One matrix [outputs, width] for each expert. A weight is (code - zero point) * scale. Byte j of a row holds
// the code of column 2j in its low half and that of column 2j + 1 in its high half.
struct Int4Weights {
  const uint8_t* packed;
  const float *scales, *zero_points;  // [experts, outputs, groups]; zero points are whole numbers, 0 to 15
  const float* bias;                  // [experts, outputs], or null
  int experts, outputs, width;
  int groups;  // 1, or as many as give groups of 32, 64 or 128 columns
};

// Numbers of either integer type, in the memory of the problem's device.
struct Integers {
  const void* data;
  bool wide;
};

// out = x W^T + bias, or out = x W if `transposed`. Both are row-major.
struct Int4Problem : Int4Weights {
  const void* x;
  void* out;
  DType dtype;
  int rows;
  bool transposed;
  Integers counts, offsets;  // each expert's run of rows; null where there is one matrix for all
};

}  // namespace ma_core
