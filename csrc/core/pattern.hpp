// Which keys a query sees, described once and lowered to a plan for given lengths.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "core/plan.hpp"

namespace ma_core {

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
  bool needs_times() const;

  // The plan in which queries own the rows or, if `transposed`, keys do.
  Lowered lower(int queries, int keys, bool transposed) const;

 private:
  using BlockRows = std::vector<std::vector<int>>;
  enum class Shape { Window, Dilated, Clusters, Time, Global, NearBlocks, Layout, RandomBlocks };
  struct Part {
    Shape shape;
    int64_t a = 0, b = 0, c = 0;  // the arguments of its factory, in order
    bool causal = false;
    std::shared_ptr<const BlockRows> layout = nullptr;
  };
  class Lowering;

  explicit Pattern(Part part) : parts_{std::move(part)} {}
  std::vector<Part> parts_;
};

// The random blocks of block row `row`, sorted. Stored models depend on them, so this never changes.
// With mix the output function of SplitMix64, draw n is mix(mix(mix(seed) + row) + n) mod row, and the first
// min(count, row) distinct draws are kept. Only earlier blocks are drawn, so that a row does not depend on
// how long the sequence later becomes.
std::vector<int> random_blocks_of(int row, int64_t count, uint64_t seed);

}  // namespace ma_core
