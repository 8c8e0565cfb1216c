// The CPU's INT4 kernels of every instruction set against a plain loop. Every buffer has its exact size, so
// AddressSanitizer sees a read past the end of a ragged row.
#include "ops/int4.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "cpu/runtime.hpp"

namespace ma_core {
namespace {

struct Experts {
  std::vector<int32_t> counts, offsets;
  int outputs, width, groups, rows = 0;
  std::vector<uint8_t> packed;
  std::vector<float> scales, zero_points, bias;
  std::mt19937 random;

  Experts(std::vector<int32_t> counts, int outputs, int width, int groups)
      : counts(counts), outputs(outputs), width(width), groups(groups) {
    for (int count : counts) offsets.push_back(rows), rows += count;
    packed.resize(counts.size() * outputs * width / 2);
    for (uint8_t& byte : packed) byte = random();
    scales = draw(counts.size() * outputs * groups), bias = draw(counts.size() * outputs);
    zero_points.resize(scales.size());
    for (float& zero_point : zero_points) zero_point = random() % 16;
  }
  std::vector<float> draw(size_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = std::normal_distribution<float>()(random);
    return values;
  }
  double weight(int expert, int output, int column) const {
    const int row = expert * outputs + output, group = row * groups + column / (width / groups);
    const int byte = packed[row * width / 2 + column / 2];
    return ((column % 2 ? byte / 16 : byte % 16) - double{zero_points[group]}) * scales[group];
  }
  Int4Operands operands(bool with_bias) {
    const int64_t experts = counts.size();
    return {View::dense(packed.data(), DType::UInt8, {experts, outputs, width / 2}),
            View::dense(scales.data(), DType::Float32, {experts, outputs, groups}),
            View::dense(zero_points.data(), DType::Float32, {experts, outputs, groups}),
            with_bias ? View::dense(bias.data(), DType::Float32, {experts, outputs}) : View{},
            View::dense(counts.data(), DType::Int32, {experts}),
            View::dense(offsets.data(), DType::Int32, {experts})};
  }
};

void check(Experts e, bool transposed) {
  const int depth = transposed ? e.outputs : e.width, columns = transposed ? e.width : e.outputs;
  std::vector<float> x = e.draw(e.rows * depth), out(e.rows * columns, NAN);
  int4_product(View::dense(x.data(), DType::Float32, {e.rows, depth}), e.operands(!transposed), transposed,
               View::dense(out.data(), DType::Float32, {e.rows, columns}), {2, nullptr, nullptr});
  for (size_t expert = 0; expert < e.counts.size(); ++expert) {
    for (int row = e.offsets[expert]; row < e.offsets[expert] + e.counts[expert]; ++row) {
      for (int column = 0; column < columns; ++column) {
        double sum = transposed ? 0 : e.bias[expert * e.outputs + column], size = std::abs(sum);
        for (int n = 0; n < depth; ++n) {
          const double term =
              x[row * depth + n] * (transposed ? e.weight(expert, n, column) : e.weight(expert, column, n));
          sum += term, size += std::abs(term);
        }
        ASSERT_NEAR(out[row * columns + column], sum, 1e-6 * size) << "row " << row << ", column " << column;
      }
    }
  }
}

TEST(Int4, MatchesAPlainLoopOnEveryInstructionSet) {
  for (const std::string& isa : cpu::available_isas()) {
    cpu::use_isa(isa);
    for (bool transposed : {false, true}) {
      SCOPED_TRACE(isa + (transposed ? ", transposed" : ""));
      for (int width = 2; width <= 70; width += 2)
        check({{1 + width % 9}, 1 + width % 7, width, 1}, transposed);
      for (int groups : {1, 2, 4, 8}) check({{0, 67, 1, 0, 3}, 37, 256, groups}, transposed);
    }
  }
  cpu::use_isa(cpu::available_isas().front());
}

TEST(Int4, TheEvenColumnIsInTheLowHalfOfItsByte) {
  uint8_t packed = 0xC5;
  float scale = 0.5f, zero_point = 4, x[] = {1, 100}, out = 0;
  const Int4Operands operands{View::dense(&packed, DType::UInt8, {1, 1}),
                              View::dense(&scale, DType::Float32, {1}),
                              View::dense(&zero_point, DType::Float32, {1}),
                              {},
                              {},
                              {}};
  int4_product(View::dense(x, DType::Float32, {1, 2}), operands, false,
               View::dense(&out, DType::Float32, {1, 1}), {});
  EXPECT_EQ(out, 400.5f);
}

TEST(Int4, RefusesWhatWouldLeaveItsMemory) {
  const auto refused = [](auto spoil) {
    Experts e({2, 3}, 4, 64, 2);
    std::vector<float> x(5 * 64), out(5 * 4);
    Int4Operands operands = e.operands(true);
    View from = View::dense(x.data(), DType::Float32, {5, 64}),
         to = View::dense(out.data(), DType::Float32, {5, 4});
    spoil(e, operands, from, to);
    EXPECT_THROW(int4_product(from, operands, false, to, {}), std::invalid_argument);
  };
  refused([](Experts& e, auto&...) { e.offsets[1] = 3; });
  refused([](Experts& e, auto&...) { e.counts[0] = -1; });
  refused([](Experts&, Int4Operands& in, auto&...) { in.zero_points.shape[2] = 1; });
  refused([](Experts&, Int4Operands& in, auto&...) { in.scales.shape[2] = 4; });
  refused([](Experts&, Int4Operands& in, auto&...) { in.bias.shape[0] = 1; });
  refused([](Experts&, Int4Operands& in, auto&...) { in.offsets = {}; });
  refused([](Experts&, Int4Operands&, View& x, View&) { x.stride[0] = 65; });
  refused([](Experts&, Int4Operands&, View&, View& out) { out.shape[0] = 4; });
}

}  // namespace
}  // namespace ma_core
