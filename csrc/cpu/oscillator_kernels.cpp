// The scan of D-LinOSS over one strip. Compiled once for each instruction set, with MA_ISA as its namespace.
//
// Real and imaginary parts are independent lanes. A strip's coefficients, state and sums are float64 and stay
// in the first-level cache, while its rows stream by once, in order, and are prefetched, as they may lie
// pages apart. The loops over lanes are plain, and the compiler turns them into vectors.
#include "cpu/oscillator_kernels.hpp"

#include "cpu/vector.hpp"

namespace ma_core::cpu::MA_ISA {
namespace {

constexpr int kStripLanes = 2 * kStripModes;
constexpr int kBytesAhead = 4096;

struct alignas(64) Lanes {
  double of[kStripLanes + 8];  // the padding keeps neighbours out of each other's cache sets
  MA_INLINE double& operator[](int lane) { return of[lane]; }
};

// The strip's part of a signal, or of a state, whose two rows are w and x.
template <class T>
struct Rows {
  T* first;
  int64_t stride;

  MA_INLINE Rows(const View& view, const Strip& strip)
      : first(static_cast<T*>(view.data)), stride(view.stride[0]) {
    if (view.rank >= 0) first += strip.batch * view.stride[1] + 2 * strip.modes.begin;
  }
  MA_INLINE T* operator[](int row) const { return first + row * stride; }
  MA_INLINE void prefetch(int row, int lanes) const {
    for (int lane = 0; lane < lanes; lane += 64 / sizeof(T)) __builtin_prefetch((*this)[row] + lane);
  }
};

// The state of the filter, or its gradient.
template <class T>
struct Walker {
  const Strip& strip;
  const int lanes, steps, rows_ahead;
  Lanes keep, spring, gain, w, x;

