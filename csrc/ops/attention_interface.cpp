#include "attention_interface.hpp"

#include <omp.h>

#include <deque>

#include "core/error.hpp"
#include "cuda/memory.hpp"
#include "ma_core.hpp"
#include "ops/attention.hpp"

namespace ma_core {
namespace {

constexpr int kRandomBlocks = 3;

int64_t at_least(int64_t least, const char* name, int64_t value) {
  MA_REQUIRE(value >= least, name, " must be at least ", least, ", not ", value);
  return value;
}

Pattern pattern_of(const AttentionConfig& config) {
  const auto reach = [&] { return at_least(1, "window_size", config.window_size); };
  const auto block = [&] { return at_least(1, "block_size", config.block_size); };
  const auto stride = [&] { return at_least(1, "dilation_stride", config.dilation_stride); };
  const auto longformer = [&] {
    return Pattern::window(reach(), reach()) |
           Pattern::global(at_least(0, "num_global_tokens", config.num_global_tokens));
  };
  switch (config.pattern) {
    case AttentionPattern::FULL:
      return Pattern::dense();
    case AttentionPattern::CAUSAL:
      return Pattern::causal();
    case AttentionPattern::SLIDING_WINDOW:
      return Pattern::window(reach(), reach());
    case AttentionPattern::DILATED:
      return Pattern::dilated(reach(), stride());
    case AttentionPattern::BLOCK_SPARSE:
      return Pattern::near_blocks(block());
    case AttentionPattern::LONGFORMER:
      return longformer();
    case AttentionPattern::FINANCIAL:
      return Pattern::window(at_least(1, "local_window_size", config.local_window_size) - 1) |
             Pattern::clusters(stride(), at_least(0, "dilation_cluster_size", config.dilation_cluster_size),
                               at_least(0, "dilation_num_clusters", config.dilation_num_clusters));
    case AttentionPattern::BIG_BIRD:
      return longformer() | Pattern::random_blocks(block(), kRandomBlocks, 0);
  }
  throw std::invalid_argument(join("pattern ", static_cast<int>(config.pattern), " is no AttentionPattern"));
}

// One forward pass, with what a backward pass needs of it and the workspace of both.
class Call {
 public:
  Call(const Pattern& pattern, const Tensor& query, const Tensor& key, const Tensor& value)
      : pattern_(pattern), query_(query) {
    const auto [batch, queries, heads, dim] = query.shape();
    out_ = allocate({batch, queries, heads, value.shape().head_dim});
    lse_ = allocate({batch, heads, queries, 1});
    inputs_.q = query.view(), inputs_.k = key.view(), inputs_.v = value.view();
    outputs_ = {out_.view(), lse_.view()};
    outputs_.lse.rank = 3;
    execution_.threads = omp_get_max_threads();
    execution_.workspace = [this](size_t bytes) {
      return workspace_.emplace_back(allocate({1, 1, 1, static_cast<int64_t>(bytes + 3) / 4})).data();
    };
    attention_forward(pattern_, inputs_, outputs_, execution_);
  }

  Tensor output() {
    finish();
    return std::move(out_);
  }

  TensorGradients gradients(const Tensor& grad_output, const Tensor& key, const Tensor& value) {
    TensorGradients result{allocate(query_.shape()), allocate(key.shape()), allocate(value.shape())};
    attention_backward(pattern_, inputs_, outputs_, grad_output.view(),
                       {result.query.view(), result.key.view(), result.value.view(), {}, {}}, execution_);
    finish();
    return result;
  }

 private:
  Tensor allocate(const TensorShape& shape) const {
    return Tensor(shape, query_.device(), query_.device_index());
  }

  void finish() const {
    if (query_.device() == Device::CUDA) cuda::synchronize(query_.device_index());
  }

  const Pattern& pattern_;
  const Tensor& query_;
  Tensor out_, lse_;
  std::deque<Tensor> workspace_;
  AttentionInputs inputs_;
  AttentionOutputs outputs_;
  Execution execution_;
};

}  // namespace

Tensor PatternAttention::forward(const Tensor& query, const Tensor& key, const Tensor& value) const {
  return Call(pattern_, query, key, value).output();
}

TensorGradients PatternAttention::backward(const Tensor& grad_output, const Tensor& query, const Tensor& key,
                                           const Tensor& value) const {
  return Call(pattern_, query, key, value).gradients(grad_output, key, value);
}

std::unique_ptr<AttentionBase> create_attention(const AttentionConfig& config) {
  const Pattern pattern = pattern_of(config);
  return std::make_unique<PatternAttention>(config.use_causal_mask ? pattern.without_future() : pattern);
}

Tensor compute_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                         const AttentionConfig& config) {
  return create_attention(config)->forward(query, key, value);
}

Tensor compute_dense_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                               bool use_causal_mask) {
  AttentionConfig config(AttentionPattern::FULL);
  config.use_causal_mask = use_causal_mask;
  return compute_attention(query, key, value, config);
}

Tensor compute_sparse_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                int64_t window_size) {
  AttentionConfig config(AttentionPattern::SLIDING_WINDOW);
  config.window_size = window_size;
  return compute_attention(query, key, value, config);
}

}  // namespace ma_core
