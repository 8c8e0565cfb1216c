// Attention as a mixer: each head keeps its keys and its values in two lanes of the history.
#include <algorithm>
#include <cmath>

#include "stream/layer.hpp"

namespace ma_core::stream {
namespace {

constexpr size_t kMostShapes = 256;

Pattern union_of(const Setting& pattern) {
  const std::string& kind = pattern["kind"].text();
  const auto field = [&](const char* name, int64_t least = 0) {
    return std::min(pattern[name].integer(least), kFar);
  };
  const auto longformer = [&] {
    return Pattern::window(field("window"), field("window")) | Pattern::global(field("global_tokens"));
  };
  const auto clusters = [&](const char* count) {
    return Pattern::clusters(field("stride", 1), field("cluster"), field(count));
  };
  const auto random_blocks = [&](const char* count) {
    return Pattern::random_blocks(field("block", 1), field(count), pattern["seed"].integer(0));
  };
  if (kind == "PastOnly") return union_of(pattern["pattern"]).without_future();
  if (kind == "Dense") return Pattern::dense();
  if (kind == "Causal") return Pattern::causal();
  if (kind == "Window") return Pattern::window(field("before"), field("after"));
  if (kind == "Dilated") return Pattern::dilated(field("before"), field("stride", 1));
  if (kind == "TimeWindow") return Pattern::time_window(pattern["span"].integer(0));
  if (kind == "Global") return Pattern::global(field("count"));
  if (kind == "Clusters") return clusters("count");
  if (kind == "RandomBlocks") return random_blocks("count");
  if (kind == "Financial") return Pattern::window(field("local", 1) - 1) | clusters("clusters");
  if (kind == "Longformer") return longformer();
  if (kind == "BigBird") return longformer() | random_blocks("random_blocks");
  if (kind == "BlockSparse") {
    MA_REQUIRE(!pattern.has("layout"), pattern.path, " has a layout for one length");
    return Pattern::near_blocks(field("block", 1));
  }
  MA_REQUIRE(kind == "AnyOf", pattern.path, " is of the unknown kind ", printable(kind));
  Pattern all;
  for (const Setting& part : pattern["parts"].items(kMostShapes)) {
    all = all | union_of(part);
    const Pattern::Shapes& shapes = all.shapes();
    MA_REQUIRE(shapes.bands.size() + shapes.random_blocks.size() + shapes.near_blocks.size() <= kMostShapes,
               "the pattern has more than ", kMostShapes, " parts");
  }
  return all;
}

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
    history.pattern = parse_pattern(builder.config["pattern"]);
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

Pattern parse_pattern(const Setting& description) {
  Pattern pattern = union_of(description);
  MA_REQUIRE(pattern.is_causal(), description.path, " sees the future");
  return pattern;
}

std::unique_ptr<Branch> make_attention(Builder& builder, const std::string& block) {
  return std::make_unique<Attention>(builder, block);
}

}  // namespace ma_core::stream
