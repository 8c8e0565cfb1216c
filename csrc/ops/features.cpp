#include "ops/features.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/error.hpp"
#include "cpu/runtime.hpp"

namespace ma_core {

void cpu::wait_for(const Turn& turn, int64_t number) {
  constexpr int kSpins = 4096;  // about the time of one stage; after that, the other thread has lost its core
  for (int spins = 0; __atomic_load_n(&turn.blocks, __ATOMIC_ACQUIRE) != number; ++spins) {
    if (spins < kSpins) continue;
    if (abandoned()) throw std::runtime_error("another block has failed");
    yield(), spins = 0;
  }
}

namespace {

using cpu::kBlockRows, cpu::kGroupInputs, cpu::kWidestTile;

constexpr int64_t kBlocksWorthAThread = 4;

const cpu::FeatureKernels& active_kernels() {
#ifdef MA_X86
  if (cpu::active_isa() == cpu::Isa::Avx512) return cpu::avx512::kFeatures;
  if (cpu::active_isa() == cpu::Isa::Avx2) return cpu::avx2::kFeatures;
#endif
  return cpu::baseline::kFeatures;
}

int round_up(size_t count, int multiple) {
  return static_cast<int>((count + multiple - 1) / multiple * multiple);
}

cpu::Carried carried_by(FeatureState& state, cpu::GroupMoments* moments = nullptr) {
  return {&state.running, state.faded.data(), state.averages.data(), moments};
}

// The first row of each block, and then the end. No block spans two sessions.
std::vector<int64_t> block_bounds(const TickColumns& ticks) {
  std::vector<int64_t> bounds{0};
  for (int64_t row = 0; row < ticks.rows; bounds.push_back(row)) {
    const int64_t *start = ticks.sessions + row,
                  *end = start + std::min<int64_t>(kBlockRows, ticks.rows - row);
    row += std::find_if(start, end, [&](int64_t session) { return session != *start; }) - start;
  }
  return bounds;
}

}  // namespace

size_t FeatureState::bytes() const {
  return (book.size() + faded.size()) * sizeof(double) +
         (averages.size() + room.size()) * sizeof(cpu::GroupValues);
}

Features::Features(FeatureDefinition definition)
    : definition_(std::move(definition)), kernels_(active_kernels()) {
  const auto& [levels, sizes, trades, own, inputs, unit_span, clip] = definition_;
  MA_REQUIRE(1 <= levels && levels <= cpu::kMostLevels, "levels must be between 1 and ", cpu::kMostLevels);
  MA_REQUIRE(!inputs.empty(), "it has no inputs");
  MA_REQUIRE(unit_span >= 1, "unit_span must be at least 1");
  plan_.levels = levels, plan_.sizes = sizes, plan_.trades = trades;
  plan_.unit_rate = 2 / (static_cast<double>(unit_span) + 1), plan_.clip = clip;
  for (int level = 0; level < levels; ++level) {
    for (const char* field : {"bid_px_0", "ask_px_0", "bid_sz_0", "ask_sz_0"}) {
      if (sizes || field[4] == 'p') columns_.push_back(field + std::to_string(level));
    }
  }
  plan_.book_columns = static_cast<int>(columns_.size());
  if (trades) columns_.insert(columns_.end(), {"trade_px", "trade_sz", "trade_side"});
  plan_.first_own_column = static_cast<int>(columns_.size());
  columns_.insert(columns_.end(), own.begin(), own.end());
  plan_.columns = static_cast<int>(columns_.size());
  for (const int depth : {1, 2, 3, 5, 10}) {
    if (!plan_.depth_count || plan_.depths[plan_.depth_count - 1] < levels)
      plan_.depths[plan_.depth_count++] = std::min(depth, levels);
  }
  plan_.first_fade = round_up(cpu::kFirstOwn + own.size(), kWidestTile);

  std::map<std::string, int> places = signal_places();
  groups_.resize(round_up(inputs.size(), kGroupInputs) / kGroupInputs);
  for (size_t n = 0; n < inputs.size(); ++n) {
    MA_REQUIRE(inputs[n].span >= 1, "the span of an input must be at least 1");
    cpu::InputGroup& group = groups_[n / kGroupInputs];
    const size_t lane = n % kGroupInputs;
    group.places[lane] = place_of(inputs[n].signal, places), group.rates[lane] = inputs[n].rate();
    group.centres[lane] = inputs[n].centre, group.gains[lane] = inputs[n].gain;
  }
  plan_.clocks = clocks_.data(), plan_.clock_count = static_cast<int>(clocks_.size());
  plan_.fades = fades_.data(), plan_.fade_count = static_cast<int>(fades_.size());
  plan_.groups = groups_.data(), plan_.group_count = static_cast<int>(groups_.size());
  plan_.first_scale = plan_.first_fade + round_up(fades_.size(), kWidestTile);
  plan_.places = plan_.first_scale + round_up(2 + clocks_.size(), kWidestTile);
}

// The signals that exist for such a book, faded sums aside.
std::map<std::string, int> Features::signal_places() const {
  std::map<std::string, int> places;
  const auto add = [&](const auto& signals, bool deep, int first, const std::string& ending) {
    const int has = plan_.sizes * cpu::kSized | plan_.trades * cpu::kTrades | deep * cpu::kDeep;
    for (const cpu::SignalName& signal : signals) {
      if (!(signal.needs & ~has)) places[signal.name + ending] = first + signal.place;
    }
  };
  add(cpu::kSignalNames, plan_.levels > 1, 0, "");
  for (int n = 0; n < plan_.depth_count; ++n) {
    add(cpu::kDepthSignalNames, n > 0, cpu::kFirstDepth + n * int{cpu::kDepthSignals},
        "_" + std::to_string(plan_.depths[n]));
  }
  int place = cpu::kFirstOwn;
  for (const std::string& name : definition_.own) places["own:" + name] = place++;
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
    if (summed != places.end() && summed->second < plan_.first_fade &&
        std::from_chars(name.data() + split + 1, end, milliseconds).ptr == end && milliseconds > 0) {
      const double halvings = 1 / (std::log(2.0) * 1e6 * milliseconds);
      if (clocks_.empty() || clocks_.back() != halvings) clocks_.push_back(halvings);
      longest_fade_ns_ = std::max(longest_fade_ns_, milliseconds * int64_t{1000000});
      fades_.push_back({summed->second, static_cast<int>(clocks_.size()) - 1});
      return places[name] = plan_.first_fade + static_cast<int>(fades_.size()) - 1;
    }
  }
  throw std::invalid_argument(join("the input ", printable(name), " is unknown"));
}

