// The CPU kernels of every instruction set against a plain loop, over all patterns, dtypes and options.
#include <gtest/gtest.h>

#include <cstring>
#include <random>

#include "cpu/runtime.hpp"
#include "ops/attention.hpp"
#include "plain_attention.hpp"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size)
#define ASAN_UNPOISON_MEMORY_REGION(address, size)
#endif

namespace ma_core {
namespace {

// A tensor between two guard bands, which AddressSanitizer watches for reads too. It starts out as NaN.
class Guarded {
 public:
  // `spacing` spreads the elements out, so that no stride is 1.
  Guarded(DType dtype, std::initializer_list<int64_t> shape, int spacing = 1)
      : view(View::dense(nullptr, dtype, shape)),
        step_(spacing * size_of(dtype)),
        bytes_(view.size() * step_ + 2 * kGuard, 0xff) {
    view.data = &bytes_[kGuard];
    for (int64_t& stride : view.stride) stride *= spacing;
    for (uint8_t* band : bands()) ASAN_POISON_MEMORY_REGION(band, kGuard);
  }
  Guarded(const Guarded&) = delete;
  ~Guarded() {
    for (uint8_t* band : bands()) {
      ASAN_UNPOISON_MEMORY_REGION(band, kGuard);
      EXPECT_EQ(std::count(band, band + kGuard, 0xff), kGuard) << "written outside a tensor";
    }
  }

  // The view, or one that is left out if there are no values for it. They must be exact in the dtype.
  template <class T>
  View holding(const std::vector<T>& values) {
    if (values.empty() && view.size() > 0) return {};
    for (size_t n = 0; n < values.size(); ++n) {
      const auto store = [&](auto value) { std::memcpy(at(n), &value, sizeof value); };
      uint32_t bits;
      const float single = values[n];
      std::memcpy(&bits, &single, sizeof bits);
      if (view.dtype == DType::Float32) {
        store(single);
      } else if (view.dtype == DType::BFloat16) {
        store(static_cast<uint16_t>(bits >> 16));
      } else if (view.dtype == DType::Float16) {
        store(static_cast<uint16_t>(single ? (bits >> 16 & 0x8000) | ((bits << 1 >> 14) - (112 << 10)) : 0));
      } else {
        store(values[n]);
      }
    }
    return view;
  }

  double operator[](size_t n) {
    const auto load = [](auto value, const void* from) {
      return std::memcpy(&value, from, sizeof value), value;
    };
    if (view.dtype == DType::Float64) return load(0.0, at(n));
    if (view.dtype == DType::Float32) return load(0.0f, at(n));
    const uint32_t bits = load(uint16_t{}, at(n)), wide = bits << 16;
    if (view.dtype == DType::BFloat16) return load(0.0f, &wide);
    const int exponent = bits >> 10 & 31, fraction = (bits & 1023) + (exponent ? 1024 : 0);
    return exponent == 31 ? NAN : std::ldexp(bits >> 15 ? -fraction : fraction, std::max(exponent, 1) - 25);
  }

  View view;

 private:
  static constexpr int kGuard = 256;
  uint8_t* at(size_t n) { return &bytes_[kGuard + n * step_]; }
  std::vector<uint8_t*> bands() { return {bytes_.data(), bytes_.data() + bytes_.size() - kGuard}; }

