// A bundle, checked and packed for this processor.
#pragma once

#include <optional>

#include "stream/features.hpp"
#include "stream/network.hpp"

namespace ma_core::stream {

class Model {
 public:
  Model(Bundle bundle, Precision precision);

  // From the network's outputs to a forecast.
  void decode(const float* outputs, double unit, double* forecast) const;

  const std::string isa;
  const cpu::StreamKernels& kernels;
  const Features features;
  Weights weights;
  MemoryPlan plan;
  std::optional<Network> network;
  std::vector<std::string> outputs;
  uint32_t fingerprint;  // of all that a snapshot's meaning depends on

 private:
  bool classes_;
  std::vector<double> scales_;
};

}  // namespace ma_core::stream
