// The routed feed-forward layer: of its experts, a tick reads only those that it is sent to.
#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "stream/layer.hpp"

namespace ma_core::stream {
namespace {

using Linears = std::vector<std::unique_ptr<Linear>>;

Linears make_linears(Builder& builder, const std::string& name, int inputs, int outputs, int experts) {
  if (is_int4(builder, name)) return make_int4_linears(builder, name, inputs, outputs, experts);
  Linears layers;
  for (int expert = 0; expert < experts; ++expert)
    layers.push_back(make_linear(builder, join(name, ".", expert), inputs, outputs));
  return layers;
}

class Experts final : public Branch {
 public:
  Experts(Builder& builder, const std::string& name, int hidden)
      : width_(builder.width),
        experts_(static_cast<int>(builder.config["experts"].integer(2, 256))),
        top_k_(static_cast<int>(builder.config["top_k"].integer(1, experts_))),
        router_(make_exact_linear(builder, name + ".router", width_, experts_, true)),
        up_(make_linears(builder, name + ".up", width_, hidden, experts_)),
        down_(make_linears(builder, name + ".down", hidden, width_, experts_)),
        scores_(builder.scratch(experts_)),
        hidden_(builder.scratch(hidden)),
        part_(builder.scratch(width_)) {}

  void apply(const Step& step, const float* x, float* y) const override {
    float *scores = step[scores_], *part = step[part_];
    router_->apply(step, x, scores);
    const float highest = *std::max_element(scores, scores + experts_);
    float total = 0;
    for (int expert = 0; expert < experts_; ++expert) total += std::exp(scores[expert] - highest);
    std::fill_n(y, padded(width_), 0.f);
    for (int n = 0; n < top_k_; ++n) {
      const int expert = std::max_element(scores, scores + experts_) - scores;
      const float share = std::exp(scores[expert] - highest) / total;
      scores[expert] = -INFINITY;
      up_[expert]->apply(step, x, step[hidden_]);
      down_[expert]->apply_rectified(step, step[hidden_], part);
      for (int d = 0; d < width_; ++d) y[d] += share * part[d];
    }
  }

 private:
  int width_, experts_, top_k_;
  std::unique_ptr<Linear> router_;
  Linears up_, down_;
  Scratch scores_, hidden_, part_;
};

}  // namespace

std::unique_ptr<Branch> make_experts(Builder& builder, const std::string& name, int hidden) {
  return std::make_unique<Experts>(builder, name, hidden);
}

}  // namespace ma_core::stream
