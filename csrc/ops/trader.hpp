// What the two backtests share: ticks pass through a trader in order, and it keeps its orders and fills.
//
// A trader sees one row at a time and holds no pointer to it, so a table may be cut anywhere, and nothing
// that it sends can depend on a later row. nbs/trading/ states the rules.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

namespace ma_core {

constexpr int64_t kNever = std::numeric_limits<int64_t>::max();
constexpr double kDust = 1e-9;  // the share of a quantity that is only rounding

// `span` after `time`, or never if the clock ends first.
inline int64_t after(int64_t time, int64_t span) {
  int64_t sum;
  return __builtin_add_overflow(time, span, &sum) ? kNever : sum;
}

// The numbers of `Flaw` in nbs/data/222_bad_quotes.ipynb. Those above kEmpty spoil the row's trade too.
enum class Flaw : uint8_t { kNone = 0, kLocked = 1, kEmpty = 2 };

// One row. Arrays of two hold the bid, then the ask.
struct TradingTick {
  int64_t time;
  int64_t session;
  double price[2];
  double shown[2];  // NaN in a feed without sizes
  double trade_price;
  double trade_size;
  int8_t trade_side;
  Flaw flaw;
  int8_t signal;  // the sign of a forecast that passes the threshold, or 0
  double size;    // to hold when crossing, and to show when quoting

  double mid() const { return (price[0] + price[1]) / 2; }
};

struct SentOrder {
  int64_t session;
  int64_t time;
  double quantity;  // negative to sell
  double price;
};

struct Fill {
  int64_t row;    // counted over all the ticks given so far
  int64_t order;  // counted likewise; -1 for the fill that closes a session
  int64_t sent;
  int64_t time;
  int64_t book_time;
  double quantity;
  double price;
  double mid;
  double position;
};

// A Policy has `step(tick)`, called while `last_` is still the row before, and `end_session()`.
template <class Policy>
class Trader {
 public:
  void push(const TradingTick& tick) {
    if (row_ > 0 && tick.session != last_.session) close();
    static_cast<Policy*>(this)->step(tick);
    if (tick.flaw == Flaw::kNone) sound_ = {row_, tick.time, {tick.price[0], tick.price[1]}};
    last_ = tick;
    ++row_;
  }

  // The orders sent since the last call.
  std::vector<SentOrder> take_orders() { return std::exchange(orders_, {}); }

  // Ends the last session, and gives all the fills.
  std::vector<Fill> finish() {
    close();
    return std::exchange(fills_, {});
  }

 protected:
  struct SoundBook {
    int64_t row = -1;  // none yet in this session
    int64_t time = 0;
    double price[2] = {};

    double mid() const { return (price[0] + price[1]) / 2; }
  };

  int64_t send(int64_t time, double quantity, double price) {
    orders_.push_back({last_.session, time, quantity, price});
    return order_count_++;
  }

  double position() const { return fills_.empty() ? 0 : fills_.back().position; }

  int64_t row_ = 0;
  TradingTick last_{};
  SoundBook sound_;  // the latest one before this row
  std::vector<Fill> fills_;

 private:
  // What is left crosses the spread of the session's last sound book.
  void close() {
    static_cast<Policy*>(this)->end_session();
    if (const double left = position(); left != 0) {
      const int64_t row = std::max(sound_.row, fills_.back().row);
      const int64_t time = std::max(sound_.time, fills_.back().time);
      fills_.push_back({row, -1, time, time, sound_.time, -left, sound_.price[left < 0], sound_.mid(), 0});
    }
    sound_ = {};
  }

  std::vector<SentOrder> orders_;
  int64_t order_count_ = 0;
};

}  // namespace ma_core
