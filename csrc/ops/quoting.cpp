#include "ops/quoting.hpp"

#include <cmath>

#include "core/error.hpp"

namespace ma_core {
namespace {

constexpr int sign_of(int side) { return 1 - 2 * side; }

// +1 where `price` is further into the spread than `other` for that side, -1 where it is further out, and 0
// where only rounding parts them.
int compare(int side, double price, double other) {
  const double lead = sign_of(side) * (price - other), rounding = 1e-12 * std::abs(price);
  return (lead > rounding) - (lead < -rounding);
}

}  // namespace

Quoter::Quoter(int64_t latency, std::optional<double> max_position, bool proportional)
    : latency_(latency), max_position_(max_position), proportional_(proportional) {
  MA_REQUIRE(latency >= 0 && max_position.value_or(1) > 0,
             "latency must be 0 or more, and max_position positive");
}

void Quoter::step(const TradingTick& tick) {
  if (sound_.row < 0) return;
  if (settled_ & (tick.price[0] == last_.price[0]) & (tick.price[1] == last_.price[1]) &
      !(tick.trade_size > 0) & (tick.signal == last_.signal) & (tick.size == last_.size) &
      (tick.flaw == Flaw::kNone)) {
    for (int side : {0, 1}) move_up(quotes_[side], tick.shown[side]);
    return;
  }
  if (!settled_ && tick.time > last_.time) {  // the trader acts once it has seen all the rows of a stamp
    for (; !notices_.empty() && notices_.front().time <= last_.time; notices_.pop_front()) {
      known_position_ = notices_.front().position;
    }
    for (int side : {0, 1}) {
      decide(side);
      deliver(side, tick.time);
    }
  }
  for (int side : {0, 1}) {
    if (quotes_[side].resting && tick.flaw <= Flaw::kEmpty) match(side, tick);
  }
  settled_ = notices_.empty() && tick.flaw == Flaw::kNone && is_settled(0, tick) && is_settled(1, tick);
}

// 0 where the side is to be withdrawn.
inline double Quoter::wanted_size(int side, const TradingTick& tick) const {
  const double limit = max_position_.value_or(5 * tick.size);
  const double size = std::min(tick.size, limit - sign_of(side) * known_position_);
  return tick.flaw == Flaw::kNone && tick.signal != -sign_of(side) && size > kDust * tick.size ? size : 0;
}

inline bool Quoter::is_settled(int side, const TradingTick& tick) const {
  const Order& order = quotes_[side];
  if (wanted_size(side, tick) == 0) return !order.open;
  return order.resting && order.cancel_arrives == kNever && order.price == tick.price[side];
}

inline void Quoter::decide(int side) {
  Order& order = quotes_[side];
  const int64_t now = last_.time;
  const double size = wanted_size(side, last_);
  const bool wanted = size > 0;
  if (order.open && now < order.end_known) {
    const bool acknowledged = after(after(order.sent, latency_), latency_) <= now;
    if (acknowledged && order.cancel_arrives == kNever &&
        (!wanted || compare(side, order.price, last_.price[side]) != 0)) {
      order.cancel_arrives = after(now, latency_);
    }
    return;
  }
  order.open = wanted;
  if (!wanted) return;
  order.number = send(now, sign_of(side) * size, last_.price[side]);
  order.sent = now;
  order.arrives = after(now, latency_);
  order.cancel_arrives = order.end_known = kNever;
  order.price = last_.price[side];
  order.size = order.left = size;
}

// The messages that reach the exchange before that time meet the last row's book.
inline void Quoter::deliver(int side, int64_t before) {
  Order& order = quotes_[side];
  if (order.arrives < before) {
    const int64_t time = std::exchange(order.arrives, kNever);
    if (last_.flaw != Flaw::kNone || compare(side, order.price, last_.price[1 - side]) >= 0) {
      return end(order, time);
    }
    order.resting = true;
    order.ahead = order.level = INFINITY;
    follow_queue(side, last_);
  }
  if (order.resting && order.cancel_arrives < before) end(order, order.cancel_arrives);
}

// A row is its trade, and then the book that the trade left.
inline void Quoter::match(int side, const TradingTick& tick) {
  Order& order = quotes_[side];
  if (tick.trade_size > 0 && !std::isnan(tick.trade_price)) {
    const bool ours = tick.trade_side != 0 ? tick.trade_side == -sign_of(side)
                                           : last_.flaw == Flaw::kNone &&
                                                 compare(side, last_.price[side], tick.trade_price) >= 0;
    const int lead = ours ? compare(side, order.price, tick.trade_price) : -1;
    if (lead > 0) return fill(side, order.left, tick.time);
    if (lead == 0) {
      const double beyond = tick.trade_size - order.ahead;
      order.ahead = std::max(-beyond, 0.0);
      order.level -= tick.trade_size;
      if (beyond > kDust * tick.trade_size) fill(side, std::min(beyond, order.left), tick.time);
    }
  }
  if (!order.resting || tick.flaw != Flaw::kNone) return;
  if (compare(side, order.price, tick.price[1 - side]) >= 0) return fill(side, order.left, tick.time);
  follow_queue(side, tick);
}

inline void Quoter::follow_queue(int side, const TradingTick& tick) {
  Order& order = quotes_[side];
  const int lead = compare(side, order.price, tick.price[side]);
  if (lead >= 0) move_up(order, lead > 0 ? 0 : tick.shown[side]);  // else the table does not show our level
}

inline void Quoter::move_up(Order& order, double shown) const {
  if (std::isnan(shown)) return;
  if (proportional_ && shown < order.level && std::isfinite(order.level)) order.ahead *= shown / order.level;
  order.ahead = std::min(order.ahead, shown);
  order.level = shown;
}

void Quoter::fill(int side, double quantity, int64_t time) {
  Order& order = quotes_[side];
  double held = position() + sign_of(side) * quantity;
  if (std::abs(held) <= kDust * order.size) held = 0;
  fills_.push_back({row_, order.number, order.sent, time, time, sign_of(side) * quantity, order.price,
                    sound_.mid(), held});
  notices_.push_back({after(time, latency_), held});
  order.left -= quantity;
  if (order.left <= kDust * order.size) end(order, time);
}

void Quoter::end(Order& order, int64_t time) const {
  order.resting = false;
  order.end_known = after(time, latency_);
}

void Quoter::end_session() {
  quotes_[0] = quotes_[1] = {};
  notices_.clear();
  known_position_ = 0;
  settled_ = false;
}

}  // namespace ma_core
