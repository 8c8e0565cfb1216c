#include "ops/crops.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "cpu/runtime.hpp"

namespace ma_core {

void gather_crops(const CropInputs& p, float* out, int threads) {
  constexpr int64_t kWorthThreads = 1 << 18;  // numbers in the batch
  const int64_t ticks = p.crops * p.length, inputs = p.inputs;
  MA_REQUIRE(std::all_of(p.rows, p.rows + ticks, [&](int64_t row) { return 0 <= row && row < p.pool_rows; }),
             "a row lies outside the pool");
  cpu::parallel_for(p.crops, ticks * inputs < kWorthThreads ? 1 : threads, [&](int64_t crop) {
    const float* gains = p.gains + crop * inputs;
    const int dropped = p.dropped;
    for (int64_t tick = crop * p.length; tick < (crop + 1) * p.length; ++tick) {
      const float* from = p.pool + p.rows[tick] * inputs;
      float* __restrict to = out + tick * inputs;
      for (int64_t n = 0; n < inputs; ++n) to[n] = from[n] * gains[n];
      if (!dropped) continue;
      const uint8_t* draws = p.draws + tick * inputs;
      for (int64_t n = 0; n < inputs; ++n) to[n] *= static_cast<float>(draws[n] >= dropped);
    }
  });
}

}  // namespace ma_core
