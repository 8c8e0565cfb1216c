// Rebuilds order books from a feed of changes, and writes out their best levels after each event.
//
// The readers and the live feed keep their books with the same code. Each side is an array of levels in price
// order, best first, with room at both ends: changes cluster at the best prices, and snapshots grow the far
// end. Orders are found through a hash table.
#pragma once

#include <cmath>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "ops/order_table.hpp"

namespace ma_core {

enum class BookAction : int8_t {
  kNone = 0,
  kAdd = 1,       // an order joins the book; one with the same id is replaced
  kCancel = 2,    // an order loses `size`
  kModify = 3,    // an order takes a new price and size; an unknown one is added
  kClear = 4,     // the book is emptied
  kSetLevel = 5,  // the total at `price` becomes `size`
  kSetTop = 6,    // one level replaces its whole side
  kTrade = 7,     // the book stays as it is, and the trade is added to its event's
};

// What has no price (NaN) or no size does not rest in the book.
struct BookChange {
  BookAction action;
  bool is_ask;
  int64_t order;
  double price, size;
};

class Book {
 public:
  struct Level {
    double rank;  // the price, negated for bids, so that the best is the smallest on both sides
    double size;
    int64_t orders;  // so that a level leaves with its last order, whatever rounding left of `size`
  };

  class Side {
   public:
    const Level* begin() const { return room_.data() + first_; }
    const Level* end() const { return room_.data() + end_; }
    size_t bytes() const { return room_.size() * sizeof(Level); }

    void adjust(double rank, double size, int64_t orders);
    void set(double rank, double size, bool rests);
    void clear() { first_ = end_ = room_.size() / 2; }

   private:
    size_t find(double rank) const;
    bool holds(size_t at, double rank) const { return at != end_ && room_[at].rank == rank; }
    void insert(size_t at, Level level);
    void erase(size_t at);

    std::vector<Level> room_;
    size_t first_ = 0, end_ = 0;
  };

  // Returns whether the change named an order that was in the book.
  bool apply(const BookChange& change);
  // Writes bid price, ask price, bid size and ask size of each level, `stride` apart, with NaN and 0 where a
  // level is empty.
  void write_top(int levels, double* out, int64_t stride) const;

  Side sides[2];  // bids, asks
  OrderTable orders;
};

// The trades of one event, as one: their total size, their mean price, and the side that took more.
class EventTrades {
 public:
  void add(double price, double size, int side);
  // Writes price, size and side, `stride` apart: NaN, 0 and 0 if there was no trade.
  void write(double* out, int64_t stride) const;

 private:
  double high_ = NAN, low_ = NAN, size_ = 0, priced_size_ = 0, value_ = 0, signed_size_ = 0;
};

// Borrowed columns of `count` changes.
struct BookChanges {
  int64_t count;
  const int32_t* book;   // which book; any number
  const int8_t* action;  // a BookAction
  const int8_t*
      side;  // +1 for the bid, -1 for the ask; unused by kNone, kCancel and kClear; 0 for a trade if unknown
  const int64_t* order;
  const double* price;
  const double* size;
  const bool* last;                // whether the change ends an event
  const uint8_t* flags = nullptr;  // Databento's, if the changes are its records
};

class BookBuilder {
 public:
  static constexpr int kMaxLevels = 1000;

  explicit BookBuilder(int levels);
  int levels() const { return levels_; }

  // Applies the changes to the books as earlier calls left them. `out` is [4 * levels, events], row-major,
  // with each column as Book::write_top gives it; with `trades`, the event's three numbers follow. Returns
  // how many cancels named an unknown order. Bad input throws before anything is changed.
  int64_t apply(const BookChanges& changes, double* out, int64_t events, bool trades = false);

 private:
  int levels_;
  std::unordered_map<int32_t, std::pair<Book, EventTrades>> books_;
};

}  // namespace ma_core
