// Oscillators as a mixer, as ma_transformer/model/mixers.py defines them. All that they remember is
// carried from tick to tick. Every mode is damped, so rounding fades and float32 does not drift.
#include <algorithm>
#include <cmath>

#include "core/oscillator.hpp"
#include "stream/layer.hpp"

namespace ma_core::stream {
namespace {

constexpr double kLongestMemory = 512, kPi = 3.141592653589793;
constexpr double kSettled = 5;  // time constants, after which less than 1% of a session's start is left

class OscillatorMixer final : public Branch {
 public:
  OscillatorMixer(Builder& builder, const std::string& name) : lanes_((builder.width + 1) / 2 * 2) {
    const std::vector<float> log_rates = builder.bundle.take_floats(name + ".log_rate", {lanes_ / 2});
    const std::vector<float> logit_angles = builder.bundle.take_floats(name + ".logit_angle", {lanes_ / 2});
    drive_ = make_linear(builder, name + ".drive", builder.width, lanes_);
    for (float** values : {&keep_, &spring_, &gain_}) *values = builder.weights.allocate<float>(lanes_);
    out_ = make_linear(builder, name + ".out", lanes_, builder.width);

    double slowest = INFINITY;
    for (int lane = 0; lane < lanes_; ++lane) {
      const double rate = 1 / kLongestMemory + std::exp(std::min<double>(log_rates[lane / 2], 1));
      const double half_angle = kPi / 2 / (1 + std::exp(-double{logit_angles[lane / 2]}));
      const auto stiffness = [&](double part) {
        return std::pow(std::expm1(rate), 2) + 4 * std::exp(rate) * part * part;
      };
      const double damping = std::expm1(2 * rate), near = stiffness(std::sin(half_angle)),
                   far = stiffness(std::cos(half_angle));
      const Filter filter = filter_of(Variant::Imex1, {near, damping, 1});
      keep_[lane] = filter.keep, spring_[lane] = filter.spring;
      gain_[lane] = filter.gain * std::sqrt(damping * near * far / (2 + damping));
      slowest = std::min(slowest, rate);
    }
    builder.plan.settling_ticks += std::ceil(kSettled / slowest);
    pushes_ = builder.scratch(lanes_);
    w_ = builder.carried(lanes_), x_ = builder.carried(lanes_);
  }

  void apply(const Step& step, const float* input, float* output) const override {
    float *pushes = step[pushes_], *w = step[w_], *x = step[x_];
    drive_->apply(step, input, pushes);
#pragma omp simd
    for (int lane = 0; lane < lanes_; ++lane) {
      w[lane] = keep_[lane] * w[lane] - spring_[lane] * x[lane] + gain_[lane] * pushes[lane];
      x[lane] += w[lane];
    }
    out_->apply(step, x, output);
  }

 private:
  int lanes_;
  std::unique_ptr<Linear> drive_, out_;
  float *keep_, *spring_, *gain_;
  Scratch pushes_;
  Carried w_, x_;
};

}  // namespace

std::unique_ptr<Branch> make_oscillators(Builder& builder, const std::string& block) {
  return std::make_unique<OscillatorMixer>(builder, block + ".oscillators");
}

}  // namespace ma_core::stream