  size_t step_;
  std::vector<uint8_t> bytes_;
};

void expect_near(const char* name, Guarded& actual, const plain::Values& expected, double tolerance,
                 double size = 1) {
  for (double value : expected) size = std::max(size, std::fabs(value));
  for (size_t n = 0; n < expected.size(); ++n) {
    if (std::fabs(actual[n] - expected[n]) <= tolerance * size) continue;
    FAIL() << name << "[" << n << "] is " << actual[n] << ", not " << expected[n];
  }
}

void expect_engine_gives(const plain::Result& expected, const Pattern& pattern, const plain::Problem& p,
                         DType dtype, int spacing, int threads) {
  const DType working = working_dtype(dtype);
  const auto q_shape = {int64_t{p.batch}, int64_t{p.queries}, int64_t{p.heads}, int64_t{p.dim}};
  const auto k_shape = {int64_t{p.batch}, int64_t{p.keys}, int64_t{p.kv_heads}, int64_t{p.dim}};
  const auto v_shape = {int64_t{p.batch}, int64_t{p.keys}, int64_t{p.kv_heads}, int64_t{p.value_dim}};
  const auto out_shape = {int64_t{p.batch}, int64_t{p.queries}, int64_t{p.heads}, int64_t{p.value_dim}};
  Guarded q(dtype, q_shape, spacing), k(dtype, k_shape, spacing), v(dtype, v_shape, spacing);
  Guarded grad_out(dtype, out_shape, spacing), out(dtype, out_shape),
      lse(working, {p.batch, p.heads, p.queries});
  Guarded times(DType::Int64, {p.batch, p.keys}, spacing), segments(DType::Int64, {p.batch, p.keys}, spacing);
  Guarded slopes(working, {p.heads}), decay(working, {p.heads}), dslopes(working, {p.heads});
  Guarded dq(dtype, q_shape), dk(dtype, k_shape), dv(dtype, v_shape), ddecay(working, {p.heads});

  const AttentionInputs inputs{q.holding(p.q),
                               k.holding(p.k),
                               v.holding(p.v),
                               p.times.empty() ? View{} : times.holding(p.times),
                               p.segments.empty() ? View{} : segments.holding(p.segments),
                               slopes.holding(p.slopes),
                               decay.holding(p.decay)};
  const AttentionGradients gradients{dq.view, dk.view, dv.view, p.slopes.empty() ? View{} : dslopes.view,
                                     p.decay.empty() ? View{} : ddecay.view};
  const Execution execution{threads, nullptr, nullptr};
  attention_forward(pattern, inputs, {out.view, lse.view}, execution);
  attention_backward(pattern, inputs, {out.view, lse.view}, grad_out.holding(p.grad_out), gradients,
                     execution);

  constexpr double kTolerances[] = {2e-5, 1e-12, 2e-2, 3e-3};  // in the order of DType
  const double tolerance = kTolerances[static_cast<int>(dtype)];
  expect_near("out", out, expected.out, tolerance);
  expect_near("dq", dq, expected.dq, tolerance);
  expect_near("dk", dk, expected.dk, tolerance);
  expect_near("dv", dv, expected.dv, tolerance);
  expect_near("dslopes", dslopes, expected.dslopes, tolerance / 2, expected.dslopes_terms);
  expect_near("ddecay", ddecay, expected.ddecay, tolerance / 2, expected.ddecay_terms);
}

enum Options { kSlopes = 1, kDecay = 2, kSegments = 4, kTimes = 8, kAll = 15 };

plain::Problem filled(plain::Problem p, int options) {
  std::mt19937 random(p.keys + p.dim);
  const auto draw = [&](int count, double unit) {  // values that every dtype holds exactly
    plain::Values values(count);
    for (double& value : values) value = (static_cast<int>(random() % 65) - 32) * unit;
    return values;
  };
  p.q = draw(p.batch * p.queries * p.heads * p.dim, 0x1p-4);
  p.k = draw(p.batch * p.keys * p.kv_heads * p.dim, 0x1p-4);
  p.v = draw(p.batch * p.keys * p.kv_heads * p.value_dim, 0x1p-4);
  p.grad_out = draw(p.batch * p.queries * p.heads * p.value_dim, 0x1p-4);
  if (options & kSlopes) p.slopes = draw(p.heads, 0x1p-9);
  if (options & kDecay) p.decay = draw(p.heads, 1);
  int64_t time = 1'700'000'000'000'000'000, id = 0;
  for (int n = 0; n < p.batch * p.keys; ++n) {
    if (options & (kTimes | kDecay)) p.times.push_back(time += random() % 4 ? 0 : random() % 8'000'000);
    if (options & kSegments) p.segments.push_back(id += random() % 40 ? 0 : 3);
  }
  return p;
}

struct Described {
  const char* name;
  Pattern pattern;
  plain::Rule rule;
};

std::vector<Described> every_pattern(int keys) {
  const auto block_of = [](int at, int size) { return static_cast<int>(std::floor(1.0 * at / size)); };
  const auto listed = [](int row, int column) { return (row * 5 + column * 3) % 7 < 3; };
  const int blocks = (keys + 10) / 11;
  std::vector<uint8_t> layout;
  for (int n = 0; n < blocks * blocks; ++n) layout.push_back(listed(n / blocks, n % blocks));
  std::vector<std::vector<int>> drawn;
  for (int row = 0; row * 9 < keys; ++row) drawn.push_back(random_blocks_of(row, 2, 7));

  std::vector<Described> all = {
      {"dense", Pattern::dense(), [](int, int, int64_t) { return true; }},
      {"causal", Pattern::causal(), [](int i, int j, int64_t) { return j <= i; }},
      {"window", Pattern::window(20, 3), [](int i, int j, int64_t) { return i - 20 <= j && j <= i + 3; }},
      {"dilated", Pattern::dilated(9, 3),
       [](int i, int j, int64_t) { return j <= i && i - j <= 27 && (i - j) % 3 == 0; }},
      {"time_window", Pattern::time_window(15'000'000),
       [](int i, int j, int64_t age) { return j <= i && age <= 15'000'000; }},
      {"global", Pattern::global(3), [](int i, int j, int64_t) { return i < 3 || j < 3; }},
      {"clusters", Pattern::clusters(25, 4, 3),
       [](int i, int j, int64_t) { return i - j >= 25 && i - j < 100 && (i - j) % 25 < 4; }},
      {"near_blocks", Pattern::near_blocks(13),
       [=](int i, int j, int64_t) { return std::abs(block_of(i, 13) - j / 13) <= 1; }},
      {"layout", Pattern::block_layout(11, blocks, layout.data()),
       [=](int i, int j, int64_t) { return i >= 0 && listed(i / 11, j / 11); }},
      {"random_blocks", Pattern::random_blocks(9, 2, 7),
       [=](int i, int j, int64_t) {
         return i >= 0 && std::count(drawn[i / 9].begin(), drawn[i / 9].end(), j / 9);
       }},
      {"nothing", Pattern::global(0), [](int, int, int64_t) { return false; }},
  };
  const auto unite = [&](const char* name, const std::vector<int>& parts, bool causal) {
    Pattern pattern = all[parts[0]].pattern;
    std::vector<plain::Rule> rules;
    for (int part : parts) pattern = pattern | all[part].pattern, rules.push_back(all[part].rule);
    all.push_back({name, causal ? pattern.without_future() : pattern, [=](int i, int j, int64_t age) {
                     const auto shows = [&](const plain::Rule& rule) { return rule(i, j, age); };
                     return !(causal && j > i) && std::any_of(rules.begin(), rules.end(), shows);
                   }});
  };
  unite("bigbird", {2, 5, 9}, false);
  unite("financial", {2, 6}, true);
  unite("all sparse kinds", {2, 3, 4, 5, 6, 7, 8, 9}, true);
  return all;
}

class AttentionKernels : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { cpu::use_isa(GetParam()); }
  void TearDown() override { cpu::use_isa(before_); }

