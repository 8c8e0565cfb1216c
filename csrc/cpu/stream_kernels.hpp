// The kernels of one tick, built once for each instruction set. Every vector that they are handed is padded
// to a multiple of kPad elements.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ma_core::cpu {

constexpr int kPad = 16;    // floats in a cache line, and in the widest vector
constexpr int kPanel = 64;  // outputs whose sums fit in registers

// y = W x + bias. W is cut into panels of kPanel outputs, then of kPad; a panel is stored input by input.
struct PackedMatrix {
  const void* weights;
  const float* bias;
  int inputs, outputs;  // outputs is padded
  bool half;            // whether the weights are float16
};

// Four-bit weights of kPad outputs for kInt4Inputs inputs. Byte b of words[n][output] has the weight of input
// 8 n + b in its low nibble, and that of input 8 n + 4 + b in its high one.
constexpr int kInt4Inputs = 32;
struct Int4Tile {
  uint32_t words[kInt4Inputs / 8][kPad];
  float scales[kPad], offsets[kPad];  // a weight is scale · nibble - offset
};

struct Int4Matrix {
  const Int4Tile* tiles;  // [outputs / kPad, inputs / kInt4Inputs rounded up]
  const float* bias;
  int inputs, outputs;  // outputs is padded
};

// kInt4Inputs inputs as whole numbers of 23 bits, in three signed digits to the base 256, and their sum.
struct alignas(64) Int4Inputs {
  int32_t digits[kInt4Inputs];  // digits[4 n + d] has digit d of inputs 4 n to 4 n + 3
  float total;
};

// The keys that one query sees. The padding repeats a visible slot, so no other slot is ever read.
struct VisibleKeys {
  int count;
  const int32_t* slots;
  const float* lags;  // i - j
  const float* ages;  // t_i - t_j in seconds, or null without decay
};

// One head's query against its cache. Scores, slope and decay are in units of log 2.
struct HeadQuery {
  int dim;  // padded with zeros
  const float* query;
  const float *keys, *values;  // [slot, dim]
  float slope, decay;
};

// The sum of 2^score over the keys is total · 2^peak.
struct Denominator {
  float peak, total;
};

// The residual streams of mHC, and the coefficients that mix them: H_res row by row, then h_pre, then h_post.
constexpr int kStreams = 4, kMixes = kStreams * (kStreams + 2);
struct Streams {
  float* values;  // [stream, stride], with zeros as padding
  int width, stride;
  float* mixes;
};

struct StreamKernels {
  void (*multiply)(const PackedMatrix&, const float* x, float* y);
  // The same for max(x, 0). `active` is room for an index of each input, and kPad more.
  void (*multiply_rectified)(const PackedMatrix&, const float* x, int32_t* active, float* y);
  // y = W max(x, floor) + bias. `room` has an element for each tile of a row.
  void (*multiply_int4)(const Int4Matrix&, const float* x, float floor, Int4Inputs* room, float* y);
  // LayerNorm without gain or bias. The padding of x must be zero, and that of y becomes so.
  void (*normalize)(const float* x, int width, float* y);
  void (*add)(const float* x, int width, float* sum);
  // Turns the mixes from phi · values into the coefficients, and gathers a branch's input. Their logits are
  // gain · mix / rms + offset, in units of log 2.
  void (*read_streams)(const Streams&, const float* gains, const float* offsets, float* input);
  // values = H_res values + h_post ⊗ change
  void (*write_streams)(const Streams&, const float* change);
  // `scores` is room for a float for each key. Returns the softmax's denominator.
  Denominator (*attend)(const HeadQuery&, const VisibleKeys&, float* scores, float* out);
  // False if a number is too large for float16.
  bool (*narrow)(const float* from, size_t count, uint16_t* to);
};

namespace avx512 {
extern const StreamKernels kStream;
}
namespace avx2 {
extern const StreamKernels kStream;
}
namespace baseline {
extern const StreamKernels kStream;
}

}  // namespace ma_core::cpu
