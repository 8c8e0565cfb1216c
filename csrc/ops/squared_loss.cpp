#include "ops/squared_loss.hpp"

#include "cpu/squared_loss.hpp"
#include "cuda/training.hpp"
#include "ops/flat.hpp"

namespace ma_core {

void squared_loss(const SquaredLoss& p, const Execution& execution) {
  const View& out = p.out;
  MA_REQUIRE(out.rank >= 1 && out.size() > 0 && out.size() <= INT32_MAX, "out must have from 1 to ",
             INT32_MAX, " numbers in columns, not shape ", out.shape_text());
  const int64_t columns = out.shape[out.rank - 1];
  MA_REQUIRE(p.asked >= 0 && p.asked <= columns, "asked must be from 0 to ", columns, ", not ", p.asked);
  MA_REQUIRE(p.values.shape_text() == out.shape_text(), "values must have shape ", out.shape_text(), ", not ",
             p.values.shape_text());
  check_flat("out", out, DType::Float32, out.size(), out);
  check_flat("values", p.values, DType::Float32, out.size(), out);
  check_flat("emphasis", p.emphasis, DType::Float32, columns, out);
  check_flat("gradient", p.gradient, DType::Float32, out.size(), out);
  check_flat("loss", p.loss, DType::Float32, 1, out);
  if (out.device == Device::CPU) return cpu::squared_loss(p);
  cuda::squared_loss(p, execution);
}

}  // namespace ma_core
