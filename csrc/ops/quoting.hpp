// A trader that rests one post-only order at the best bid, and one at the best ask.
//
// A side has one order at a time, so all that is on the way about it is a few times, and no queue of events
// is needed. Of events that share a time, the feed's rows come first, and then our messages. Most rows
// change only a size while both orders are as wanted, and those take a short path.
#pragma once

#include <deque>
#include <optional>

#include "ops/trader.hpp"

namespace ma_core {

class Quoter : public Trader<Quoter> {
 public:
  // Without a `max_position`, the limit at a row is five times that row's size.
  // With `proportional`, cancels are spread evenly over a queue. Without, they come from its back.
  Quoter(int64_t latency, std::optional<double> max_position, bool proportional);

 private:
  friend Trader;
  struct Order {
    bool open = false;     // as far as the trader knows
    bool resting = false;  // at the exchange
    int64_t number = 0;
    int64_t sent = 0;
    int64_t arrives = kNever;         // never again, once it has
    int64_t cancel_arrives = kNever;  // never, until a cancel is sent
    int64_t end_known = kNever;       // when the trader hears that it is filled, cancelled or refused
    double price = 0;
    double size = 0;
    double left = 0;
    double ahead = 0;  // of it in the queue; infinite while that is unknown
    double level = 0;  // the size last shown at its price, less the trades since
  };
  struct Notice {
    int64_t time;
    double position;
  };

  void step(const TradingTick& tick);
  void end_session();
  double wanted_size(int side, const TradingTick& tick) const;
  bool is_settled(int side, const TradingTick& tick) const;
  void decide(int side);
  void deliver(int side, int64_t before);
  void match(int side, const TradingTick& tick);
  void follow_queue(int side, const TradingTick& tick);
  void move_up(Order& order, double shown) const;
  void fill(int side, double quantity, int64_t time);
  void end(Order& order, int64_t time) const;

  int64_t latency_;
  std::optional<double> max_position_;
  bool proportional_;
  Order quotes_[2];
  std::deque<Notice> notices_;  // of fills, on their way back
  double known_position_ = 0;
  bool settled_ = false;  // nothing is on its way, and the last row asks for nothing new
};

}  // namespace ma_core
