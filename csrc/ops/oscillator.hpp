// The scan of D-LinOSS, forward and backward, on the device that holds the tensors.
//
// Both calls check their arguments and throw std::invalid_argument, naming the one at fault. On CUDA they
// queue work on `execution.stream` and never wait for it. Results are the same on every run.
#pragma once

#include "core/oscillator.hpp"

namespace ma_core {

// Writes `p.out`, and `p.last` if it is given.
void oscillator_forward(const Oscillators& p, const View& input, const Execution& execution = {});

// `p` is as the forward pass left it.
void oscillator_backward(const Oscillators& p, const OscillatorGradients& gradients,
                         const Execution& execution = {});

}  // namespace ma_core
