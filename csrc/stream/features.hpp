// The features of ma_transformer/features/signals.py, for one tick. That module defines them, and
// tests/python/stream holds the two equal. The bundle says which signals are inputs, and how each is scaled.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "stream/bundle.hpp"
#include "stream/bytes.hpp"
#include "stream/memory.hpp"

namespace ma_core::stream {

// A geometric moving average.
struct Typical {
  double total = 0, weight = 0;

  // Counts the value if it is above `floor`. NaN until one has been.
  double update(double value, double floor, double rate);
};

// What the features carry from tick to tick in one session, and their room to work in.
struct FeatureState {
  std::vector<double> book;  // of the tick before
  Typical unit, lot;
  double trade_price, trade_side;  // of the last trade
  Buffer<double> faded, averages;
  Buffer<double> signals, squashed;
};

class Features {
 public:
  explicit Features(const Setting& definition);

  const std::vector<std::string>& columns() const { return columns_; }
  int inputs() const { return inputs_; }
  // Writes all that the state's meaning depends on.
  void identify(Writer& writer) const;

  // Throws for a tick that a tick table may not hold.
  void check(const double* values, size_t count) const;
  // Writes the inputs, and returns the unit of price: NaN where a side is empty. `wait` is in nanoseconds.
  double advance(FeatureState& state, const cpu::StreamKernels& kernels, const double* values, bool first,
                 double wait, float* inputs) const;

  void reset(FeatureState& state) const;
  void save(const FeatureState& state, Writer& writer) const;
  void load(FeatureState& state, Reader& reader) const;

 private:
  struct Tick;
  struct Fade {
    int signal;
    double milliseconds;
  };

  std::map<std::string, int> signal_places() const;
  int place_of(const std::string& name, std::map<std::string, int>& places);
  void before_squash(const Tick& tick, FeatureState& state) const;
  void after_squash(FeatureState& state) const;
  void fade(FeatureState& state, const cpu::StreamKernels& kernels, double wait) const;

  int levels_, inputs_;
  bool sizes_, trades_;
  size_t book_values_, first_own_;
  double unit_rate_, clip_;
  std::vector<std::string> columns_;
  std::vector<int> depths_;  // 1, and the others at which the book is summed up
  std::vector<Fade> fades_;
  int first_fade_;  // its place among the signals
  std::vector<std::string> input_names_;
  Buffer<int32_t> input_signals_;
  Buffer<double> centres_, rates_, gains_;
};

}  // namespace ma_core::stream
