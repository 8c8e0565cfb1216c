// The network's inputs, from ticks. The code is written once over a number type N: a double for the live
// stream's one tick, and a vector of consecutive ticks, a tile, for a table.
//
// A tile's numbers lie side by side, so one vector loop takes all its logarithms whichever N is. A recurrence
// goes through the ticks one by one, and through a table's blocks in order, so no result depends on how the
// ticks were cut or on the thread count. Threads overlap by being at different stages of different blocks.
// A block stays in the second-level cache. NaN flows through as in NumPy, and becomes 0 only as an input.
#include "cpu/feature_kernels.hpp"

#include "cpu/vector.hpp"

#ifdef __aarch64__
#include <arm_neon.h>
#endif

namespace ma_core::cpu::MA_ISA {
namespace {

using Doubles = Vec<double>;
using Floats = Vec<float>;
constexpr int kDoubles = kLanes<double>, kFloats = kLanes<float>;
constexpr double kNaN = __builtin_nan(""), kLog2E = 1.4426950408889634;
constexpr double kLeastLeft = 1e-3, kLogLeastLeft = -6.907755278982137;

// Most signals pass through sign(x) log(1 + |x|). These are the places of such arguments. Those of each depth
// follow, then each level's flow.
// clang-format off
enum Squashed {
  kBidStep, kAskStep, kMidStep, kSpreadUnits, kMicroseconds, kJoinedBid, kJoinedAsk, kLean, kAllFlow,
  kBidLeft, kAskLeft, kSignedTrade, kFromTrade, kFirstSum
};
enum DepthSum { kBelow, kAbove, kBids, kAsks, kDepthSums };
enum Scale { kUnit, kLot, kFirstClock };

template <class N> constexpr int kTicks = sizeof(N) / sizeof(double);
template <class N> MA_INLINE N all(double x) { return x - N{}; }
template <class N, class Mask> MA_INLINE N one_if(Mask holds) { return holds ? all<N>(1) : N{}; }
template <class N> MA_INLINE N at_least(N x, double low) { return x < low ? all<N>(low) : x; }
template <class N> MA_INLINE N at_most(N x, double high) { return x > high ? all<N>(high) : x; }
template <class N> MA_INLINE N clip(N x, double limit) { return at_most(at_least(x, -limit), limit); }
template <class N> MA_INLINE N sign(N x) { return x > 0 ? all<N>(1) : x < 0 ? all<N>(-1) : x; }
template <class N> MA_INLINE N or_zero(N x) { return x == x ? x : N{}; }
MA_INLINE double size_of(double x) { return __builtin_fabs(x); }
MA_INLINE Doubles size_of(Doubles x) { return abs<double>(x); }
template <class N> MA_INLINE auto is_finite(N x) { return size_of(x) < kInfinity<double>; }
template <class N> MA_INLINE double* numbers(N* x) { return reinterpret_cast<double*>(x); }
// clang-format on

template <class N>
MA_INLINE N read(const double* from) {
  N x;
  __builtin_memcpy(&x, from, sizeof x);
  return x;
}

// Applies a function of vectors to `count` numbers, and to whatever fills up the last vector.
template <class N, class Function>
MA_INLINE void transform(N* x, int count, Function function) {
  for (int n = 0; n < count * kTicks<N>; n += kDoubles) store(numbers(x) + n, function(load(numbers(x) + n)));
}

// x = sign(x) log(1 + |x|), to 1e-13. With 1 + |x| = 2^e m, log m = 2 atanh z for z = (m - 1) / (m + 1). One
// vector's steps wait for each other, so they are dealt out over two loops, each of which overlaps many.
template <class N>
MA_INLINE void squash(N* x, int count) {
  using Bits = Vec<uint64_t>;
  constexpr int kAtOnce = 16;
  const Bits one = bit_cast<Bits>(splat(1.0)), whole = bit_cast<Bits>(splat(0x1p52));
  for (int left = count * kTicks<N>; left > 0; left -= kAtOnce * kDoubles) {
    double* values = numbers(x + count) - left;
    const int vectors = left < kAtOnce * kDoubles ? (left + kDoubles - 1) / kDoubles : kAtOnce;
    Doubles zs[kAtOnce], exponents[kAtOnce];
    for (int n = 0; n < vectors; ++n) {
      const Doubles size = size_of(load(values + n * kDoubles));
      const Bits bits = bit_cast<Bits>(1.0 + size);
      const Bits biased = (bits + (one - bit_cast<Bits>(splat(0.7071067811865476)))) >> 52;
      const Doubles m = bit_cast<Doubles>(bits + one - (biased << 52));
      zs[n] = (m - 1) / (m + 1);
      exponents[n] = size < kInfinity<double> ? bit_cast<Doubles>(whole | biased) - (0x1p52 + 1023) : size;
    }
    for (int n = 0; n < vectors; ++n) {
      const Doubles z = zs[n], z2 = z * z, z4 = z2 * z2;
      const Doubles low = (2.0 + z2 * (2.0 / 3)) + z4 * (2.0 / 5 + z2 * (2.0 / 7));
      const Doubles high = (2.0 / 9 + z2 * (2.0 / 11)) + z4 * (2.0 / 13 + z2 * (2.0 / 15));
      const Doubles logged = z * (low + z4 * z4 * high) + exponents[n] * (1 / kLog2E);
      const Bits sign_bit = bit_cast<Bits>(load(values + n * kDoubles)) & bit_cast<Bits>(splat(-0.0));
      store(values + n * kDoubles, bit_cast<Doubles>(bit_cast<Bits>(logged) | sign_bit));
    }
  }
}

template <class N>
struct Book {
  const double* values;
  int64_t stride;
  int fields;

