// A trained model, run one tick at a time. It needs neither Python nor torch: link the CMake target
// `ma_stream`.
//
//   ma_core::stream::Stream stream(ma_core::stream::load_model("amzn.safetensors"));
//   const std::vector<double>& forecast = stream.push(time_ns, values.data(), values.size());
//
// A Market does the same for a model that was fitted with together=True, with the ticks of all its symbols.
// A Feed takes a vendor's raw messages instead, and keeps the books and streams of any number of symbols.
//
// Bad input throws std::invalid_argument, and a full cache std::length_error. Either leaves a stream as it
// was. Times are nanoseconds since 1970, in UTC.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace ma_core::stream {

// How the layers' weight matrices are stored. Arithmetic is always in float32.
enum class Precision { Float32, Float16 };

// Immutable: any number of streams, on any threads, share one.
class Model;

// Reads a file that `model.save` wrote, and packs its weights for this processor.
std::shared_ptr<const Model> load_model(const std::string& path, Precision precision = Precision::Float32);

constexpr int64_t kDefaultMaxCache = int64_t{1} << 20;

struct StreamOptions {
  // The cache of keys and values may grow to hold this many ticks.
  int64_t max_cache = kDefaultMaxCache;
  // A tick that is stamped more than this after the one before is refused.
  int64_t max_gap_ns = INT64_MAX;
  // At least this many of the latest ticks are kept for `swap`; with 0, as many as the model's layers reach.
  int64_t swap_ticks = 0;
  // Whose ticks a Stream gets, for a model that pooled several symbols. It takes a name that it does not know
  // for the average symbol.
  std::string symbol = {};
};

// Something wrong with what a model is being fed.
struct Finding {
  std::string symbol;   // empty for a Stream
  std::string input;    // a column, one of the network's inputs, or "time"
  std::string problem;  // "missing", "stuck", "far" or "quiet"
  std::string detail;
};

// For `health`: the system's clock if the last tick is stamped within a day of it. Otherwise the ticks are
// taken for a replay, and silence is not judged by that clock.
constexpr int64_t kNow = INT64_MIN;

// One symbol's state. Use a stream from one thread at a time. A copy is independent.
class Stream {
 public:
  explicit Stream(std::shared_ptr<const Model> model, int64_t max_cache = kDefaultMaxCache);
  Stream(std::shared_ptr<const Model> model, const StreamOptions& options);
  Stream(const Stream&);
  Stream(Stream&&) noexcept;
  Stream& operator=(const Stream&);
  Stream& operator=(Stream&&) noexcept;
  ~Stream();

  const std::vector<std::string>& columns() const;  // of a tick's values, in order
  const std::vector<std::string>& outputs() const;  // of a forecast, in order

  // The forecast after this tick, valid until the next call. An empty level has price NaN and size 0; while
  // a side of the book is empty, the forecast is NaN. Unless the cache must grow, or the pattern draws random
  // blocks, this makes no allocation, takes no lock and makes no system call.
  const std::vector<double>& push(int64_t time_ns, const double* values, size_t count);

  // Optional work between ticks: finds the next tick's keys, and reads them and the weights into the
  // processor's cache. It changes no forecast.
  void prepare();

  // Starts a new session.
  void reset();
  // As StreamOptions::symbol, from the next tick on.
  void set_symbol(std::string_view name);
  const std::string& symbol() const;
  // Goes on after a stamp that was ahead: every remembered stamp after `time_ns` becomes `time_ns`.
  void rewind(int64_t time_ns);
  // Goes over to a model that reads the same columns, with its state rebuilt from the latest ticks.
  void swap(std::shared_ptr<const Model> model);

  // Inputs that are missing, stuck or far from their training range, and a silence until `now_ns`.
  std::vector<Finding> health(int64_t now_ns = kNow) const;
  // Whether the features and the layers have had as many ticks, and as much time, as they remember.
  bool warm() const;
  int64_t ticks() const;      // in this session
  int64_t last_time() const;  // of the latest of them; INT64_MIN before the first
  size_t state_bytes() const;

  // The whole state. A stream of the same model that restores it carries on exactly.
  std::string snapshot() const;
  void restore(std::string_view snapshot);

 private:
  friend class Market;
  struct State;
  struct Tick;

  Stream(std::shared_ptr<const Model> model, const StreamOptions& options, bool in_market);
  void check(int64_t time_ns, const double* values, size_t count) const;
  Tick advance(int64_t time_ns, const double* values, bool with_network);
  void take_over(std::shared_ptr<const Model> model, const std::function<void(int64_t, const float*)>& seen);

  std::shared_ptr<const Model> model_;
  StreamOptions options_;
  std::unique_ptr<State> state_;
};

// Whether a model needs a Market, and not a Stream.
bool is_together(const Model& model);

// The state of all the symbols of a model that was fitted together. Its calls are those of a Stream, and a
// symbol goes by its place in `symbols`. Use it from one thread at a time. A copy is independent.
class Market {
 public:
  explicit Market(std::shared_ptr<const Model> model, const StreamOptions& options = {});
  Market(const Market&);
  Market(Market&&) noexcept;
  Market& operator=(const Market&);
  Market& operator=(Market&&) noexcept;
  ~Market();

  const std::vector<std::string>& symbols() const;
  int symbol(std::string_view name) const;  // throws for one that the model never saw
  const std::vector<std::string>& columns() const;
  const std::vector<std::string>& outputs() const;

  // Ticks come in time order over all the symbols. Among those with one stamp, the order of the symbols
  // changes no forecast. A context symbol's forecast is NaN, and it may have trades with an empty book.
  const std::vector<double>& push(int64_t time_ns, int symbol, const double* values, size_t count);
  void prepare();

