// The network's inputs, for a table of ticks and for the live stream's one. A model says which signals are
// inputs, and how each is scaled; cpu/feature_kernels.cpp computes them.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "cpu/feature_kernels.hpp"

namespace ma_core {

struct FeatureInput {
  std::string signal;
  int64_t span;  // of its moving average, in ticks
  double centre, gain;

  std::string name() const { return span == 1 ? signal : signal + "@" + std::to_string(span); }
  double rate() const { return 2 / (static_cast<double>(span) + 1); }
};

struct FeatureDefinition {
  int levels;
  bool sizes, trades;
  std::vector<std::string> own;  // the user's columns
  std::vector<FeatureInput> inputs;
  int64_t unit_span;
  double clip;
};

// What the features carry from tick to tick in one session, and room to work on one tick.
struct FeatureState {
  std::vector<double> book;  // of the tick before
  cpu::Running running;
  std::vector<double> faded;
  std::vector<cpu::GroupValues> averages, room;

  size_t bytes() const;
};

// Borrowed columns of a checked tick table.
struct TickColumns {
  int64_t rows;
  const int64_t *times, *sessions;
  std::vector<const double*> values;  // in the order of Features::columns
  bool continued;                     // whether the first row goes on in the state's session,
  int64_t last_time;                  // and if so, the time of the tick before it
};

class Features {
 public:
  static constexpr double kTooLarge = 1e30;  // data.schema.MAX_MAGNITUDE: a feed's "no value"

  explicit Features(FeatureDefinition definition);
  Features(const Features&) = delete;  // the plan points into this one

  const std::vector<std::string>& columns() const { return columns_; }
  const FeatureDefinition& definition() const { return definition_; }
  int inputs() const { return static_cast<int>(definition_.inputs.size()); }
  // The memory of the slowest moving average, in ticks, and of the slowest faded sum.
  int64_t longest_span() const;
  int64_t longest_fade_ns() const { return longest_fade_ns_; }

  void reset(FeatureState& state) const;
  // Throws for a tick that a tick table may not hold.
  void check(const double* values, size_t count) const;
  // Writes one tick's inputs, padded with zeros to a multiple of 16, and returns its unit of price: NaN where
  // a side is empty. `wait` is in nanoseconds.
  double advance(FeatureState& state, const double* values, bool first, double wait, float* inputs) const;
  // The same for each row of a table, without the padding. No bit depends on `threads`, or on where a session
  // is cut into tables.
  void advance(FeatureState& state, const TickColumns& ticks, float* inputs, int64_t row_stride,
               double* units, int threads) const;
  // Writes each input's sums over a table, as [cpu::Moment, input], in the place of the inputs.
  void measure(const TickColumns& ticks, double* moments, double* units, int threads) const;

 private:
  std::map<std::string, int> signal_places() const;
  int place_of(const std::string& name, std::map<std::string, int>& places);
  void run(FeatureState& state, const TickColumns& ticks, cpu::GroupMoments* moments, float* inputs,
           int64_t row_stride, double* units, int threads) const;

  FeatureDefinition definition_;
  const cpu::FeatureKernels& kernels_;
  std::vector<std::string> columns_;
  std::vector<double> clocks_;
  std::vector<cpu::Fade> fades_;
  std::vector<cpu::InputGroup> groups_;
  cpu::FeaturePlan plan_{};
  int64_t longest_fade_ns_ = 0;
};

}  // namespace ma_core
