// The scan of D-LinOSS on the CPU, for arguments that ops/oscillator has checked.
#pragma once

#include "core/oscillator.hpp"

namespace ma_core::cpu {

void oscillator_forward(const Oscillators& p, const View& input, int threads);
void oscillator_backward(const Oscillators& p, const OscillatorGradients& gradients, int threads);

}  // namespace ma_core::cpu
