// What a stream remembers of earlier ticks: a ring with a slot for each, and which slots the newest one sees.
//
// A slot holds the tick's time and one row in every lane, such as one head's key. The first slots keep the
// session's global ticks for good. The ring grows only when a tick that can still be seen would be
// overwritten.
#pragma once

#include <cstdint>
#include <vector>

#include "core/pattern.hpp"
#include "stream/bytes.hpp"
#include "stream/memory.hpp"

namespace ma_core::stream {

struct Lane {
  size_t start;  // the padded sizes of the lanes before it
  size_t size;   // floats in a row, before padding
};

// What a model's layers ask to have remembered.
struct HistoryPlan {
  Pattern pattern;          // causal
  int64_t longest_lag = 0;  // that `row` is asked for
  bool needs_ages = false;
  std::vector<Lane> lanes;

  Lane add_lane(size_t size) { return lanes.emplace_back(Lane{slot_floats(), size}); }
  size_t slot_floats() const { return lanes.empty() ? 0 : lanes.back().start + padded(lanes.back().size); }
};

class History {
 public:
  // `plan` must outlive it. It never holds more than `limit` ticks.
  History(const HistoryPlan& plan, int64_t limit);

  // Gives a new tick its slot, whose rows the layers must then write. If it throws, nothing has changed.
  void advance(int64_t time);
  void prepare();
  // Makes `visible` the newest tick's keys again, after `prepare`, `rewind` or `load`.
  void list_newest();
  void reset();
  void rewind(int64_t time);

  int64_t ticks() const { return ticks_; }
  int64_t first_time() const { return first_time_; }
  int64_t last_time() const { return last_time_; }
  int64_t time(int64_t lag) const { return times_[slot(ticks_ - 1 - lag)]; }
  uint64_t elapsed() const { return uint64_t(last_time_) - uint64_t(first_time_); }
  size_t bytes() const;

  // The row of the tick `lag` before the newest, with lag < ticks().
  float* row(Lane lane, int64_t lag) { return rows_.data() + offset(lane, slot(ticks_ - 1 - lag)); }
  // The newest tick's, after `advance`.
  float* row(Lane lane) { return rows_.data() + offset(lane, newest_); }
  // [slot, padded size]
  float* rows(Lane lane) { return rows_.data() + offset(lane, 0); }
  int64_t capacity() const { return capacity_; }
  cpu::VisibleKeys visible() const;
  float* scores() { return scores_.data(); }  // room for a float for each visible key

  // Ticks are written in their order, so a snapshot does not depend on how far the ring has grown.
  void save(Writer& writer) const;
  void load(Reader& reader);

 private:
  struct Span {
    int64_t begin, end;
  };
  struct Drawn {
    int64_t row = -1;
    std::vector<int> blocks;
  };

  size_t offset(Lane lane, int64_t slot) const { return lane.start * capacity_ + slot * padded(lane.size); }
  int64_t slot(int64_t position) const { return slot(position, capacity_); }
  int64_t slot(int64_t position, int64_t capacity) const;
  int64_t oldest(int64_t position, int64_t recent) const;
  int64_t slots_needed(int64_t position, int64_t recent) const;
  template <class Visit>
  void for_each_kept(Visit visit) const;
  void grow(int64_t capacity);
  void list_keys(int64_t position, int64_t recent);
  void find_ages();

  const HistoryPlan& plan_;
  const int64_t limit_, reach_, global_keys_, span_;
  const std::vector<Range> band_lags_;

  int64_t ticks_ = 0, first_time_ = 0, last_time_ = 0;
  int64_t recent_ = 0;                 // the first tick inside the newest one's time window
  int64_t capacity_ = 0, newest_ = 0;  // slots
  Buffer<float> rows_;                 // lane by lane
  Buffer<int64_t> times_;

  int64_t listed_ = -1;  // the position whose keys are listed
  int key_count_ = 0;
  Buffer<int32_t> slots_;
  Buffer<float> lags_, ages_, scores_;
  std::vector<Span> spans_;
  std::vector<Drawn> drawn_;
};

}  // namespace ma_core::stream
