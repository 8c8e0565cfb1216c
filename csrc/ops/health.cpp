#include "ops/health.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"

namespace ma_core {
namespace {

constexpr int64_t kLongRun = 256, kRunWithoutTrades = 1024;
constexpr int64_t kFewestTicks =
    32;  // that are judged, if a price, a size or an own column is in none of them
constexpr int64_t kStretches = 4, kStretch = 2 * kLongRun;
constexpr double kFarSize = 5;

bool same(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

class ColumnCheck {
 public:
  ColumnCheck(const Features& features, const TickColumns& ticks, int64_t least_run)
      : features_(features), ticks_(ticks), least_run_(least_run) {}

  std::vector<InputFault> run() && {
    const FeatureDefinition& definition = features_.definition();
    for (const int side : {0, 1}) check_side(side);
    size_t column = ticks_.values.size() - definition.own.size();
    if (definition.trades) {
      const double* sizes = ticks_.values[column - 2];
      report(column - 2, "missing", "no trade", kRunWithoutTrades,
             [&](int64_t row) { return !(sizes[row] > 0); });
    }
    for (const std::string& own : definition.own) {
      const auto reads_it = [&](const FeatureInput& input) {
        return input.gain != 0 && input.signal == "own:" + own;
      };
      const double* values = ticks_.values[column];
      if (std::any_of(definition.inputs.begin(), definition.inputs.end(), reads_it) && !is_missing(column)) {
        report(column, "stuck", "the same value", kLongRun, [&](int64_t row) {
          return !row || (!std::isnan(values[row]) && values[row] == values[row - 1]);
        });
      }
      ++column;
    }
    return std::move(faults_);
  }

 private:
  // Only the best of the missing levels is named.
  void check_side(int side) {
    const FeatureDefinition& definition = features_.definition();
    const int fields = definition.sizes ? 4 : 2, end = definition.levels * fields;
    if (is_missing(side)) return;
    for (int price = side + fields; price < end && !is_missing(price);) price += fields;
    if (definition.sizes) {
      const double* sizes = ticks_.values[side + 2];
      report(side + 2, "missing", "no size", least_missing(), [&](int64_t row) { return !(sizes[row] > 0); });
    }
    report(side, "stuck", "no change on this side", kLongRun, [&](int64_t row) {
      for (int column = side; row && column < end; column += 2) {
        if (!same(ticks_.values[column][row], ticks_.values[column][row - 1])) return false;
      }
      return true;
    });
  }

  int64_t least_missing() const { return std::clamp(ticks_.rows, kFewestTicks, kLongRun); }

  bool is_missing(size_t column) {
    const double* values = ticks_.values[column];
    return report(column, "missing", "NaN", least_missing(),
                  [&](int64_t row) { return std::isnan(values[row]); });
  }

  template <class Holds>
  bool report(size_t column, const char* problem, const char* what, int64_t least, Holds holds) {
    int64_t start = ticks_.rows;
    while (start && holds(start - 1)) --start;
    const int64_t run = ticks_.rows - start;
    if (run < std::max(least, least_run_)) return false;
    for (int64_t row = 0, earlier = 0; row < start; ++row) {
      earlier = holds(row) ? earlier + 1 : 0;
      if (kUnusual * earlier >= run) return false;
    }
    faults_.push_back({features_.columns()[column], problem, join(what, " in the last ", run, " ticks")});
    return true;
  }

  const Features& features_;
  const TickColumns& ticks_;
  const int64_t least_run_;
  std::vector<InputFault> faults_;
};

// The mean size of each input over the last ticks, in units of its root mean square in training.
std::vector<double> input_sizes(const Features& features, FeatureState& state, const TickColumns& ticks) {
  const size_t count = features.inputs();
  const int64_t judged = std::min(ticks.rows, kLongRun);
  std::vector<float> inputs(ticks.rows * count);
  std::vector<double> units(ticks.rows), sizes(count);
  features.advance(state, ticks, inputs.data(), count, units.data(), 1);
  for (int64_t row = ticks.rows - judged; row < ticks.rows; ++row) {
    // An input is z / (1 + z²)^¼, whose square is |z| where that is large.
    for (size_t n = 0; n < count; ++n) sizes[n] += std::pow(inputs[row * count + n], 2) / judged;
  }
  return sizes;
}

void add_far(const Features& features, const std::vector<double>& sizes, std::vector<InputFault>& faults) {
  for (size_t n = 0; n < sizes.size(); ++n) {
    if (sizes[n] <= kFarSize) continue;
    const std::string name = features.definition().inputs[n].name();
    const bool clipped = sizes[n] > 0.9 * features.definition().clip;
    faults.push_back({name.rfind("own:", 0) ? name : name.substr(4), "far",
                      join(clipped ? "at least " : "", std::lround(sizes[n]),
                           " times as far from its centre as in training")});
  }
}

}  // namespace

std::vector<InputFault> latest_faults(const Features& features, FeatureState state,
                                      const TickColumns& ticks) {
  std::vector<InputFault> faults = ColumnCheck(features, ticks, 0).run();
  if (ticks.rows >= kFewestTicks) add_far(features, input_sizes(features, state, ticks), faults);
  return faults;
}

std::vector<InputFault> table_faults(const Features& features, const TickColumns& ticks) {
  MA_REQUIRE(ticks.values.size() == features.columns().size(), "the features read ",
             features.columns().size(), " columns; got ", ticks.values.size());
  std::vector<InputFault> faults = ColumnCheck(features, ticks, ticks.rows / 2).run();
  if (ticks.rows < kFewestTicks) return faults;
  const int64_t stretches = std::clamp<int64_t>(ticks.rows / kStretch, 1, kStretches);
  std::vector<std::vector<double>> sizes(features.inputs());
  FeatureState state;
  for (int64_t n = 1; n <= stretches; ++n) {
    const int64_t end = ticks.rows * n / stretches, start = std::max<int64_t>(end - kStretch, 0);
    TickColumns some{end - start, ticks.times + start, ticks.sessions + start, ticks.values, false, 0};
    for (const double*& column : some.values) column += start;
    features.reset(state);
    auto of_input = sizes.begin();
    for (const double size : input_sizes(features, state, some)) (of_input++)->push_back(size);
  }
  std::vector<double> medians;
  for (std::vector<double>& of_input : sizes) {
    std::sort(of_input.begin(), of_input.end());
    medians.push_back(of_input[(of_input.size() - 1) / 2]);
  }
  add_far(features, medians, faults);
  return faults;
}

}  // namespace ma_core
