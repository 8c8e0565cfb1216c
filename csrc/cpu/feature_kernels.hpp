// The built-in signals, and what the kernels that compute them are handed. ma_transformer/features defines
// the signals in NumPy, and tests/python/features holds the two equal.
#pragma once

#include <cstdint>

namespace ma_core::cpu {

constexpr int kMostLevels = 10, kMostDepths = 5;

// Places among a tick's numbers. Those of each depth follow, then the user's columns.
// clang-format off
enum Signal {
  kOne, kReturn, kMove, kImprove, kRetreat, kWidening, kVolatility, kSpread, kWait,
  kFlow, kQueue, kAddSkew, kAdds, kCutSkew, kCuts, kImbalance, kMicroprice, kTouchSkew, kTouch,
  kFlowTotal, kFlowMean, kTradeFlow, kTradeSign, kTradeOffset, kTraded, kLastTrade, kLastSide,
  kLastPrice, kUnitWeight, kLotWeight, kFirstDepth
};
enum DepthSignal { kGapSkew, kGaps, kSizeSkew, kSizes, kDepthImbalance, kDepthSignals };
constexpr int kFirstOwn = kFirstDepth + kMostDepths * int{kDepthSignals};

// What a book must have for a signal to exist. Deep: more than one level, or a depth beyond the first.
enum Needs { kQuoted = 0, kSized = 1, kTrades = 2, kDeep = 4 };
struct SignalName {
  const char* name;
  int place, needs;
};
constexpr SignalName kSignalNames[] = {
  {"ticks", kOne, kQuoted}, {"return", kReturn, kQuoted}, {"move", kMove, kQuoted},
  {"improve", kImprove, kQuoted}, {"retreat", kRetreat, kQuoted}, {"widening", kWidening, kQuoted},
  {"volatility", kVolatility, kQuoted}, {"spread", kSpread, kQuoted}, {"wait", kWait, kQuoted},
  {"flow", kFlow, kSized}, {"queue", kQueue, kSized}, {"add_skew", kAddSkew, kSized}, {"adds", kAdds, kSized},
  {"cut_skew", kCutSkew, kSized}, {"cuts", kCuts, kSized}, {"imbalance", kImbalance, kSized},
  {"microprice", kMicroprice, kSized}, {"touch_skew", kTouchSkew, kSized}, {"touch", kTouch, kSized},
  {"flow_total", kFlowTotal, kSized | kDeep}, {"flow_mean", kFlowMean, kSized | kDeep},
  {"trade_flow", kTradeFlow, kTrades}, {"trade_sign", kTradeSign, kTrades},
  {"trade_offset", kTradeOffset, kTrades}, {"traded", kTraded, kTrades}, {"last_trade", kLastTrade, kTrades},
  {"last_side", kLastSide, kTrades},
};
// Each of these names is followed by a depth, as in "gaps_3".
constexpr SignalName kDepthSignalNames[] = {
  {"gap_skew", kGapSkew, kDeep}, {"gaps", kGaps, kDeep}, {"size_skew", kSizeSkew, kSized},
  {"sizes", kSizes, kSized}, {"imbalance", kDepthImbalance, kSized | kDeep},
};
// clang-format on

constexpr int kGroupInputs = 16;  // floats in the widest vector
constexpr int kWidestTile = 8;    // doubles in it
constexpr int kBlockRows = 256;

// input = z / (1 + z²)^¼, with z = clip(gain · the moving average of (signal - centre)).
struct alignas(64) InputGroup {
  double centres[kGroupInputs], rates[kGroupInputs], gains[kGroupInputs];
  int32_t places[kGroupInputs];
};

// A sum of the signal at a place that fades with time, by one of the plan's clocks.
struct Fade {
  int place, clock;
};

struct FeaturePlan {
  int levels;
  bool sizes, trades;
  int depth_count, depths[kMostDepths];  // 1, and the others at which the book is summed up
  int book_columns, first_own_column, columns;
  double unit_rate, clip;
  int clock_count, fade_count, group_count;
  const double* clocks;  // the halvings of a sum in a nanosecond
  const Fade* fades;
  const InputGroup* groups;
  // After the user's columns come the faded sums, then the unit, the lot and what each clock keeps. Both
  // start at multiples of kWidestTile, and `places` is one.
  int first_fade, first_scale, places;
};

// The sums behind the geometric moving averages of the unit and the lot, and the last trade.
struct Running {
  double unit_total, unit_weight, lot_total, lot_weight, trade_price, trade_side;
};

struct alignas(64) GroupValues {
  double values[kGroupInputs];
};

// What an input's mean and spread are worked out from. With `origin` its first finite signal, a is the moving
// average of signal - origin, and w that of 1, both taken as 0 where the signal is not finite.
enum Moment { kOrigin, kCount, kSum, kSumAA, kSumAW, kSumWW, kMoments };
struct GroupMoments {
  GroupValues sums[kMoments], weights;
};

// What one session carries from tick to tick.
struct Carried {
  Running* running;
  double* faded;
  GroupValues* averages;
  GroupMoments* moments;  // if given, they are summed, and no inputs are written
};

// How many blocks have been through one of the stages that must take them in order.
struct alignas(64) Turn {
  int64_t blocks = 0;
};
enum Stage { kRunningStage, kFadeStage, kFirstGroupStage };

// Up to kBlockRows consecutive ticks of one session. In a table, all but `inputs` has rows up to a multiple
// of kWidestTile.
struct FeatureBlock {
  int rows;
  bool first;               // whether the session starts here
  const double *now, *old;  // [column, row]: the ticks, and the book of the tick before each
  int64_t column_stride;
  const double* waits;  // since the tick before, in nanoseconds
  double* room;         // `places` for each row, aligned to 64 bytes
  float* z;             // room for each row's inputs, in whole groups
  float* inputs;        // [row, width]
  int width;
  int64_t row_stride;
  double* units;  // of price; NaN where a side is empty
};

struct FeatureKernels {
  // One row, whose inputs are padded with zeros to whole groups.
  void (*tick)(const FeaturePlan&, const FeatureBlock&, const Carried&);
  // Block `number` of a table, which waits at each stage until those before it are through.
  void (*block)(const FeaturePlan&, const FeatureBlock&, const Carried&, Turn* turns, int64_t number);
};

// Returns once `turn` has reached `number`, or the loop that runs the blocks has failed.
void wait_for(const Turn& turn, int64_t number);

namespace avx512 {
extern const FeatureKernels kFeatures;
}
namespace avx2 {
extern const FeatureKernels kFeatures;
}
namespace baseline {
extern const FeatureKernels kFeatures;
}

}  // namespace ma_core::cpu
