// What a feed hands its events to: a stream for each symbol, or one for all of them.
#pragma once

#include "ma_stream.hpp"
#include "stream/features.hpp"

namespace ma_core::stream {

// Symbols are numbered in the order in which they were added.
class FeedStreams {
 public:
  virtual ~FeedStreams() = default;
  virtual std::unique_ptr<FeedStreams> clone() const = 0;

  virtual void add(const std::string& name) = 0;
  // Null for a symbol that the model does not read. The calls below that take a symbol are not for those.
  virtual const Features* features(int symbol) const = 0;
  // The stamp that the symbol's next tick may not precede.
  virtual int64_t last_time(int symbol) const = 0;
  virtual const std::vector<double>& push(int symbol, int64_t time, const double* values, size_t count) = 0;
  // `by_gap`: only a stamp says that the session has ended, and `rewind` may show it wrong.
  virtual void reset(int symbol, bool by_gap) = 0;
  virtual void rewind(int symbol, int64_t time) = 0;
  virtual bool warm(int symbol) const = 0;
  virtual std::vector<Finding> health(int symbol, int64_t now) const = 0;

  // It may leave some streams swapped if it throws.
  virtual void swap(std::shared_ptr<const Model> model) = 0;
  virtual size_t bytes() const = 0;
  virtual void save(Writer& writer) const = 0;
  virtual void load(Reader& reader) = 0;  // once the symbols are added
};

std::unique_ptr<FeedStreams> make_feed_streams(std::shared_ptr<const Model> model,
                                               const FeedOptions& options);

}  // namespace ma_core::stream
