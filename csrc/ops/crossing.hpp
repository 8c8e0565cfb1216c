// A trader whose orders cross the spread. Each tick sends the position that it wants, and `latency` later
// the difference is taken from the book that stands then.
#pragma once

#include <deque>

#include "ops/trader.hpp"

namespace ma_core {

class Crosser : public Trader<Crosser> {
 public:
  // A position is given up `hold_time` nanoseconds, or `hold_rows` rows, after its last signal.
  Crosser(int64_t latency, int64_t hold_time, int64_t hold_rows);

 private:
  friend Trader;
  struct Target {
    int64_t sent;
    double position;
  };

  void step(const TradingTick& tick);
  void end_session();
  void arrive(const Target& target);

  int64_t latency_, hold_time_, hold_rows_;
  std::deque<Target> on_the_way_;
  int side_ = 0;
  int64_t exit_time_ = kNever, exit_row_ = kNever;
  double taken_[2] = {};  // from the bid and the ask, since each came to its price
};

}  // namespace ma_core
