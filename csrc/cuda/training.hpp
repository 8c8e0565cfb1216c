// The operators of a training step on CUDA, for arguments that ops/ has checked.
#pragma once

#include "core/adamw.hpp"
#include "core/squared_loss.hpp"
#include "core/tickwise.hpp"

namespace ma_core::cuda {

size_t tickwise_saved_bytes(const Tickwise& p);
void tickwise_forward(const Tickwise& p, const Execution& execution);
void tickwise_backward(const Tickwise& p, const TickwiseGradients& gradients, const Execution& execution);

void squared_loss(const SquaredLoss& p, const Execution& execution);
void adamw_step(const Adamw& p, const Execution& execution);

}  // namespace ma_core::cuda
