#include "stream/session.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "core/pattern.hpp"
#include "ops/health.hpp"
#include "stream/memory.hpp"

namespace ma_core::stream {
namespace {

constexpr int64_t kLeastKept = 1024;
constexpr int64_t kTimeConstants = 4;  // a span is two of them
constexpr uint64_t kSecond = 1'000'000'000, kDay = 86'400 * kSecond;

}  // namespace

int64_t present(int64_t last) {
  const int64_t now = std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  return time_between(last, now) < kDay ? now : last;
}

Session::Session(const Features& features, int64_t kept)
    : features_(&features), columns_(features.columns().size()) {
  features.reset(now_.features);
  kept = std::max(kept, kLeastKept);
  older_ = newer_ = {now_, 0, std::vector<int64_t>(kept), std::vector<double>(kept * columns_)};
}

Session::Session(const Features& features, int64_t kept, const Session& other) : Session(features, kept) {
  const Moment& start = other.start();
  const bool whole = features.adopt(now_.features, *other.features_, start.features, start.ticks);
  now_.ticks = start.ticks, now_.time = start.time;
  began_ticks_ = whole ? other.began_ticks_ : start.ticks;
  began_time_ = whole ? other.began_time_ : start.time;
}

double Session::advance(int64_t time, const double* values, float* inputs) {
  if (newer_.count == newer_.times.size()) std::swap(older_, newer_), newer_.count = 0;
  if (!newer_.count) newer_.start = now_;
  newer_.times[newer_.count] = time;
  std::copy_n(values, columns_, &newer_.values[newer_.count++ * columns_]);

  return step(time, values, inputs);
}

double Session::step(int64_t time, const double* values, float* inputs) {
  const bool first = !now_.ticks++;
  if (first) now_.time = began_time_ = time;
  const auto wait = static_cast<double>(time_between(std::exchange(now_.time, time), time));
  return features_->advance(now_.features, values, first, wait, inputs);
}

void Session::reset() {
  features_->reset(now_.features);
  now_.ticks = began_ticks_ = began_time_ = 0, now_.time = INT64_MIN;
  older_.count = newer_.count = 0;
}

// The kept ticks are run again, since the wrong wait has faded the sums over the last seconds.
void Session::rewind(int64_t time) {
  Buffer<float> inputs(padded(features_->inputs()));
  bool again = false;
  for (Stretch* stretch : {&older_, &newer_}) {
    if (!stretch->count || stretch->times[stretch->count - 1] <= time) continue;
    if (std::exchange(again, true)) stretch->start = now_;
    stretch->start.time = std::min(stretch->start.time, time);
    now_ = stretch->start;
    for (size_t n = 0; n < stretch->count; ++n) {
      stretch->times[n] = std::min(stretch->times[n], time);
      step(stretch->times[n], &stretch->values[n * columns_], inputs.data());
    }
  }
  now_.time = std::min(now_.time, time), began_time_ = std::min(began_time_, time);
}

bool Session::settled(int64_t lag) const {
  return (now_.ticks - began_ticks_ - lag - 1) / (kTimeConstants / 2) >= features_->longest_span() &&
         time_between(began_time_, now_.time) / kTimeConstants >= uint64_t(features_->longest_fade_ns());
}

size_t Session::bytes() const {
  return 3 * now_.features.bytes() + 2 * newer_.times.size() * (sizeof(int64_t) + columns_ * sizeof(double));
}

std::vector<Finding> Session::health(int64_t now) const {
  const size_t rows = older_.count + newer_.count;
  std::vector<int64_t> times, sessions(rows);
  std::vector<double> columns(rows * columns_);
  uint64_t longest_wait = 0;
  for_each_kept([&](int64_t time, const double* values) {
    for (size_t n = 0; n < columns_; ++n) columns[n * rows + times.size()] = values[n];
    if (!times.empty()) longest_wait = std::max(longest_wait, time_between(times.back(), time));
    times.push_back(time);
  });
  TickColumns ticks{int64_t(rows), times.data(), sessions.data(), {}, start().ticks > 0, start().time};
  for (size_t n = 0; n < columns_; ++n) ticks.values.push_back(columns.data() + n * rows);

  std::vector<Finding> findings;
  for (auto& [input, problem, detail] : latest_faults(*features_, start().features, ticks))
    findings.push_back({"", std::move(input), problem, std::move(detail)});
  if (!now_.ticks) return findings;
  if (now == kNow) now = present(now_.time);
  const uint64_t silence = now > now_.time ? time_between(now_.time, now) : 0;
  if (silence > kSecond && silence / kUnusual > longest_wait) {
    findings.push_back(
        {"", "time", "quiet",
         join("no tick for ", silence / 1'000'000 / 1e3, " s; the longest wait among the last ", rows,
              " was ", longest_wait / 1'000'000 / 1e3, " s")});
  }
  return findings;
}

// The state before the kept ticks, those, and the state after them. Loading runs them again.
void Session::save(Writer& writer) const {
  features_->save(start().features, writer);
  for (const int64_t value : {start().ticks, start().time, began_ticks_, began_time_}) writer.write(value);
  writer.write<uint64_t>(older_.count + newer_.count);
  for_each_kept(
      [&](int64_t time, const double* values) { writer.write(time), writer.write(values, columns_); });
  features_->save(now_.features, writer);
}

void Session::load(Reader& reader) {
  reset();
  features_->load(now_.features, reader);
  for (int64_t* value : {&now_.ticks, &now_.time, &began_ticks_, &began_time_})
    *value = reader.read<int64_t>();
  MA_REQUIRE(0 <= now_.ticks && now_.ticks < kFar && 0 <= began_ticks_ && began_ticks_ < kFar,
             "its count of ticks is impossible");
  std::vector<double> values(columns_);
  Buffer<float> inputs(padded(features_->inputs()));
  for (size_t left = reader.read_count(sizeof(int64_t)); left; --left) {
    const auto time = reader.read<int64_t>();
    MA_REQUIRE(time >= now_.time, "its times go backwards");
    reader.read(values.data(), columns_);
    advance(time, values.data(), inputs.data());
  }
  features_->load(now_.features, reader);  // to the last bit, whatever instruction set wrote it
}

void Session::resume(const FeatureState& state, int64_t ticks, int64_t first_time, int64_t last_time) {
  reset();
  if (ticks) now_ = {state, ticks, last_time}, began_time_ = first_time;
}

}  // namespace ma_core::stream
