// The forecasts themselves are held to those of the batch in tests/python/stream/test_market.py.
#include <gtest/gtest.h>

#include <random>

#include "stored.hpp"

namespace ma_core::stream::test {
namespace {

// The stored model for the symbols A, B and C, with a market layer of random weights. C is context.
Bundle together() {
  Bundle bundle = with_pattern("Window", {{"before", 63}, {"after", 0}});
  const Model alone(bundle, Precision::Float32);
  Setting& symbols = child(bundle.description, "features").add("symbols");
  symbols.value = Setting::List{};
  for (const char* name : {"A", "B", "C"}) {
    Setting& symbol = symbols.add();
    symbol.value = Setting::Record{};
    symbol.add("name").value = std::string(name), symbol.add("scale").value = 1.5;
    symbol.add("least").value = 0.0, symbol.add("most").value = 1.0;
    symbol.add("code").value = Setting::List{};
  }
  Setting& market = bundle.description.add("market");
  market.value = Setting::Record{};
  const int64_t width = 24, heads = 3, outputs = alone.outputs.names().size();
  market.add("window").value = int64_t{8}, market.add("width").value = width;
  market.add("heads").value = heads;
  Setting& context = market.add("context");
  context.value = Setting::List{}, context.add().value = std::string("C");

  std::mt19937 random(0);
  const auto add = [&](const std::string& name, const std::vector<int64_t>& shape) {
    std::vector<float> values(shape.front() * (shape.size() > 1 ? shape.back() : 1));
    for (float& value : values) value = std::uniform_real_distribution<float>(-0.3f, 0.3f)(random);
    const auto* bytes = reinterpret_cast<const char*>(values.data());
    bundle.tensors["market." + name] = {"F32", shape, std::string(bytes, values.size() * sizeof(float))};
  };
  const auto linear = [&](const std::string& name, int64_t from, int64_t to) {
    add(name + ".weight", {to, from}), add(name + ".bias", {to});
  };
  linear("layer.embed", alone.features.inputs(), width), linear("layer.qkv", width, 3 * width);
  linear("layer.out", width, width), linear("layer.up", width, 2 * width);
  linear("layer.down", 2 * width, width), linear("head", width, outputs);
  for (const char* name : {"layer.symbols", "layer.gains"}) add(name, {3, width});
  for (const char* name : {"layer.slopes", "layer.log_decay", "layer.sinks"}) add(name, {heads});
  return bundle;
}

std::shared_ptr<const Model> model() { return std::make_shared<Model>(together(), Precision::Float32); }

// At each stamp, every symbol has up to five ticks: sometimes more in all than the window holds.
std::vector<std::vector<double>> run(Market& market, const std::vector<int>& order, int first, int last) {
  std::vector<std::vector<double>> forecasts(2);
  for (int stamp = first; stamp < last; ++stamp) {
    for (const int symbol : order) {
      for (int n = 0; n < (stamp + symbol) % 6; ++n) {
        const std::vector<double> values =
            ticks().numbers(5 + (stamp + 3 * symbol + n) % 9, market.columns());
        const auto& forecast = market.push(stamp * 1'000'000, symbol, values.data(), values.size());
        EXPECT_EQ(std::isnan(forecast[0]), symbol == 2);
        if (symbol < 2) forecasts[symbol].push_back(forecast[0]);
      }
    }
  }
  return forecasts;
}

TEST(Market, ForecastsTheSameInAnyOrderOfTheSymbolsAndAfterASnapshot) {
  Market one(model()), other(model()), restored(model()), deaf(model());
  const auto expected = run(one, {0, 1, 2}, 0, 40);
  EXPECT_EQ(run(other, {2, 0, 1}, 0, 40), expected);
  EXPECT_NE(run(deaf, {0, 1}, 0, 40), expected);
  restored.restore(other.snapshot());
  EXPECT_EQ(run(restored, {1, 2, 0}, 40, 60), run(one, {0, 1, 2}, 40, 60));
}

TEST(Market, AllocatesNothing) {
  Market market(model());
  const std::vector<double> values = ticks().numbers(5, market.columns());
  const int64_t before = allocations;
  if (!before) GTEST_SKIP() << "allocations are not counted under the sanitizer";
  for (int64_t tick = 0; tick < 9000; ++tick) {
    if (tick == 5000) market.reset(1);
    market.push(tick < 100 ? 0 : tick / 4, tick * tick % 7 % 3, values.data(), values.size());
  }
  EXPECT_EQ(allocations, before);
}

TEST(Market, RefusesTheWrongModelOrSymbol) {
  EXPECT_THROW(Stream{model()}, std::invalid_argument);
  EXPECT_THROW(Market{load_model(kModelPath)}, std::invalid_argument);
  Market market(model());
  const std::vector<double> values = ticks().numbers(5, market.columns());
  EXPECT_EQ(market.symbol("B"), 1);
  EXPECT_THROW(market.symbol("D"), std::invalid_argument);
  for (const int symbol : {-1, 3})
    EXPECT_THROW(market.push(0, symbol, values.data(), values.size()), std::invalid_argument);
}

}  // namespace
}  // namespace ma_core::stream::test
