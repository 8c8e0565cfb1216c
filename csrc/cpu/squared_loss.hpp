// The squared loss on the CPU, for arguments that ops/squared_loss has checked.
#pragma once

#include "core/squared_loss.hpp"

namespace ma_core::cpu {

void squared_loss(const SquaredLoss& p);

}  // namespace ma_core::cpu
