#include "stream/network.hpp"

#include <algorithm>

namespace ma_core::stream {
namespace {

// As `layer_mixers` in ma_transformer/model/config.py.
std::string mixer_name(const Setting& config, int layer, int layers) {
  if (!config.has("mixer")) return "attention";
  if (std::holds_alternative<Setting::List>(config["mixer"].value)) {
    MA_REQUIRE(config["mixer"].children.size() == size_t(layers),
               "config.mixer must name one for each layer");
    return config["mixer"].children[layer].text();
  }
  const std::string& name = config["mixer"].text();
  return name != "hybrid" ? name : layer < layers / 2 ? "linoss" : "attention";
}

std::unique_ptr<Branch> make_mixer(Builder& builder, const std::string& name, const std::string& block) {
  for (const MixerKind& kind : kMixers) {
    if (kind.name == name) return kind.make(builder, block);
  }
  throw std::invalid_argument(join("config.mixer names ", printable(name), ", which the stream lacks"));
}

}  // namespace

Network::Network(Builder& builder, int inputs, int outputs)
    : width_(builder.width),
      inputs_(inputs),
      outputs_(outputs),
      layers_(static_cast<int>(builder.config["layers"].integer(1, 128))),
      widths_(builder, inputs, outputs) {
  embed_ = make_linear(builder, "embed", inputs, width_);
  residual_ = make_residual(builder);
  for (int layer = 0; layer < layers_; ++layer) {
    const std::string block = join("blocks.", layer);
    residual_->connect(builder, block + ".connections.0");
    const std::string mixer = mixer_name(builder.config, layer, layers_);
    attention_layers_ += mixer == "attention";
    branches_.push_back(make_mixer(builder, mixer, block));
    residual_->connect(builder, block + ".connections.1");
    branches_.push_back(make_feed_forward(builder, block));
  }
  head_ = make_exact_linear(builder, "head", width_, outputs, true);

  const Setting& taps = builder.bundle.description["taps"];
  HistoryPlan& history = builder.plan.history;
  for (const Setting& lag : taps["lags"].items(256)) {
    tap_lags_.push_back(std::min(lag.integer(1), kFar));
    history.longest_lag = std::max(history.longest_lag, tap_lags_.back());
  }
  for (const Setting& input : taps["inputs"].items(inputs))
    tapped_.push_back(static_cast<int>(input.integer(0, inputs - 1)));
  if (!tap_lags_.empty()) taps_ = history.add_lane(tapped_.size());
  const int regressors = inputs + static_cast<int>(tap_lags_.size() * tapped_.size());
  linear_path_ = make_exact_linear(builder, "linear", regressors, outputs, false);

  regressors_ = builder.scratch(regressors);
  for (Scratch* place : {&normalized_, &change_}) *place = builder.scratch(width_);
  for (Scratch* place : {&from_head_, &from_path_}) *place = builder.scratch(outputs);
}

// Remembers the tapped inputs, and puts their earlier values after the inputs.
void Network::add_taps(const Step& step) const {
  float *x = step[regressors_], *newest = step.history.row(taps_);
  for (const int input : tapped_) *newest++ = x[input];
  x += inputs_;
  for (const int64_t lag : tap_lags_) {
    x = lag < step.history.ticks() ? std::copy_n(step.history.row(taps_, lag), tapped_.size(), x)
                                   : std::fill_n(x, tapped_.size(), 0.f);
  }
}

const float* Network::apply(const Step& step) const {
  const cpu::StreamKernels& kernels = step.kernels;
  float *normalized = step[normalized_], *change = step[change_];
  if (!tap_lags_.empty()) add_taps(step);
  residual_->start(step, *embed_, step[regressors_]);
  for (size_t n = 0; n < branches_.size(); ++n) {
    kernels.normalize(residual_->read(step, n), width_, normalized);
    branches_[n]->apply(step, normalized, change);
    residual_->write(step, change);
  }
  kernels.normalize(residual_->finish(step), width_, normalized);
  head_->apply(step, normalized, step[from_head_]);
  linear_path_->apply(step, step[regressors_], step[from_path_]);
  kernels.add(step[from_path_], outputs_, step[from_head_]);
  widths_.apply(step, step[regressors_], step[from_head_]);
  return step[from_head_];
}

}  // namespace ma_core::stream
