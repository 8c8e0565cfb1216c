#include <gtest/gtest.h>

#include <random>

#include "stored.hpp"

namespace ma_core::stream::test {
namespace {

const std::string kRecordsPath = MA_TESTS_FOLDER "/python/data/fixtures/databento-mbp-1.v3.dbn";

// The rows of that file are those of databento-mbp-1.csv.
TEST(Feed, TheExampleReadsRawRecords) {
  const Table found(output_of("'" MA_FEED_EXAMPLE "' '" + kModelPath + "' < '" + kRecordsPath + "'"));
  const struct {
    int64_t after_ms;
    std::vector<double> best, trade;
  } rows[] = {{125, {50.01, 50.03, 300, 100}, {NAN, 0, 0}},
              {250, {50.02, 50.03, 200, 100}, {NAN, 0, 0}},
              {1000, {50.02, 50.03, 200, 40}, {50.03, 60, 1}}};
  ASSERT_EQ(found.rows.size(), std::size(rows));
  Stream stream(load_model(kModelPath));
  for (size_t n = 0; n < std::size(rows); ++n) {
    std::vector<double> values = rows[n].best;
    values.insert(values.end(), {NAN, NAN, 0, 0, NAN, NAN, 0, 0});
    values.insert(values.end(), rows[n].trade.begin(), rows[n].trade.end());
    values.push_back(NAN);
    const int64_t time = (1706711400'000 + rows[n].after_ms) * 1'000'000;
    const double expected = stream.push(time, values.data(), values.size())[0];
    EXPECT_EQ(found.time(n), time);
    EXPECT_NEAR(found.numbers(n, stream.outputs())[0], expected, 1e-7 * std::abs(expected));
  }
}

// Each symbol has 64 orders, which are replaced in turn around a drifting price.
class Market {
 public:
  static constexpr int kOrders = 64;

  Market(Feed& feed, int symbols) : feed_(feed), sent_(symbols) {
    for (int symbol = 0; symbol < symbols; ++symbol) feed.symbol(join("S", symbol));
  }

  // One event, of four messages once the book is full.
  const Forecast* event() {
    const int symbol = static_cast<int>(random_() % sent_.size());
    const int64_t order = sent_[symbol]++;
    const Side side = order % 2 ? Side::Bid : Side::Ask;
    const double price = 1000 + order / 500 - static_cast<int>(side) * (2.0 + random_() % 20);
    time_ += random_() % 100'000;
    feed_.set(symbol, "mine", random_() % 100 / 100.0);
    if (order >= kOrders && next())
      feed_.order(time_, symbol, OrderAction::Cancel, order - kOrders, Side::None, NAN, NAN, false);
    if (next()) feed_.order(time_, symbol, OrderAction::Add, order, side, price, 9, false);
    if (next()) feed_.trade(time_, symbol, side, price, 1, false);
    if (order % 1000 == 1 && next())
      ++unknown, feed_.order(time_, symbol, OrderAction::Cancel, -order, Side::None, NAN, NAN, false);
    if (order % 1000 == 2 && next())
      ++added_twice, feed_.order(time_, symbol, OrderAction::Add, order, side, price, 9, false);
    if (order % 1000 == 3) ++repeated, void(feed_.in_sequence(sequence - 1));
    return next() ? feed_.order(time_, symbol, OrderAction::Modify, order, side, price, 1 + random_() % 8)
                  : nullptr;
  }

  int64_t sequence = 0, unknown = 0, added_twice = 0, repeated = 0;

 private:
  bool next() { return feed_.in_sequence(++sequence); }

  Feed& feed_;
  std::vector<int64_t> sent_;
  std::mt19937_64 random_{0};
  int64_t time_ = 1'700'000'000'000'000'000;
};

TEST(Feed, ASoakKeepsItsMemoryCountsEachOddityAndGoesOn) {
#ifdef MA_SANITIZE
  constexpr int64_t kMessages = 400'000;
#else
  constexpr int64_t kMessages = 10'000'000;
#endif
  constexpr int64_t kLost = 77;
  const auto model = [](int64_t before) {
    return std::make_shared<Model>(with_pattern("Window", {{"before", before}, {"after", 0}}),
                                   Precision::Float32);
  };
  Feed feed(model(7));
  Market market(feed, 50);
  int64_t events = 0, not_finite = 0;
  const auto run_to = [&](int64_t sequence) {
    for (; market.sequence < sequence; ++events) not_finite += !std::isfinite(market.event()->values[0]);
  };
  run_to(kMessages / 4);
  EXPECT_EQ(not_finite, 50);  // each symbol's first order makes one side

  const size_t bytes = feed.state_bytes();
  int64_t before = allocations;
  run_to(kMessages / 2);
  market.sequence += kLost;
  run_to(kMessages * 3 / 4);
  EXPECT_EQ(allocations, before);
  EXPECT_EQ(feed.state_bytes(), bytes);

  feed.swap(model(6));
  before = allocations;
  run_to(kMessages + kLost);
  EXPECT_EQ(allocations, before);
  EXPECT_LE(feed.state_bytes(), bytes);
  EXPECT_EQ(not_finite, 50);

  std::map<std::string, int64_t> expected{{"messages", market.sequence - kLost},
                                          {"events", events},
                                          {"gaps", 1},
                                          {"unknown_orders", market.unknown},
                                          {"repeated_orders", market.added_twice},
                                          {"repeated_messages", market.repeated}};
  for (const auto& [name, count] : feed.counts()) EXPECT_EQ(count, expected[name]) << name;
  EXPECT_GT(market.unknown * market.added_twice * market.repeated, 0);
}

TEST(Feed, RawRecordsAllocateNothing) {
  const std::string file = contents(kRecordsPath);
  const std::string_view records =
      std::string_view(file).substr(8 + Reader{file.substr(4, 4)}.read<uint32_t>());
  Feed feed(load_model(kModelPath));
  const size_t bytes = 4 * records[0];
  ASSERT_TRUE(feed.push(records.data(), bytes));
  const int64_t before = allocations;
  for (int n = 0; n < 500; ++n) feed.push(records.data() + bytes, bytes);
  EXPECT_EQ(allocations, before);
}

// Whatever it holds, it is refused or gives a feed that runs.
TEST(Feed, ADamagedSnapshotWithASoundChecksum) {
  Feed feed(load_model(kModelPath));
  Market market(feed, 2);
  for (int n = 0; n < 4; ++n) market.event();
  feed.trade(0, 1, Side::Bid, 1000, 1, false);
  const std::string whole = feed.snapshot();
  std::mt19937_64 random(0);
  int refused = 0;
  for (int round = 0; round < 400; ++round) {
    Writer state{whole.substr(0, whole.size() - sizeof(uint32_t))};
    state.bytes[16 + random() % (whole.find("MASTREAM") - 16)] = static_cast<char>(random());
    state.write(crc32(state.bytes));
    try {
      Feed other = feed;
      other.restore(state.bytes);
      while (other.flush()) continue;
      other.order(0, other.symbol("S0"), OrderAction::Cancel, 0, Side::None, NAN, NAN);
      other.health();
    } catch (const std::invalid_argument&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, 400);
}

}  // namespace
}  // namespace ma_core::stream::test
