// Two passes over a few numbers for each tick: too little work to share among threads or instruction sets.
#include "cpu/squared_loss.hpp"

#include <algorithm>
#include <cmath>

namespace ma_core::cpu {

void squared_loss(const SquaredLoss& p) {
  const auto floats = [](const View& view) { return static_cast<float*>(view.data); };
  const float *out = floats(p.out), *values = floats(p.values), *emphasis = floats(p.emphasis);
  const auto error = [&](int64_t n) { return std::isnan(values[n]) ? 0 : out[n] - values[n]; };
  const int64_t size = p.out.size(), columns = p.emphasis.size();
  double squares = 0;
  int64_t count = 0;
  for (int64_t row = 0; row < size; row += columns) {
    for (int64_t n = row; n < row + p.asked; ++n)
      squares += error(n) * error(n), count += !std::isnan(values[n]);
  }
  const float share = 1.f / std::max<int64_t>(count, 1);
  *floats(p.loss) = squares * share;
  for (int64_t row = 0; row < size; row += columns) {
    for (int64_t n = 0; n < columns; ++n)
      floats(p.gradient)[row + n] = 2 * share * emphasis[n] * error(row + n);
  }
}

}  // namespace ma_core::cpu
