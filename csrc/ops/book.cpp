#include "ops/book.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "core/error.hpp"

namespace ma_core {
namespace {

// Events are gathered in a tile, so that each output row is written in runs rather than a cell at a time.
constexpr int64_t kTile = 64;
constexpr int kScannedLevels = 4;

void check(const BookChanges& changes, int64_t events) {
  int64_t ends = 0;
  for (int64_t i = 0; i < changes.count; ++i) {
    const auto action = static_cast<BookAction>(changes.action[i]);
    MA_REQUIRE(action >= BookAction::kNone && action <= BookAction::kSetTop, "change ", i,
               " has the unknown action ", int{changes.action[i]});
    ends += changes.last[i];
    if (action == BookAction::kNone || action == BookAction::kClear) continue;
    MA_REQUIRE(action == BookAction::kCancel || changes.side[i] == 1 || changes.side[i] == -1, "change ", i,
               " has the side ", int{changes.side[i]}, ", not +1 or -1");
    MA_REQUIRE(std::isfinite(changes.size[i]) && changes.size[i] >= 0, "change ", i, " has the size ",
               changes.size[i]);
    MA_REQUIRE(!std::isinf(changes.price[i]), "change ", i, " has an infinite price");
  }
  MA_REQUIRE(ends == events, "out has room for ", events, " events, but ", ends, " end here");
}

}  // namespace

BookBuilder::BookBuilder(int levels) : levels_(levels) {
  MA_REQUIRE(levels >= 1 && levels <= kMaxLevels, "levels must be between 1 and ", kMaxLevels, "; got ",
             levels);
}

// The first level that is no better than `rank`.
BookBuilder::Side::iterator BookBuilder::find(Side& side, double rank) {
  auto level = side.begin();
  for (int scanned = 0; scanned < kScannedLevels; ++scanned, ++level) {
    if (level == side.end() || level->rank >= rank) return level;
  }
  return std::partition_point(level, side.end(), [rank](const Level& other) { return other.rank < rank; });
}

void BookBuilder::adjust(Side& side, double rank, double size, int64_t orders) {
  const auto level = find(side, rank);
  if (level == side.end() || level->rank != rank) {
    if (orders > 0) side.insert(level, {rank, size, orders});
    return;
  }
  level->size += size;
  level->orders += orders;
  if (level->orders <= 0 || level->size <= 0) side.erase(level);
}

void BookBuilder::set_level(Side& side, double rank, double size, bool rests) {
  if (std::isnan(rank)) return;
  const auto level = find(side, rank);
  if (level == side.end() || level->rank != rank) {
    if (rests) side.insert(level, {rank, size, 1});
  } else if (rests) {
    level->size = size;
  } else {
    side.erase(level);
  }
}

// Returns false for a cancel of an unknown order.
bool BookBuilder::change(Book& book, const BookChanges& changes, int64_t i) {
  const bool is_ask = changes.side[i] < 0;
  const double rank = is_ask ? changes.price[i] : -changes.price[i], size = changes.size[i];
  const bool rests = size > 0 && !std::isnan(rank);
  switch (static_cast<BookAction>(changes.action[i])) {
    case BookAction::kNone:
      break;
    case BookAction::kAdd:
    case BookAction::kModify: {
      auto& order = book.orders.slot(changes.order[i]);
      if (order.rests) adjust(book.sides[order.is_ask], order.rank, -order.size, -1);
      if (rests) {
        book.orders.fill(order, {changes.order[i], rank, size, is_ask, true});
        adjust(book.sides[is_ask], rank, size, 1);
      } else if (order.rests) {
        book.orders.erase(order);
      }
      break;
    }
    case BookAction::kCancel: {
      auto& order = book.orders.slot(changes.order[i]);
      if (!order.rests) return false;
      const bool leaves = size >= order.size;
      adjust(book.sides[order.is_ask], order.rank, -std::min(size, order.size), leaves ? -1 : 0);
      order.size -= size;
      if (leaves) book.orders.erase(order);
      break;
    }
    case BookAction::kClear:
      book = Book();
      break;
    case BookAction::kSetTop:
      book.sides[is_ask].clear();
      [[fallthrough]];
    case BookAction::kSetLevel:
      set_level(book.sides[is_ask], rank, size, rests);
      break;
  }
  return true;
}

void BookBuilder::snapshot(const Book& book, double* column, int64_t stride) const {
  for (const bool is_ask : {false, true}) {
    auto level = book.sides[is_ask].begin();
    const auto end = book.sides[is_ask].end();
    double* price = column + is_ask * stride;
    for (int depth = 0; depth < levels_; ++depth, price += 4 * stride) {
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

int64_t BookBuilder::apply(const BookChanges& changes, double* out, int64_t events) {
  check(changes, events);
  const int64_t rows = 4 * levels_;
  std::vector<double> tile(rows * kTile);
  int64_t unknown = 0, written = 0, held = 0;
  Book* book = nullptr;
  for (int64_t i = 0; i < changes.count; ++i) {
    if (i == 0 || changes.book[i] != changes.book[i - 1]) book = &books_[changes.book[i]];
    unknown += !change(*book, changes, i);
    if (!changes.last[i] || written == events) continue;
    snapshot(*book, tile.data() + held, kTile);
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
