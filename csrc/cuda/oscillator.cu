// The scan of D-LinOSS, forward and backward. The backward pass is the transposed filter, walked from the
// end.
//
// A block takes 32 channels (a mode of a batch item each), one to a lane, so a warp's access is 256 bytes in
// a row. It walks through time a tile at a time, and each warp holds one slice of the tile's steps in
// registers:
//   1. every warp runs its slice from rest, while the next tile's loads are in flight;
//   2. the slices' end states are chained by a power of the transition matrix, which gives each its true
//   start;
//   3. every warp runs its slice again from there, and writes.
// All arithmetic is float64, which data-centre cards do faster than memory can feed them. Float32, even
// inside the slices alone, leaves errors near 1e-4 of the peak.
//
// With enough channels to fill the card, that reads and writes every number once. With fewer, time is also
// cut into chunks, and a first launch does steps 1 and 2 alone to find each chunk's end state, at the price
// of reading the input twice. No block waits for another, and every sum has a fixed order.
#include "cuda/oscillator.hpp"
#include "cuda/runtime.cuh"

namespace ma_core::cuda {
namespace {

constexpr int kSlices = 4, kThreads = 32 * kSlices, kResidentBlocks = 3;
// The backward pass also holds the forward output. A slice's resets, and one more, are the bits of a word.
template <bool kBackward>
constexpr int kSliceSteps = kBackward ? 12 : 16;

// Rows in the order of the walk: for the backward pass, `first` is the last step and `step` is negative.
template <class T>
struct Rows {
  T* first;
  int64_t step, batch;
};

// w and x, or their gradients, for the real and the imaginary part.
struct alignas(16) State {
  double w[2], x[2];
};

struct Summary {
  State end;  // of a chunk that starts at rest
  bool cut;   // by a reset, so that its start does not matter
};

struct Walk {
  Variant variant;
  const float *a, *g, *h;
  int steps, channels, modes, groups, chunk_steps;
  Rows<const uint8_t> resets;
  Rows<float2> from, to;
  const float2* start;
  float2* end;
  Summary* summaries;  // [chunk][channel]
  // For the backward pass alone: what the forward pass left, and the sums, as [chunk][channel].
  Rows<float2> out;
  const float2 *initial, *last;
  FilterGradient* sums;

  MA_DEVICE Mode mode(int index) const { return {a[index], g[index], h[index]}; }
};

struct Matrix {
  double ww, wx, xw, xx;

  MA_DEVICE Matrix operator*(const Matrix& m) const {
    return {ww * m.ww + wx * m.xw, ww * m.wx + wx * m.xx, xw * m.ww + xx * m.xw, xw * m.wx + xx * m.xx};
  }
  MA_DEVICE Matrix power(int exponent) const {
    Matrix result{1, 0, 0, 1};
    for (Matrix square = *this; exponent; exponent /= 2, square = square * square) {
      if (exponent & 1) result = result * square;
    }
    return result;
  }
  // Takes `state` across a stretch that this matrix spans, and that ends in `end` when it starts at rest.
  MA_DEVICE void cross(State& state, const State& end, bool cut) const {
#pragma unroll
    for (int part = 0; part < 2; ++part) {
      const double w = state.w[part], x = state.x[part];
      state.w[part] = cut ? end.w[part] : fma(ww, w, fma(wx, x, end.w[part]));
      state.x[part] = cut ? end.x[part] : fma(xw, w, fma(xx, x, end.x[part]));
    }
  }
};

MA_DEVICE State load_state(const float2* state, int channel, int channels) {
  if (!state) return {};
  const float2 w = state[channel], x = state[channels + channel];
  return {{w.x, w.y}, {x.x, x.y}};
}

MA_DEVICE double dot(const State& a, const State& b) {
  return a.w[0] * b.w[0] + a.w[1] * b.w[1] + a.x[0] * b.x[0] + a.x[1] * b.x[1];
}

// Opaque to the compiler, which would otherwise keep a slice's inputs widened, in twice the registers.
MA_DEVICE double2 widen(float2 narrow) {
  double2 wide;
  asm volatile("cvt.f64.f32 %0, %2; cvt.f64.f32 %1, %3;"
               : "=&d"(wide.x), "=d"(wide.y)
               : "f"(narrow.x), "f"(narrow.y));
  return wide;
}

template <bool kBackward, bool kLagged>
struct Stepper {
  Filter f;

