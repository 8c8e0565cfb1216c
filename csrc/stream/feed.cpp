#include "stream/feed.hpp"

#include <algorithm>

#include "stream/model.hpp"
#include "stream/session.hpp"

namespace ma_core::stream {
namespace {

constexpr SnapshotFormat kFormat{"MAFEED\r\n", "feed", 1};
constexpr int kBookFields = 4;

bool is_ask(Side side) {
  MA_REQUIRE(side == Side::Bid || side == Side::Ask, "side must be the bid or the ask");
  return side == Side::Ask;
}

void empty_levels(double* begin, double* end) {
  for (; begin != end; begin += kBookFields) begin[0] = begin[1] = NAN, begin[2] = begin[3] = 0;
}

void save_book(const Book& book, Writer& writer) {
  for (const Book::Side& side : book.sides) {
    writer.write<uint64_t>(side.end() - side.begin());
    writer.write(side.begin(), side.end() - side.begin());
  }
  std::vector<OrderTable::Order> orders;
  std::copy_if(book.orders.slots().begin(), book.orders.slots().end(), std::back_inserter(orders),
               [](const auto& order) { return order.rests; });
  std::sort(orders.begin(), orders.end(), [](const auto& a, const auto& b) { return a.id < b.id; });
  writer.write<uint64_t>(orders.size());
  for (const auto& order : orders)
    writer.write(order.id), writer.write(order.rank), writer.write(order.size),
        writer.write<uint8_t>(order.is_ask);
}

void load_book(Book& book, Reader& reader) {
  for (Book::Side& side : book.sides) {
    for (size_t left = reader.read_count(sizeof(Book::Level)); left; --left) {
      const auto level = reader.read<Book::Level>();
      MA_REQUIRE(!std::isnan(level.rank) && level.orders > 0 && level.orders <= INT32_MAX,
                 "a level of a book is impossible");
      side.adjust(level.rank, level.size, level.orders);
    }
  }
  for (size_t left = reader.read_count(sizeof(int64_t)); left; --left) {
    const OrderTable::Order order{reader.read<int64_t>(), reader.read<double>(), reader.read<double>(),
                                  reader.read<uint8_t>() != 0, true};
    book.orders.fill(book.orders.slot(order.id), order);
  }
}

}  // namespace

void check_amounts(double price, double size) {
  MA_REQUIRE(!(std::abs(price) >= Features::kTooLarge), "the price ", price,
             " is too large; give NaN for none");
  MA_REQUIRE(!(size < 0 || size >= Features::kTooLarge), "the size ", size,
             size < 0 ? " is negative" : " is too large");
}

Feed::State::State(std::shared_ptr<const Model> model, const FeedOptions& options)
    : model(std::move(model)), options(options) {
  MA_REQUIRE(this->model, "a feed needs a model");
  MA_REQUIRE(options.session_gap_ns > 0, "session_gap_ns must be positive; got ", options.session_gap_ns);
  streams = make_feed_streams(this->model, options);
}

Feed::State::State(const State& other)
    : model(other.model),
      options(other.options),
      streams(other.streams->clone()),
      names(other.names),
      symbols(other.symbols),
      open(other.open),
      counts(other.counts),
      sequences(other.sequences),
      forecast(other.forecast),
      numbers_(other.numbers_),
      instruments_(other.instruments_) {}

int Feed::State::symbol(std::string_view name) {
  if (const auto known = numbers_.find(name); known != numbers_.end()) return known->second;
  MA_REQUIRE(!name.empty(), "a symbol needs a name");
  const int number = static_cast<int>(names.size());
  streams->add(names.emplace_back(name));
  Symbol& added = symbols.emplace_back();
  if (const Features* features = streams->features(number)) {
    added.top.resize(kBookFields * features->definition().levels);
    empty_levels(added.top.data(), added.top.data() + added.top.size());
    added.tick.assign(features->columns().size(), NAN);
  }
  open.reserve(names.capacity());
  return numbers_[names.back()] = number;
}

Feed::State::Symbol& Feed::State::at(int symbol) {
  MA_REQUIRE(0 <= symbol && size_t(symbol) < symbols.size(), "there is no symbol number ", symbol,
             "; Feed::symbol gives one");
  return symbols[symbol];
}

Feed::State::Symbol* Feed::State::begin(int64_t time, int number) {
  Symbol& symbol = at(number);
  MA_REQUIRE(time != INT64_MIN, "time is missing");
  ++counts[kMessages];
  if (symbol.top.empty()) return ++counts[kOtherSymbols], nullptr;
  if (!symbol.status.has(Status::kOpen)) open.push_back(number);
  symbol.status.set(Status::kOpen);
  symbol.status.message_time = time;
  return &symbol;
}

void Feed::State::change(Symbol& symbol, const BookChange& change) {
  const bool known = symbol.book.apply(change);
  counts[kUnknownOrders] +=
      !known && (change.action == BookAction::kCancel || change.action == BookAction::kModify);
  counts[kRepeatedOrders] += known && change.action == BookAction::kAdd;
  symbol.status.set(Status::kQuoting | Status::kByChanges);
}

void Feed::State::replace(Symbol& symbol, const double* levels, size_t count) {
  double* const top = symbol.top.data();
  empty_levels(std::copy_n(levels, std::min(count, symbol.top.size()), top), top + symbol.top.size());
  symbol.status.set(Status::kQuoting);
  symbol.status.set(Status::kByChanges, false);
}

// Starts a session where one is due, and returns the stamp that the event gets.
//
// One stamp that goes back is taken to be wrong, and gets the last one. If the next is behind too, the wrong
// one was that last stamp, and the stream is rewound: to its old session, if that stamp had ended it.
int64_t Feed::State::place_in_time(int number) {
  Status& status = symbols[number].status;
  int64_t time = status.message_time;
  const bool gap = status.event_time != INT64_MIN && time > status.event_time &&
                   time_between(status.event_time, time) > uint64_t(options.session_gap_ns);
  if (gap || status.has(Status::kSessionEnded)) {
    counts[kSessionGaps] += gap;
    streams->reset(number, !status.has(Status::kSessionEnded));
    status.set(Status::kQuoted | Status::kSessionEnded, false);
  }
  const int64_t last = streams->last_time(number);
  const bool behind = time < last && !status.has(Status::kBehind);
  if (behind) {
    ++counts[kStampsBehind];
    time = last;
  } else if (time < last) {
    ++counts[kStampsAhead];
    streams->rewind(number, time);
    status.set(Status::kQuoted);
  }
  status.set(Status::kBehind, behind);
  return status.event_time = time;
}

const Forecast* Feed::State::end(int number, bool last) {
  if (!last) return nullptr;
  Symbol& symbol = symbols[number];
  Status& status = symbol.status;
  open.erase(std::find(open.begin(), open.end(), number));
  const int64_t time = place_in_time(number);
  if (status.has(Status::kQuoting)) status.set(Status::kQuoted);
  status.set(Status::kOpen | Status::kQuoting, false);

  const FeatureDefinition& definition = streams->features(number)->definition();
  if (status.has(Status::kByChanges)) symbol.book.write_top(definition.levels, symbol.top.data(), 1);
  // A trade that opens a session has no book, since the last one is that of another session.
  constexpr double kNoLevel[kBookFields] = {NAN, NAN, 0, 0};
  double* value = symbol.tick.data();
  for (int level = 0; level < definition.levels; ++level) {
    const double* from = status.has(Status::kQuoted) ? &symbol.top[kBookFields * level] : kNoLevel;
    *value++ = from[0], *value++ = from[1];
    if (definition.sizes) *value++ = from[2], *value++ = from[3];
  }
  if (definition.trades) status.trades.write(value, 1);
  status.trades = {};

  forecast.values = streams->push(number, time, symbol.tick.data(), symbol.tick.size());
  forecast.time_ns = time, forecast.symbol = number;
  ++counts[kEvents];
  return &forecast;
}

void Feed::State::set_halted(int symbol, bool halted) {
  Status& status = at(symbol).status;
  if (status.has(Status::kHalted) == halted) return;
  counts[kHalts] += halted;
  status.set(Status::kHalted, halted);
  status.set(Status::kSessionEnded);
}

void Feed::State::save(Writer& writer) const {
  writer.write<uint64_t>(counts.size()), writer.write(counts.data(), counts.size());
  writer.write<uint64_t>(sequences.size());
  for (const auto& [channel, number] : sequences) writer.write<int32_t>(channel), writer.write(number);
  writer.write<uint64_t>(instruments_.size());
  for (const auto& [instrument, name] : instruments_) writer.write(instrument), writer.write_text(name);
  writer.write<uint64_t>(symbols.size());
  for (size_t n = 0; n < symbols.size(); ++n) {
    writer.write_text(names[n]);
    writer.write(symbols[n].status);
    for (const auto* values : {&symbols[n].top, &symbols[n].tick})
      writer.write(values->data(), values->size());
    save_book(symbols[n].book, writer);
  }
  writer.write<uint64_t>(open.size()), writer.write(open.data(), open.size());
  streams->save(writer);
}

void Feed::State::load(Reader& reader) {
  const size_t kinds = reader.read_count(sizeof(int64_t));
  MA_REQUIRE(kinds <= counts.size(), "it has too many counts");
  reader.read(counts.data(), kinds);
  for (size_t left = reader.read_count(sizeof(int64_t)); left; --left) {
    const auto channel = reader.read<int32_t>();
    sequences[channel] = reader.read<int64_t>();
  }
  for (size_t left = reader.read_count(sizeof(int64_t)); left; --left) {
    const auto instrument = reader.read<uint32_t>();
    instruments_[instrument] = reader.read_text();
  }
  for (size_t n = 0, count = reader.read_count(sizeof(Status)); n < count; ++n) {
    MA_REQUIRE(size_t(symbol(reader.read_text())) == n, "it names a symbol twice");
    symbols[n].status = reader.read<Status>();
    symbols[n].status.set(Status::kOpen, false);
    for (auto* values : {&symbols[n].top, &symbols[n].tick}) reader.read(values->data(), values->size());
    load_book(symbols[n].book, reader);
  }
  for (size_t left = reader.read_count(sizeof(int)); left; --left) {
    Symbol& symbol = at(open.emplace_back(reader.read<int>()));
    MA_REQUIRE(!symbol.top.empty() && !symbol.status.has(Status::kOpen), "its open events are impossible");
    symbol.status.set(Status::kOpen);
  }
  streams->load(reader);
}

Feed::Feed(std::shared_ptr<const Model> model, const FeedOptions& options)
    : state_(std::make_unique<State>(std::move(model), options)) {}
Feed::Feed(const Feed& other) : state_(std::make_unique<State>(*other.state_)) {}
Feed::Feed(Feed&&) noexcept = default;
Feed& Feed::operator=(const Feed& other) { return *this = Feed(other); }
Feed& Feed::operator=(Feed&&) noexcept = default;
Feed::~Feed() = default;

int Feed::symbol(std::string_view name) { return state_->symbol(name); }
const std::vector<std::string>& Feed::symbols() const { return state_->names; }
const std::vector<std::string>& Feed::outputs() const { return state_->model->outputs.names(); }
const std::vector<double>& Feed::tick(int symbol) const { return state_->at(symbol).tick; }
bool Feed::warm(int symbol) const { return !tick(symbol).empty() && state_->streams->warm(symbol); }

const std::vector<std::string>& Feed::columns(int symbol) const {
  static const std::vector<std::string> none;
  return tick(symbol).empty() ? none : state_->streams->features(symbol)->columns();
}

const Forecast* Feed::push(const void* record, size_t bytes) {
  return state_->push({static_cast<const char*>(record), bytes});
}
void Feed::name_instrument(uint32_t instrument_id, std::string_view name) {
  state_->name_instrument(instrument_id, name);
}

const Forecast* Feed::order(int64_t time_ns, int symbol, OrderAction action, int64_t order_id, Side side,
                            double price, double size, bool last) {
  check_amounts(price, size);
  BookChange change{BookAction::kCancel, false, order_id, price, std::isnan(size) ? INFINITY : size};
  if (action != OrderAction::Cancel) {
    MA_REQUIRE(!std::isnan(size), "an order needs a size");
    change = {action == OrderAction::Add ? BookAction::kAdd : BookAction::kModify, is_ask(side), order_id,
              price, size};
  }
  State::Symbol* changed = state_->begin(time_ns, symbol);
  if (changed) state_->change(*changed, change);
  return state_->end(symbol, last && changed);
}

const Forecast* Feed::level(int64_t time_ns, int symbol, Side side, double price, double size, bool last,
                            bool snapshot) {
  check_amounts(price, size);
  MA_REQUIRE(!std::isnan(price + size), "a level needs a price and a size");
  const BookChange change{BookAction::kSetLevel, is_ask(side), 0, price, size};
  State::Status& status = state_->at(symbol).status;
  if (state_->options.await_snapshot && !snapshot && !status.has(status.kHadSnapshot)) {
    ++state_->counts[kMessages], ++state_->counts[kBeforeSnapshot];
    return nullptr;
  }
  const bool goes_on = status.has(status.kInSnapshot) && status.message_time == time_ns;
  State::Symbol* changed = state_->begin(time_ns, symbol);
  if (!changed) return nullptr;
  if (snapshot && !goes_on) changed->book.apply({BookAction::kClear, false, 0, 0, 0});
  if (snapshot) status.set(status.kHadSnapshot);
  status.set(status.kInSnapshot, snapshot);
  state_->change(*changed, change);
  return state_->end(symbol, last);
}

const Forecast* Feed::quote(int64_t time_ns, int symbol, Side side, double price, double size, bool last) {
  check_amounts(price, size);
  const int column = is_ask(side);
  State::Symbol* changed = state_->begin(time_ns, symbol);
  if (!changed) return nullptr;
  std::vector<double>& top = changed->top;
  if (changed->status.has(State::Status::kByChanges))
    changed->book.write_top(top.size() / kBookFields, top.data(), 1);
  for (size_t at = column; at < top.size(); at += kBookFields) top[at] = NAN, top[at + 2] = 0;
  if (!std::isnan(price)) top[column] = price, top[column + 2] = size;
  changed->status.set(State::Status::kQuoting);
  changed->status.set(State::Status::kByChanges, false);
  return state_->end(symbol, last);
}

const Forecast* Feed::book(int64_t time_ns, int symbol, const double* values, size_t count, bool last) {
  MA_REQUIRE(count % kBookFields == 0,
             "a book has a bid price, an ask price, a bid size and an ask size for each level; got ", count,
             " values");
  for (size_t at = 0; at < count; at += kBookFields)
    check_amounts(values[at], values[at + 2]), check_amounts(values[at + 1], values[at + 3]);
  State::Symbol* changed = state_->begin(time_ns, symbol);
  if (changed) state_->replace(*changed, values, count);
  return state_->end(symbol, last && changed);
}

const Forecast* Feed::trade(int64_t time_ns, int symbol, Side side, double price, double size, bool last) {
  check_amounts(price, size);
  State::Symbol* changed = state_->begin(time_ns, symbol);
  if (changed) changed->status.trades.add(price, size, static_cast<int>(side));
  return state_->end(symbol, last && changed);
}

const Forecast* Feed::clear(int64_t time_ns, int symbol, bool last) {
  State::Symbol* changed = state_->begin(time_ns, symbol);
  if (changed) state_->change(*changed, {BookAction::kClear, false, 0, 0, 0});
  return state_->end(symbol, last && changed);
}

const Forecast* Feed::flush(int64_t before_ns) {
  const std::vector<int>& open = state_->open;
  const auto stamp = [&](int symbol) { return state_->symbols[symbol].status.message_time; };
  const auto oldest =
      std::min_element(open.begin(), open.end(), [&](int a, int b) { return stamp(a) < stamp(b); });
  return oldest != open.end() && stamp(*oldest) < before_ns ? state_->end(*oldest, true) : nullptr;
}

const Forecast* Feed::latest() const { return state_->forecast.values.empty() ? nullptr : &state_->forecast; }

bool Feed::in_sequence(int64_t number, int channel) {
  const auto [last, is_first] = state_->sequences.try_emplace(channel, number);
  if (is_first) return true;
  if (number <= last->second) return ++state_->counts[kRepeatedMessages], false;
  state_->counts[kGaps] += number - 1 > std::exchange(last->second, number);
  return true;
}

void Feed::halt(int symbol) { state_->set_halted(symbol, true); }
void Feed::resume(int symbol) { state_->set_halted(symbol, false); }

void Feed::set(int symbol, std::string_view column, double value) {
  std::vector<double>& tick = state_->at(symbol).tick;
  if (tick.empty()) return;
  const std::vector<std::string>& own = state_->streams->features(symbol)->definition().own;
  const auto found = std::find(own.begin(), own.end(), column);
  MA_REQUIRE(found != own.end(), "the model has no own column ", printable(column));
  MA_REQUIRE(!(std::abs(value) >= Features::kTooLarge), printable(column),
             " is too large; give NaN for a missing value");
  tick.end()[found - own.end()] = value;
}

void Feed::swap(std::shared_ptr<const Model> model) {
  MA_REQUIRE(model, "a feed needs a model");
  std::unique_ptr<FeedStreams> streams = state_->streams->clone();
  streams->swap(model);
  state_->streams = std::move(streams), state_->model = std::move(model);
}

std::vector<Finding> Feed::health(int64_t now_ns) const {
  if (now_ns == kNow) {
    for (const State::Symbol& symbol : state_->symbols) now_ns = std::max(now_ns, symbol.status.event_time);
    now_ns = present(now_ns);
  }
  std::vector<Finding> findings;
  for (size_t n = 0; n < state_->symbols.size(); ++n) {
    const State::Symbol& symbol = state_->symbols[n];
    if (symbol.tick.empty()) continue;
    for (Finding& finding : state_->streams->health(
             n, symbol.status.has(State::Status::kHalted) ? symbol.status.event_time : now_ns))
      finding.symbol = state_->names[n], findings.push_back(std::move(finding));
  }
  return findings;
}

std::map<std::string, int64_t> Feed::counts() const {
  std::map<std::string, int64_t> named;
  for (int n = 0; n < kCounts; ++n) named[kCountNames[n]] = state_->counts[n];
  return named;
}

size_t Feed::state_bytes() const {
  size_t total = state_->streams->bytes();
  for (const auto& [status, book, top, tick] : state_->symbols) {
    total += sizeof(State::Symbol) + book.sides[0].bytes() + book.sides[1].bytes() +
             book.orders.slots().size() * sizeof(OrderTable::Order) +
             (top.size() + tick.size()) * sizeof(double);
  }
  return total;
}

std::string Feed::snapshot() const {
  return kFormat.write(state_->model->fingerprint, [&](Writer& writer) { state_->save(writer); });
}

void Feed::restore(std::string_view snapshot) {
  auto state = std::make_unique<State>(state_->model, state_->options);
  kFormat.read(snapshot, state_->model->fingerprint, [&](Reader& reader, uint32_t) { state->load(reader); });
  state_ = std::move(state);
}

}  // namespace ma_core::stream
