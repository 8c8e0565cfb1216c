// Linear layers with four-bit weights, on the kernels that a batch runs on.
#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "cpu/int4.hpp"
#include "stream/layer.hpp"

namespace ma_core::stream {
namespace {

class Int4Linear final : public Linear {
 public:
  Int4Linear(const Int4Weights& weights, int expert, Scratch arranged)
      : weights_(weights), item_{expert, 0, 1, 0, weights.outputs}, arranged_(arranged) {}

  void apply(const Step& step, const float* x, float* y) const override {
    const Int4Problem problem{weights_, x, y, DType::Float32, 1, false, {}, {}};
    kernels_.arrange(problem, item_, step[arranged_]);
    kernels_.multiply(problem, item_, step[arranged_]);
    std::fill(y + weights_.outputs, y + padded(weights_.outputs), 0.f);
  }

  void apply_rectified(const Step& step, float* x, float* y) const override {
    for (int n = 0; n < weights_.width; ++n) x[n] = std::max(x[n], 0.f);
    apply(step, x, y);
  }

 private:
  const cpu::Int4Kernels& kernels_ = cpu::int4_kernels();
  Int4Weights weights_;
  cpu::Int4Item item_;
  Scratch arranged_;
};

template <class T, class Values>
const T* keep(Builder& builder, const Values& values) {
  T* kept = builder.weights.allocate<T>(values.size());
  std::copy(values.begin(), values.end(), kept);
  return kept;
}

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
  const Int4Weights weights{
      keep<uint8_t>(builder, bundle.take(name + ".packed_weights", "U8", 1, shape(inputs / 2))),
      keep<float>(builder, bundle.take_floats(name + ".scales", shape(groups))),
      keep<float>(builder, zero_points),
      keep<float>(builder, bundle.take_floats(name + ".bias", shape(0))),
      std::max(experts, 1),
      outputs,
      inputs,
      std::max(groups, 1)};
  const Scratch arranged = builder.scratch(cpu::arranged_size(inputs));
  std::vector<std::unique_ptr<Linear>> layers;
  for (int expert = 0; expert < weights.experts; ++expert)
    layers.push_back(std::make_unique<Int4Linear>(weights, expert, arranged));
  return layers;
}

}  // namespace ma_core::stream
