#include "ops/oscillator.hpp"

#include <gtest/gtest.h>

#include <numeric>
#include <random>
#include <stdexcept>
#include <vector>

#include "cpu/runtime.hpp"

namespace ma_core {
namespace {

constexpr Variant kVariants[] = {Variant::Imex1, Variant::Imex2, Variant::Im, Variant::Ex};

using Numbers = std::vector<double>;

// Every buffer has its exact size, so that a sanitizer sees any access beyond it.
struct Scan {
  Variant variant;
  int64_t steps, batch, modes;
  std::mt19937 random{1};
  Numbers a = draw(modes, 0.2, 0.5), g = draw(modes, 0.4, 0.8), h = draw(modes, 0.3, 0.7);
  Numbers input = draw(2 * steps * batch * modes), initial = draw(4 * batch * modes);
  Numbers out = input, last = initial;
  std::vector<uint8_t> resets = std::vector<uint8_t>(steps * batch);

  Numbers draw(size_t count, double low = -1, double high = 1) {
    Numbers numbers(count);
    for (double& x : numbers) x = std::uniform_real_distribution(low, high)(random);
    return numbers;
  }
  View signal(Numbers& x) const { return View::dense(x.data(), DType::Float64, {steps, batch, modes, 2}); }
  View state(Numbers& x) const { return View::dense(x.data(), DType::Float64, {2, batch, modes, 2}); }
  View per_mode(Numbers& x) const { return View::dense(x.data(), DType::Float64, {modes}); }
  Oscillators problem() {
    return {variant,
            per_mode(a),
            per_mode(g),
            per_mode(h),
            View::dense(resets.data(), DType::UInt8, {steps, batch}),
            state(initial),
            signal(out),
            state(last)};
  }
  void forward(int threads = 1) { oscillator_forward(problem(), signal(input), {threads, nullptr, nullptr}); }
};

double dot(const Numbers& a, const Numbers& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

class OscillatorIsa : public testing::TestWithParam<std::string> {
  void SetUp() override { cpu::use_isa(GetParam()); }
  void TearDown() override { cpu::use_isa(before_); }
  const std::string before_ = cpu::name_of(cpu::active_isa());
};
INSTANTIATE_TEST_SUITE_P(Each, OscillatorIsa, testing::ValuesIn(cpu::available_isas()));

TEST_P(OscillatorIsa, AnswersAnImpulseAsWorkedOutByHand) {
  const double expected[4][4] = {{0.2, 0.32, 0.352, 0.3072},
                                 {0.25, 0.375, 0.375, 0.28125},
                                 {1.0 / 6, 0.25, 19.0 / 72, 11.0 / 48},
                                 {0, 0.25, 0.4375, 0.515625}};
  for (const Variant variant : kVariants) {
    Scan s{variant, 4, 1, 1};
    s.a = {1}, s.g = s.h = {0.5}, s.input = {1, 0, 0, 0, 0, 0, 0, 0};
    s.resets[0] = 1;  // which discards the random initial state
    s.forward();
    for (int step = 0; step < 4; ++step) {
      EXPECT_NEAR(s.out[2 * step], expected[static_cast<int>(variant)][step], 1e-15);
      EXPECT_EQ(s.out[2 * step + 1], 0);
    }
  }
}

TEST_P(OscillatorIsa, GradientsMatchFiniteDifferences) {
  for (const Variant variant : kVariants) {
    for (const int modes : {1, 11, 257}) {
      Scan s{variant, 9, 2, modes};
      s.resets[2] = s.resets[11] = s.resets[13] = 1;
      Numbers dout = s.draw(s.out.size()), dlast = s.draw(s.last.size());
      Numbers dinput = s.input, da = s.a, dg = s.g, dh = s.h, dinitial = s.initial;
      s.forward();
      oscillator_backward(s.problem(), {s.signal(dout), s.state(dlast), s.signal(dinput), s.per_mode(da),
                                        s.per_mode(dg), s.per_mode(dh), s.state(dinitial)});
      for (const auto& [values, gradient] :
           {std::pair{&s.input, &dinput}, {&s.a, &da}, {&s.g, &dg}, {&s.h, &dh}, {&s.initial, &dinitial}}) {
        const Numbers before = *values, direction = s.draw(before.size());
        double slope = 0;
        for (const double nudge : {1e-6, -1e-6}) {
          for (size_t n = 0; n < before.size(); ++n) (*values)[n] = before[n] + nudge * direction[n];
          s.forward();
          slope += (dot(s.out, dout) + dot(s.last, dlast)) / (2 * nudge);
        }
        *values = before;
        EXPECT_NEAR(dot(*gradient, direction), slope, 1e-6);
      }
    }
  }
}

TEST_P(OscillatorIsa, ThreadsChangeNothing) {
  Scan one{Variant::Im, 300, 1, 75}, many = one;
  one.forward(1), many.forward(4);
  EXPECT_EQ(one.out, many.out);
  EXPECT_EQ(one.last, many.last);
}

TEST(Oscillator, NamesTheArgumentThatDoesNotFit) {
  Scan s{Variant::Imex1, 5, 2, 3};
  const auto complaint = [&](auto spoil) -> std::string {
    Oscillators p = s.problem();
    View input = s.signal(s.input);
    spoil(p, input);
    try {
      oscillator_forward(p, input);
    } catch (const std::invalid_argument& error) {
      return error.what();
    }
    return "";
  };
  EXPECT_EQ(complaint([](Oscillators& p, View&) { p.g.shape[0] = 2; }), "g must have shape [3], not [2]");
  EXPECT_EQ(complaint([](Oscillators& p, View&) { p.resets.dtype = DType::Int64; }),
            "resets must be uint8, not int64");
  EXPECT_EQ(complaint([](Oscillators& p, View&) { p.last.stride[0] = 0; }), "last must be contiguous");
  EXPECT_EQ(complaint([](Oscillators&, View& input) { input.stride[2] = 4; }),
            "input must be contiguous along its modes");
  EXPECT_EQ(complaint([](Oscillators&, View& input) { input.data = nullptr; }), "input has no memory");
}

}  // namespace
}  // namespace ma_core
