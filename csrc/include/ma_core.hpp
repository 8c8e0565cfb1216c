// The public C++ interface of the engine. Link against the CMake target `ma_engine`.
//
//   const ma_core::Tensor x = ma_core::create_random_tensor({1, 4096, 4, 32});
//   const ma_core::Tensor y = ma_core::compute_sparse_attention(x, x, x, 64);
//
// For tensors of your own, other dtypes, times, segments or a CUDA stream, call ops/attention.hpp, which this
// is a thin layer on.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "attention_interface.hpp"
#include "ma_tensor.hpp"

namespace ma_core {

Tensor compute_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                         const AttentionConfig& config);

Tensor compute_dense_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                               bool use_causal_mask = false);

// Query i sees key j when |i - j| <= window_size.
Tensor compute_sparse_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                int64_t window_size = 64);

// The visible pairs of a pattern, for looking at. Attention itself needs no such table.
struct SparseTensor {
  TensorShape shape;  // [1, queries, 1, keys]
  Device device = Device::CPU;
  std::vector<std::pair<int64_t, int64_t>> rows;  // for each query, its first key and one past its last

  int64_t nnz() const;
  bool empty() const { return nnz() == 0; }
};

SparseTensor create_sliding_window_pattern(int64_t seq_len, int64_t window_size);

// A few lines of text: the size, the visible pairs, their density, and the keys for each query.
std::string get_pattern_statistics(const SparseTensor& pattern);

}  // namespace ma_core