int64_t Features::longest_span() const {
  int64_t longest = definition_.unit_span;
  for (const FeatureInput& input : definition_.inputs) longest = std::max(longest, input.span);
  return longest;
}

void Features::reset(FeatureState& state) const {
  state.book.assign(plan_.book_columns, 0);
  state.running = {0, 0, 0, 0, NAN, NAN};
  state.faded.assign(fades_.size(), 0);
  state.averages.assign(groups_.size(), {});
  state.room.assign(round_up(plan_.places, kGroupInputs) / kGroupInputs, {});
}

void Features::check(const double* values, size_t count) const {
  MA_REQUIRE(count == columns_.size(), "a tick has ", columns_.size(),
             " values, in the order of the stream's columns; got ", count);
  for (size_t n = 0; n < count; ++n) {
    MA_REQUIRE(!(std::abs(values[n]) >= kTooLarge), columns_[n],
               std::isinf(values[n]) ? " is infinite" : " is too large; give NaN for a missing value");
  }
  for (int n = 2; plan_.sizes && n < plan_.book_columns; n += 4)
    MA_REQUIRE(!(values[n] < 0 || values[n + 1] < 0), columns_[values[n] < 0 ? n : n + 1], " is negative");
  if (plan_.trades) {
    const double size = values[plan_.book_columns + 1], side = values[plan_.book_columns + 2];
    MA_REQUIRE(!(size < 0), "trade_sz is negative");
    MA_REQUIRE(side == 0 || std::abs(side) == 1 || std::isnan(side), "trade_side is not +1, -1 or 0");
  }
}

