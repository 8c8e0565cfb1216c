#include "stream/feed_streams.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "stream/model.hpp"
#include "stream/session.hpp"

namespace ma_core::stream {
namespace {

constexpr int64_t kTicksInDoubt = 16;  // after which a gap is taken to be real

class SeparateStreams final : public FeedStreams {
 public:
  SeparateStreams(std::shared_ptr<const Model> model, const FeedOptions& options)
      : model_(std::move(model)),
        options_{options.max_cache, INT64_MAX, options.swap_ticks},
        gap_(options.session_gap_ns) {
    Stream(model_, options_);  // refuses bad options now, not at the first message
  }
  std::unique_ptr<FeedStreams> clone() const override { return std::make_unique<SeparateStreams>(*this); }

  void add(const std::string& name) override { symbols_.push_back({name, {}, {}}); }
  const Features* features(int) const override { return &model_->features; }
  int64_t last_time(int symbol) const override {
    return symbols_[symbol].stream ? symbols_[symbol].stream->last_time() : INT64_MIN;
  }

  const std::vector<double>& push(int symbol, int64_t time, const double* values, size_t count) override {
    auto& [name, stream, before_gap] = symbols_[symbol];
    if (!stream) stream.emplace(model_, options_).set_symbol(name);
    if (before_gap && stream->ticks() >= kTicksInDoubt) before_gap.reset();
    return stream->push(time, values, count);
  }

  void reset(int symbol, bool by_gap) override {
    auto& [name, stream, before_gap] = symbols_[symbol];
    before_gap.reset();
    if (by_gap) stream.swap(before_gap);
    if (stream) stream->reset();
  }

  void rewind(int symbol, int64_t time) override {
    auto& [name, stream, before_gap] = symbols_[symbol];
    if (before_gap && (time < before_gap->last_time() || time_between(before_gap->last_time(), time) <= gap_))
      stream = std::exchange(before_gap, std::nullopt);
    if (stream) stream->rewind(time);
  }

  bool warm(int symbol) const override { return symbols_[symbol].stream && symbols_[symbol].stream->warm(); }
  std::vector<Finding> health(int symbol, int64_t now) const override {
    return symbols_[symbol].stream ? symbols_[symbol].stream->health(now) : std::vector<Finding>();
  }

  void swap(std::shared_ptr<const Model> model) override {
    Stream(model_, options_).swap(model);  // refuses the wrong model, even before the first message
    for_each(*this, [&](auto& stream) {
      if (stream) stream->swap(model);
    });
    model_ = std::move(model);
  }

  size_t bytes() const override {
    size_t total = 0;
    for_each(*this, [&](const auto& stream) { total += stream ? stream->state_bytes() : 0; });
    return total;
  }

  void save(Writer& writer) const override {
    for_each(*this, [&](const auto& stream) { writer.write_text(stream ? stream->snapshot() : ""); });
  }

  void load(Reader& reader) override {
    for_each(*this, [&](auto& stream) {
      if (const std::string_view state = reader.read_text(); !state.empty())
        stream.emplace(model_, options_).restore(state);
    });
  }

 private:
  // A symbol has no stream until its first event, since a feed may name far more than ever trade.
  struct Symbol {
    std::string name;
    std::optional<Stream> stream, before_gap;
  };

  template <class Self, class Visit>
  static void for_each(Self& self, Visit visit) {
    for (auto& symbol : self.symbols_) visit(symbol.stream), visit(symbol.before_gap);
  }

  std::shared_ptr<const Model> model_;
  StreamOptions options_;
  uint64_t gap_;
  std::vector<Symbol> symbols_;
};

// A tick that comes after a later one of another symbol gets that one's stamp, as it was not known before.
class MarketStreams final : public FeedStreams {
 public:
  MarketStreams(std::shared_ptr<const Model> model, const FeedOptions& options)
      : model_(std::move(model)), market_(model_, {options.max_cache, INT64_MAX, options.swap_ticks}) {}
  std::unique_ptr<FeedStreams> clone() const override { return std::make_unique<MarketStreams>(*this); }

  void add(const std::string& name) override { symbols_.push_back({model_->features.find_symbol(name)}); }
  const Features* features(int symbol) const override {
    return symbols_[symbol].number < 0 ? nullptr : &model_->features;
  }
  int64_t last_time(int symbol) const override { return symbols_[symbol].time; }

  const std::vector<double>& push(int symbol, int64_t time, const double* values, size_t count) override {
    const auto& forecast =
        market_.push(std::max(time, market_.last_time()), symbols_[symbol].number, values, count);
    symbols_[symbol].time = time;
    return forecast;
  }

  void reset(int symbol, bool by_gap) override {
    market_.reset(symbols_[symbol].number);
    if (!by_gap) symbols_[symbol].time = INT64_MIN;
  }

  void rewind(int symbol, int64_t time) override {
    symbols_[symbol].time = time;
    for (const Symbol& other : symbols_) time = std::max(time, other.time);
    market_.rewind(time);
  }

  bool warm(int symbol) const override { return market_.warm(symbols_[symbol].number); }
  std::vector<Finding> health(int symbol, int64_t now) const override {
    return market_.health(symbols_[symbol].number, now);
  }

  void swap(std::shared_ptr<const Model> model) override { market_.swap(model), model_ = std::move(model); }
  size_t bytes() const override { return market_.state_bytes(); }

  void save(Writer& writer) const override {
    writer.write_text(market_.snapshot());
    for (const Symbol& symbol : symbols_) writer.write(symbol.time);
  }

  void load(Reader& reader) override {
    market_.restore(reader.read_text());
    for (Symbol& symbol : symbols_) symbol.time = reader.read<int64_t>();
  }

 private:
  struct Symbol {
    int number;                // in the market; -1 if the model never saw it
    int64_t time = INT64_MIN;  // its last stamp, as it came
  };

  std::shared_ptr<const Model> model_;
  Market market_;
  std::vector<Symbol> symbols_;
};

}  // namespace

std::unique_ptr<FeedStreams> make_feed_streams(std::shared_ptr<const Model> model,
                                               const FeedOptions& options) {
  if (is_together(*model)) return std::make_unique<MarketStreams>(std::move(model), options);
  return std::make_unique<SeparateStreams>(std::move(model), options);
}

}  // namespace ma_core::stream
