// Most signals pass through sign(x) log(1 + |x|). Their arguments are gathered first, so that one vector loop
// takes all the logarithms. NaN flows through as it does in NumPy, and becomes 0 only as an input.
#include "stream/features.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>

namespace ma_core::stream {
namespace {

constexpr int kMostLevels = 10, kMostDepths = 5, kMostInputs = 1 << 16;
constexpr double kNaN = NAN, kLeastLeft = 1e-3;

// Places among the signals. Those of each depth follow, then the user's columns, then the faded sums.
// clang-format off
enum Signal {
  kOne, kReturn, kMove, kImprove, kRetreat, kWidening, kVolatility, kSpread, kWait,
  kFlow, kQueue, kAddSkew, kAdds, kCutSkew, kCuts, kImbalance, kMicroprice, kTouchSkew, kTouch,
  kFlowTotal, kFlowMean, kTradeFlow, kTradeSign, kTradeOffset, kTraded, kLastTrade, kLastSide, kFirstDepth
};
enum DepthSignal { kGapSkew, kGaps, kSizeSkew, kSizes, kDepthImbalance, kDepthSignals };
constexpr int kFirstOwn = kFirstDepth + kMostDepths * int{kDepthSignals};

// Places among the squashed values. Those of each depth follow, then each level's flow.
enum Squashed {
  kBidStep, kAskStep, kMidStep, kSpreadUnits, kMicroseconds, kJoinedBid, kJoinedAsk, kLean, kAllFlow,
  kBidLeft, kAskLeft, kSignedTrade, kFromTrade, kFirstSum
};
enum DepthSum { kBelow, kAbove, kBids, kAsks, kDepthSums };
// clang-format on

double clip(double x, double low, double high) { return x < low ? low : x > high ? high : x; }
double sign(double x) { return x > 0 ? 1 : x < 0 ? -1 : x; }
double or_zero(double x) { return std::isnan(x) ? 0 : x; }

struct Book {
  const double* values;
  int fields;

