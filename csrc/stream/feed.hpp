// A feed's state. feed.cpp has its events and sessions, and feed_databento.cpp reads records into them.
#pragma once

#include <array>
#include <unordered_map>

#include "ops/book.hpp"
#include "stream/feed_streams.hpp"

namespace ma_core::stream {

// A snapshot holds the counts in this order, so new ones go last.
// clang-format off
enum Count {
  kMessages, kEvents, kUnknownOrders, kRepeatedOrders, kRepeatedMessages, kGaps, kStampsBehind, kStampsAhead,
  kSessionGaps, kHalts, kBeforeSnapshot, kOtherSymbols, kOtherRecords, kRepeatedTrades, kCounts
};
constexpr const char* kCountNames[kCounts] = {
  "messages", "events", "unknown_orders", "repeated_orders", "repeated_messages", "gaps", "stamps_behind", "stamps_ahead",
  "session_gaps", "halts", "before_snapshot", "other_symbols", "other_records", "repeated_trades"
};
// clang-format on

class Feed::State {
 public:
  // The plain numbers of a symbol, as a snapshot holds them.
  struct Status {
    enum Flag : uint64_t {
      kOpen = 1,       // an event has begun
      kQuoting = 2,    // that event has a message about the book
      kQuoted = 4,     // this session has had such an event
      kByChanges = 8,  // `top` is to be read from `book`
      kHalted = 16,
      kSessionEnded = 32,
      kBehind = 64,       // the last event was stamped before the one before it
      kInSnapshot = 128,  // the last level was a snapshot's
      kHadSnapshot = 256,
      kBookHasTrades = 512,  // its records of the book have reported trades
      kAfterGap = 1024,      // its last record was flagged so
    };
    uint64_t flags = 0;
    int64_t message_time = INT64_MIN, event_time = INT64_MIN;  // of the last of each
    int64_t instrument = -1, publisher = -1;                   // Databento's, of its book
    EventTrades trades;

    bool has(Flag flag) const { return flags & flag; }
    void set(uint64_t some, bool on = true) { flags = on ? flags | some : flags & ~some; }
  };

  struct Symbol {
    Status status;
    Book book;
    std::vector<double> top;   // the levels that the model reads; none if it does not read this symbol
    std::vector<double> tick;  // with the user's own columns as they were set
  };

  State(std::shared_ptr<const Model> model, const FeedOptions& options);
  State(const State& other);

  int symbol(std::string_view name);
  Symbol& at(int symbol);

  // Counts a checked message, and makes it part of its symbol's event. Null if the model skips the symbol.
  Symbol* begin(int64_t time, int symbol);
  void change(Symbol& symbol, const BookChange& change);
  // The levels after `count` values are empty.
  void replace(Symbol& symbol, const double* levels, size_t count);
  const Forecast* end(int symbol, bool last);
  void set_halted(int symbol, bool halted);

  const Forecast* push(std::string_view record);
  void name_instrument(uint32_t instrument, std::string_view name);

  void save(Writer& writer) const;
  void load(Reader& reader);

  std::shared_ptr<const Model> model;
  FeedOptions options;
  std::unique_ptr<FeedStreams> streams;
  std::vector<std::string> names;
  std::vector<Symbol> symbols;
  std::vector<int> open;  // the symbols whose event has begun, in that order
  std::array<int64_t, kCounts> counts{};
  std::map<int, int64_t> sequences;  // the last number of each channel
  Forecast forecast{};

 private:
  int64_t place_in_time(int symbol);
  int route(uint32_t instrument, uint16_t publisher, bool has_book);
  Symbol* begin_record(int64_t time, int symbol, int64_t instrument, uint8_t flags);
  const Forecast* push_order(std::string_view record);
  const Forecast* push_levels(std::string_view record, int levels, bool has_action);

  std::map<std::string, int, std::less<>> numbers_;
  std::map<uint32_t, std::string> instruments_;
  std::unordered_map<uint64_t, int> routes_;  // by instrument and publisher; it can be rebuilt from the rest
};

// Throws for a price and a size that no tick may hold. Either may be NaN.
void check_amounts(double price, double size);

}  // namespace ma_core::stream
