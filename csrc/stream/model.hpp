// A bundle, checked and packed for this processor.
#pragma once

#include <optional>

#include "stream/features.hpp"
#include "stream/market_layer.hpp"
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
  MemoryPlan market_plan;
  std::optional<MarketLayer> market;  // if it was fitted together
  uint32_t fingerprint;               // of all that a snapshot's meaning depends on
};

// What a stream made of a tick, before it is decoded. Without the network, `outputs` is null.
struct Stream::Tick {
  const float *inputs, *outputs;
  double unit;
};

}  // namespace ma_core::stream