  double bid(int level = 0) const { return values[level * fields]; }
  double ask(int level = 0) const { return values[level * fields + 1]; }
  double bid_size(int level = 0) const { return values[level * fields + 2]; }
  double ask_size(int level = 0) const { return values[level * fields + 3]; }
  double mid() const { return (bid() + ask()) / 2; }
};

}  // namespace

struct Features::Tick {
  Book now, old;
  double trade_price, trade_size, trade_side;
  double wait, unit, lot;
};

double Typical::update(double value, double floor, double rate) {
  const bool counted = value > floor;
  total = (counted ? rate * std::log(value) : 0) + (1 - rate) * total;
  weight = rate * counted + (1 - rate) * weight;
  return std::exp(total / weight);
}

Features::Features(const Setting& definition)
    : levels_(static_cast<int>(definition["levels"].integer(1, kMostLevels))),
      sizes_(definition["sizes"].flag()),
      trades_(definition["trades"].flag()),
      unit_rate_(2 / (static_cast<double>(definition["unit_span"].integer(1)) + 1)),
      clip_(definition["clip"].number()) {
  for (int level = 0; level < levels_; ++level) {
    for (const char* field : {"bid_px_0", "ask_px_0", "bid_sz_0", "ask_sz_0"}) {
      if (sizes_ || field[4] == 'p') columns_.push_back(join(field, level));
    }
  }
  book_values_ = columns_.size();
  if (trades_) columns_.insert(columns_.end(), {"trade_px", "trade_sz", "trade_side"});
  first_own_ = columns_.size();
  for (const Setting& own : definition["own"].items(kMostInputs)) columns_.push_back(own.text());
  first_fade_ = padded(kFirstOwn + static_cast<int>(columns_.size() - first_own_));
  for (const int depth : {1, 2, 3, 5, 10}) {
    if (depths_.empty() || depths_.back() < levels_) depths_.push_back(std::min(depth, levels_));
  }

  std::map<std::string, int> places = signal_places();
  for (const Setting& input : definition["inputs"].items(kMostInputs)) {
    input_names_.push_back(input["signal"].text());
    input_signals_.push_back(place_of(input_names_.back(), places));
    centres_.push_back(input["centre"].number());
    rates_.push_back(2 / (static_cast<double>(input["span"].integer(1)) + 1));
    gains_.push_back(input["gain"].number());
  }
  inputs_ = static_cast<int>(input_names_.size());
  MA_REQUIRE(inputs_ > 0, "it has no inputs");
  input_signals_.resize(padded(inputs_));
  for (Buffer<double>* values : {&centres_, &rates_, &gains_}) values->resize(padded(inputs_));
}

// The signals that exist for such a book, faded sums aside.
std::map<std::string, int> Features::signal_places() const {
  std::map<std::string, int> places;
  const auto name = [&](int place, std::initializer_list<const char*> names, const std::string& ending = "") {
    for (const char* text : names) places[text + ending] = place++;
  };
  name(kOne, {"ticks", "return", "move", "improve", "retreat", "widening", "volatility", "spread", "wait"});
  if (sizes_)
    name(kFlow, {"flow", "queue", "add_skew", "adds", "cut_skew", "cuts", "imbalance", "microprice"});
  if (sizes_) name(kTouchSkew, {"touch_skew", "touch"});
  if (sizes_ && levels_ > 1) name(kFlowTotal, {"flow_total", "flow_mean"});
  if (trades_)
    name(kTradeFlow, {"trade_flow", "trade_sign", "trade_offset", "traded", "last_trade", "last_side"});
  for (int n = 0; n < static_cast<int>(depths_.size()); ++n) {
    const int first = kFirstDepth + n * int{kDepthSignals};
    const std::string ending = join("_", depths_[n]);
    if (n) name(first + kGapSkew, {"gap_skew", "gaps"}, ending);
    if (sizes_) name(first + kSizeSkew, {"size_skew", "sizes"}, ending);
    if (sizes_ && n) name(first + kDepthImbalance, {"imbalance"}, ending);
  }
  for (size_t n = first_own_; n < columns_.size(); ++n)
    places["own:" + columns_[n]] = kFirstOwn + static_cast<int>(n - first_own_);
  return places;
}

// A name such as "recent_flow_30" asks for a sum of a signal that fades over that many milliseconds.
int Features::place_of(const std::string& name, std::map<std::string, int>& places) {
  if (const auto known = places.find(name); known != places.end()) return known->second;
  const std::string prefix = "recent_";
  const size_t split = name.rfind('_');
  if (name.rfind(prefix, 0) == 0 && split >= prefix.size()) {
    const auto summed = places.find(name.substr(prefix.size(), split - prefix.size()));
    const char* end = name.data() + name.size();
    int milliseconds = 0;
    if (summed != places.end() && summed->second < first_fade_ &&
        std::from_chars(name.data() + split + 1, end, milliseconds).ptr == end && milliseconds > 0) {
      fades_.push_back({summed->second, static_cast<double>(milliseconds)});
      return places[name] = first_fade_ + static_cast<int>(fades_.size()) - 1;
    }
  }
  throw std::invalid_argument(join("the input ", printable(name), " is unknown"));
}

void Features::identify(Writer& writer) const {
  for (const std::string& name : input_names_) writer.write(name.c_str(), name.size() + 1);
  for (const Buffer<double>* values : {&centres_, &rates_, &gains_}) writer.write(values->data(), inputs_);
}

void Features::check(const double* values, size_t count) const {
  MA_REQUIRE(count == columns_.size(), "a tick has ", columns_.size(),
             " values, in the order of the stream's columns; got ", count);
  for (size_t n = 0; n < count; ++n) MA_REQUIRE(!std::isinf(values[n]), columns_[n], " is infinite");
  for (size_t n = 2; sizes_ && n < book_values_; n += 4)
    MA_REQUIRE(!(values[n] < 0 || values[n + 1] < 0), columns_[values[n] < 0 ? n : n + 1], " is negative");
  if (trades_) {
    const double size = values[book_values_ + 1], side = or_zero(values[book_values_ + 2]);
    MA_REQUIRE(!(size < 0), "trade_sz is negative");
    MA_REQUIRE(side == sign(side), "trade_side is not +1, -1 or 0");
  }
}

double Features::advance(FeatureState& state, const cpu::StreamKernels& kernels, const double* values,
                         bool first, double wait, float* inputs) const {
  const int fields = sizes_ ? 4 : 2;
  const Book now{values, fields}, old{first ? values : state.book.data(), fields};
  Tick tick{now, old, kNaN, 0, 0, wait, kNaN, kNaN};
  if (trades_) {
    const double* trade = values + book_values_;
    tick.trade_price = trade[0], tick.trade_size = or_zero(trade[1]), tick.trade_side = or_zero(trade[2]);
    if (tick.trade_size > 0) state.trade_price = tick.trade_price, state.trade_side = tick.trade_side;
  }
  const double spread = now.ask() - now.bid();
  const double activity = (spread >= 0) * (spread + or_zero(std::abs(now.mid() - old.mid())));
  tick.unit = state.unit.update(activity, 1e-12 * std::abs(now.mid()), unit_rate_) / 4;
  tick.lot =
      state.lot.update(sizes_ ? (now.bid_size() + now.ask_size()) / 2 : tick.trade_size, 0, unit_rate_);

  before_squash(tick, state);
  kernels.squash(state.squashed.data(), kFirstSum + static_cast<int>(depths_.size()) * kDepthSums + levels_);
  after_squash(state);
  std::copy(values + first_own_, values + columns_.size(), state.signals.begin() + kFirstOwn);
  fade(state, kernels, wait);
  kernels.scale_inputs(
      {padded(inputs_), input_signals_.data(), centres_.data(), rates_.data(), gains_.data(), clip_},
      state.signals.data(), state.averages.data(), inputs);
  std::copy_n(values, book_values_, state.book.begin());
  return std::isnan(now.mid()) ? kNaN : or_zero(tick.unit);
}

void Features::before_squash(const Tick& tick, FeatureState& state) const {
  const Book now = tick.now, old = tick.old;
  const double per_unit = 1 / tick.unit, per_lot = 1 / tick.lot;
  double *signals = state.signals.data(), *squashed = state.squashed.data();

  const double bid_step = (now.bid() - old.bid()) * per_unit, ask_step = (now.ask() - old.ask()) * per_unit;
  signals[kOne] = 1;
  signals[kReturn] = clip((bid_step + ask_step) / 2, -20, 20);
  signals[kImprove] = (bid_step > 0) - (ask_step < 0);
  signals[kRetreat] = (ask_step > 0) - (bid_step < 0);
  squashed[kBidStep] = bid_step;
  squashed[kAskStep] = ask_step;
  squashed[kMidStep] = std::abs(bid_step + ask_step) / 2;
  squashed[kSpreadUnits] = (now.ask() - now.bid()) * per_unit;
  squashed[kMicroseconds] = tick.wait / 1e3;

  signals[kTradeSign] = tick.trade_side;
  signals[kTradeOffset] = clip((tick.trade_price - now.mid()) * per_unit, -20, 20);
  signals[kTraded] = tick.trade_size > 0;
  signals[kLastSide] = state.trade_side;
  squashed[kSignedTrade] = tick.trade_side * tick.trade_size * per_lot;
  squashed[kFromTrade] = (state.trade_price - now.mid()) * per_unit;

  double *flows = squashed + kFirstSum + depths_.size() * kDepthSums, all_flow = 0, bids = 0, asks = 0;
  for (int n = 0, level = 0; n < static_cast<int>(depths_.size()); ++n) {
    const int last = depths_[n] - 1;
    double* sums = squashed + kFirstSum + n * int{kDepthSums};
    sums[kBelow] = (now.bid() - now.bid(last)) * per_unit;
    sums[kAbove] = (now.ask(last) - now.ask()) * per_unit;
    if (!sizes_) continue;
    for (; level <= last; ++level) {
      const double buying = (now.bid(level) >= old.bid(level)) * now.bid_size(level) -
                            (now.bid(level) <= old.bid(level)) * old.bid_size(level);
      const double selling = (now.ask(level) <= old.ask(level)) * now.ask_size(level) -
                             (now.ask(level) >= old.ask(level)) * old.ask_size(level);
      all_flow += flows[level] = (buying - selling) * per_lot;
      bids += now.bid_size(level), asks += now.ask_size(level);
    }
    sums[kBids] = bids * per_lot;
    sums[kAsks] = asks * per_lot;
    signals[kFirstDepth + n * int{kDepthSignals} + kDepthImbalance] =
        (now.bid_size(last) - now.ask_size(last)) / (now.bid_size(last) + now.ask_size(last));
  }
  if (!sizes_) return;
  squashed[kAllFlow] = all_flow;
  squashed[kBidLeft] = now.bid_size() * per_lot / kLeastLeft;  // log(x + c) = log(1 + x / c) + log c
  squashed[kAskLeft] = now.ask_size() * per_lot / kLeastLeft;
  squashed[kJoinedBid] = (now.bid() == old.bid()) * (now.bid_size() - old.bid_size()) * per_lot;
  squashed[kJoinedAsk] = (now.ask() == old.ask()) * (now.ask_size() - old.ask_size()) * per_lot;
  signals[kQueue] = sign(squashed[kJoinedBid]) - sign(squashed[kJoinedAsk]);
  signals[kImbalance] = signals[kFirstDepth + int{kDepthImbalance}];
  squashed[kLean] = signals[kImbalance] * (now.ask() - now.bid()) / 2 * per_unit;
}

void Features::after_squash(FeatureState& state) const {
  double* signals = state.signals.data();
  const double* squashed = state.squashed.data();
  const auto pair = [&](int skew, double a, double b) { signals[skew] = a - b, signals[skew + 1] = a + b; };
  signals[kMove] = squashed[kBidStep] + squashed[kAskStep];
  signals[kWidening] = squashed[kAskStep] - squashed[kBidStep];
  signals[kVolatility] = squashed[kMidStep];
  signals[kSpread] = squashed[kSpreadUnits];
  signals[kWait] = squashed[kMicroseconds];
  signals[kMicroprice] = squashed[kLean];
  signals[kFlowTotal] = squashed[kAllFlow];
  signals[kTradeFlow] = squashed[kSignedTrade];
  signals[kLastTrade] = squashed[kFromTrade];
  pair(kAddSkew, clip(squashed[kJoinedBid], 0, INFINITY), clip(squashed[kJoinedAsk], 0, INFINITY));
  pair(kCutSkew, clip(squashed[kJoinedBid], -INFINITY, 0), clip(squashed[kJoinedAsk], -INFINITY, 0));
  pair(kTouchSkew, squashed[kBidLeft] + std::log(kLeastLeft), squashed[kAskLeft] + std::log(kLeastLeft));
  const double* sums = squashed + kFirstSum;
  for (int n = 0; n < static_cast<int>(depths_.size()); ++n, sums += kDepthSums) {
    pair(kFirstDepth + n * int{kDepthSignals} + kGapSkew, sums[kAbove], sums[kBelow]);
    pair(kFirstDepth + n * int{kDepthSignals} + kSizeSkew, sums[kBids], sums[kAsks]);
  }
  const double* flows = sums;
  signals[kFlow] = flows[0];
  signals[kFlowMean] = std::accumulate(flows, flows + levels_, 0.0) / levels_;
}

void Features::fade(FeatureState& state, const cpu::StreamKernels& kernels, double wait) const {
  double *sums = state.signals.data() + first_fade_, milliseconds = 0, kept = 0;
  for (size_t n = 0; n < fades_.size(); ++n) {
    if (fades_[n].milliseconds != milliseconds) {
      milliseconds = fades_[n].milliseconds;
      kept = std::exp(-wait / 1e6 / milliseconds);
    }
    const double term = state.signals[fades_[n].signal];
    const double sum = kept * state.faded[n] + (std::isfinite(term) ? term : 0);
    sums[n] = state.faded[n] = std::abs(sum) < 1e-100 ? 0 : sum;  // subnormal numbers are slow
  }
  kernels.squash(sums, static_cast<int>(fades_.size()));
}

void Features::reset(FeatureState& state) const {
  state.book.assign(book_values_, 0);
  state.unit = state.lot = {};
  state.trade_price = state.trade_side = kNaN;
  state.faded.assign(fades_.size(), 0);
  state.averages.assign(padded(inputs_), 0);
  state.signals.assign(first_fade_ + padded(fades_.size()), 0);
  state.squashed.assign(padded(kFirstSum + kMostDepths * int{kDepthSums} + kMostLevels), 0);
}

void Features::save(const FeatureState& state, Writer& writer) const {
  writer.write(state.book.data(), book_values_);
  writer.write(state.unit), writer.write(state.lot);
  writer.write(state.trade_price), writer.write(state.trade_side);
  writer.write(state.faded.data(), fades_.size());
  writer.write(state.averages.data(), inputs_);
}

void Features::load(FeatureState& state, Reader& reader) const {
  reader.read(state.book.data(), book_values_);
  reader.read(&state.unit, 1), reader.read(&state.lot, 1);
  reader.read(&state.trade_price, 1), reader.read(&state.trade_side, 1);
  reader.read(state.faded.data(), fades_.size());
  reader.read(state.averages.data(), inputs_);
}

}  // namespace ma_core::stream
