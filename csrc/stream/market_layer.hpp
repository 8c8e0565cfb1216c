// The market layer of ma_transformer/model/market.py, for one tick, and the window of keys that it attends
// to.
#pragma once

#include "stream/features.hpp"
#include "stream/layer.hpp"

namespace ma_core::stream {

class MarketLayer;

// The keys and values of the latest ticks of all symbols. Those with the newest stamp wait, in the order of
// their symbols, until a later stamp comes: so no tick sees them too soon, and their order of arrival is
// lost.
class MarketWindow {
 public:
  // `layer` must outlive it.
  explicit MarketWindow(const MarketLayer& layer);

  int64_t stamp() const { return stamp_; }  // the newest; INT64_MIN before the first tick
  int64_t oldest_stamp() const;             // that can still be seen
  History& seen() { return seen_; }

  // Lets the waiting ticks be seen, if `time` is later than their stamp.
  void advance(int64_t time);
  // A tick with the newest stamp. `row` has its keys, then its values.
  void add(int symbol, bool opening, const float* row);
  void reset();
  void rewind(int64_t time);

  size_t bytes() const;
  void save(Writer& writer) const;
  void load(Reader& reader, int symbols);

 private:
  struct Waiting {
    int symbol, slot;
    bool opening;
  };

  const MarketLayer& layer_;
  History seen_;
  int64_t stamp_ = INT64_MIN;
  size_t count_ = 0;
  std::vector<Waiting> waiting_;  // only the last of a stamp's ticks can ever be seen: a window of them
  std::vector<float> rows_;
};

class MarketLayer {
 public:
  // `builder` has a plan of its own, not that of the symbols' networks.
  MarketLayer(Builder& builder, const Features& features, int outputs);

  bool is_context(int symbol) const { return context_[symbol]; }
  // All that a window's meaning depends on, but for the weights.
  std::string identity() const;

  // Embeds a tick. Returns its keys, then its values, which last until the next call.
  const float* project(const Step& step, int symbol, const float* inputs) const;
  // What to add to the network's outputs for the tick that was last projected. `step` has the window's keys.
  float* apply(const Step& step, int symbol, int64_t time, bool opening) const;

 private:
  friend class MarketWindow;

  struct Head {
    Lane keys, values;
    float slope, decay, sink;
  };

  void attend(const Step& step, int64_t time, float* mixed) const;

  const HistoryPlan& plan_;
  int width_, window_, dim_;
  std::vector<bool> context_;
  std::unique_ptr<Linear> embed_, qkv_, out_, up_, down_, head_;
  Buffer<float> embeddings_, gains_;  // [symbol, padded width]
  std::vector<Head> heads_;
  Scratch stream_, normalized_, change_, projected_, query_, mixed_, hidden_, outputs_;
};

}  // namespace ma_core::stream
