// The scan of D-LinOSS on CUDA, for arguments that ops/oscillator has checked.
#pragma once

#include "core/oscillator.hpp"

namespace ma_core::cuda {

void oscillator_forward(const Oscillators& p, const View& input, const Execution& execution);
void oscillator_backward(const Oscillators& p, const OscillatorGradients& gradients,
                         const Execution& execution);

}  // namespace ma_core::cuda
