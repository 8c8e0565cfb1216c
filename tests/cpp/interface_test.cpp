// The public interface, as a program that includes only ma_core.hpp uses it.
#include <gtest/gtest.h>

#include <limits>
#include <numeric>

#include "ma_core.hpp"
#include "plain_attention.hpp"

namespace ma_core {
namespace {

plain::Values values_of(const Tensor& tensor) { return {tensor.data(), tensor.data() + tensor.size()}; }

void expect_near(const Tensor& actual, const plain::Values& expected) {
  ASSERT_EQ(actual.size(), static_cast<int64_t>(expected.size()));
  for (size_t n = 0; n < expected.size(); ++n) ASSERT_NEAR(actual.data()[n], expected[n], 2e-5) << "at " << n;
}

Tensor ramp(int seq) {
  Tensor tensor({1, seq, 1, 1});
  std::iota(tensor.data(), tensor.data() + seq, 1.0f);
  return tensor;
}

TEST(Tensor, StartsAsZerosAndKnowsItsSize) {
  Tensor tensor = create_tensor({2, 3, 4, 5});
  EXPECT_EQ(tensor.shape(), TensorShape(2, 3, 4, 5));
  EXPECT_EQ(tensor.nbytes(), 480u);
  EXPECT_EQ(values_of(tensor), plain::Values(120, 0));
  tensor.fill(1.5);
  EXPECT_EQ(values_of(tensor), plain::Values(120, 1.5));
  EXPECT_TRUE(Tensor().empty() && create_tensor({2, 0, 4, 5}).empty() && !tensor.empty());
}

TEST(Tensor, CopiesItsValuesAndMovesItsMemory) {
  Tensor first = ramp(3), copy = first;
  const float* address = first.data();
  copy.zero();
  const Tensor moved = std::move(first);
  EXPECT_EQ(moved.data(), address);
  EXPECT_EQ(values_of(moved), (plain::Values{1, 2, 3}));
  EXPECT_TRUE(first.empty());
}

TEST(Tensor, RefusesWhatItCannotHold) {
  constexpr int64_t kHuge = int64_t{1} << 32;
  EXPECT_THROW(create_tensor({1, -1, 1, 1}), std::invalid_argument);
  EXPECT_THROW(create_tensor({kHuge, kHuge, 1, 1}), std::invalid_argument);
  EXPECT_THROW(create_tensor({0, kHuge, kHuge, kHuge}), std::invalid_argument);
  EXPECT_THROW(shape_of({1, 2, 3}), std::runtime_error);
  EXPECT_THROW(create_tensor({1, 1, 1, 1}, Device::MPS), std::runtime_error);
  EXPECT_THROW(create_tensor({1, 1, 1, 1}, device_named("ROCm")), std::runtime_error);
  EXPECT_THROW(device_named("tpu"), std::invalid_argument);
  EXPECT_THROW(create_random_tensor({1, 1, 1, 1}, 0, -1), std::invalid_argument);
}

TEST(Tensor, RandomValuesHaveTheirMeanAndSpread) {
  const plain::Values values = values_of(create_random_tensor({1, 10000, 1, 1}, 3, 2, Device::CPU, 0));
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / 10000;
  EXPECT_NEAR(mean, 3, 0.1);
  EXPECT_NEAR(plain::dot(values.data(), values.data(), 10000) / 10000 - mean * mean, 4, 0.3);
  EXPECT_NE(values_of(create_random_tensor({1, 9, 1, 1})), values_of(create_random_tensor({1, 9, 1, 1})));
}

TEST(Interface, RampsGiveTheMeanOfWhatIsSeen) {
  const Tensor zero({1, 4, 1, 1}), value = ramp(4);
  expect_near(compute_dense_attention(zero, zero, value), {2.5, 2.5, 2.5, 2.5});
  expect_near(compute_dense_attention(zero, zero, value, true), {1, 1.5, 2, 2.5});
  expect_near(compute_sparse_attention(zero, zero, value, 1), {1.5, 2, 3, 3.5});
  expect_near(compute_sparse_attention(zero, zero, value, std::numeric_limits<int64_t>::max()),
              {2.5, 2.5, 2.5, 2.5});
}

TEST(Interface, EveryKindMatchesAPlainLoopWithAndWithoutTheCausalMask) {
  const auto longformer = [](int i, int j, int64_t) { return std::abs(i - j) <= 2 || i < 1 || j < 1; };
  const std::pair<AttentionPattern, plain::Rule> kinds[] = {
      {AttentionPattern::FULL, [](int, int, int64_t) { return true; }},
      {AttentionPattern::CAUSAL, [](int i, int j, int64_t) { return j <= i; }},
      {AttentionPattern::SLIDING_WINDOW, [](int i, int j, int64_t) { return std::abs(i - j) <= 2; }},
      {AttentionPattern::DILATED, [](int i, int j, int64_t) { return j == i || j == i - 6 || j == i - 12; }},
      {AttentionPattern::BLOCK_SPARSE, [](int i, int j, int64_t) { return std::abs(i / 5 - j / 5) <= 1; }},
      {AttentionPattern::LONGFORMER, longformer},
      {AttentionPattern::FINANCIAL,
       [](int i, int j, int64_t) { return j <= i && i - j < 18 && (i - j) % 6 < (i - j < 6 ? 3 : 2); }},
      // With four blocks, the three that are drawn are all the earlier ones.
      {AttentionPattern::BIG_BIRD,
       [=](int i, int j, int64_t) { return longformer(i, j, 0) || j / 5 < i / 5; }},
  };
  // As many heads as ticks, so that swapping the two axes would not fail on the shape.
  const auto random = [](int seed) { return create_random_tensor({2, 20, 20, 3}, 0, 1, Device::CPU, seed); };
  const Tensor q = random(0), k = random(1), v = random(2), grad = random(3);
  const plain::Problem problem{
      2, 20, 20, 20, 20, 3, 3, values_of(q), values_of(k), values_of(v), values_of(grad)};
  for (const auto& kind : kinds) {
    for (bool causal : {false, true}) {
      SCOPED_TRACE(testing::Message() << "kind " << static_cast<int>(kind.first) << ", causal " << causal);
      AttentionConfig config(kind.first);
      config.window_size = 2, config.block_size = 5, config.num_global_tokens = 1,
      config.use_causal_mask = causal;
      config.local_window_size = 3, config.dilation_stride = 6;
      config.dilation_cluster_size = 2, config.dilation_num_clusters = 2;
      const plain::Result expected = plain::attend(
          problem, [&](int i, int j, int64_t) { return kind.second(i, j, 0) && !(causal && j > i); });
      expect_near(compute_attention(q, k, v, config), expected.out);
      const TensorGradients gradients = create_attention(config)->backward(grad, q, k, v);
      expect_near(gradients.query, expected.dq);
      expect_near(gradients.key, expected.dk);
      expect_near(gradients.value, expected.dv);
    }
  }
}

TEST(Interface, IsOpenToNewKinds) {
  struct EveryOtherTick : PatternAttention {
    EveryOtherTick() : PatternAttention(Pattern::dilated(2, 2)) {}
  };
  const std::unique_ptr<AttentionBase> attention = std::make_unique<EveryOtherTick>();
  const Tensor zero({1, 6, 1, 1});
  expect_near(attention->forward(zero, zero, ramp(6)), {1, 2, 2, 3, 3, 4});
}

TEST(Interface, RefusesBadArguments) {
  const Tensor four = ramp(4), five = ramp(5);
  EXPECT_THROW(compute_dense_attention(four, four, five), std::invalid_argument);
  EXPECT_THROW(compute_dense_attention(Tensor(), Tensor(), Tensor()), std::invalid_argument);
  EXPECT_THROW(compute_sparse_attention(four, four, four, 0), std::invalid_argument);
  EXPECT_THROW(create_attention(AttentionConfig())->backward(five, four, four, four), std::invalid_argument);
  EXPECT_THROW(create_attention(AttentionConfig(static_cast<AttentionPattern>(99))), std::invalid_argument);
}

TEST(SparseTensor, CountsASlidingWindow) {
  const SparseTensor pattern = create_sliding_window_pattern(5, 1);
  EXPECT_EQ(pattern.nnz(), 2 + 3 + 3 + 3 + 2);
  EXPECT_EQ(
      get_pattern_statistics(pattern),
      "Shape: 5 x 5\nNon-zero elements: 13\nDensity: 52%\nSparsity: 48%\nKeys per query: 2 to 3, mean 2.6");
  EXPECT_EQ(create_sliding_window_pattern(5, std::numeric_limits<int64_t>::max()).nnz(), 25);
  EXPECT_TRUE(create_sliding_window_pattern(0, 1).empty());
  EXPECT_THROW(create_sliding_window_pattern(5, 0), std::invalid_argument);
  EXPECT_THROW(create_sliding_window_pattern(-1, 1), std::invalid_argument);
}

}  // namespace
}  // namespace ma_core
