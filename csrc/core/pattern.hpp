// Which keys a query sees. Every pattern is reduced to a union of a few simple shapes, which the kernels read
// as a plan for given lengths, and the stream reads one query at a time.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "core/plan.hpp"

namespace ma_core {

constexpr int64_t kFar = int64_t{1} << 48;  // longer than any sequence, and safe to add to a position

// A plan with what the host keeps beside it.
struct Lowered {
  Plan plan;
  std::vector<Pass> passes;  // never empty
  std::vector<int> layouts;  // the tables of its Layout terms
  int64_t span = -1;         // of its time window in nanoseconds, if it has one
};

// Immutable. In the comments, query i sees key j.
class Pattern {
 public:
  static Pattern dense();
  static Pattern causal();                                   // j <= i
  static Pattern window(int64_t before, int64_t after = 0);  // i - before <= j <= i + after
  static Pattern dilated(int64_t before, int64_t stride);    // j = i - m * stride, m = 0..before
  static Pattern time_window(int64_t span_ns);               // j <= i and t_i - t_j <= span
  static Pattern global(int64_t count);                      // i < count or j < count
  // i - c * stride - cluster < j <= i - c * stride, for c = 1..count
  static Pattern clusters(int64_t stride, int64_t cluster, int64_t count);
  // The blocks of i and j differ by at most one.
  static Pattern near_blocks(int64_t block);
  // layout[i / block * blocks + j / block] != 0. The keys must fill exactly `blocks` blocks.
  static Pattern block_layout(int64_t block, int64_t blocks, const uint8_t* layout);
  // j's block is among `count` that are drawn from the blocks before i's. See random_blocks_of.
  static Pattern random_blocks(int64_t block, int64_t count, uint64_t seed);

  Pattern operator|(const Pattern& other) const;
  Pattern without_future() const;
  bool needs_times() const { return shapes_.span >= 0; }
  bool is_causal() const;

  // i - j is in [first + c * stride, first + c * stride + length), for some c below count
  struct Bands {
    int64_t first, length, stride, count;
  };
  struct RandomBlocks {
    int64_t block, count, seed;
  };
  // Of `size` keys: near blocks, the global ones, or the blocks of a layout.
  struct Blocks {
    int64_t size;
    bool causal = false;
    std::shared_ptr<const std::vector<std::vector<int>>> layout = nullptr;
  };
  // The pattern is their union. None is empty, and no number but a seed or the span is far above kFar.
  struct Shapes {
    std::vector<Bands> bands;
    std::vector<RandomBlocks> random_blocks;
    std::vector<Blocks> near_blocks, globals, layouts;
    int64_t span = -1;  // of the time window in nanoseconds, if there is one
  };
  const Shapes& shapes() const { return shapes_; }

  int64_t global_keys() const;
  // The greatest i - j, global keys and the time window aside; kFar if nothing bounds it.
  int64_t reach() const;
  // The same, among the shapes that have a bound.
  int64_t bounded_reach() const;

  bool has_one_band() const { return shapes_.bands.size() == 1 && shapes_.bands[0].count == 1; }

  // The values of i - j in the bands that start below `limit`, as disjoint intervals, the farthest first.
  std::vector<Range> lags(int limit) const;
  // The plan in which queries own the rows or, if `transposed`, keys do.
  Lowered lower(int queries, int keys, bool transposed) const;

 private:
  class Lowering;
  static Pattern of_bands(Bands bands);

  Shapes shapes_;  // by default none, and so no key is seen
};

// The random blocks of block row `row`, sorted. Stored models depend on them, so this never changes.
// With mix the output function of SplitMix64, draw n is mix(mix(mix(seed) + row) + n) mod row, and the first
// min(count, row) distinct draws are kept. Only earlier blocks are drawn, so that a row does not depend on
// how long the sequence later becomes.
std::vector<int> random_blocks_of(int row, int64_t count, uint64_t seed);

}  // namespace ma_core