  MA_INLINE N column(int n) const { return read<N>(values + n * stride); }
  MA_INLINE N bid(int level = 0) const { return column(level * fields); }
  MA_INLINE N ask(int level = 0) const { return column(level * fields + 1); }
  MA_INLINE N bid_size(int level = 0) const { return column(level * fields + 2); }
  MA_INLINE N ask_size(int level = 0) const { return column(level * fields + 3); }
  MA_INLINE N mid() const { return (bid() + ask()) / 2; }
};

template <class N>
struct Tile {
  Book<N> now, old;
  N wait, trade_price, trade_size, trade_side;
  N *signals, *scales;

  MA_INLINE Tile(const FeaturePlan& plan, const FeatureBlock& block, int row)
      : now{block.now + row, block.column_stride, plan.sizes ? 4 : 2},
        old{block.old + row, block.column_stride, now.fields},
        wait(read<N>(block.waits + row)),
        trade_price(plan.trades ? now.column(plan.book_columns) : all<N>(kNaN)),
        trade_size(plan.trades ? or_zero(now.column(plan.book_columns + 1)) : N{}),
        trade_side(plan.trades ? or_zero(now.column(plan.book_columns + 2)) : N{}),
        signals(reinterpret_cast<N*>(block.room + int64_t{row} * plan.places)),
        scales(signals + plan.first_scale) {}
};

// The signals

template <class N>
MA_INLINE void before_squash(const FeaturePlan& plan, const Tile<N>& tile, N* squashed) {
  const Book<N> now = tile.now, old = tile.old;
  const N per_unit = 4 / tile.scales[kUnit], per_lot = 1 / tile.scales[kLot];
  N* signals = tile.signals;

  const N bid_step = (now.bid() - old.bid()) * per_unit, ask_step = (now.ask() - old.ask()) * per_unit;
  const N mid_step = ((now.bid() - old.bid()) + (now.ask() - old.ask())) * per_unit / 2;
  signals[kOne] = all<N>(1);
  signals[kReturn] = clip(mid_step, 20);
  signals[kImprove] = one_if<N>(bid_step > 0) - one_if<N>(ask_step < 0);
  signals[kRetreat] = one_if<N>(ask_step > 0) - one_if<N>(bid_step < 0);
  squashed[kBidStep] = bid_step;
  squashed[kAskStep] = ask_step;
  squashed[kMidStep] = size_of(mid_step);
  squashed[kSpreadUnits] = (now.ask() - now.bid()) * per_unit;
  squashed[kMicroseconds] = tile.wait * 1e-3;

  signals[kTradeSign] = tile.trade_side;
  signals[kTradeOffset] = clip((tile.trade_price - now.mid()) * per_unit, 20);
  signals[kTraded] = one_if<N>(tile.trade_size > 0);
  squashed[kSignedTrade] = tile.trade_side * tile.trade_size * per_lot;
  squashed[kFromTrade] = (signals[kLastPrice] - now.mid()) * per_unit;

  N *flows = squashed + kFirstSum + plan.depth_count * kDepthSums, all_flow{}, bids{}, asks{};
  for (int n = 0, level = 0; n < plan.depth_count; ++n) {
    const int last = plan.depths[n] - 1;
    N* sums = squashed + kFirstSum + n * int{kDepthSums};
    sums[kBelow] = (now.bid() - now.bid(last)) * per_unit;
    sums[kAbove] = (now.ask(last) - now.ask()) * per_unit;
    if (!plan.sizes) continue;
    for (; level <= last; ++level) {
      const N buying = one_if<N>(now.bid(level) >= old.bid(level)) * now.bid_size(level) -
                       one_if<N>(now.bid(level) <= old.bid(level)) * old.bid_size(level);
      const N selling = one_if<N>(now.ask(level) <= old.ask(level)) * now.ask_size(level) -
                        one_if<N>(now.ask(level) >= old.ask(level)) * old.ask_size(level);
      flows[level] = (buying - selling) * per_lot;
      all_flow += buying - selling, bids += now.bid_size(level), asks += now.ask_size(level);
    }
    sums[kBids] = bids * per_lot;
    sums[kAsks] = asks * per_lot;
    signals[kFirstDepth + n * int{kDepthSignals} + kDepthImbalance] =
        (now.bid_size(last) - now.ask_size(last)) / (now.bid_size(last) + now.ask_size(last));
  }
  if (!plan.sizes) return;
  squashed[kAllFlow] = all_flow * per_lot;
  squashed[kBidLeft] = now.bid_size() * per_lot * (1 / kLeastLeft);  // log(x + c) = log(1 + x / c) + log c
  squashed[kAskLeft] = now.ask_size() * per_lot * (1 / kLeastLeft);
  squashed[kJoinedBid] = one_if<N>(now.bid() == old.bid()) * (now.bid_size() - old.bid_size()) * per_lot;
  squashed[kJoinedAsk] = one_if<N>(now.ask() == old.ask()) * (now.ask_size() - old.ask_size()) * per_lot;
  signals[kQueue] = sign(squashed[kJoinedBid]) - sign(squashed[kJoinedAsk]);
  signals[kImbalance] = signals[kFirstDepth + int{kDepthImbalance}];
  squashed[kLean] = signals[kImbalance] * (now.ask() - now.bid()) / 2 * per_unit;
}

template <class N>
MA_INLINE void after_squash(const FeaturePlan& plan, const N* squashed, N* signals) {
  const auto pair = [&](int skew, N a, N b) { signals[skew] = a - b, signals[skew + 1] = a + b; };
  signals[kMove] = squashed[kBidStep] + squashed[kAskStep];
  signals[kWidening] = squashed[kAskStep] - squashed[kBidStep];
  signals[kVolatility] = squashed[kMidStep];
  signals[kSpread] = squashed[kSpreadUnits];
  signals[kWait] = squashed[kMicroseconds];
  signals[kMicroprice] = squashed[kLean];
  signals[kFlowTotal] = squashed[kAllFlow];
  signals[kTradeFlow] = squashed[kSignedTrade];
  signals[kLastTrade] = squashed[kFromTrade];
  pair(kAddSkew, at_least(squashed[kJoinedBid], 0), at_least(squashed[kJoinedAsk], 0));
  pair(kCutSkew, at_most(squashed[kJoinedBid], 0), at_most(squashed[kJoinedAsk], 0));
  pair(kTouchSkew, squashed[kBidLeft] + kLogLeastLeft, squashed[kAskLeft] + kLogLeastLeft);
  const N* sums = squashed + kFirstSum;
  for (int n = 0; n < plan.depth_count; ++n, sums += kDepthSums) {
    pair(kFirstDepth + n * int{kDepthSignals} + kGapSkew, sums[kAbove], sums[kBelow]);
    pair(kFirstDepth + n * int{kDepthSignals} + kSizeSkew, sums[kBids], sums[kAsks]);
  }
  const N* flows = sums;
  N total{};
  for (int level = 0; level < plan.levels; ++level) total += flows[level];
  signals[kFlow] = flows[0];
  signals[kFlowMean] = total / static_cast<double>(plan.levels);
}

// The stages, in order

// What each tick adds to the averages of the unit and the lot, and its trade.
template <class N>
MA_INLINE void weigh_scales(const FeaturePlan& plan, const Tile<N>& tile) {
  const N spread = tile.now.ask() - tile.now.bid(), mid = tile.now.mid();
  const N activity = spread >= 0 ? spread + or_zero(size_of(mid - tile.old.mid())) : N{};
  const N lot = plan.sizes ? (tile.now.bid_size() + tile.now.ask_size()) / 2 : tile.trade_size;
  const auto active = activity > 1e-12 * size_of(mid), sized = lot > 0;
  tile.scales[kUnit] = active ? activity : all<N>(1);
  tile.scales[kLot] = sized ? lot : all<N>(1);
  transform(tile.scales, kFirstClock, [&](Doubles x) { return plan.unit_rate * log<double>(x); });
  tile.signals[kUnitWeight] = active ? all<N>(plan.unit_rate) : N{};
  tile.signals[kLotWeight] = sized ? all<N>(plan.unit_rate) : N{};
  tile.signals[kTraded] = tile.trade_size;
  tile.signals[kLastPrice] = tile.trade_price;
  tile.signals[kLastSide] = tile.trade_side;
}

// The first of a row's numbers. The one at a place is kTicks times that place further on.
template <class N>
MA_INLINE double* numbers_of(const FeaturePlan& plan, const FeatureBlock& block, unsigned row) {
  return block.room + int64_t{row - row % kTicks<N>} * plan.places + row % kTicks<N>;
}

template <class N>
MA_INLINE void carry_scales(const FeaturePlan& plan, const FeatureBlock& block, Running& carried) {
  Running run = block.first ? Running{0, 0, 0, 0, kNaN, kNaN} : carried;
  const double kept = 1 - plan.unit_rate;
  for (int row = 0; row < block.rows; ++row) {
    const auto at = [x = numbers_of<N>(plan, block, row)](int place) -> double& {
      return x[place * kTicks<N>];
    };
    const auto average = [&](double& sum, int place) { at(place) = sum = kept * sum + at(place); };
    average(run.unit_total, plan.first_scale + kUnit), average(run.unit_weight, kUnitWeight);
    average(run.lot_total, plan.first_scale + kLot), average(run.lot_weight, kLotWeight);
    const bool traded = at(kTraded) > 0;
    at(kLastPrice) = run.trade_price = traded ? at(kLastPrice) : run.trade_price;
    at(kLastSide) = run.trade_side = traded ? at(kLastSide) : run.trade_side;
  }
  carried = run;
}

// Returns the unit. `squashed` is room for the arguments of the logarithms.
template <class N>
MA_INLINE N compute_signals(const FeaturePlan& plan, const Tile<N>& tile, N* squashed) {
  N *signals = tile.signals, *scales = tile.scales;
  scales[kUnit] = scales[kUnit] / signals[kUnitWeight] * kLog2E;
  scales[kLot] = scales[kLot] / signals[kLotWeight] * kLog2E;
  for (int n = 0; n < plan.clock_count; ++n) scales[kFirstClock + n] = -tile.wait * plan.clocks[n];
  transform(scales, kFirstClock + plan.clock_count, [](Doubles x) { return exp2(x); });

  before_squash(plan, tile, squashed);
  squash(squashed, kFirstSum + plan.depth_count * kDepthSums + plan.levels);
  after_squash(plan, squashed, signals);
  for (int n = plan.first_own_column; n < plan.columns; ++n)
    signals[kFirstOwn + n - plan.first_own_column] = tile.now.column(n);
  for (int n = 0; n < plan.fade_count; ++n) {
    const N term = signals[plan.fades[n].place];
    signals[plan.first_fade + n] = is_finite(term) ? term : N{};
  }
  const N mid = tile.now.mid();
  return mid == mid ? or_zero(scales[kUnit] / 4) : mid;
}

template <class N>
MA_INLINE void carry_fades(const FeaturePlan& plan, const FeatureBlock& block, double* faded) {
  for (int n = 0; block.first && n < plan.fade_count; ++n) faded[n] = 0;
  for (int row = 0; row < block.rows; row += kTicks<N>) {
    N* tile = reinterpret_cast<N*>(numbers_of<N>(plan, block, row));
    const int ticks = block.rows - row < kTicks<N> ? block.rows - row : kTicks<N>;
    for (int n = 0; n < plan.fade_count; ++n) {
      const double* kept = numbers(tile + plan.first_scale + kFirstClock + plan.fades[n].clock);
      double *terms = numbers(tile + plan.first_fade + n), sum = faded[n];
      MA_UNROLL for (int tick = 0; tick < kTicks<N>; ++tick) {
        if (tick < ticks) terms[tick] = sum = kept[tick] * sum + terms[tick];
      }
      faded[n] = sum;
    }
  }
}

// One tick's signals for a vector of inputs.
template <class N>
struct Gather {
  int offsets[kDoubles];

