// The feed-forward layer: two linear layers around a ReLU.
#include "stream/layer.hpp"

namespace ma_core::stream {
namespace {

class FeedForward final : public Branch {
 public:
  FeedForward(Builder& builder, const std::string& name, int hidden)
      : up_(make_linear(builder, name + ".0", builder.width, hidden)),
        down_(make_linear(builder, name + ".2", hidden, builder.width)),
        hidden_(builder.scratch(hidden)) {}

  void apply(const Step& step, const float* x, float* y) const override {
    up_->apply(step, x, step[hidden_]);
    down_->apply_rectified(step, step[hidden_], y);
  }

 private:
  std::unique_ptr<Linear> up_, down_;
  Scratch hidden_;
};

}  // namespace

std::unique_ptr<Branch> make_feed_forward(Builder& builder, const std::string& block) {
  const int hidden = builder.width * static_cast<int>(builder.config["ff_mult"].integer(1, 16));
  if (builder.config.has("experts") && builder.config["experts"].integer(1) > 1)
    return make_experts(builder, block + ".feed_forward", hidden);
  return std::make_unique<FeedForward>(builder, block + ".feed_forward", hidden);
}

}  // namespace ma_core::stream
