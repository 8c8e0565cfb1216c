// The layers between two mixers, forward and backward, on the device that holds the tensors. A tick's outputs
// depend on no other tick, and no result depends on the run or on the thread count.
#pragma once

#include "core/tickwise.hpp"

namespace ma_core {

// Throws std::invalid_argument, naming the argument at fault. `saved` is checked by the calls below.
Tickwise checked_tickwise(const TickwiseArguments& arguments);
size_t tickwise_saved_bytes(const Tickwise& p);

void tickwise_forward(const Tickwise& p, const Execution& execution = {});
// It reads x, the weights and `saved`. Of h_out and y it needs only the shapes and dtypes.
void tickwise_backward(const Tickwise& p, const TickwiseGradients& gradients,
                       const Execution& execution = {});

}  // namespace ma_core
