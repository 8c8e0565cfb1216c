// The loss of the default target with its gradient. No result depends on the run or on the thread count.
#pragma once

#include "core/squared_loss.hpp"

namespace ma_core {

// Throws std::invalid_argument, naming the argument at fault.
void squared_loss(const SquaredLoss& p, const Execution& execution = {});

}  // namespace ma_core
