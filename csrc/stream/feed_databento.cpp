// Databento's DBN records, versions 1 to 3, as messages of a feed. Each starts with its length in words, its
// type, its publisher and its instrument. As in the reader of files, a tick's time is ts_recv.
#include <cstring>

#include "ops/databento.hpp"
#include "stream/feed.hpp"

namespace ma_core::stream {
namespace {

// clang-format off
enum RecordType : uint8_t {
  kTrade = 0x00, kMbp1 = 0x01, kMbp10 = 0x0A, kStatus = 0x12, kSymbolMapping = 0x16, kMbo = 0xA0,
  kCmbp1 = 0xB1, kCbbo1s = 0xC0, kCbbo1m = 0xC1, kTcbbo = 0xC2, kBbo1s = 0xC3, kBbo1m = 0xC4, kCbbo = 0xC5
};
// clang-format on

struct Header {
  uint8_t words, type;
  uint16_t publisher;
  uint32_t instrument;
  uint64_t ts_event;
};

struct OrderRecord {
  Header header;
  int64_t order, price;
  uint32_t size;
  uint8_t flags, channel;
  char action, side;
  int64_t ts_recv;
  uint32_t ts_in_delta, sequence;
};

// A trade, and the start of every record with levels.
struct TradeRecord {
  Header header;
  int64_t price;
  uint32_t size;
  char action, side;
  uint8_t flags, depth;
  int64_t ts_recv;
  uint32_t ts_in_delta, sequence;
};

struct LevelFields {
  int64_t bid, ask;
  uint32_t bid_size, ask_size, others[2];
};

struct StatusRecord {
  Header header;
  int64_t ts_recv;
  uint16_t action, reason, event;
  char is_trading;
};
enum StatusAction { kHalt = 8, kPause = 9, kSuspend = 10 };

// Where a symbol mapping has the instrument's own symbol: in version 1, and since.
struct MappingLayout {
  size_t bytes, start, length;
};
constexpr MappingLayout kShortMapping{80, 38, 22}, kLongMapping{176, 89, 71};

template <class Fields>
Fields fields(std::string_view record, size_t start = 0) {
  MA_REQUIRE(record.size() >= start + sizeof(Fields), "the record is cut short: it has ", record.size(),
             " bytes");
  Fields found;
  std::memcpy(&found, record.data() + start, sizeof found);
  return found;
}

double price_of(int64_t billionths) { return billionths == INT64_MAX ? NAN : billionths / 1e9; }
int side_of(char letter) { return (letter == 'B') - (letter == 'A'); }

int64_t time_of(int64_t ts_recv) {
  MA_REQUIRE(ts_recv >= 0, "the record has no ts_recv");
  return ts_recv;
}

BookAction action_of(char letter) {
  switch (letter) {
    case 'A':
      return BookAction::kAdd;
    case 'C':
      return BookAction::kCancel;
    case 'M':
      return BookAction::kModify;
    case 'R':
      return BookAction::kClear;
  }
  MA_REQUIRE(letter == 'T' || letter == 'F' || letter == 'N', "the record has the unknown action ",
             printable({&letter, 1}));
  return BookAction::kNone;
}

}  // namespace

void Feed::State::name_instrument(uint32_t instrument, std::string_view name) {
  MA_REQUIRE(!name.empty(), "a symbol needs a name");
  std::string& known = instruments_[instrument];
  if (known != name) known = name, routes_.clear();
}

// The first publisher with a book has the plain name, and the others' books are symbol@publisher.
int Feed::State::route(uint32_t instrument, uint16_t publisher, bool has_book) {
  const uint64_t key = uint64_t{instrument} << 17 | uint64_t{publisher} << 1 | has_book;
  if (const auto known = routes_.find(key); known != routes_.end()) return known->second;
  const auto named = instruments_.find(instrument);
  const std::string name = named == instruments_.end() ? std::to_string(instrument) : named->second;
  const std::string at_venue = join(name, "@", publisher);
  const int64_t first = at(symbol(name)).status.publisher;
  const bool apart = numbers_.count(at_venue) || (has_book && first >= 0 && first != publisher);
  const int number = symbol(apart ? at_venue : name);
  if (has_book && symbols[number].status.publisher < 0) {
    symbols[number].status.publisher = publisher;
    routes_.erase(key ^ 1);  // its trades follow its book
  }
  return routes_[key] = number;
}

const Forecast* Feed::State::push(std::string_view record) {
  const Header header = fields<Header>(record);
  switch (header.type) {
    case kMbo:
      return push_order(record);
    case kTrade:
      return push_levels(record, 0, true);
    case kMbp1:
    case kCmbp1:
    case kTcbbo:
    case kCbbo:
      return push_levels(record, 1, true);
    case kMbp10:
      return push_levels(record, 10, true);
    case kBbo1s:
    case kBbo1m:
    case kCbbo1s:
    case kCbbo1m:
      return push_levels(record, 1, false);
    case kSymbolMapping: {
      const MappingLayout layout = record.size() < kLongMapping.bytes ? kShortMapping : kLongMapping;
      fields<char>(record, layout.bytes - 1);
      const std::string_view name = record.substr(layout.start, layout.length);
      if (name[0]) name_instrument(header.instrument, name.substr(0, name.find('\0')));
      return nullptr;
    }
    case kStatus: {
      const auto status = fields<StatusRecord>(record);
      const bool halted = kHalt <= status.action && status.action <= kSuspend;
      if (halted || status.is_trading == 'Y')
        set_halted(route(header.instrument, header.publisher, false), halted);
      return nullptr;
    }
  }
  ++counts[kOtherRecords];
  return nullptr;
}

// A continuous symbol that rolls to another contract starts a session.
Feed::State::Symbol* Feed::State::begin_record(int64_t time, int number, int64_t instrument, uint8_t flags) {
  Symbol* symbol = begin(time, number);
  if (!symbol) return nullptr;
  Status& status = symbol->status;
  if (instrument >= 0 && status.instrument != instrument) {
    if (status.instrument >= 0) status.set(Status::kSessionEnded);
    status.instrument = instrument;
  }
  counts[kGaps] += (flags & databento::kBadBook) && !status.has(Status::kAfterGap);
  status.set(Status::kAfterGap, flags & databento::kBadBook);
  return symbol;
}

const Forecast* Feed::State::push_order(std::string_view bytes) {
  const auto record = fields<OrderRecord>(bytes);
  const int64_t time = time_of(record.ts_recv);
  const BookAction action = action_of(record.action);
  const int side = side_of(record.side);
  MA_REQUIRE(side || action == BookAction::kNone || action == BookAction::kClear,
             "the record has no side, but an order is a bid (B) or an ask (A)");
  const int number =
      route(record.header.instrument, record.header.publisher, databento::has_book(record.header.publisher));
  Symbol* symbol = begin_record(time, number, record.header.instrument, record.flags);
  if (!symbol) return nullptr;
  const double price = price_of(record.price), size = record.size;
  change(*symbol, databento::with_flags({action, side < 0, record.order, price, size}, record.flags));
  if (record.action == 'T')
    symbol->status.trades.add(price, size, side), symbol->status.set(Status::kBookHasTrades);
  return end(number, record.flags & databento::kLast);
}

// Each of these records is an event.
const Forecast* Feed::State::push_levels(std::string_view bytes, int levels, bool has_action) {
  const auto record = fields<TradeRecord>(bytes);
  const int64_t time = time_of(record.ts_recv);
  double top[4 * cpu::kMostLevels];
  for (int level = 0; level < levels; ++level) {
    const auto found = fields<LevelFields>(bytes, sizeof record + level * sizeof(LevelFields));
    double* to = top + 4 * level;
    to[0] = price_of(found.bid), to[1] = price_of(found.ask);
    to[2] = std::isnan(to[0]) ? 0 : found.bid_size, to[3] = std::isnan(to[1]) ? 0 : found.ask_size;
  }
  const uint8_t type = record.header.type;
  const bool consolidated =
      type >= kCmbp1 && type != kBbo1s && type != kBbo1m;  // one book for all publishers
  const bool on_market = databento::has_book(record.header.publisher);
  const int number =
      route(record.header.instrument, consolidated ? 0 : record.header.publisher, levels && on_market);
  if (!levels && symbols[number].status.has(Status::kBookHasTrades)) {
    ++counts[kMessages], ++counts[kRepeatedTrades];
    return nullptr;
  }
  Symbol* symbol = begin_record(time, number, levels ? int64_t{record.header.instrument} : -1, record.flags);
  if (!symbol) return nullptr;
  if (levels && (on_market || !std::isnan(top[0]) || !std::isnan(top[1]))) replace(*symbol, top, 4 * levels);
  if (has_action && record.action == 'T') {
    symbol->status.trades.add(price_of(record.price), record.size, side_of(record.side));
    if (levels) symbol->status.set(Status::kBookHasTrades);
  }
  return end(number, true);
}

}  // namespace ma_core::stream
