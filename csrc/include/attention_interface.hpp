// Attention as an object: a configuration, the base class that the factory returns, and the factory.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "core/pattern.hpp"
#include "ma_tensor.hpp"

namespace ma_core {

// Query i sees key j when:
enum class AttentionPattern {
  FULL,            // always
  CAUSAL,          // j <= i
  SLIDING_WINDOW,  // |i - j| <= window_size
  DILATED,         // j = i - m * dilation_stride, for m = 0..window_size
  BLOCK_SPARSE,    // their blocks of block_size differ by at most one
  LONGFORMER,      // SLIDING_WINDOW, or i or j is among the first num_global_tokens
  FINANCIAL,       // i - local_window_size < j <= i, or j is among the dilation_cluster_size keys that end
                   // at i - c * dilation_stride, for c = 1..dilation_num_clusters
  BIG_BIRD,        // LONGFORMER, or j is in one of three earlier blocks, drawn at random for i's block
};

struct AttentionConfig {
  AttentionPattern pattern;
  int64_t window_size = 64;
  int64_t block_size = 64;
  int64_t num_global_tokens = 2;
  bool use_causal_mask = false;  // removes j > i from any pattern
  int64_t local_window_size = 512;
  int64_t dilation_stride = 1000;
  int64_t dilation_cluster_size = 8;
  int64_t dilation_num_clusters = 10;

  explicit AttentionConfig(AttentionPattern kind = AttentionPattern::FULL) : pattern(kind) {}
};

struct TensorGradients {
  Tensor query, key, value;
};

// Derive from this for a new kind of attention. Calls keep no state, so threads may share one object.
//
// `key` and `value` may have fewer heads than `query`, another length (the two are aligned at the end), and
// `value` another dim. A wrong argument throws std::invalid_argument. Results are complete on return.
class AttentionBase {
 public:
  virtual ~AttentionBase() = default;
  virtual Tensor forward(const Tensor& query, const Tensor& key, const Tensor& value) const = 0;
  virtual TensorGradients backward(const Tensor& grad_output, const Tensor& query, const Tensor& key,
                                   const Tensor& value) const = 0;
};

// The engine's kernels over any Pattern, with OpenMP's default number of threads.
class PatternAttention : public AttentionBase {
 public:
  explicit PatternAttention(Pattern pattern) : pattern_(std::move(pattern)) {}

  Tensor forward(const Tensor& query, const Tensor& key, const Tensor& value) const override;
  // Runs the forward pass again, then the backward pass.
  TensorGradients backward(const Tensor& grad_output, const Tensor& query, const Tensor& key,
                           const Tensor& value) const override;

 private:
  Pattern pattern_;
};

// Throws std::invalid_argument, naming the field, if one that the pattern uses is out of range.
std::unique_ptr<AttentionBase> create_attention(const AttentionConfig& config);

}  // namespace ma_core
