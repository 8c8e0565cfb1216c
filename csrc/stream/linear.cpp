// Linear layers with float32 or float16 weights.
#include <algorithm>

#include "stream/layer.hpp"

namespace ma_core::stream {
namespace {

// From [output, input] to the panels that cpu::PackedMatrix describes.
std::vector<float> in_panels(const std::vector<float>& weights, size_t inputs, size_t outputs) {
  std::vector<float> packed(inputs * padded(outputs));
  const size_t in_wide_panels = padded(outputs) / cpu::kPanel * cpu::kPanel;
  for (size_t output = 0; output < outputs; ++output) {
    const size_t width = output < in_wide_panels ? cpu::kPanel : cpu::kPad, column = output % width;
    for (size_t input = 0; input < inputs; ++input)
      packed[(output - column) * inputs + input * width + column] = weights[output * inputs + input];
  }
  return packed;
}

class PackedLinear final : public Linear {
 public:
  PackedLinear(Builder& builder, const std::string& name, const std::vector<float>& matrix, int inputs,
               int outputs, bool has_bias, bool half)
      : active_(builder.scratch(inputs + cpu::kPad)) {
    const auto packed = in_panels(matrix, inputs, outputs);
    float* bias = builder.weights.allocate<float>(outputs);
    if (has_bias) std::copy_n(builder.bundle.take_floats(name + ".bias", {outputs}).data(), outputs, bias);
    matrix_ = {nullptr, bias, inputs, padded(outputs), half};
    if (half) {
      uint16_t* weights = builder.weights.allocate<uint16_t>(packed.size());
      MA_REQUIRE(builder.kernels.narrow(packed.data(), packed.size(), weights), "a weight of ", name,
                 " is too large for float16");
      matrix_.weights = weights;
    } else {
      float* weights = builder.weights.allocate<float>(packed.size());
      std::copy(packed.begin(), packed.end(), weights);
      matrix_.weights = weights;
    }
  }

  void apply(const Step& step, const float* x, float* y) const override {
    step.kernels.multiply(matrix_, x, y);
  }

  void apply_rectified(const Step& step, const float* x, float* y) const override {
    step.kernels.multiply_rectified(matrix_, x, reinterpret_cast<int32_t*>(step[active_]), y);
  }

 private:
  cpu::PackedMatrix matrix_;
  Scratch active_;
};

std::unique_ptr<Linear> take_linear(Builder& builder, const std::string& name, int inputs, int outputs,
                                    bool bias, bool half) {
  const std::vector<float> weights = builder.bundle.take_floats(name + ".weight", {outputs, inputs});
  return std::make_unique<PackedLinear>(builder, name, weights, inputs, outputs, bias, half);
}

}  // namespace

std::unique_ptr<Linear> make_linear(Builder& builder, const std::string& name, int inputs, int outputs) {
  if (is_int4(builder, name)) return std::move(make_int4_linears(builder, name, inputs, outputs, 0)[0]);
  return take_linear(builder, name, inputs, outputs, true, builder.precision == Precision::Float16);
}

std::unique_ptr<Linear> pack_linear(Builder& builder, const std::string& name,
                                    const std::vector<float>& weights, int inputs, int outputs) {
  const bool half = builder.precision == Precision::Float16;
  return std::make_unique<PackedLinear>(builder, name, weights, inputs, outputs, false, half);
}

std::unique_ptr<Linear> make_exact_linear(Builder& builder, const std::string& name, int inputs, int outputs,
                                          bool bias) {
  return take_linear(builder, name, inputs, outputs, bias, false);
}

}  // namespace ma_core::stream
