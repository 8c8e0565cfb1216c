// The layers between two mixers on the CPU, for arguments that ops/tickwise has checked.
#pragma once

#include "core/tickwise.hpp"

namespace ma_core::cpu {

size_t tickwise_saved_bytes(const Tickwise& p);
void tickwise_forward(const Tickwise& p, int threads);
void tickwise_backward(const Tickwise& p, const TickwiseGradients& gradients, int threads);

}  // namespace ma_core::cpu