  MA_INLINE explicit Gather(const int32_t* places) {
    MA_UNROLL for (int lane = 0; lane < kDoubles; ++lane) offsets[lane] = places[lane] * kTicks<N>;
  }
  template <int... kLane>
  MA_INLINE Doubles from(const double* tick, std::integer_sequence<int, kLane...>) const {
    return Doubles{tick[offsets[kLane]]...};
  }
  MA_INLINE Doubles operator()(const double* tick) const {
    return from(tick, std::make_integer_sequence<int, kDoubles>{});
  }
};

// 1 / sqrt(x), to 11 bits at least.
MA_INLINE Floats rough_rsqrt(Floats x) {
#if defined(__AVX512F__)
  return _mm512_maskz_rsqrt14_ps(0xffff, x);
#elif defined(__AVX2__)
  return _mm256_rsqrt_ps(x);
#elif defined(__SSE2__)
  return _mm_rsqrt_ps(x);
#elif defined(__aarch64__)
  return 1 / vsqrtq_f32(x);
#else
  for (int lane = 0; lane < kFloats; ++lane) x[lane] = 1 / __builtin_sqrtf(x[lane]);
  return x;
#endif
}

// z / (1 + z²)^¼, from a rough root and one Newton step.
MA_INLINE Floats tame(Floats z) {
  z = abs<float>(z) < 1e-15f ? Floats{} : z;  // subnormal numbers are slow to multiply
  const Floats w = 1.f + z * z, root = rough_rsqrt(w * rough_rsqrt(w)), square = root * root;
  return z * root * (1.25f - (0.25f * w * square) * square);
}

template <int... kLane>
MA_INLINE Floats narrow(Doubles low, Doubles high, std::integer_sequence<int, kLane...>) {
  using Half = VectorOf<float, kDoubles>::type;
  const Half a = __builtin_convertvector(low, Half), b = __builtin_convertvector(high, Half);
  return Floats{a[kLane]..., b[kLane]...};
}

// The z of a vector of inputs, from `at` in their group on, at each row.
template <class N>
MA_INLINE void average_inputs(const FeaturePlan& plan, const FeatureBlock& block, const InputGroup& group,
                              int at, double* carried, float* z, int z_stride) {
  const int low = at, high = at + kDoubles;
  const Gather<N> gather_low(group.places + low), gather_high(group.places + high);
  const Floats limit = splat(static_cast<float>(plan.clip));
  const auto step = [&](Doubles signal, int from, Doubles& average) {
    const Doubles rate = load(group.rates + from), term = rate * (signal - load(group.centres + from));
    average = (1.0 - rate) * average + (is_finite(term) ? term : Doubles{});
    return average * load(group.gains + from);
  };
  Doubles lows = block.first ? Doubles{} : load(carried + low);
  Doubles highs = block.first ? Doubles{} : load(carried + high);
  for (int row = 0; row < block.rows; row += kTicks<N>) {
    const double* tile = numbers_of<N>(plan, block, row);
    MA_UNROLL for (int tick = 0; tick < kTicks<N>; ++tick) {
      if (row + tick == block.rows) break;
      const Floats wide =
          narrow(step(gather_low(tile + tick), low, lows), step(gather_high(tile + tick), high, highs),
                 std::make_integer_sequence<int, kDoubles>{});
      store(z + (row + tick) * z_stride, max(-limit, wide < limit ? wide : limit));
    }
  }
  store(carried + low, lows), store(carried + high, highs);
}

// Row by row, so that memory is written in order.
MA_INLINE void write_inputs(const FeatureBlock& block, const float* z, int z_stride) {
  for (int row = 0; row < block.rows; ++row, z += z_stride) {
    float* out = block.inputs + row * block.row_stride;
    int n = 0;
    for (; n + kFloats <= block.width; n += kFloats) store(out + n, tame(load(z + n)));
    if (n == block.width) continue;
    const Floats last = tame(load(z + n));
    MA_UNROLL for (int lane = 0; lane < kFloats; ++lane) {
      if (n + lane < block.width) out[n + lane] = last[lane];
    }
  }
}

void add_moments(const FeaturePlan& plan, const FeatureBlock& block, const InputGroup& group,
                 GroupValues& averages, GroupMoments& moments) {
  for (int at = 0; at < kGroupInputs; at += kDoubles) {
    const Gather<Doubles> gather(group.places + at);
    const Doubles rate = load(group.rates + at), kept = 1.0 - rate;
    Doubles a = block.first ? Doubles{} : load(averages.values + at);
    Doubles w = block.first ? Doubles{} : load(moments.weights.values + at), sums[kMoments];
    MA_UNROLL for (int n = 0; n < kMoments; ++n) sums[n] = load(moments.sums[n].values + at);
    for (int row = 0; row < block.rows; ++row) {
      const Doubles signal = gather(numbers_of<Doubles>(plan, block, row));
      const auto counted = is_finite(signal);
      sums[kOrigin] = counted & (sums[kCount] == 0) ? signal : sums[kOrigin];
      const Doubles term = signal - sums[kOrigin];
      a = kept * a + (counted ? rate * term : Doubles{});
      w = kept * w + (counted ? rate : Doubles{});
      sums[kCount] += one_if<Doubles>(counted), sums[kSum] += counted ? term : Doubles{};
      sums[kSumAA] += a * a, sums[kSumAW] += a * w, sums[kSumWW] += w * w;
    }
    store(averages.values + at, a), store(moments.weights.values + at, w);
    MA_UNROLL for (int n = 0; n < kMoments; ++n) store(moments.sums[n].values + at, sums[n]);
  }
}

// `in_turn(stage, work)` does work that must follow the same stage of the block before.
template <class N, class InTurn>
MA_INLINE void compute(const FeaturePlan plan, const FeatureBlock block, const Carried& carried,
                       InTurn in_turn) {
  [[maybe_unused]] const FlushToZero flush;
  for (int row = 0; row < block.rows; row += kTicks<N>) weigh_scales(plan, Tile<N>(plan, block, row));
  in_turn(kRunningStage, [&] { carry_scales<N>(plan, block, *carried.running); });

  N squashed[kFirstSum + kMostDepths * int{kDepthSums} + kMostLevels + kWidestTile] = {};
  for (int row = 0; row < block.rows; row += kTicks<N>) {
    const N unit = compute_signals(plan, Tile<N>(plan, block, row), squashed);
    __builtin_memcpy(block.units + row, &unit, sizeof unit);
  }
  in_turn(kFadeStage, [&] { carry_fades<N>(plan, block, carried.faded); });
  for (int row = 0; row < block.rows; row += kTicks<N>)
    squash(Tile<N>(plan, block, row).signals + plan.first_fade, plan.fade_count);

  const int z_stride = plan.group_count * kGroupInputs;
  for (int n = 0; n < plan.group_count; ++n) {
    in_turn(kFirstGroupStage + n, [&] {
      if (kTicks<N> > 1 && carried.moments)
        return add_moments(plan, block, plan.groups[n], carried.averages[n], carried.moments[n]);
      for (int at = 0; at < kGroupInputs; at += kFloats) {
        average_inputs<N>(plan, block, plan.groups[n], at, carried.averages[n].values,
                          block.z + n * kGroupInputs + at, z_stride);
      }
    });
  }
  if (!carried.moments) write_inputs(block, block.z, z_stride);
}

[[gnu::flatten]] void tick(const FeaturePlan& plan, const FeatureBlock& given, const Carried& carried) {
  FeatureBlock block = given;
  block.rows = 1, block.column_stride = 1, block.z = block.inputs,
  block.width = plan.group_count * kGroupInputs;
  compute<double>(plan, block, carried, [](int, auto work) { work(); });
}

[[gnu::flatten]] void block(const FeaturePlan& plan, const FeatureBlock& block, const Carried& carried,
                            Turn* turns, int64_t number) {
  compute<Doubles>(plan, block, carried, [&](int stage, auto work) {
    wait_for(turns[stage], number);
    work();
    __atomic_store_n(&turns[stage].blocks, number + 1, __ATOMIC_RELEASE);
  });
}

}  // namespace

const FeatureKernels kFeatures{tick, block};

}  // namespace ma_core::cpu::MA_ISA
