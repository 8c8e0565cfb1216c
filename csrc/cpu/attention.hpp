// Attention on the CPU, for arguments that ops/attention has checked.
#pragma once

#include "core/attention_problem.hpp"

namespace ma_core::cpu {

void attention_forward(const AttentionProblem& p, const AttentionOutputs& outputs, int threads);
void attention_backward(const AttentionProblem& p, const AttentionOutputs& outputs, const View& grad_out,
                        const AttentionGradients& gradients, int threads);

}  // namespace ma_core::cpu
