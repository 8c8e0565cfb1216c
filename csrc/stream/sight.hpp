// A causal pattern as the newest query sees it.
#pragma once

#include <cstdint>
#include <vector>

#include "stream/bundle.hpp"

namespace ma_core::stream {

constexpr int64_t kFar = int64_t{1} << 48;  // longer than any session, and safe to add to a position

struct Span {
  int64_t begin, end;
};

// The union of all its members. Query i sees key j <= i when:
struct Sight {
  // i - j is in [first + c * stride, first + c * stride + length), for some c below count
  struct Bands {
    int64_t first, length, stride, count;
  };
  // j's block is one of those that core/pattern.hpp draws for i's
  struct RandomBlocks {
    int64_t block, count, seed;
  };

  std::vector<Bands> bands;
  std::vector<RandomBlocks> random_blocks;
  std::vector<int64_t> near_blocks;  // j is in i's block of this size, or in the one before
  int64_t pinned = 0;                // j < pinned
  int64_t span = -1;                 // t_i - t_j <= span

  int64_t reach = 0;  // the greatest i - j, pinned keys and the time window aside; kFar if nothing bounds it
  int64_t bounded = 0;  // the same, among the members that have a bound

  // From the description of a pattern, as Python's `Pattern.to_dict` gives it.
  static Sight parse(const Setting& pattern);
  // The values of i - j in the bands, up to `limit`, as disjoint spans from the farthest to the nearest.
  std::vector<Span> lags(int64_t limit) const;
};

}  // namespace ma_core::stream
