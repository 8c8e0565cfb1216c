// A bundle, checked and packed for this processor.
#pragma once

#include <optional>

#include "stream/features.hpp"
#include "stream/network.hpp"
#include "stream/outputs.hpp"

namespace ma_core::stream {

class Model {
 public:
  Model(Bundle bundle, Precision precision);

  // How many earlier ticks the layers reach, as far as that is bounded; oscillators until 1% is left.
  int64_t reach() const;

  const std::string isa;
  const cpu::StreamKernels& kernels;
  const Features features;
  const Outputs outputs;
  Weights weights;
  MemoryPlan plan;
  std::optional<Network> network;
  uint32_t fingerprint;  // of all that a snapshot's meaning depends on
};

}  // namespace ma_core::stream