  MA_INLINE Walker(const Strip& strip, const View& start)
      : strip(strip),
        lanes(2 * (strip.modes.end - strip.modes.begin)),
        steps(strip.p.out.shape[0]),
        rows_ahead(1 + kBytesAhead / (lanes * sizeof(T))) {
    const Rows<T> state(start, strip);
    for (int lane = 0; lane < lanes; ++lane) {
      const Filter& filter = strip.filters[lane / 2];
      keep[lane] = filter.keep, spring[lane] = filter.spring, gain[lane] = filter.gain;
      w[lane] = start.rank >= 0 ? state[0][lane] : 0, x[lane] = start.rank >= 0 ? state[1][lane] : 0;
    }
  }
  MA_INLINE bool resets(int step) const {
    const View& flags = strip.p.resets;
    return flags.rank >= 0 && step >= 0 &&
           static_cast<const uint8_t*>(flags.data)[step * flags.stride[0] + strip.batch * flags.stride[1]];
  }
  MA_INLINE void clear() {
    for (int lane = 0; lane < lanes; ++lane) w[lane] = x[lane] = 0;
  }
  MA_INLINE void save(const View& to) {
    const Rows<T> state(to, strip);
    for (int lane = 0; to.rank >= 0 && lane < lanes; ++lane)
      state[0][lane] = w[lane], state[1][lane] = x[lane];
  }
  MA_INLINE double dot(const View& with, int lane) {
    const Rows<T> state(with, strip);
    return w[lane] * state[0][lane] + x[lane] * state[1][lane];
  }
};

template <class T, bool kLagged>
void forward(const Strip& strip, const View& input) {
  Walker<T> s(strip, strip.p.initial);
  const Rows<T> inputs(input, strip), outputs(strip.p.out, strip);
  const int lanes = s.lanes;
  for (int step = 0; step < s.steps; ++step) {
    if (const int ahead = step + s.rows_ahead; ahead < s.steps)
      inputs.prefetch(ahead, lanes), outputs.prefetch(ahead, lanes);
    if (s.resets(step)) s.clear();
    const T* b = inputs[step];
    T* out = outputs[step];
#pragma GCC ivdep
    for (int lane = 0; lane < lanes; ++lane) {
      const double x = s.x[lane], w = s.gain[lane] * b[lane] + s.keep[lane] * s.w[lane] - s.spring[lane] * x;
      s.w[lane] = w, s.x[lane] = x + w;
      out[lane] = kLagged ? x : x + w;
    }
  }
  s.save(strip.p.last);
}

template <class T, bool kLagged>
void backward(const Strip& strip, const OscillatorGradients& d, FilterGradient* sums) {
  const Oscillators& p = strip.p;
  Walker<T> s(strip, d.last);
  const Rows<T> outputs(p.out, strip), upstream(d.out, strip), downstream(d.input, strip),
      initial(p.initial, strip);
  const int lanes = s.lanes;
  Lanes keep, spring, log_gain;
  T zeros[kStripLanes], earliest[2][kStripLanes];  // x before step 0, and before that
  for (int lane = 0; lane < lanes; ++lane) {
    keep[lane] = spring[lane] = zeros[lane] = 0;
    log_gain[lane] = d.last.rank >= 0 ? s.dot(p.last, lane) : 0;
    earliest[0][lane] = p.initial.rank >= 0 ? initial[1][lane] : 0;
    earliest[1][lane] = p.initial.rank >= 0 ? initial[1][lane] - initial[0][lane] : 0;
  }
  const auto x_before = [&](int step) -> const T* {
    return s.resets(step) ? zeros : step <= 0 ? earliest[-step] : outputs[kLagged ? step : step - 1];
  };
  for (int step = s.steps - 1; step >= 0; --step) {
    if (const int ahead = step - 2 - s.rows_ahead; ahead >= 0)
      outputs.prefetch(ahead, lanes), upstream.prefetch(ahead + 2, lanes),
          downstream.prefetch(ahead + 2, lanes);
    const bool reset = s.resets(step);
    const T *out = outputs[step], *grad = upstream[step], *x1 = x_before(step),
            *x2 = reset ? zeros : x_before(step - 1);
    T* grad_input = downstream[step];
#pragma GCC ivdep
    for (int lane = 0; lane < lanes; ++lane) {
      const double pushed = s.x[lane] + grad[lane], pull = s.w[lane] + (kLagged ? s.x[lane] : pushed);
      s.w[lane] = s.keep[lane] * pull, s.x[lane] = pushed - s.spring[lane] * pull;
      keep[lane] += pull * (double{x1[lane]} - x2[lane]);
      spring[lane] -= pull * x1[lane];
      log_gain[lane] += double{grad[lane]} * out[lane];
      grad_input[lane] = s.gain[lane] * pull;
    }
    if (reset) s.clear();
  }
  s.save(d.initial);
  for (int lane = 0; p.initial.rank >= 0 && lane < lanes; ++lane) log_gain[lane] -= s.dot(p.initial, lane);
  for (int lane = 0; lane < lanes; lane += 2)
    sums[lane / 2] = {keep[lane] + keep[lane + 1], spring[lane] + spring[lane + 1],
                      log_gain[lane] + log_gain[lane + 1]};
}

void run_forward(const Strip& strip, const View& input) {
  [[maybe_unused]] const FlushToZero flush;  // a damped mode without input decays through the subnormals
  const bool lagged = strip.p.variant == Variant::Ex;
  if (input.dtype == DType::Float64)
    return (lagged ? forward<double, true> : forward<double, false>)(strip, input);
  (lagged ? forward<float, true> : forward<float, false>)(strip, input);
}

void run_backward(const Strip& strip, const OscillatorGradients& d, FilterGradient* sums) {
  [[maybe_unused]] const FlushToZero flush;
  const bool lagged = strip.p.variant == Variant::Ex;
  if (d.out.dtype == DType::Float64)
    return (lagged ? backward<double, true> : backward<double, false>)(strip, d, sums);
  (lagged ? backward<float, true> : backward<float, false>)(strip, d, sums);
}

}  // namespace

const OscillatorKernels kOscillator{run_forward, run_backward};

}  // namespace ma_core::cpu::MA_ISA
