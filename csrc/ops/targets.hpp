// The change of the mid over a horizon, from which targets are made. Its reference is `price_change` in
// ma_transformer/data/horizons.py.
#pragma once

#include <cstdint>

namespace ma_core {

// Borrowed columns of a checked tick table.
struct Quotes {
  int64_t rows;
  const int64_t *times, *sessions;
  const double* mids;
};

// Writes one change for each row: NaN where the session ends before the horizon does, or a mid is missing.
void mid_changes(const Quotes& quotes, int64_t horizon, bool in_nanoseconds, double* changes);

}  // namespace ma_core
