// The network of ma_transformer/model/network.py, for one tick.
#pragma once

#include "stream/layer.hpp"
#include "stream/widths.hpp"

namespace ma_core::stream {

class Network {
 public:
  Network(Builder& builder, int inputs, int outputs);

  int attention_layers() const { return attention_layers_; }
  // Where the tick's inputs go before `apply`.
  float* inputs(const Step& step) const { return step[regressors_]; }
  const float* apply(const Step& step) const;

 private:
  void add_taps(const Step& step) const;

  int width_, inputs_, outputs_, layers_, attention_layers_ = 0;
  Widths widths_;
  std::unique_ptr<Linear> embed_, head_, linear_path_;
  std::unique_ptr<Residual> residual_;
  std::vector<std::unique_ptr<Branch>> branches_;  // each block's mixer, then its feed-forward layer
  std::vector<int64_t> tap_lags_;
  std::vector<int> tapped_;
  Lane taps_;
  Scratch regressors_, normalized_, change_, from_head_, from_path_;
};

}  // namespace ma_core::stream
