#include "stream/history.hpp"

#include <algorithm>
#include <stdexcept>

namespace ma_core::stream {
namespace {

constexpr int64_t kFirstCapacity = 1024;  // where the pattern does not say how much is needed

}  // namespace

History::History(const HistoryPlan& plan, int64_t limit)
    : plan_(plan),
      limit_(limit),
      reach_(std::max(plan.pattern.reach(), plan.longest_lag)),
      global_keys_(plan.pattern.global_keys()),
      span_(plan.pattern.shapes().span),
      band_lags_(plan.pattern.lags(static_cast<int>(limit))),
      drawn_(plan.pattern.shapes().random_blocks.size()) {
  const int64_t enough = global_keys_ + reach_ + 1;
  const int64_t wanted = enough > limit ? kFirstCapacity : span_ < 0 ? enough : enough + kFirstCapacity;
  grow(std::min(wanted, limit));
  spans_.reserve(2 + plan.pattern.shapes().near_blocks.size());
}

int64_t History::slot(int64_t position, int64_t capacity) const {
  return position < global_keys_ ? position
                                 : global_keys_ + (position - global_keys_) % (capacity - global_keys_);
}

// The first tick, global ones aside, that the one at `position` or a later one may need.
int64_t History::oldest(int64_t position, int64_t recent) const {
  return std::max(std::min(position - reach_, recent), global_keys_);
}

int64_t History::slots_needed(int64_t position, int64_t recent) const {
  return position + 1 - (oldest(position, recent) - global_keys_);
}

template <class Visit>
void History::for_each_kept(Visit visit) const {
  for (int64_t position = 0; position < std::min(global_keys_, ticks_); ++position) visit(position);
  for (int64_t position = oldest(ticks_ - 1, recent_); position < ticks_; ++position) visit(position);
}

void History::grow(int64_t capacity) {
  const size_t keys = padded(capacity);
  Buffer<float> rows(plan_.slot_floats() * capacity), lags(keys), ages(keys), scores(keys);
  Buffer<int64_t> times(capacity);
  Buffer<int32_t> slots(keys);
  for_each_kept([&](int64_t position) {
    const int64_t from = slot(position), to = slot(position, capacity);
    times[to] = times_[from];
    for (const Lane lane : plan_.lanes) {
      std::copy_n(rows_.data() + offset(lane, from), lane.size,
                  rows.data() + lane.start * capacity + to * padded(lane.size));
    }
  });
  rows_.swap(rows), times_.swap(times), slots_.swap(slots);
  lags_.swap(lags), ages_.swap(ages), scores_.swap(scores);
  capacity_ = capacity;
  listed_ = -1;
}

void History::advance(int64_t time) {
  MA_REQUIRE(!ticks_ || time >= last_time_, "time goes backwards, from ", last_time_, " to ", time);
  const int64_t position = ticks_;
  int64_t recent = span_ < 0 ? position : recent_;
  while (recent < position && uint64_t(time) - uint64_t(times_[slot(recent)]) > uint64_t(span_)) ++recent;
  if (const int64_t needed = slots_needed(position, recent); needed > capacity_) {
    if (needed > limit_) {
      throw std::length_error(
          join(recent < position - reach_ ? "the time window holds" : "the pattern reaches",
               " more than max_cache = ", limit_,
               " ticks; make a stream with a larger max_cache, or reset this one"));
    }
    grow(std::min(2 * capacity_, limit_));
  }
  if (listed_ != position || span_ >= 0) list_keys(position, recent);
  if (!ticks_) first_time_ = time;
  newest_ = slot(position);
  times_[newest_] = last_time_ = time;
  recent_ = recent;
  ++ticks_;
  find_ages();
}

void History::find_ages() {
  for (int n = 0; plan_.needs_ages && n < key_count_; ++n)
    ages_[n] = float(uint64_t(last_time_) - uint64_t(times_[slots_[n]])) * 1e-9f;
}

void History::list_newest() {
  if (ticks_) list_keys(ticks_ - 1, recent_), find_ages();
}

void History::list_keys(int64_t position, int64_t recent) {
  const Pattern::Shapes& shapes = plan_.pattern.shapes();
  spans_.clear();  // of the keys whose lags change from tick to tick
  if (global_keys_) spans_.push_back({0, global_keys_});
  if (span_ >= 0) spans_.push_back({recent, position + 1});
  for (const Pattern::Blocks& near : shapes.near_blocks)
    spans_.push_back({(position / near.size - 1) * near.size, position + 1});
  for (size_t part = 0; part < drawn_.size(); ++part) {
    const auto [block, count, seed] = shapes.random_blocks[part];
    const int64_t row = position / block;
    if (drawn_[part].row != row) drawn_[part] = {row, random_blocks_of(static_cast<int>(row), count, seed)};
    for (const int drawn : drawn_[part].blocks) spans_.push_back({drawn * block, (drawn + 1) * block});
  }
  std::sort(spans_.begin(), spans_.end(), [](Span a, Span b) { return a.begin < b.begin; });

  const int64_t newest = slot(position);
  int count = 0;
  int64_t next = 0;  // keys before it are listed or unseen
  const auto list = [&](Span keys) {
    next = std::max(next, keys.begin);
    for (const int64_t end = std::min(keys.end, position + 1); next < end;) {
      int64_t first = next < global_keys_ ? next : newest - (position - next);
      if (next >= global_keys_ && first < global_keys_) first += capacity_ - global_keys_;
      const int run =
          static_cast<int>(std::min(end - next, (next < global_keys_ ? global_keys_ : capacity_) - first));
      const float lag = static_cast<float>(position - next);
      int32_t* slots = slots_.data() + count;
      float* lags = lags_.data() + count;
      for (int n = 0; n < run; ++n) slots[n] = static_cast<int32_t>(first) + n, lags[n] = lag - n;
      count += run, next += run;
    }
  };
  auto moving = spans_.begin();
  for (const Range lags : band_lags_) {
    const Span keys{position + 1 - lags.end, position + 1 - lags.begin};
    for (; moving != spans_.end() && moving->begin < keys.begin; ++moving) list(*moving);
    list(keys);
  }
  for (; moving != spans_.end(); ++moving) list(*moving);
  std::fill(slots_.begin() + count, slots_.begin() + padded(count), slots_[0]);
  key_count_ = count;
  listed_ = position;
}

void History::prepare() {
  const int64_t recent = span_ < 0 ? ticks_ : recent_;
  if (slots_needed(ticks_, recent) > capacity_) return;
  list_keys(ticks_, recent);
  for (const Lane lane : plan_.lanes) {
    for (int n = 0; n < key_count_; ++n)
      touch(rows_.data() + offset(lane, slots_[n]), lane.size * sizeof(float));
  }
}

void History::reset() {
  ticks_ = recent_ = first_time_ = last_time_ = 0;
  listed_ = -1;
}

void History::rewind(int64_t time) {
  for_each_kept([&](int64_t position) { times_[slot(position)] = std::min(times_[slot(position)], time); });
  first_time_ = std::min(first_time_, time), last_time_ = std::min(last_time_, time);
}

cpu::VisibleKeys History::visible() const {
  return {key_count_, slots_.data(), lags_.data(), plan_.needs_ages ? ages_.data() : nullptr};
}

size_t History::bytes() const {
  return (rows_.size() + 4 * slots_.size()) * sizeof(float) + times_.size() * sizeof(int64_t);
}

void History::save(Writer& writer) const {
  for (const int64_t value : {ticks_, recent_, first_time_}) writer.write(value);
  for_each_kept([&](int64_t position) {
    writer.write(times_[slot(position)]);
    for (const Lane lane : plan_.lanes) writer.write(rows_.data() + offset(lane, slot(position)), lane.size);
  });
}

void History::load(Reader& reader) {
  reset();
  const auto ticks = reader.read<int64_t>(), recent = reader.read<int64_t>();
  MA_REQUIRE(
      0 <= recent && recent < kFar && recent < std::max<int64_t>(ticks, 1) && 0 <= ticks && ticks < kFar,
      "its count of ticks is impossible");
  const int64_t needed = slots_needed(ticks - 1, recent);
  size_t tick_bytes = sizeof(int64_t);
  for (const Lane lane : plan_.lanes) tick_bytes += lane.size * sizeof(float);
  MA_REQUIRE(size_t(needed) <= reader.bytes.size() / tick_bytes, "it ends too soon");
  MA_REQUIRE(needed <= limit_, "it holds ", needed, " ticks, and max_cache is ", limit_);
  if (needed > capacity_) grow(std::min(2 * needed, limit_));
  ticks_ = ticks, recent_ = recent;
  first_time_ = last_time_ = reader.read<int64_t>();
  for_each_kept([&](int64_t position) {
    const auto time = reader.read<int64_t>();
    MA_REQUIRE(time >= last_time_, "its times go backwards");
    times_[slot(position)] = last_time_ = time;
    for (const Lane lane : plan_.lanes) reader.read(rows_.data() + offset(lane, slot(position)), lane.size);
  });
}

}  // namespace ma_core::stream
