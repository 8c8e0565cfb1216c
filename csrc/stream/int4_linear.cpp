// Linear layers with four-bit weights.
#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "stream/layer.hpp"

namespace ma_core::stream {
namespace {

// Layers as a bundle holds them: the rows of one after those of another.
struct StoredInt4 {
  std::string_view weights;                // [row, input / 2], the even input in the low nibble
  std::vector<float> scales, zero_points;  // [row, group]
  std::vector<float> bias;
  int inputs, outputs, groups;
};

int tiles_in_row(int inputs) { return ceil_div(inputs, cpu::kInt4Inputs); }

// A group is a whole number of tiles, or the whole row.
cpu::Int4Matrix pack(Builder& builder, const StoredInt4& stored, size_t first_row) {
  const size_t inputs = stored.inputs, outputs = stored.outputs, groups = stored.groups;
  const size_t across = tiles_in_row(stored.inputs), floats = sizeof(cpu::Int4Tile) / sizeof(float);
  auto* tiles = reinterpret_cast<cpu::Int4Tile*>(
      builder.weights.allocate<float>(padded(outputs) / cpu::kPad * across * floats));
  float* bias = builder.weights.allocate<float>(outputs);
  for (size_t output = 0; output < outputs; ++output) {
    const size_t row = first_row + output, lane = output % cpu::kPad;
    for (size_t input = 0; input < inputs; ++input) {
      cpu::Int4Tile& tile = tiles[output / cpu::kPad * across + input / cpu::kInt4Inputs];
      const uint32_t weight = uint8_t(stored.weights[(row * inputs + input) / 2]) >> input % 2 * 4 & 15;
      tile.words[input % cpu::kInt4Inputs / 8][lane] |= weight << (input % 4 * 8 + (input & 4));
      const size_t group = row * groups + input / (inputs / groups);
      tile.scales[lane] = stored.scales[group];
      tile.offsets[lane] = stored.scales[group] * stored.zero_points[group];
    }
    bias[output] = stored.bias[row];
  }
  return {tiles, bias, stored.inputs, padded(stored.outputs)};
}

class Int4Linear final : public Linear {
 public:
  Int4Linear(const cpu::Int4Matrix& matrix, Scratch room) : matrix_(matrix), room_(room) {}

  void apply(const Step& step, const float* x, float* y) const override { multiply(step, x, -INFINITY, y); }
  void apply_rectified(const Step& step, const float* x, float* y) const override { multiply(step, x, 0, y); }

 private:
  void multiply(const Step& step, const float* x, float floor, float* y) const {
    step.kernels.multiply_int4(matrix_, x, floor, reinterpret_cast<cpu::Int4Inputs*>(step[room_]), y);
  }

  cpu::Int4Matrix matrix_;
  Scratch room_;
};

}  // namespace

bool is_int4(const Builder& builder, const std::string& name) {
  return builder.bundle.tensors.count(name + ".packed_weights");
}

std::vector<std::unique_ptr<Linear>> make_int4_linears(Builder& builder, const std::string& name, int inputs,
                                                       int outputs, int experts) {
  Bundle& bundle = builder.bundle;
  MA_REQUIRE(inputs % 2 == 0, name, " has four-bit weights, but an odd width");
  MA_REQUIRE(builder.precision == Precision::Float32,
             "its weights have four bits, so they cannot be float16");
  int groups = 0;  // where there is no axis of groups
  if (const auto scales = bundle.tensors.find(name + ".scales"); scales != bundle.tensors.end()) {
    const std::vector<int64_t>& stored = scales->second.shape;
    for (const int size : {32, 64, 128}) {
      if (stored.size() == (experts ? 3u : 2u) && inputs % size == 0 && stored.back() == inputs / size)
        groups = inputs / size;
    }
  }
  const auto shape = [&](int64_t last) {
    std::vector<int64_t> sizes{experts, outputs, last};
    sizes.erase(std::remove(sizes.begin(), sizes.end(), 0), sizes.end());
    return sizes;
  };
  const std::vector<float> zero_points = bundle.take_floats(name + ".zero_points", shape(groups));
  for (const float zero_point : zero_points) {
    MA_REQUIRE(zero_point == std::round(std::clamp(zero_point, 0.f, 15.f)), "the zero points of ", name,
               " must be whole numbers from 0 to 15");
  }
  const StoredInt4 stored{bundle.take(name + ".packed_weights", "U8", 1, shape(inputs / 2)),
                          bundle.take_floats(name + ".scales", shape(groups)),
                          zero_points,
                          bundle.take_floats(name + ".bias", shape(0)),
                          inputs,
                          outputs,
                          std::max(groups, 1)};
  const Scratch room = builder.scratch(tiles_in_row(inputs) * sizeof(cpu::Int4Inputs) / sizeof(float));
  std::vector<std::unique_ptr<Linear>> layers;
  for (size_t expert = 0; expert < size_t(std::max(experts, 1)); ++expert)
    layers.push_back(std::make_unique<Int4Linear>(pack(builder, stored, expert * outputs), room));
  return layers;
}

}  // namespace ma_core::stream
