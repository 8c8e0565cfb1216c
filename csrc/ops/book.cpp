#include "ops/book.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "core/error.hpp"
#include "ops/databento.hpp"

namespace ma_core {
namespace {

// Events are gathered in a tile, so that each output row is written in runs rather than a cell at a time.
constexpr int64_t kTile = 64;
constexpr int kScannedLevels = 4;

void check(const BookChanges& changes, int64_t events) {
  int64_t ends = 0;
  for (int64_t i = 0; i < changes.count; ++i) {
    const auto action = static_cast<BookAction>(changes.action[i]);
    MA_REQUIRE(action >= BookAction::kNone && action <= BookAction::kTrade, "change ", i,
               " has the unknown action ", int{changes.action[i]});
    ends += changes.last[i];
    if (action == BookAction::kNone || action == BookAction::kClear) continue;
    MA_REQUIRE(action == BookAction::kCancel || action == BookAction::kTrade || changes.side[i] == 1 ||
                   changes.side[i] == -1,
               "change ", i, " has the side ", int{changes.side[i]}, ", not +1 or -1");
    MA_REQUIRE(std::isfinite(changes.size[i]) && changes.size[i] >= 0, "change ", i, " has the size ",
               changes.size[i]);
    MA_REQUIRE(!std::isinf(changes.price[i]), "change ", i, " has an infinite price");
  }
  MA_REQUIRE(ends == events, "out has room for ", events, " events, but ", ends, " end here");
}

}  // namespace

// The first level that is no better than `rank`.
size_t Book::Side::find(double rank) const {
  size_t at = first_;
  for (int scanned = 0; scanned < kScannedLevels; ++scanned, ++at) {
    if (at == end_ || room_[at].rank >= rank) return at;
  }
  const auto is_better = [rank](const Level& level) { return level.rank < rank; };
  return std::partition_point(room_.data() + at, end(), is_better) - room_.data();
}

// The levels on the shorter side of it move.
void Book::Side::insert(size_t at, Level level) {
  if (!first_ || end_ == room_.size()) {
    const size_t count = end_ - first_;
    if (room_.size() < 2 * count + 2) room_.resize(4 * count + 16);
    const size_t first = (room_.size() - count) / 2;
    std::memmove(&room_[first], &room_[first_], count * sizeof(Level));
    at += first - first_, first_ = first, end_ = first + count;
  }
  Level* const levels = room_.data();
  if (at - first_ < end_ - at) {
    std::copy(levels + first_, levels + at, levels + first_ - 1);
    --first_, --at;
  } else {
    std::copy_backward(levels + at, levels + end_, levels + end_ + 1);
    ++end_;
  }
  levels[at] = level;
}

void Book::Side::erase(size_t at) {
  Level* const levels = room_.data();
  if (at - first_ < end_ - at) {
    std::copy_backward(levels + first_, levels + at, levels + at + 1);
    ++first_;
  } else {
    std::copy(levels + at + 1, levels + end_, levels + at);
    --end_;
  }
}

void Book::Side::adjust(double rank, double size, int64_t orders) {
  const size_t at = find(rank);
  if (!holds(at, rank)) {
    if (orders > 0) insert(at, {rank, size, orders});
    return;
  }
  Level& level = room_[at];
  level.size += size;
  level.orders += orders;
  if (level.orders <= 0 || level.size <= 0) erase(at);
}

void Book::Side::set(double rank, double size, bool rests) {
  if (std::isnan(rank)) return;
  const size_t at = find(rank);
  if (!holds(at, rank)) {
    if (rests) insert(at, {rank, size, 1});
  } else if (rests) {
    room_[at].size = size;
  } else {
    erase(at);
  }
}

bool Book::apply(const BookChange& change) {
  const auto [action, is_ask, id, price, size] = change;
  const double rank = is_ask ? price : -price;
  const bool rests = size > 0 && !std::isnan(rank);
  switch (action) {
    case BookAction::kNone:
    case BookAction::kTrade:
      break;
    case BookAction::kAdd:
    case BookAction::kModify: {
      auto& order = orders.slot(id);
      const bool known = order.rests;
      if (known) sides[order.is_ask].adjust(order.rank, -order.size, -1);
      if (rests) {
        orders.fill(order, {id, rank, size, is_ask, true});
        sides[is_ask].adjust(rank, size, 1);
      } else if (known) {
        orders.erase(order);
      }
      return known;
    }
    case BookAction::kCancel: {
      auto& order = orders.slot(id);
      if (!order.rests) break;
      const bool leaves = size >= order.size;
      sides[order.is_ask].adjust(order.rank, -std::min(size, order.size), leaves ? -1 : 0);
      order.size -= size;
      if (leaves) orders.erase(order);
      return true;
    }
    case BookAction::kClear:
      sides[0].clear(), sides[1].clear(), orders.clear();
      break;
    case BookAction::kSetTop:
      sides[is_ask].clear();
      [[fallthrough]];
    case BookAction::kSetLevel:
      sides[is_ask].set(rank, size, rests);
      break;
  }
  return false;
}

void Book::write_top(int levels, double* out, int64_t stride) const {
  for (const bool is_ask : {false, true}) {
    const Level *level = sides[is_ask].begin(), *end = sides[is_ask].end();
    double* price = out + is_ask * stride;
    for (int depth = 0; depth < levels; ++depth, price += 4 * stride) {
      if (level == end) {
        price[0] = std::numeric_limits<double>::quiet_NaN();
        price[2 * stride] = 0;
      } else {
        price[0] = is_ask ? level->rank : -level->rank;
        price[2 * stride] = level->size;
        ++level;
      }
    }
  }
}

void EventTrades::add(double price, double size, int side) {
  if (std::isnan(size)) size = 0;
  size_ += size, signed_size_ += size * side;
  if (std::isnan(price)) return;
  high_ = std::fmax(high_, price), low_ = std::fmin(low_, price);
  priced_size_ += size, value_ += price * size;
}

void EventTrades::write(double* out, int64_t stride) const {
  out[0] = high_ == low_ || priced_size_ == 0 ? high_ : value_ / priced_size_;  // one price stays exact
  out[stride] = size_;
  out[2 * stride] = (signed_size_ > 0) - (signed_size_ < 0);
}

BookBuilder::BookBuilder(int levels) : levels_(levels) {
  MA_REQUIRE(levels >= 1 && levels <= kMaxLevels, "levels must be between 1 and ", kMaxLevels, "; got ",
             levels);
}

int64_t BookBuilder::apply(const BookChanges& changes, double* out, int64_t events, bool trades) {
  check(changes, events);
  const int64_t rows = 4 * levels_ + 3 * trades;
  std::vector<double> tile(rows * kTile);
  int64_t unknown = 0, written = 0, held = 0;
  std::pair<Book, EventTrades>* current = nullptr;
  for (int64_t i = 0; i < changes.count; ++i) {
    if (i == 0 || changes.book[i] != changes.book[i - 1]) current = &books_[changes.book[i]];
    auto& [book, traded] = *current;
    BookChange change{static_cast<BookAction>(changes.action[i]), changes.side[i] < 0, changes.order[i],
                      changes.price[i], changes.size[i]};
    if (changes.flags) change = databento::with_flags(change, changes.flags[i]);
    if (change.action == BookAction::kTrade) traded.add(change.price, change.size, changes.side[i]);
    unknown += !book.apply(change) && change.action == BookAction::kCancel;
    if (!changes.last[i] || written == events) continue;
    book.write_top(levels_, tile.data() + held, kTile);
    if (trades) traded.write(tile.data() + 4 * levels_ * kTile + held, kTile);
    traded = {};
    if (++held == kTile || written + held == events) {
      for (int64_t row = 0; row < rows; ++row)
        std::copy_n(&tile[row * kTile], held, out + row * events + written);
      written += held;
      held = 0;
    }
  }
  return unknown;
}

}  // namespace ma_core