  static void check(const Described& described, const plain::Problem& sizes, int options) {
    if (described.pattern.needs_times() && sizes.queries > sizes.keys) return;
    const plain::Problem p = filled(sizes, options | (described.pattern.needs_times() ? kTimes : 0));
    const plain::Result expected = plain::attend(p, described.rule);
    int run = p.dim + options;
    for (DType dtype : {DType::Float32, DType::Float64, DType::BFloat16, DType::Float16}) {
      SCOPED_TRACE(testing::Message() << described.name << " in " << name_of(dtype) << ", " << p.queries
                                      << " x " << p.keys << ", dim " << p.dim << ", options " << options);
      ++run;
      expect_engine_gives(expected, described.pattern, p, dtype, run % 3 ? 1 : 2, 1 + run % 2);
    }
  }

 private:
  const std::string before_ = cpu::name_of(cpu::active_isa());
};

TEST_P(AttentionKernels, EveryPattern) {
  for (const Described& described : every_pattern(131)) {
    check(described, {1, 131, 131, 2, 2, 16, 16}, 0);
    check(described, {2, 90, 131, 2, 1, 5, 7}, kAll);
    check(described, {1, 170, 131, 1, 1, 3, 3}, kSlopes);
  }
}

TEST_P(AttentionKernels, RaggedLengths) {
  for (int seq : {1, 2, 15, 16, 17, 63, 65, 129}) {
    for (const Described& described : every_pattern(seq))
      check(described, {1, seq, seq, 1, 1, 4, 4}, seq & kAll);
  }
}

TEST_P(AttentionKernels, HeadDims) {
  for (int dim : {1, 3, 8, 20, 32, 64, 100, 128, 255, 256}) {
    check(every_pattern(37)[2], {1, 37, 37, 2, 1, dim, dim}, 0);
    check(every_pattern(37)[3], {1, 37, 37, 1, 1, dim, 257 - dim}, kDecay);
  }
}

TEST_P(AttentionKernels, LongEnoughForThreads) {
  for (int n : {2, 3, 4, 12})
    check(every_pattern(1100)[n], {1, 1100, 1100, 2, 1, 16, 16}, n == 12 ? kAll : 0);
}

TEST_P(AttentionKernels, EmptyAxes) {
  for (const auto& [batch, queries, keys] : {std::tuple(0, 4, 4), {2, 0, 4}, {2, 4, 0}, {1, 0, 0}}) {
    for (const Described& described : every_pattern(keys)) {
      if (!described.pattern.needs_times()) check(described, {batch, queries, keys, 2, 1, 4, 4}, kSlopes);
    }
  }
}

// With q = k = 0, an output is the mean of the values that its query sees.
TEST_P(AttentionKernels, OptionsStayInsideTheirTensors) {
  constexpr int kKeys = 700, kDim = 19;
  const Pattern pattern = Pattern::window(150) | Pattern::time_window(9) | Pattern::dilated(3, 40);
  for (const int queries : {1, 3, 45, 900}) {
    std::vector<int64_t> key_times, own_times;
    std::vector<uint8_t> shown;
    std::vector<double> values, expected;
    for (int j = 0; j < kKeys; ++j)
      key_times.push_back(2 * j), shown.push_back(j % 3 > 0), values.insert(values.end(), kDim, j % 8);
    for (int i = 0; i < queries; ++i) {
      own_times.push_back(1500 * (i + 1) / queries - 20);
      double sum = 0, count = 0;
      for (int at = lesser(floor_div(own_times[i], 2), kKeys - 1), j = greater(at - 150, 0); j <= at; ++j)
        sum += shown[j] * (j % 8), count += shown[j];
      expected.insert(expected.end(), 2 * kDim, count ? sum / count : 0);
    }
    constexpr DType kFloat = DType::Float32;
    Guarded q(kFloat, {1, queries, 2, kDim}), out(kFloat, {1, queries, 2, kDim}),
        dq(kFloat, {1, queries, 2, kDim});
    Guarded k(kFloat, {1, kKeys, 1, kDim}), v(kFloat, {1, kKeys, 1, kDim}), lse(kFloat, {1, 2, queries});
    Guarded dk(kFloat, {1, kKeys, 1, kDim}), dv(kFloat, {1, kKeys, 1, kDim}), dlse(kFloat, {1, 2, queries});
    Guarded times(DType::Int64, {kKeys}), clock(DType::Int64, {queries}), mask(DType::UInt8, {kKeys});
    Guarded seed(DType::Int64, {1});
    const auto zeros = [](Guarded& x) { return x.holding(plain::Values(x.view.size())); };
    AttentionInputs inputs{zeros(q), zeros(k), v.holding(values), times.holding(key_times), {}, {}, {}};
    inputs.key_mask = mask.holding(shown), inputs.query_times = clock.holding(own_times), inputs.softcap = 2;
    attention_forward(pattern, inputs, {out.view, lse.view});
    expect_near("out", out, expected, 2e-5);

    inputs.seed = seed.holding<int64_t>({7}), inputs.dropout = 0.5;
    attention_forward(pattern, inputs, {out.view, lse.view});
    attention_backward(pattern, inputs, {out.view, lse.view}, out.view,
                       {dq.view, dk.view, dv.view, {}, {}, zeros(dlse)});
    for (int j = 0; j < kKeys; ++j) EXPECT_TRUE(shown[j] ? dv[j * kDim] >= 0 : dv[j * kDim] == 0) << j;
  }
}

INSTANTIATE_TEST_SUITE_P(EachInstructionSet, AttentionKernels, testing::ValuesIn(cpu::available_isas()),
                         [](const auto& isa) { return isa.param; });

TEST(AttentionArguments, AreCheckedBeforeAnyKernelRuns) {
  Guarded x(DType::Float32, {1, 3, 1, 2}), out(DType::Float32, {1, 3, 1, 2}), times(DType::Int64, {3});
  const auto expect_refusal = [&](const char* word, const Pattern& pattern, const auto& spoil) {
    AttentionInputs inputs{x.view, x.view, x.view, {}, {}, {}, {}};
    spoil(inputs);
    try {
      attention_forward(pattern, inputs, {out.view, {}});
      ADD_FAILURE() << "no error about " << word;
    } catch (const std::invalid_argument& error) {
      EXPECT_NE(std::string(error.what()).find(word), std::string::npos) << error.what();
    }
    EXPECT_TRUE(std::isnan(out[0]));
  };
  const uint8_t layout[] = {1, 1, 1, 1};
  const Pattern dense = Pattern::dense(), timed = Pattern::time_window(5);
  expect_refusal("sorted", timed, [&](auto& in) { in.times = times.holding<int64_t>({1, 3, 2}); });
  expect_refusal("needs times", timed, [](auto&) {});
  expect_refusal("layout", Pattern::block_layout(1, 2, layout), [](auto&) {});
  expect_refusal("v must have shape", dense, [](auto& in) { in.v.shape[1] = 2; });
  expect_refusal("k is on cuda", dense, [](auto& in) { in.k.device = Device::CUDA; });
  expect_refusal("k has no memory", dense, [](auto& in) { in.k.data = nullptr; });
  expect_refusal("head dim", dense, [](auto& in) { in.q.shape[3] = 257; });
  EXPECT_THROW(Pattern::window(-5), std::invalid_argument);
}

}  // namespace
}  // namespace ma_core