  void reset(int symbol);  // starts its new session
  void reset();            // forgets every tick
  void rewind(int64_t time_ns);
  // The new model must have the same symbols, context and columns.
  void swap(std::shared_ptr<const Model> model);

  // Silence is also judged by the newest stamp of any symbol. One without a tick is "missing".
  std::vector<Finding> health(int64_t now_ns = kNow) const;
  std::vector<Finding> health(int symbol, int64_t now_ns) const;
  bool warm(int symbol) const;
  int64_t ticks(int symbol) const;
  int64_t last_time() const;
  size_t state_bytes() const;

  std::string snapshot() const;
  void restore(std::string_view snapshot);

 private:
  struct State;
  Stream& stream(int symbol) const;

  std::shared_ptr<const Model> model_;
  StreamOptions options_;
  std::unique_ptr<State> state_;
};

struct FeedOptions {
  int64_t max_cache = kDefaultMaxCache, swap_ticks = 0;  // of each stream
  // A symbol starts a new session after a longer silence, as it does in `read_ticks`.
  int64_t session_gap_ns = 3'600'000'000'000;
  // Whether `level` skips a symbol's changes until its first snapshot.
  bool await_snapshot = false;
};

// For a trade, the side that took: a buyer is Bid.
enum class Side { Ask = -1, None = 0, Bid = 1 };

enum class OrderAction { Add, Modify, Cancel };

// What the model gave after an event. It is valid until the feed's next call.
struct Forecast {
  int64_t time_ns;
  int symbol;
  std::vector<double> values;  // in the order of `outputs`
};

// Order books kept from a vendor's messages, and the model run after each event, as `read_ticks` and
// `predict` would have it for a file of those messages. Use a feed from one thread at a time.
//
// An event is a run of one symbol's messages, up to one that is `last`. The calls that take a message return
// the event's forecast, or null while it is not complete. A bad message throws and changes nothing; a full
// cache throws and costs that event its forecast. Once a symbol has its stream and its book has its size, a
// message allocates only where it starts a session or rewinds the stream.
class Feed {
 public:
  explicit Feed(std::shared_ptr<const Model> model, const FeedOptions& options = {});
  Feed(const Feed&);
  Feed(Feed&&) noexcept;
  Feed& operator=(const Feed&);
  Feed& operator=(Feed&&) noexcept;
  ~Feed();

  // The number by which the other calls know a symbol: its place in `symbols`. A new one is added.
  int symbol(std::string_view name);
  const std::vector<std::string>& symbols() const;
  const std::vector<std::string>& columns(int symbol) const;
  const std::vector<std::string>& outputs() const;

  // One of Databento's DBN records, as bytes: any schema of ticks, a symbol mapping or a status. Other kinds
  // are counted and skipped.
  const Forecast* push(const void* record, size_t bytes);
  // Names a Databento instrument, as a symbol mapping does. One without a name goes by its number.
  void name_instrument(uint32_t instrument_id, std::string_view name);

  // Add: the order joins the book. Modify: it takes this side, price and size. Cancel: it loses `size`, or
  // with NaN all that it has.
  const Forecast* order(int64_t time_ns, int symbol, OrderAction action, int64_t order_id, Side side,
                        double price, double size, bool last = true);
  // The total at a price; 0 removes the level. The first level of a snapshot empties the book.
  const Forecast* level(int64_t time_ns, int symbol, Side side, double price, double size, bool last = true,
                        bool snapshot = false);
  // The best price of one side, which replaces that side.
  const Forecast* quote(int64_t time_ns, int symbol, Side side, double price, double size, bool last = true);
  // The whole book: bid price, ask price, bid size and ask size of each level, from the best.
  const Forecast* book(int64_t time_ns, int symbol, const double* values, size_t count, bool last = true);
  // A trade leaves the book as it is. An event's trades become one, at their mean price.
  const Forecast* trade(int64_t time_ns, int symbol, Side side, double price, double size, bool last = true);
  const Forecast* clear(int64_t time_ns, int symbol, bool last = true);

  // Completes the oldest event that is still open and is stamped before `before_ns`; null if there is none.
  // Where messages that share a stamp are one event, mark none as last, and call this with each new stamp
  // until it gives null.
  const Forecast* flush(int64_t before_ns = INT64_MAX);
  // The forecast that was last given; null before the first, and after `restore`.
  const Forecast* latest() const;

  // False for a sequence number that its channel has already passed: drop that message. Counts the gaps.
  bool in_sequence(int64_t number, int channel = 0);
  // A halt, and the trading after it, are each a session of their own. The book is kept.
  void halt(int symbol);
  void resume(int symbol);
  // The value of one of the user's own columns, from now on. It is NaN until it is set.
  void set(int symbol, std::string_view column, double value);

  // As a stream's, for every symbol. If one throws, none has changed.
  void swap(std::shared_ptr<const Model> model);
  // As a stream's. Silence is also judged by the newest stamp of any symbol, but not during a halt.
  std::vector<Finding> health(int64_t now_ns = kNow) const;
  bool warm(int symbol) const;
  // What the model was handed after the symbol's last event, in the order of `columns`.
  const std::vector<double>& tick(int symbol) const;
  // How many messages and events there were, and how many of each oddity.
  std::map<std::string, int64_t> counts() const;
  size_t state_bytes() const;

  // The whole state, with the events that are still open.
  std::string snapshot() const;
  void restore(std::string_view snapshot);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace ma_core::stream
