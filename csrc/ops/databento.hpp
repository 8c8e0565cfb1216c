// What Databento's records mean for a book, for the reader of files and for the live feed.
#pragma once

#include <algorithm>
#include <iterator>

#include "ops/book.hpp"

namespace ma_core::databento {

// In the mbo schema, an event is the records of one instrument up to one that is flagged as the last.
enum Flag : uint8_t { kLast = 128, kTopOfBook = 64, kByLevel = 16, kBadBook = 4 };

// These report trades that were made off the market, and have no book.
constexpr uint16_t kPublishersWithoutBook[] = {54, 55, 56, 68, 69, 70, 82, 83, 84, 85, 98, 100, 103, 104};

inline bool has_book(uint16_t publisher) {
  return !std::count(std::begin(kPublishersWithoutBook), std::end(kPublishersWithoutBook), publisher);
}

// Some venues send a best price or a level's total where an order would be, and flag it so.
inline BookChange with_flags(BookChange change, uint8_t flags) {
  if (change.action < BookAction::kAdd || change.action > BookAction::kModify ||
      !(flags & (kTopOfBook | kByLevel)))
    return change;
  if (change.action == BookAction::kCancel) change.size = 0;
  change.action = flags & kTopOfBook ? BookAction::kSetTop : BookAction::kSetLevel;
  return change;
}

}  // namespace ma_core::databento
