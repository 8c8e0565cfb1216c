#include "stream/model.hpp"

#include <algorithm>
#include <cmath>

#include "cpu/runtime.hpp"

namespace ma_core::stream {
namespace {

constexpr size_t kMostHorizons = 4096;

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
      features(bundle.description["features"]) {
  const Setting &description = bundle.description, &config = description["config"];
  const std::string& labels = description["labels"].text();
  MA_REQUIRE(labels == "change" || labels == "classes",
             "labels must be change or classes; deeplob and tlob leak, and are only for comparison");
  classes_ = labels == "classes";
  const std::vector<Setting>& horizons = description["horizons"].items(kMostHorizons);
  for (const Setting& horizon : horizons) {
    const bool in_time = std::holds_alternative<std::string>(horizon.value);
    const std::string name = "h" + (in_time ? horizon.text() : std::to_string(horizon.integer(1)));
    if (classes_) {
      outputs.insert(outputs.end(), {name + "_down", name + "_flat", name + "_up"});
    } else {
      outputs.push_back(name);
    }
  }
  for (const Setting& scale : description["scales"].items(kMostHorizons)) scales_.push_back(scale.number());
  MA_REQUIRE(!horizons.empty() && scales_.size() == horizons.size(),
             "it needs a horizon, and one scale for each");

  const int width = static_cast<int>(config["width"].integer(1, 8192));
  Builder builder{bundle, config, width, precision, kernels, weights, plan};
  network.emplace(builder, features.inputs(), static_cast<int>(outputs.size()));
  bundle.check_all_taken();
  fingerprint = fingerprint_of(bundle, features, plan.history.pattern);
}

void Model::decode(const float* from, double unit, double* forecast) const {
  for (const double scale : scales_) {
    if (!classes_) {
      *forecast++ = *from++ * scale * unit;
      continue;
    }
    const double highest = *std::max_element(from, from + 3);
    double total = std::isnan(unit) ? unit : 0;
    for (int n = 0; n < 3; ++n) total += forecast[n] = std::exp(*from++ - highest);
    for (int n = 0; n < 3; ++n) *forecast++ /= total;
  }
}

}  // namespace ma_core::stream
