// From the network's outputs to a forecast, as `decode` of the targets in ma_transformer/features/targets.py.
#pragma once

#include <string>
#include <vector>

#include "stream/bundle.hpp"

namespace ma_core::stream {

class Outputs {
 public:
  // What a link gets for one horizon: `count` outputs of the network, their scale, and the tick's unit.
  struct Horizon {
    const float* outputs;
    int count;
    double scale, unit;
  };
  using Link = void (*)(const Horizon& horizon, double* forecast);

  explicit Outputs(const Setting& description);

  const std::vector<std::string>& names() const { return names_; }
  void decode(const float* outputs, double unit, double* forecast) const;

 private:
  Link link_;
  bool quantiles_ = false;  // which follow the mean, and must not cross
  std::vector<std::string> names_;
  std::vector<double> scales_;
};

}  // namespace ma_core::stream
