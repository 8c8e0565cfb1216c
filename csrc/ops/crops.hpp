// A training batch's inputs on the CPU, in one pass: gathered, mirrored and dropped. Its reference is
// `plain_inputs` in ma_transformer/train/batches.py.
#pragma once

#include <cstdint>

namespace ma_core {

struct CropInputs {
  int64_t crops, length, inputs, pool_rows;
  const float* pool;     // [pool_rows, inputs]
  const int64_t* rows;   // [crops, length]
  const float* gains;    // [crops, inputs]
  const uint8_t* draws;  // [crops, length, inputs]: an input is 0 where its draw is below `dropped`
  int dropped;           // if 0, there need be no draws
};

// `out` is [crops, length, inputs].
void gather_crops(const CropInputs& crops, float* out, int threads);

}  // namespace ma_core
