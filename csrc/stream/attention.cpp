// Attention as a mixer: each head keeps its keys and its values in two lanes of the history.
#include <algorithm>
#include <cmath>

#include "stream/layer.hpp"

namespace ma_core::stream {
namespace {

class Attention final : public Branch {
 public:
  Attention(Builder& builder, const std::string& block) : width_(builder.width) {
    const int heads = static_cast<int>(builder.config["heads"].integer(1, 256));
    MA_REQUIRE(width_ % heads == 0, "width (", width_, ") must be a multiple of heads (", heads, ")");
    dim_ = width_ / heads;
    scale_ = kLog2e / std::sqrt(static_cast<float>(dim_));
    qkv_ = make_linear(builder, block + ".attention.qkv", width_, 3 * width_);
    out_ = make_linear(builder, block + ".attention.out", width_, width_);

    HistoryPlan& history = builder.plan.history;
    history.sight = Sight::parse(builder.config["pattern"]);
    history.needs_ages = builder.config["decay"].flag();
    for (const float slope : builder.bundle.take_floats(block + ".slopes", {heads}))
      heads_.push_back({history.add_lane(dim_), history.add_lane(dim_), slope * kLog2e, 0});
    if (history.needs_ages) {
      const std::vector<float> log_decay = builder.bundle.take_floats(block + ".log_decay", {heads});
      for (int h = 0; h < heads; ++h) heads_[h].decay = std::exp(log_decay[h]) * kLog2e;
    }
    projected_ = builder.scratch(3 * width_);
    query_ = builder.scratch(dim_);
    mixed_ = builder.scratch(width_ + cpu::kPad);  // a head's padding runs into the next one's place
  }

  void apply(const Step& step, const float* x, float* y) const override {
    History& history = step.history;
    float *projected = step[projected_], *query = step[query_], *mixed = step[mixed_];
    qkv_->apply(step, x, projected);
    for (const Head& head : heads_) {
      for (int d = 0; d < dim_; ++d) query[d] = projected[d] * scale_;
      std::copy_n(projected + width_, dim_, history.row(head.keys));
      std::copy_n(projected + 2 * width_, dim_, history.row(head.values));
      step.kernels.attend(
          {padded(dim_), query, history.rows(head.keys), history.rows(head.values), head.slope, head.decay},
          history.visible(), history.scores(), mixed);
      projected += dim_, mixed += dim_;
    }
    out_->apply(step, step[mixed_], y);
  }

 private:
  struct Head {
    Lane keys, values;
    float slope, decay;
  };

  int width_, dim_;
  float scale_;
  std::unique_ptr<Linear> qkv_, out_;
  std::vector<Head> heads_;
  Scratch projected_, query_, mixed_;
};

}  // namespace

std::unique_ptr<Branch> make_attention(Builder& builder, const std::string& block) {
  return std::make_unique<Attention>(builder, block);
}

}  // namespace ma_core::stream
