#include "ops/tickwise.hpp"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <deque>
#include <numeric>
#include <random>
#include <vector>

#include "cpu/runtime.hpp"

namespace ma_core {
namespace {

// Every buffer has its exact size, so that a sanitizer sees any access beyond it.
struct Buffers {
  std::deque<std::vector<float>> all;
  std::mt19937 random{1};

  View matrix(int64_t rows, int64_t columns) {
    std::vector<float>& numbers = all.emplace_back(rows * columns);
    for (float& x : numbers) x = std::normal_distribution<float>(0, 0.3f)(random);
    return View::dense(numbers.data(), DType::Float32, {rows, columns});
  }

  template <class Views>
  Views draw(int rows, int inputs, int width, int hidden, int outputs) {
    Views v;
    const auto layer = [&](int to, int from) { return Affine{matrix(to, from), matrix(1, to)}; };
    v.x = matrix(rows, inputs), v.h = matrix(rows, width), v.h_out = matrix(rows, width);
    v.entry = layer(width, inputs), v.up = layer(hidden, width), v.down = layer(width, hidden);
    v.exit = layer(2 * outputs, width);
    v.y[0] = matrix(rows, outputs), v.y[1] = matrix(rows, outputs);
    return v;
  }
};

float* numbers(const View& view) { return static_cast<float*>(view.data); }

double dot(const View& a, const View& b) {
  return std::inner_product(numbers(a), numbers(a) + a.size(), numbers(b), 0.0);
}

TEST(Tickwise, GradientsMatchFiniteDifferences) {
  const std::string before = cpu::name_of(cpu::active_isa());
  for (const std::string& isa : cpu::available_isas()) {
    cpu::use_isa(isa);
    for (const auto& [rows, inputs, width, hidden, outputs] :
         {std::array{1, 1, 5, 1, 1}, {67, 11, 7, 21, 3}, {300, 35, 33, 17, 34}, {128, 32, 32, 64, 32}}) {
      Buffers buffers;
      Tickwise p = checked_tickwise(buffers.draw<TickwiseArguments>(rows, inputs, width, hidden, outputs));
      const auto d = buffers.draw<TickwiseGradients>(rows, inputs, width, hidden, outputs);
      for (int n = 0; n < hidden; ++n) numbers(p.up.bias)[n] = n % 2 ? -12 : 12;  // far from ReLU's corner
      std::vector<uint8_t> saved(tickwise_saved_bytes(p));
      p.saved = View::dense(saved.data(), DType::UInt8, {static_cast<int64_t>(saved.size())});
      const auto loss = [&] {
        tickwise_forward(p, {2, nullptr, nullptr});
        return dot(p.h_out, d.h_out) + dot(p.y[0], d.y[0]) + dot(p.y[1], d.y[1]);
      };
      loss();
      tickwise_backward(p, d, {2, nullptr, nullptr});

      for (const auto& [value, gradient] : {std::pair{p.x, d.x},
                                            {p.h, d.h},
                                            {p.entry.weight, d.entry.weight},
                                            {p.up.weight, d.up.weight},
                                            {p.down.weight, d.down.weight},
                                            {p.down.bias, d.down.bias},
                                            {p.exit.weight, d.exit.weight}}) {
        constexpr float kStep = 1e-2f;
        const int64_t last = value.size() - 1;
        numbers(value)[last] += kStep;
        const double above = loss();
        numbers(value)[last] -= 2 * kStep;
        const double slope = (above - loss()) / (2 * kStep);
        numbers(value)[last] += kStep;
        EXPECT_NEAR(numbers(gradient)[last], slope, 0.01 * (1 + std::abs(slope)))
            << isa << ", width " << width;
      }
    }
  }
  cpu::use_isa(before);
}

}  // namespace
}  // namespace ma_core
