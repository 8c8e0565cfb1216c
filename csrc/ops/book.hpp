// Rebuilds order books from a feed of changes, and writes out their best levels after each event.
//
// Each side is a deque of levels in price order, best first: changes cluster at the best prices and
// snapshots grow the far end, and a deque is cheap at both. Orders are found through a hash table.
#pragma once

#include <cstdint>
#include <deque>
#include <unordered_map>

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
};

// Borrowed columns of `count` changes. What has no price (NaN) or no size does not rest in the book.
struct BookChanges {
  int64_t count;
  const int32_t* book;   // which book; any number
  const int8_t* action;  // a BookAction
  const int8_t* side;    // +1 for the bid, -1 for the ask; unused by kNone, kCancel and kClear
  const int64_t* order;
  const double* price;
  const double* size;
  const bool* last;  // whether the change ends an event
};

class BookBuilder {
 public:
  static constexpr int kMaxLevels = 1000;

  explicit BookBuilder(int levels);
  int levels() const { return levels_; }

  // Applies the changes to the books as earlier calls left them. `out` is [4 * levels, events], row-major:
  // bid price, ask price, bid size and ask size of each level, with NaN and 0 where a level is empty.
  // Returns how many cancels named an unknown order. Bad input throws before anything is changed.
  int64_t apply(const BookChanges& changes, double* out, int64_t events);

 private:
  struct Level {
    double rank;  // the price, negated for bids, so that the best is the smallest on both sides
    double size;
    int64_t orders;  // so that a level leaves with its last order, whatever rounding left of `size`
  };
  using Side = std::deque<Level>;
  struct Book {
    Side sides[2];  // bids, asks
    OrderTable orders;
  };

  static Side::iterator find(Side& side, double rank);
  static void adjust(Side& side, double rank, double size, int64_t orders);
  static void set_level(Side& side, double rank, double size, bool rests);
  static bool change(Book& book, const BookChanges& changes, int64_t i);
  void snapshot(const Book& book, double* column, int64_t stride) const;

  int levels_;
  std::unordered_map<int32_t, Book> books_;
};

}  // namespace ma_core
