#include "stream/features.hpp"

namespace ma_core::stream {
namespace {

constexpr size_t kMostInputs = 1 << 16;

FeatureDefinition parse(const Setting& stored) {
  FeatureDefinition definition;
  definition.levels = static_cast<int>(stored["levels"].integer(1, cpu::kMostLevels));
  definition.sizes = stored["sizes"].flag(), definition.trades = stored["trades"].flag();
  definition.unit_span = stored["unit_span"].integer(1), definition.clip = stored["clip"].number();
  for (const Setting& own : stored["own"].items(kMostInputs)) definition.own.push_back(own.text());
  for (const Setting& input : stored["inputs"].items(kMostInputs)) {
    definition.inputs.push_back(
        {input["signal"].text(), input["span"].integer(1), input["centre"].number(), input["gain"].number()});
  }
  return definition;
}

}  // namespace

Features::Features(const Setting& definition) : ma_core::Features(parse(definition)) {}

void Features::identify(Writer& writer) const {
  const std::vector<FeatureInput>& inputs = definition().inputs;
  for (const FeatureInput& input : inputs) writer.write(input.signal.c_str(), input.signal.size() + 1);
  for (const FeatureInput& input : inputs) writer.write(input.centre);
  for (const FeatureInput& input : inputs) writer.write(input.rate());
  for (const FeatureInput& input : inputs) writer.write(input.gain);
}

void Features::save(const FeatureState& state, Writer& writer) const {
  writer.write(state.book.data(), state.book.size());
  writer.write(state.running);
  writer.write(state.faded.data(), state.faded.size());
  writer.write(reinterpret_cast<const double*>(state.averages.data()), inputs());
}

void Features::load(FeatureState& state, Reader& reader) const {
  reader.read(state.book.data(), state.book.size());
  reader.read(&state.running, 1);
  reader.read(state.faded.data(), state.faded.size());
  reader.read(reinterpret_cast<double*>(state.averages.data()), inputs());
}

}  // namespace ma_core::stream
