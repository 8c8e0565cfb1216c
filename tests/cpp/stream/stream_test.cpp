#include <gtest/gtest.h>

#include <thread>

#include "cpu/runtime.hpp"
#include "stored.hpp"

namespace ma_core::stream::test {
namespace {

// Within 1e-4 of the forecasts' standard deviation.
void expect_as_batch(const std::vector<std::string>& outputs, size_t row, const std::vector<double>& found) {
  for (size_t n = 0; n < outputs.size(); ++n) {
    double sum = 0, squares = 0, count = 0;
    for (size_t other = 0; other < ticks().rows.size(); ++other) {
      if (const double x = ticks().numbers(other, {outputs[n]})[0]; x == x)
        sum += x, squares += x * x, ++count;
    }
    const double expected = ticks().numbers(row, outputs)[n], mean = sum / count;
    if (std::isnan(expected)) {
      EXPECT_TRUE(std::isnan(found[n])) << "row " << row;
    } else {
      EXPECT_NEAR(found[n], expected, 1e-4 * std::sqrt(squares / count - mean * mean)) << "row " << row;
    }
  }
}

void replay_from(size_t first, Stream& stream) {
  for (size_t row = first; row < ticks().rows.size(); ++row) {
    if (row && ticks().rows[row].at("session") != ticks().rows[row - 1].at("session")) stream.reset();
    const std::vector<double> values = ticks().numbers(row, stream.columns());
    expect_as_batch(stream.outputs(), row, stream.push(ticks().time(row), values.data(), values.size()));
  }
}

TEST(Stream, ForecastsAsBatchOnEveryInstructionSetAndSeveralThreads) {
  ASSERT_GE(ticks().rows.size(), 100u);
  for (const std::string& isa : cpu::available_isas()) {
    cpu::use_isa(isa);
    const auto model = load_model(kModelPath);
    Stream first(model), second(model);
    std::thread other([&] { replay_from(0, second); });
    replay_from(0, first);
    other.join();
  }
  cpu::use_isa(cpu::available_isas().front());
}

// Then the streams stay equal: H_res averages them, h_post is 1, and the norm undoes h_pre but for its
// epsilon.
TEST(Stream, HyperConnectionsWithoutWeightsAreThePlainOnes) {
  Stream plain(load_model(kModelPath)),
      hyper(std::make_shared<Model>(with_hyper_connections(), Precision::Float32));
  for (size_t row = 0; row < 50; ++row) {
    const std::vector<double> values = ticks().numbers(row, plain.columns());
    const double expected = plain.push(ticks().time(row), values.data(), values.size())[0];
    const double found = hyper.push(ticks().time(row), values.data(), values.size())[0];
    EXPECT_TRUE(std::isnan(expected) ? std::isnan(found)
                                     : std::abs(found - expected) <= 1e-2 * std::abs(expected) + 1e-7)
        << row << ": " << found << " for " << expected;
  }
}

TEST(Stream, CarriesOnFromAStoredSnapshotThatPythonTook) {
  Stream stream(load_model(kModelPath));
  stream.restore(contents(kSnapshotPath));
  ASSERT_EQ(stream.ticks(), 80);
  replay_from(80, stream);
}

TEST(Stream, TheExampleForecastsAsBatch) {
  const Table found(output_of("'" MA_EXAMPLE "' '" + kModelPath + "' '" + kTicksPath + "'"));
  const std::vector<std::string> outputs = load_model(kModelPath)->outputs.names();
  ASSERT_EQ(found.rows.size(), ticks().rows.size());
  for (size_t row = 0; row < found.rows.size(); ++row)
    expect_as_batch(outputs, row, found.numbers(row, outputs));
}

TEST(Stream, AllocatesNothingInTheSteadyState) {
  const Bundle bundles[] = {
      with_hyper_connections(with_pattern("Window", {{"before", 63}, {"after", 0}})),
      with_pattern("Window", {{"before", 127}, {"after", 0}}),
      with_pattern("Dilated", {{"before", 9}, {"stride", 7}}),
      with_pattern("TimeWindow", {{"span", 50}}),
      with_pattern("Longformer", {{"window", 8}, {"global_tokens", 2}}),
      with_pattern("BlockSparse", {{"block", 8}}),
      with_pattern("Financial", {{"local", 16}, {"stride", 100}, {"cluster", 4}, {"clusters", 5}})};
  for (const Bundle& bundle : bundles) {
    const int64_t at_first = allocations;
    Stream stream(std::make_shared<Model>(bundle, Precision::Float32));
    const std::vector<double> values = ticks().numbers(5, stream.columns());
    const int64_t before = allocations;
    if (before == at_first) GTEST_SKIP() << "allocations are not counted under the sanitizer";
    for (int64_t time = 0; time < 3000; ++time) {
      if (time == 2500) stream.reset();
      if (time % 3 == 0) stream.prepare();
      stream.push(time, values.data(), values.size());
    }
    EXPECT_EQ(allocations, before);
  }
}

// With q = k = 0 and v = j + 1, the output is the mean of j + 1 over the visible keys.
TEST(History, NoUnusedSlotReachesTheOutput) {
  HistoryPlan plan;
  plan.pattern = Pattern::window(19);
  const Lane keys = plan.add_lane(16), values = plan.add_lane(16);
  for (const std::string& isa : cpu::available_isas()) {
    cpu::use_isa(isa);
    const cpu::StreamKernels& kernels = load_model(kModelPath)->kernels;
    History history(plan, 100);
    for (const int ticks : {3, 60, 3}) {
      history.reset();
      for (const Lane lane : plan.lanes) std::fill_n(history.rows(lane), history.capacity() * 16, NAN);
      for (int tick = 0; tick < ticks; ++tick) {
        history.advance(tick);
        std::fill_n(history.row(keys), 16, 0.f);
        std::fill_n(history.row(values), 16, tick + 1.f);
        float query[16] = {}, out[16];
        kernels.attend({16, query, history.rows(keys), history.rows(values), 0, 0}, history.visible(),
                       history.scores(), out);
        for (const float mean : out) EXPECT_FLOAT_EQ(mean, (std::max(tick - 19, 0) + tick) / 2.f + 1) << isa;
      }
    }
  }
  cpu::use_isa(cpu::available_isas().front());
}

}  // namespace
}  // namespace ma_core::stream::test
