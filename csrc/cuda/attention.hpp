// Attention on CUDA, for arguments that ops/attention has checked.
#pragma once

#include "core/attention_problem.hpp"

namespace ma_core::cuda {

// The architectures that the kernels were compiled for; empty in a build without CUDA.
const char* architectures();

void attention_forward(const AttentionProblem& p, const AttentionOutputs& outputs,
                       const Execution& execution);
void attention_backward(const AttentionProblem& p, const AttentionOutputs& outputs, const View& grad_out,
                        const AttentionGradients& gradients, const Execution& execution);

}  // namespace ma_core::cuda
