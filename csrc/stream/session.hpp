// One symbol's features in one session, and its latest ticks as they came.
//
// The ticks are kept in two stretches, each with the features' state from before its first tick. When the
// newer is full, it takes the older one's place. So between one and two stretches can be run again exactly:
// by a new model to take over, or to look at the inputs' health.
#pragma once

#include "ma_stream.hpp"
#include "stream/features.hpp"

namespace ma_core::stream {

inline uint64_t time_between(int64_t earlier, int64_t later) { return uint64_t(later) - uint64_t(earlier); }

// What kNow stands for, given the last stamp.
int64_t present(int64_t last);

class Session {
 public:
  // `features` must outlive it. It keeps `kept` ticks or more.
  Session(const Features& features, int64_t kept);
  // The session as `features` would have had it just before the ticks that `other` has kept.
  Session(const Features& features, int64_t kept, const Session& other);

  // For a checked tick, as Features::advance.
  double advance(int64_t time, const double* values, float* inputs);
  void reset();
  void rewind(int64_t time);

  int64_t ticks() const { return now_.ticks; }
  int64_t last_time() const { return now_.time; }  // INT64_MIN before the first tick
  // Whether the features had lost all but 2% of where they began, `lag` ticks ago.
  bool settled(int64_t lag) const;
  size_t bytes() const;

  // Calls visit(time, values) for each tick that is kept, from the oldest.
  template <class Visit>
  void for_each_kept(Visit visit) const {
    for (const Stretch* stretch : {&older_, &newer_}) {
      for (size_t n = 0; n < stretch->count; ++n) visit(stretch->times[n], &stretch->values[n * columns_]);
    }
  }
  std::vector<Finding> health(int64_t now) const;

  void save(Writer& writer) const;
  void load(Reader& reader);
  // Carries on from features whose ticks were not kept.
  void resume(const FeatureState& state, int64_t ticks, int64_t first_time, int64_t last_time);

 private:
  struct Moment {
    FeatureState features;
    int64_t ticks = 0, time = INT64_MIN;
  };
  struct Stretch {
    Moment start;
    size_t count = 0;
    std::vector<int64_t> times;
    std::vector<double> values;  // [tick, column]
  };

  double step(int64_t time, const double* values, float* inputs);
  const Moment& start() const { return older_.count ? older_.start : newer_.count ? newer_.start : now_; }

  const Features* features_;
  size_t columns_;
  Moment now_;
  int64_t began_ticks_ = 0, began_time_ = 0;  // since when all of the features' state has been running
  Stretch older_, newer_;
};

}  // namespace ma_core::stream
