// The end of a training step: clip the gradients to a common norm, apply AdamW, and move each weight's
// average.
#pragma once

#include <cmath>
#include <vector>

#include "core/plan.hpp"
#include "core/view.hpp"

namespace ma_core {

// Contiguous float32 tensors of one size. Without a gradient, only the average moves.
struct AdamwWeight {
  View value, gradient, mean, square, average;
  float decay;
};

struct AdamwSettings {
  double beta1, beta2, epsilon;
  double largest_norm;    // of all gradients together
  double averaged_share;  // the average spans this share of the steps so far
};

// The rate and the count are on the weights' device, so that a CUDA graph sees them change.
struct Adamw {
  std::vector<AdamwWeight> weights;
  View rate;   // one float32
  View steps;  // one int64, to which the call adds 1
  AdamwSettings settings;
};

// What one step multiplies by.
struct AdamwFactors {
  float clip, rate, pace, spread, epsilon, new_mean, new_square, new_average;
};

MA_INLINE AdamwFactors adamw_factors(const AdamwSettings& s, float rate, int64_t steps, float squares) {
  const double clip = s.largest_norm / (sqrtf(squares) + 1e-6), span = s.averaged_share * steps;
  const auto unbiased = [&](double beta) { return -expm1f(steps * log1pf(beta - 1)); };
  return {static_cast<float>(clip > 1 ? 1 : clip),
          rate,
          rate / unbiased(s.beta1),
          1 / sqrtf(unbiased(s.beta2)),
          static_cast<float>(s.epsilon),
          static_cast<float>(1 - s.beta1),
          static_cast<float>(1 - s.beta2),
          static_cast<float>(span > 1 ? 1 / span : 1)};
}

// For floats, or vectors of them.
template <class T, class Root>
MA_INLINE void adamw_update(const AdamwFactors& f, float decay, T gradient, T& value, T& mean, T& square,
                            Root root) {
  gradient *= f.clip;
  mean += f.new_mean * (gradient - mean);
  square += f.new_square * (gradient * gradient - square);
  value = value * (1 - f.rate * decay) - f.pace * mean / (root(square) * f.spread + f.epsilon);
}

}  // namespace ma_core
