#include "ops/targets.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"

namespace ma_core {

void mid_changes(const Quotes& quotes, int64_t horizon, bool in_nanoseconds, double* changes) {
  MA_REQUIRE(horizon > 0, "a horizon must be positive; got ", horizon);
  const double* mids = quotes.mids;
  const auto elapsed = [&](int64_t from, int64_t to) {
    return uint64_t(quotes.times[to]) - uint64_t(quotes.times[from]);
  };
  for (int64_t row = 0, end = 0; row < quotes.rows; row = end) {
    while (end < quotes.rows && quotes.sessions[end] == quotes.sessions[row]) ++end;
    if (in_nanoseconds) {
      for (int64_t ahead = row; row < end && elapsed(row, end - 1) >= uint64_t(horizon); ++row) {
        while (ahead + 1 < end && elapsed(row, ahead + 1) <= uint64_t(horizon)) ++ahead;
        changes[row] = mids[ahead] - mids[row];
      }
    } else {
      for (; row < end - horizon; ++row) changes[row] = mids[row + horizon] - mids[row];
    }
    std::fill(changes + row, changes + end, NAN);
  }
}

}  // namespace ma_core
