#include "stream/features.hpp"

#include <algorithm>
#include <cmath>

namespace ma_core::stream {
namespace {

constexpr size_t kMostInputs = 1 << 16, kMostSymbols = 1 << 20;

bool is_code(const Setting& input) { return input["signal"].text().rfind("symbol:", 0) == 0; }

FeatureDefinition parse(const Setting& stored) {
  FeatureDefinition definition;
  definition.levels = static_cast<int>(stored["levels"].integer(1, cpu::kMostLevels));
  definition.sizes = stored["sizes"].flag(), definition.trades = stored["trades"].flag();
  definition.unit_span = stored["unit_span"].integer(1), definition.clip = stored["clip"].number();
  for (const Setting& own : stored["own"].items(kMostInputs)) definition.own.push_back(own.text());
  for (const Setting& input : stored["inputs"].items(kMostInputs)) {
    if (is_code(input)) {
      definition.inputs.push_back({"return", 1, 0, 0});  // zeros, until name_symbol
      continue;
    }
    definition.inputs.push_back(
        {input["signal"].text(), input["span"].integer(1), input["centre"].number(), input["gain"].number()});
  }
  return definition;
}

// In the order of FeatureState::faded.
std::vector<std::string> faded_signals(const FeatureDefinition& definition) {
  std::vector<std::string> names;
  for (const FeatureInput& input : definition.inputs) {
    if (input.signal.rfind("recent_", 0) == 0 && !std::count(names.begin(), names.end(), input.signal))
      names.push_back(input.signal);
  }
  return names;
}

}  // namespace

Features::Features(const Setting& definition) : ma_core::Features(parse(definition)) {
  std::vector<double> gains;
  for (const Setting& input : definition["inputs"].items(kMostInputs)) {
    MA_REQUIRE(is_code(input) || gains.empty(), input.path, " stands after the symbol's code");
    if (is_code(input)) gains.push_back(input["gain"].number());
  }
  code_length_ = gains.size();
  if (!definition.has("symbols")) return;
  for (const Setting& symbol : definition["symbols"].items(kMostSymbols)) {
    const std::vector<Setting>& code = symbol["code"].items(code_length_);
    MA_REQUIRE(code.size() == code_length_ && (symbols_.empty() || symbols_.back() < symbol["name"].text()),
               symbol.path, " is out of order, or its code is too short");
    symbols_.push_back(symbol["name"].text()), scales_.push_back(symbol["scale"].number());
    least_units_.push_back(symbol["least"].number()), most_units_.push_back(symbol["most"].number());
    for (size_t n = 0; n < code_length_; ++n)
      codes_.push_back(static_cast<float>(code[n].number() * gains[n]));
  }
}

int Features::find_symbol(std::string_view name) const {
  const auto found = std::lower_bound(symbols_.begin(), symbols_.end(), name);
  return found != symbols_.end() && *found == name ? static_cast<int>(found - symbols_.begin()) : -1;
}

double Features::name_symbol(int symbol, float* inputs, double unit) const {
  if (symbol < 0) return unit;
  std::copy_n(codes_.data() + symbol * code_length_, code_length_, inputs + this->inputs() - code_length_);
  return unit > 0 ? std::min(std::max(unit, least_units_[symbol]), most_units_[symbol]) * scales_[symbol]
                  : unit;
}

void Features::identify(Writer& writer) const {
  const std::vector<FeatureInput>& inputs = definition().inputs;
  for (const FeatureInput& input : inputs) writer.write(input.signal.c_str(), input.signal.size() + 1);
  for (const FeatureInput& input : inputs) writer.write(input.centre);
  for (const FeatureInput& input : inputs) writer.write(input.rate());
  for (const FeatureInput& input : inputs) writer.write(input.gain);
  for (const std::string& name : symbols_) writer.write_text(name);
  writer.write(scales_.data(), scales_.size());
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

void Features::require_columns_of(const Features& other) const {
  const auto [mine, theirs] =
      std::mismatch(columns().begin(), columns().end(), other.columns().begin(), other.columns().end());
  MA_REQUIRE(columns() == other.columns(), "the new model must read the same columns, but it reads ",
             mine == columns().end() ? "nothing" : printable(*mine), " where the old one reads ",
             theirs == other.columns().end() ? "nothing" : printable(*theirs));
}

bool Features::adopt(FeatureState& state, const Features& other, const FeatureState& theirs,
                     int64_t ticks) const {
  reset(state);
  state.book = theirs.book, state.running = theirs.running;
  bool whole = definition().unit_span == other.definition().unit_span;

  const std::vector<std::string> sums = faded_signals(definition()),
                                 known = faded_signals(other.definition());
  for (size_t n = 0; n < sums.size(); ++n) {
    const size_t place = std::find(known.begin(), known.end(), sums[n]) - known.begin();
    if (place < known.size()) state.faded[n] = theirs.faded[place];
    whole &= place < known.size();
  }

  // An average is of signal - centre, and starts at zero: a new centre moves it by the weight that it has so
  // far.
  const std::vector<FeatureInput>& before = other.definition().inputs;
  auto* averages = reinterpret_cast<double*>(state.averages.data());
  for (const FeatureInput& input : definition().inputs) {
    const auto same = std::find_if(before.begin(), before.end(), [&](const FeatureInput& old) {
      return old.span == input.span && old.signal == input.signal;
    });
    if (same != before.end()) {
      *averages =
          reinterpret_cast<const double*>(theirs.averages.data())[same - before.begin()] +
          (same->centre - input.centre) * (1 - std::pow(1 - input.rate(), static_cast<double>(ticks)));
    }
    whole &= same != before.end() || input.span == 1;
    ++averages;
  }
  return whole;
}

}  // namespace ma_core::stream
