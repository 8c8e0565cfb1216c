// The damped oscillators of D-LinOSS. All four discretisations are one second-order filter,
//
//   w[t] = keep w[t-1] - spring x[t-1] + gain b[t],    x[t] = x[t-1] + w[t],
//
// whose output is x[t], or x[t-1] for the explicit variant. Its coefficients are always made in float64: in
// float32, their rounding alone would shift an undamped mode's phase by 1e-3 within 18,000 steps.
#pragma once

#include "core/plan.hpp"
#include "core/view.hpp"

namespace ma_core {

enum class Variant { Imex1, Imex2, Im, Ex };

// Stiffness, damping and step; or the gradients of those.
struct Mode {
  double a, g, h;
};

struct Filter {
  double keep, spring, gain;
};

// The gain's gradient is that of its logarithm. As the output is linear in the gain, that is the sum of the
// output times its gradient, less the initial state's share: the backward pass does not need the input.
struct FilterGradient {
  double keep, spring, log_gain;

  MA_INLINE void operator+=(const FilterGradient& other) {
    keep += other.keep, spring += other.spring, log_gain += other.log_gain;
  }
};

MA_INLINE Filter filter_of(Variant variant, Mode m) {
  const double friction = m.h * m.g, square = m.h * m.h, stiffness = square * m.a;
  if (variant == Variant::Imex2) return {1 - friction, stiffness, square};
  if (variant == Variant::Ex) return {1 - friction + stiffness, stiffness, square};
  const double keep = 1 / (1 + friction + (variant == Variant::Im ? stiffness : 0));
  return {keep, stiffness * keep, square * keep};
}

// The chain rule through filter_of.
MA_INLINE Mode mode_gradient(Variant variant, Mode m, FilterGradient d) {
  const Filter f = filter_of(variant, m);
  const double log_gain = d.log_gain + f.spring * d.spring;
  const bool implicit = variant == Variant::Imex1 || variant == Variant::Im;
  const double friction = implicit ? -f.keep * (log_gain + f.keep * d.keep) : -d.keep;
  const double stiffness = variant == Variant::Im ? friction : variant == Variant::Ex ? d.keep : 0;
  return {f.gain * d.spring + m.h * m.h * stiffness, m.h * friction,
          (m.h == 0 ? 0 : 2 * log_gain / m.h) + m.g * friction + 2 * m.h * m.a * stiffness};
}

// A signal is complex, as [steps, batch, modes, 2], with any strides for steps and batch. A state is w and x,
// as contiguous [2, batch, modes, 2]. All but `resets` share one dtype: float32, or on the CPU float64.
struct Oscillators {
  Variant variant = Variant::Imex1;
  View a, g, h;  // [modes], contiguous
  View resets;   // optional uint8 [steps, batch]: where it is not 0, the state is cleared before that step
  View initial;  // optional state
  View out;      // signal
  View last;     // optional state

  int steps() const { return out.shape[0]; }
  int batch() const { return out.shape[1]; }
  int modes() const { return out.shape[2]; }
};

struct OscillatorGradients {
  View out, last;                // given; the last state's is optional
  View input, a, g, h, initial;  // written; the initial state's only if there is one
};

}  // namespace ma_core
