// Attention, forward and backward, on the device that holds the tensors.
//
// Both calls check their arguments and throw std::invalid_argument, naming the one at fault. On CUDA they
// queue work on `execution.stream` and never wait for it, so they cannot check that times are sorted;
// unsorted times give meaningless results there, but no access out of bounds.
#pragma once

#include "core/attention_problem.hpp"

namespace ma_core {

void attention_forward(const Pattern& pattern, const AttentionInputs& inputs, const AttentionOutputs& outputs,
                       const Execution& execution = {});

// `outputs` are those of the forward pass. The result is the same on every run and for any thread count.
void attention_backward(const Pattern& pattern, const AttentionInputs& inputs,
                        const AttentionOutputs& outputs, const View& grad_out,
                        const AttentionGradients& gradients, const Execution& execution = {});

}  // namespace ma_core
