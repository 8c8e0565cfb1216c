// The engine's features as a bundle describes them, and their state as a snapshot holds it.
#pragma once

#include "ops/features.hpp"
#include "stream/bundle.hpp"
#include "stream/bytes.hpp"

namespace ma_core::stream {

class Features : public ma_core::Features {
 public:
  explicit Features(const Setting& definition);

  // Those that the features were fitted on, sorted, if there were several.
  const std::vector<std::string>& symbols() const { return symbols_; }
  int find_symbol(std::string_view name) const;  // -1 for another
  // Writes a symbol's code into the last inputs, and returns its unit, given the running one. -1 changes
  // neither.
  double name_symbol(int symbol, float* inputs, double unit) const;

  // Writes all that the state's meaning depends on.
  void identify(Writer& writer) const;
  void save(const FeatureState& state, Writer& writer) const;
  void load(FeatureState& state, Reader& reader) const;

  // Throws unless the other features read the same columns.
  void require_columns_of(const Features& other) const;
  // Takes over the state that other features of the same columns had after `ticks` ticks. False if they did
  // not keep all that these do; what they lack starts at zero.
  bool adopt(FeatureState& state, const Features& other, const FeatureState& theirs, int64_t ticks) const;

 private:
  std::vector<std::string> symbols_;
  std::vector<double> scales_, least_units_, most_units_;
  std::vector<float> codes_;  // [symbol, input of the code]
  size_t code_length_ = 0;
};

}  // namespace ma_core::stream