  // Forward, returns the output. Backward, returns the gradient of gain times input.
  MA_DEVICE double step(double& w, double& x, double in) const {
    if constexpr (kBackward) {
      const double pushed = x + in, pull = w + (kLagged ? x : pushed);
      w = f.keep * pull, x = fma(-f.spring, pull, pushed);
      return pull;
    } else {
      const double before = x;
      w = fma(-f.spring, x, fma(f.keep, w, f.gain * in)), x += w;
      return kLagged ? before : x;
    }
  }
  MA_DEVICE double2 operator()(State& s, double2 in, bool reset) const {
    if (!kBackward && reset) s = {};
    const double2 result{step(s.w[0], s.x[0], in.x), step(s.w[1], s.x[1], in.y)};
    if (kBackward && reset) s = {};
    return result;
  }
};

// Reads the first `left` of kCount rows, and leaves zeros for the rest.
template <int kCount>
MA_DEVICE void load_rows(float2 (&rows)[kCount], const float2* from, int64_t step, int left) {
#pragma unroll
  for (int i = 0; i < kCount; ++i, from += step) rows[i] = i < left ? __ldg(from) : float2{};
}

template <int kCount>
MA_DEVICE uint32_t load_resets(const Rows<const uint8_t>& resets, int batch, int position, int left) {
  if (!resets.first) return 0;
  const uint8_t* flag = resets.first + batch * resets.batch + position * resets.step;
  uint32_t bits = 0;
#pragma unroll
  for (int i = 0; i < kCount; ++i, flag += resets.step) bits |= uint32_t{i < left && __ldg(flag)} << i;
  return bits;
}

// Adds one step's share to the filter's gradient. `out` is that step's output and the two before it in time,
// and the lowest two bits of `resets` are of that step and the one before.
template <bool kLagged>
MA_DEVICE void add_share(FilterGradient& sums, double2 pull, double2 grad, const float2* out,
                         uint32_t resets) {
  const float2 x1 = resets & 1 ? float2{} : out[kLagged ? 0 : 1],
               x2 = resets & 3 ? float2{} : out[kLagged ? 1 : 2];
  sums.keep = fma(pull.x, double{x1.x} - x2.x, fma(pull.y, double{x1.y} - x2.y, sums.keep));
  sums.spring = fma(-pull.x, double{x1.x}, fma(-pull.y, double{x1.y}, sums.spring));
  sums.log_gain = fma(grad.x, double{out[0].x}, fma(grad.y, double{out[0].y}, sums.log_gain));
}

// Continues `out` past the start of the sequence, with the values that the initial state stands for.
template <bool kLagged, int kCount>
MA_DEVICE void extend(float2 (&out)[kCount], int left, const State& initial) {
  const float2 x1 = make_float2(initial.x[0], initial.x[1]);
  const float2 x2 = make_float2(initial.x[0] - initial.w[0], initial.x[1] - initial.w[1]);
#pragma unroll
  for (int i = 1; i < kCount; ++i) {
    if (i >= left) out[i] = i == left && !kLagged ? x1 : x2;
  }
}

template <bool kBackward, bool kLagged, bool kSummarize>
__global__ void __launch_bounds__(kThreads, kResidentBlocks) walk(const __grid_constant__ Walk p) {
  constexpr int kSteps = kSliceSteps<kBackward>, kTileSteps = kSlices * kSteps;
  constexpr bool kSums = kBackward && !kSummarize;
  __shared__ State ends[2][kSlices][32];  // two tiles' worth, so that a tile needs one barrier
  __shared__ bool cuts[2][kSlices][32];
  __shared__ State starts[32];

  const int lane = threadIdx.x % 32, slice = threadIdx.x / 32, chunk = blockIdx.x / p.groups;
  const int place = blockIdx.x % p.groups * 32 + lane;
  const bool active = place < p.channels;  // a spare lane repeats the last channel, and writes nothing
  const int channel = min(place, p.channels - 1), batch = channel / p.modes, mode = channel % p.modes;
  const int begin = chunk * p.chunk_steps, end = min(begin + p.chunk_steps, p.steps);
  const auto row = [&](const Rows<float2>& rows, int position) {
    return rows.first + batch * rows.batch + mode + position * rows.step;
  };

  float2 next[kSteps];
  int position = begin + slice * kSteps;
  load_rows(next, row(p.from, position), p.from.step, end - position);

  const Filter f = filter_of(p.variant, p.mode(mode));
  const Stepper<kBackward, kLagged> step{f};
  const Matrix one_step{f.keep, kBackward ? f.keep : -f.spring, kBackward ? -f.spring : f.keep, 1 - f.spring};
  const Matrix one_slice = one_step.power(kSteps);

  State carry{};
  FilterGradient sums{};
  bool any_cut = false;
  if constexpr (!kSummarize) {
    if (slice == 0) {
      const State start = load_state(p.start, channel, p.channels);
      if (kSums && chunk == 0 && p.start) sums.log_gain = dot(start, load_state(p.last, channel, p.channels));
      carry = start;
      const Matrix one_chunk = one_slice.power(chunk ? p.chunk_steps / kSteps : 0);
#pragma unroll 4
      for (int earlier = 0; earlier < chunk; ++earlier) {
        const Summary summary = p.summaries[earlier * p.channels + channel];
        one_chunk.cross(carry, summary.end, summary.cut);
      }
      starts[lane] = carry;
    }
    __syncthreads();
    carry = starts[lane];
  }

  for (int tile = begin, side = 0; tile < end; tile += kTileSteps, position += kTileSteps, side ^= 1) {
    const int left = p.steps - position;
    const uint32_t resets = load_resets<kSteps + kSums>(p.resets, batch, position, left);
    float2 in[kSteps], out[kSums ? kSteps + 2 : 1];
#pragma unroll
    for (int i = 0; i < kSteps; ++i) in[i] = next[i];
    if constexpr (kSums) load_rows(out, row(p.out, position), p.out.step, left);
    load_rows(next, row(p.from, position + kTileSteps), p.from.step, end - position - kTileSteps);

    State state{};
#pragma unroll
    for (int i = 0; i < kSteps; ++i) step(state, widen(in[i]), resets >> i & 1);
    ends[side][slice][lane] = state;
    cuts[side][slice][lane] = resets % (1u << kSteps);
    __syncthreads();

    if (kSummarize && slice > 0) continue;
#pragma unroll 2
    for (int other = 0; other < kSlices; ++other) {
      if (other == slice) state = carry;
      one_slice.cross(carry, ends[side][other][lane], cuts[side][other][lane]);
      any_cut |= cuts[side][other][lane];
    }
    if (kSummarize || !active) continue;

    if (kSums && left < kSteps + 2) extend<kLagged>(out, left, load_state(p.initial, channel, p.channels));
    float2* to = row(p.to, position);
#pragma unroll
    for (int i = 0; i < kSteps; ++i, to += p.to.step) {
      if (i >= left) break;
      const double2 wide = widen(in[i]), result = step(state, wide, resets >> i & 1);
      *to = kBackward ? make_float2(f.gain * result.x, f.gain * result.y) : make_float2(result.x, result.y);
      if constexpr (kSums) add_share<kLagged>(sums, result, wide, out + i, resets >> i);
    }
    if (p.end && left > 0 && left <= kSteps) {
      p.end[channel] = make_float2(state.w[0], state.w[1]);
      p.end[p.channels + channel] = make_float2(state.x[0], state.x[1]);
      if (kSums) sums.log_gain -= dot(state, load_state(p.initial, channel, p.channels));
    }
  }

  if (kSummarize && slice == 0 && active) p.summaries[chunk * p.channels + channel] = {carry, any_cut};
  if constexpr (kSums) {
    __shared__ FilterGradient shares[kSlices][32];
    shares[slice][lane] = sums;
    __syncthreads();
    if (slice > 0 || !active) return;
    for (int other = 1; other < kSlices; ++other) sums += shares[other][lane];
    p.sums[chunk * p.channels + channel] = sums;
  }
}

// A warp for each mode adds the sums of all chunks and batch items, and applies the chain rule.
__global__ void finish(const __grid_constant__ Walk p, int rows, float* a, float* g, float* h) {
  const int mode = blockIdx.x;
  FilterGradient total{};
  for (int row = threadIdx.x; row < rows; row += 32) total += p.sums[row * p.modes + mode];
  for (int distance = 16; distance; distance /= 2) {
    total += {__shfl_xor_sync(kWholeWarp, total.keep, distance),
              __shfl_xor_sync(kWholeWarp, total.spring, distance),
              __shfl_xor_sync(kWholeWarp, total.log_gain, distance)};
  }
  if (threadIdx.x > 0) return;
  const Mode d = mode_gradient(p.variant, p.mode(mode), total);
  a[mode] = d.a, g[mode] = d.g, h[mode] = d.h;
}

int divide_up(int count, int size) { return (count + size - 1) / size; }

template <class T>
T* data_of(const View& view) {
  return view.given() ? static_cast<T*>(view.data) : nullptr;
}

template <class T>
Rows<T> rows_of(const View& view, bool backward) {
  if (!view.given()) return {};
  const int64_t numbers = sizeof(T) / size_of(view.dtype), step = view.stride[0] / numbers;
  return {data_of<T>(view) + (backward ? (view.shape[0] - 1) * step : 0), backward ? -step : step,
          view.stride[1] / numbers};
}

Walk walk_of(const Oscillators& p, const View& from, const View& to, const View& start, const View& end,
             bool backward) {
  Walk w{p.variant, data_of<float>(p.a), data_of<float>(p.g), data_of<float>(p.h)};
  w.steps = p.steps(), w.modes = p.modes(), w.channels = p.batch() * p.modes();
  w.groups = divide_up(w.channels, 32);
  w.resets = rows_of<const uint8_t>(p.resets, backward);
  w.from = rows_of<float2>(from, backward), w.to = rows_of<float2>(to, backward);
  w.start = data_of<float2>(start), w.end = data_of<float2>(end);
  return w;
}

// Returns the number of chunks.
template <bool kBackward>
int launch_walk(const Queue& queue, int device, Walk& w) {
  constexpr int kTileSteps = kSlices * kSliceSteps<kBackward>;
  constexpr int kTilesWorthCutting = 8;  // a shorter walk takes less time than a second launch
  int processors = 0;
  CUDA_CHECK(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device));
  const int tiles = divide_up(w.steps, kTileSteps);
  const bool whole = w.groups >= processors || tiles <= kTilesWorthCutting;
  const int wanted = whole ? 1 : processors * kResidentBlocks / w.groups;
  w.chunk_steps = divide_up(tiles, wanted) * kTileSteps;
  const int chunks = divide_up(w.steps, w.chunk_steps);
  w.summaries = queue.take<Summary>((chunks - 1) * w.channels);
  if (kBackward) w.sums = queue.take<FilterGradient>(chunks * w.channels);
  const bool lagged = w.variant == Variant::Ex;
  // Forward, the lag changes the output and not the state.
  queue.launch(lagged ? walk<kBackward, kBackward, true> : walk<kBackward, false, true>,
               (chunks - 1) * w.groups, kThreads, 0, w);
  queue.launch(lagged ? walk<kBackward, true, false> : walk<kBackward, false, false>, chunks * w.groups,
               kThreads, 0, w);
  return chunks;
}

}  // namespace

void oscillator_forward(const Oscillators& p, const View& input, const Execution& execution) {
  const Queue queue(p.out.device_index, execution);
  Walk w = walk_of(p, input, p.out, p.initial, p.last, false);
  launch_walk<false>(queue, p.out.device_index, w);
}

void oscillator_backward(const Oscillators& p, const OscillatorGradients& d, const Execution& execution) {
  const Queue queue(p.out.device_index, execution);
  Walk w = walk_of(p, d.out, d.input, d.last, d.initial, true);
  w.out = rows_of<float2>(p.out, true);
  w.initial = data_of<float2>(p.initial), w.last = data_of<float2>(p.last);
  const int chunks = launch_walk<true>(queue, p.out.device_index, w);
  queue.launch(finish, p.modes(), 32, 0, w, chunks * p.batch(), data_of<float>(d.a), data_of<float>(d.g),
               data_of<float>(d.h));
}

}  // namespace ma_core::cuda
