#include <algorithm>
#include <iomanip>

#include "core/error.hpp"
#include "ma_core.hpp"

namespace ma_core {

int64_t SparseTensor::nnz() const {
  int64_t pairs = 0;
  for (const auto& [begin, end] : rows) pairs += end - begin;
  return pairs;
}

SparseTensor create_sliding_window_pattern(int64_t seq_len, int64_t window_size) {
  MA_REQUIRE(seq_len >= 0 && seq_len <= kMaxSequence, "seq_len must be from 0 to ", kMaxSequence, ", not ",
             seq_len);
  MA_REQUIRE(window_size >= 1, "window_size must be at least 1, not ", window_size);
  SparseTensor pattern{{1, seq_len, 1, seq_len}, Device::CPU, {}};
  pattern.rows.reserve(seq_len);
  for (int64_t i = 0; i < seq_len; ++i)
    pattern.rows.emplace_back(i - std::min(window_size, i), i + 1 + std::min(window_size, seq_len - 1 - i));
  return pattern;
}

std::string get_pattern_statistics(const SparseTensor& pattern) {
  const int64_t queries = pattern.shape.sequence_length, keys = pattern.shape.head_dim, pairs = pattern.nnz();
  int64_t fewest = keys, most = 0;
  for (const auto& [begin, end] : pattern.rows) {
    fewest = std::min(fewest, end - begin);
    most = std::max(most, end - begin);
  }
  const double mean = pairs ? static_cast<double>(pairs) / queries : 0,
               density = pairs ? 100 * mean / keys : 0;
  return join(std::setprecision(4), "Shape: ", queries, " x ", keys, "\nNon-zero elements: ", pairs,
              "\nDensity: ", density, "%\nSparsity: ", 100 - density, "%\nKeys per query: ", fewest, " to ",
              most, ", mean ", mean);
}

}  // namespace ma_core
