// The correction of quantiles in ma_transformer/model/widths.py, for one tick.
#pragma once

#include "stream/layer.hpp"

namespace ma_core::stream {

class Widths {
 public:
  // Does nothing for a model that has no such tensor.
  Widths(Builder& builder, int inputs, int outputs);

  void apply(const Step& step, const float* inputs, float* outputs) const;

 private:
  std::vector<float> table_;  // for each horizon: the input that swings, its gain, and the usual width
  int columns_ = 0;           // of one horizon: the mean, then the quantiles
  Carried averages_{};
};

}  // namespace ma_core::stream
