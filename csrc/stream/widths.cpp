#include "stream/widths.hpp"

#include <cmath>

#include "core/error.hpp"

namespace ma_core::stream {
namespace {

constexpr double kRate = 2. / 1025, kStart = 0.2, kFloor = 1e-3;
constexpr int64_t kSettlingTicks = 3072;  // six time constants

}  // namespace

Widths::Widths(Builder& builder, int inputs, int outputs) {
  if (!builder.bundle.tensors.count("widths.table")) return;
  const int horizons = static_cast<int>(builder.bundle.description["horizons"].items(outputs).size());
  table_ = builder.bundle.take_floats("widths.table", {horizons, 3});
  columns_ = outputs / horizons;
  for (size_t n = 0; n < table_.size(); n += 3) {
    MA_REQUIRE(columns_ > 1 && table_[n] >= 0 && table_[n] < inputs && table_[n + 1] > 0 && table_[n + 2] > 0,
               "the widths of its quantiles do not fit it");
  }
  averages_ = builder.carried(2 * horizons);
  builder.plan.settling_ticks += kSettlingTicks;
}

void Widths::apply(const Step& step, const float* inputs, float* outputs) const {
  float* averages = step[averages_];
  for (size_t n = 0; n < table_.size(); n += 3, outputs += columns_) {
    const double fourth = std::pow(inputs[static_cast<int>(table_[n])], 4), usual = table_[n + 2];
    const auto average = [&](double size) {
      *averages += static_cast<float>(kRate * (size + (kFloor - kStart) * usual - *averages));
      return *averages++ + kStart * usual;
    };
    double width = 0;
    for (int column = 1; column < columns_; ++column) width += std::abs(outputs[column] - outputs[0]);
    const double swing = average(table_[n + 1] * std::sqrt((fourth + std::sqrt(fourth * (fourth + 4))) / 2));
    const float ratio = static_cast<float>(swing / average(width / (columns_ - 1)));
    for (int column = 1; column < columns_; ++column)
      outputs[column] = outputs[0] + (outputs[column] - outputs[0]) * ratio;
  }
}

}  // namespace ma_core::stream