double Features::advance(FeatureState& state, const double* values, bool first, double wait,
                         float* inputs) const {
  double unit, *room = reinterpret_cast<double*>(state.room.data());
  const double* old = first ? values : state.book.data();
  kernels_.tick(plan_, {1, first, values, old, 1, &wait, room, inputs, inputs, 0, 0, &unit},
                carried_by(state));
  std::copy_n(values, plan_.book_columns, state.book.begin());
  return unit;
}

void Features::advance(FeatureState& state, const TickColumns& ticks, float* inputs, int64_t row_stride,
                       double* units, int threads) const {
  run(state, ticks, nullptr, inputs, row_stride, units, threads);
}

void Features::measure(const TickColumns& ticks, double* moments, double* units, int threads) const {
  FeatureState state;
  reset(state);
  std::vector<cpu::GroupMoments> groups(groups_.size());
  run(state, ticks, groups.data(), nullptr, 0, units, threads);
  for (int moment = 0; moment < cpu::kMoments; ++moment) {
    for (int n = 0; n < inputs(); ++n)
      *moments++ = groups[n / kGroupInputs].sums[moment].values[n % kGroupInputs];
  }
}

void Features::run(FeatureState& state, const TickColumns& ticks, cpu::GroupMoments* moments, float* out,
                   int64_t row_stride, double* units, int threads) const {
  MA_REQUIRE(ticks.values.size() == columns_.size(), "the features read ", columns_.size(), " columns; got ",
             ticks.values.size());
  const std::vector<int64_t> bounds = block_bounds(ticks);
  const int64_t blocks = static_cast<int64_t>(bounds.size()) - 1;
  std::vector<cpu::Turn> turns(cpu::kFirstGroupStage + groups_.size());
  const cpu::Carried carried = carried_by(state, moments);
  cpu::parallel_for(blocks, blocks < kBlocksWorthAThread * threads ? 1 : threads, [&](int64_t number) {
    const int64_t start = bounds[number];
    const int rows = static_cast<int>(bounds[number + 1] - start), padded = round_up(rows, kWidestTile);
    const bool first = start ? ticks.sessions[start] != ticks.sessions[start - 1] : !ticks.continued;
    // Each column is copied behind the value of the tick before, and filled up with zeros.
    const int64_t stride = kWidestTile + padded, room_size = int64_t{plan_.places} * padded;
    auto* room =
        static_cast<double*>(cpu::scratch(0, (room_size + (plan_.columns + 2) * stride) * sizeof(double)));
    double *now = room + room_size + kWidestTile, *waits = now + plan_.columns * stride,
           *unit = waits + stride;
    for (int n = 0; n < plan_.columns; ++n) {
      const double* from = ticks.values[n] + start;
      double* to = now + n * stride;
      if (n < plan_.book_columns) to[-1] = first ? from[0] : start ? from[-1] : state.book[n];
      std::fill(std::copy_n(from, rows, to), to + padded, 0.0);
    }
    const int64_t* times = ticks.times + start;
    uint64_t before = first ? times[0] : start ? times[-1] : ticks.last_time;
    for (int row = 0; row < rows; before = times[row++])
      waits[row] = static_cast<double>(times[row] - before);
    std::fill(waits + rows, waits + padded, 0.0);

    auto* z = static_cast<float*>(cpu::scratch(1, rows * groups_.size() * kGroupInputs * sizeof(float)));
    float* written = out ? out + start * row_stride : nullptr;
    kernels_.block(plan_,
                   {rows, first, now, now - 1, stride, waits, room, z, written, inputs(), row_stride, unit},
                   carried, turns.data(), number);
    std::copy_n(unit, rows, units + start);
  });
  for (int n = 0; ticks.rows && n < plan_.book_columns; ++n) state.book[n] = ticks.values[n][ticks.rows - 1];
}

}  // namespace ma_core
