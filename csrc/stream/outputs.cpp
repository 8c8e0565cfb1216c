#include "stream/outputs.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/error.hpp"

namespace ma_core::stream {
namespace {

constexpr size_t kMostOutputs = 1 << 14;

void scaled(const Outputs::Horizon& horizon, double* forecast) {
  for (int n = 0; n < horizon.count; ++n) forecast[n] = horizon.outputs[n] * horizon.scale * horizon.unit;
}

void positive(const Outputs::Horizon& horizon, double* forecast) {
  for (int n = 0; n < horizon.count; ++n)
    forecast[n] = std::max(horizon.outputs[n], 0.f) * horizon.scale * horizon.unit;
}

void plain(const Outputs::Horizon& horizon, double* forecast) {
  scaled({horizon.outputs, horizon.count, horizon.scale, std::isnan(horizon.unit) ? horizon.unit : 1},
         forecast);
}

void softmax(const Outputs::Horizon& horizon, double* forecast) {
  const double highest = *std::max_element(horizon.outputs, horizon.outputs + horizon.count);
  double total = std::isnan(horizon.unit) ? horizon.unit : 0;
  for (int n = 0; n < horizon.count; ++n) total += forecast[n] = std::exp(horizon.outputs[n] - highest);
  for (int n = 0; n < horizon.count; ++n) forecast[n] /= total;
}

// By the `link` of a target.
Outputs::Link find_link(const std::string& name) {
  const std::map<std::string, Outputs::Link> links = {
      {"scaled", scaled}, {"positive", positive}, {"plain", plain}, {"softmax", softmax}};
  MA_REQUIRE(links.count(name), "its outputs need the link ", printable(name), ", which the stream lacks");
  return links.at(name);
}

std::vector<std::string> names_of_version_1(const Setting& description, bool classes) {
  std::vector<std::string> names;
  for (const Setting& horizon : description["horizons"].items(kMostOutputs)) {
    const bool in_time = std::holds_alternative<std::string>(horizon.value);
    const std::string name = "h" + (in_time ? horizon.text() : std::to_string(horizon.integer(1)));
    if (classes) {
      names.insert(names.end(), {name + "_down", name + "_flat", name + "_up"});
    } else {
      names.push_back(name);
    }
  }
  return names;
}

}  // namespace

Outputs::Outputs(const Setting& description) {
  if (description.has("outputs")) {
    MA_REQUIRE(description.has("link"),
               "its labels leak, as deeplob and tlob do, and are only for comparison");
    MA_REQUIRE(!description.has("network"), "it has a network of your own, which only predict can run");
    quantiles_ = description.has("quantiles") && !description["quantiles"].items(kMostOutputs).empty();
    link_ = find_link(description["link"].text());
    for (const Setting& name : description["outputs"].items(kMostOutputs)) names_.push_back(name.text());
  } else {
    const std::string& labels = description["labels"].text();
    MA_REQUIRE(labels == "change" || labels == "classes",
               "labels must be change or classes; deeplob and tlob leak, and are only for comparison");
    link_ = labels == "change" ? scaled : softmax;
    names_ = names_of_version_1(description, labels == "classes");
  }
  for (const Setting& scale : description["scales"].items(kMostOutputs)) scales_.push_back(scale.number());
  MA_REQUIRE(!names_.empty() && !scales_.empty() && names_.size() % scales_.size() == 0 &&
                 scales_.size() == description["horizons"].items(kMostOutputs).size(),
             "it needs a horizon, and one scale for each");
}

void Outputs::decode(const float* outputs, double unit, double* forecast) const {
  const int count = static_cast<int>(names_.size() / scales_.size());
  for (const double scale : scales_) {
    link_({outputs, count, scale, unit}, forecast);
    const auto is_nan = [](double value) { return std::isnan(value); };
    if (quantiles_ && std::none_of(forecast, forecast + count, is_nan))
      std::sort(forecast + 1, forecast + count);
    outputs += count, forecast += count;
  }
}

}  // namespace ma_core::stream
