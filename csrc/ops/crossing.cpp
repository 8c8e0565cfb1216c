#include "ops/crossing.hpp"

#include <cmath>

#include "core/error.hpp"

namespace ma_core {

Crosser::Crosser(int64_t latency, int64_t hold_time, int64_t hold_rows)
    : latency_(latency), hold_time_(hold_time), hold_rows_(hold_rows) {
  MA_REQUIRE(latency >= 0 && hold_time > 0 && hold_rows > 0, "latency must be 0 or more, and hold positive");
}

void Crosser::step(const TradingTick& tick) {
  if (side_ != 0 && exit_time_ < tick.time) {  // the exit is on a timer, and waits for no tick
    side_ = 0;
    on_the_way_.push_back({exit_time_, 0});
  }
  for (; !on_the_way_.empty() && after(on_the_way_.front().sent, latency_) < tick.time;
       on_the_way_.pop_front()) {
    arrive(on_the_way_.front());
  }
  for (int side : {0, 1}) {
    if (tick.price[side] != last_.price[side]) taken_[side] = 0;
  }
  if (tick.signal != 0) {
    side_ = tick.signal;
    exit_time_ = after(tick.time, hold_time_);
    exit_row_ = after(row_, hold_rows_);
  } else if (row_ >= exit_row_) {
    side_ = 0;
  }
  on_the_way_.push_back({tick.time, side_ * tick.size});
}

void Crosser::arrive(const Target& target) {
  const double wanted = target.position - position();
  if (wanted == 0) return;
  const int side = wanted > 0;
  const int64_t order = send(target.sent, wanted, last_.price[side]);
  const double shown = std::isnan(last_.shown[side]) ? INFINITY : last_.shown[side] - taken_[side];
  if (last_.flaw != Flaw::kNone || shown <= kDust * std::abs(wanted)) return;
  const double quantity = std::copysign(std::min(std::abs(wanted), shown), wanted);
  taken_[side] += std::abs(quantity);
  fills_.push_back({row_ - 1, order, target.sent, target.sent + latency_, last_.time, quantity,
                    last_.price[side], last_.mid(),
                    quantity == wanted ? target.position : position() + quantity});
}

void Crosser::end_session() {
  // The last sound book only closes the position, so what arrived at it does not count.
  while (!fills_.empty() && fills_.back().row == sound_.row) fills_.pop_back();
  on_the_way_.clear();
  side_ = 0;
  taken_[0] = taken_[1] = 0;
}

}  // namespace ma_core
