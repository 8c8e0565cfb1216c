#include "ops/book.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <map>
#include <memory>
#include <random>
#include <stdexcept>
#include <vector>

namespace ma_core {
namespace {

struct Change {
  BookAction action;
  int8_t side;
  int64_t order;
  double price, size;
  int32_t book = 0;
  bool last = true;
};

struct Result {
  std::vector<double> out;
  int64_t events = 0, unknown = 0;
  double price(int64_t event, int level, bool is_ask) const {
    return out[(4 * level + is_ask) * events + event];
  }
  double size(int64_t event, int level, bool is_ask) const {
    return out[(4 * level + 2 + is_ask) * events + event];
  }
};

Result run(BookBuilder& builder, const std::vector<Change>& changes) {
  std::vector<int32_t> book;
  std::vector<int8_t> action, side;
  std::vector<int64_t> order;
  std::vector<double> price, size;
  const auto last = std::make_unique<bool[]>(changes.size());
  Result result;
  for (const Change& change : changes) {
    last[book.size()] = change.last;
    result.events += change.last;
    book.push_back(change.book);
    action.push_back(static_cast<int8_t>(change.action));
    side.push_back(change.side);
    order.push_back(change.order);
    price.push_back(change.price);
    size.push_back(change.size);
  }
  result.out.resize(4 * builder.levels() * result.events);
  result.unknown = builder.apply({static_cast<int64_t>(changes.size()), book.data(), action.data(),
                                  side.data(), order.data(), price.data(), size.data(), last.get()},
                                 result.out.data(), result.events);
  return result;
}

TEST(Book, LevelsAreSetReplacedAndRemoved) {
  BookBuilder builder(2);
  const Result result = run(builder, {{BookAction::kSetLevel, -1, 0, 11, 5},
                                      {BookAction::kSetLevel, -1, 0, 10, 2},
                                      {BookAction::kSetLevel, -1, 0, 11, 7},
                                      {BookAction::kSetLevel, -1, 0, 10, 0},
                                      {BookAction::kSetTop, -1, 0, 12, 1},
                                      {BookAction::kSetTop, -1, 0, NAN, 0}});
  EXPECT_EQ(result.price(1, 0, true), 10);
  EXPECT_EQ(result.size(2, 1, true), 7);
  EXPECT_EQ(result.price(3, 0, true), 11);
  EXPECT_EQ(result.price(4, 0, true), 12);
  EXPECT_TRUE(std::isnan(result.price(4, 1, true)));
  EXPECT_TRUE(std::isnan(result.price(5, 0, true)));
  EXPECT_EQ(result.size(5, 0, true), 0);
}

TEST(Book, ALevelLeavesWithItsLastOrderDespiteRounding) {
  BookBuilder builder(1);
  const Result result = run(builder, {{BookAction::kAdd, 1, 1, 10, 0.1},
                                      {BookAction::kAdd, 1, 2, 10, 0.2},
                                      {BookAction::kCancel, 1, 1, 10, 0.1},
                                      {BookAction::kCancel, 1, 2, 10, 0.2}});
  EXPECT_TRUE(std::isnan(result.price(3, 0, false)));
}

TEST(Book, BadInputChangesNothing) {
  EXPECT_THROW(BookBuilder(0), std::invalid_argument);
  EXPECT_THROW(BookBuilder(BookBuilder::kMaxLevels + 1), std::invalid_argument);
  BookBuilder builder(1);
  for (const Change& bad : std::vector<Change>{{static_cast<BookAction>(8), 1, 2, 10, 1},
                                               {BookAction::kAdd, 0, 2, 10, 1},
                                               {BookAction::kAdd, 1, 2, 10, -1},
                                               {BookAction::kAdd, 1, 2, 10, NAN},
                                               {BookAction::kAdd, 1, 2, INFINITY, 1}}) {
    EXPECT_THROW(run(builder, {{BookAction::kAdd, 1, 1, 10, 1}, bad}), std::invalid_argument);
  }
  EXPECT_EQ(run(builder, {{BookAction::kNone, 0, 0, 0, 0}}).size(0, 0, false), 0);
}

// The oracle keeps nothing but the orders, and adds them up afresh for every event.
TEST(Book, RandomOrdersMatchARecountAcrossCalls) {
  constexpr int kLevels = 7;
  std::mt19937 random(0);
  BookBuilder builder(kLevels);
  std::map<int32_t, std::map<int64_t, Change>> resting;
  for (int call = 0; call < 20; ++call) {
    std::vector<Change> changes(random() % 600);
    for (Change& change : changes) {
      change.action = random() % 400 ? static_cast<BookAction>(random() % 4) : BookAction::kClear;
      change.side = random() % 2 ? 1 : -1;
      change.order = random() % 80;
      change.price = random() % 50 ? static_cast<double>(random() % 40) - 5 : NAN;
      change.size = random() % 6;
      change.book = random() % 3;
      change.last = random() % 4;
    }
    const Result result = run(builder, changes);
    int64_t event = 0, unknown = 0;
    for (const Change& change : changes) {
      auto& orders = resting[change.book];
      if (change.action == BookAction::kClear) orders.clear();
      if (change.action == BookAction::kAdd || change.action == BookAction::kModify)
        orders[change.order] = change;
      const auto order = orders.find(change.order);
      if (change.action == BookAction::kCancel && order == orders.end()) ++unknown;
      if (order != orders.end()) {
        if (change.action == BookAction::kCancel) order->second.size -= change.size;
        if (order->second.size <= 0 || std::isnan(order->second.price)) orders.erase(order);
      }
      if (!change.last) continue;
      for (const bool is_ask : {false, true}) {
        const double sign = is_ask ? 1 : -1;
        std::map<double, double> totals;
        for (const auto& [id, other] : orders) {
          if ((other.side < 0) == is_ask) totals[sign * other.price] += other.size;
        }
        auto total = totals.begin();
        for (int level = 0; level < kLevels; ++level) {
          if (total == totals.end()) {
            ASSERT_TRUE(std::isnan(result.price(event, level, is_ask)));
            ASSERT_EQ(result.size(event, level, is_ask), 0);
          } else {
            ASSERT_EQ(result.price(event, level, is_ask), sign * total->first);
            ASSERT_EQ(result.size(event, level, is_ask), total++->second);
          }
        }
      }
      ++event;
    }
    EXPECT_EQ(result.unknown, unknown);
  }
}

}  // namespace
}  // namespace ma_core
