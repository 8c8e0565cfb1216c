#include "ops/adamw.hpp"

#include "cpu/adamw.hpp"
#include "cuda/training.hpp"
#include "ops/flat.hpp"

namespace ma_core {

void adamw_step(const Adamw& p, const Execution& execution) {
  const auto check = [&](const char* name, const View& view, DType dtype, int64_t size) {
    check_flat(name, view, dtype, size, p.rate);
  };
  check("the rate", p.rate, DType::Float32, 1);
  check("steps", p.steps, DType::Int64, 1);
  MA_REQUIRE(!p.weights.empty(), "there must be a weight");
  for (const AdamwWeight& weight : p.weights) {
    const int64_t size = weight.value.size();
    check("a weight", weight.value, DType::Float32, size);
    if (weight.gradient.given()) check("a gradient", weight.gradient, DType::Float32, size);
    check("a mean", weight.mean, DType::Float32, size);
    check("a mean square", weight.square, DType::Float32, size);
    check("an average", weight.average, DType::Float32, size);
  }
  if (p.rate.device == Device::CPU) return cpu::adamw_step(p, execution.threads);
  cuda::adamw_step(p, execution);
}

}  // namespace ma_core
