#include "stream/model.hpp"

#include <algorithm>

#include "cpu/runtime.hpp"

namespace ma_core::stream {
namespace {

const cpu::StreamKernels& active_kernels() {
#ifdef MA_X86
  if (cpu::active_isa() == cpu::Isa::Avx512) return cpu::avx512::kStream;
  if (cpu::active_isa() == cpu::Isa::Avx2) return cpu::avx2::kStream;
#endif
  return cpu::baseline::kStream;
}

// Stored snapshots hold it, so what it hashes never changes.
uint32_t fingerprint_of(const Bundle& bundle, const Features& features, const Pattern& pattern) {
  const Pattern::Shapes& shapes = pattern.shapes();
  Writer writer;
  features.identify(writer);
  for (const int64_t value : {pattern.reach(), pattern.global_keys(), shapes.span}) writer.write(value);
  writer.write(shapes.bands.data(), shapes.bands.size());
  writer.write(shapes.random_blocks.data(), shapes.random_blocks.size());
  for (const Pattern::Blocks& near : shapes.near_blocks) writer.write(near.size);
  uint32_t crc = crc32(writer.bytes);
  for (const auto& [name, tensor] : bundle.tensors) crc = crc32(tensor.bytes, crc);
  return crc;
}

}  // namespace

Model::Model(Bundle bundle, Precision precision)
    : isa(cpu::name_of(cpu::active_isa())),
      kernels(active_kernels()),
      features(bundle.description["features"]),
      outputs(bundle.description) {
  const Setting& config = bundle.description["config"];
  const int width = static_cast<int>(config["width"].integer(1, 8192));
  Builder builder{bundle, config, width, precision, kernels, weights, plan};
  network.emplace(builder, features.inputs(), static_cast<int>(outputs.names().size()));
  if (bundle.description.has("market")) {
    const Setting& shape = bundle.description["market"];
    Builder shared{
        bundle,  shape,      static_cast<int>(shape["width"].integer(1, 1024)), Precision::Float16, kernels,
        weights, market_plan};
    market.emplace(shared, features, static_cast<int>(outputs.names().size()));
  }
  bundle.check_all_taken();
  fingerprint = fingerprint_of(bundle, features, plan.history.pattern);
  if (market) fingerprint = crc32(market->identity(), fingerprint);
}

int64_t Model::reach() const {
  const int64_t attended = network->attention_layers() * plan.history.pattern.bounded_reach();
  return std::max(plan.settling_ticks + attended, plan.history.longest_lag);
}

}  // namespace ma_core::stream
