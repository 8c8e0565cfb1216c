// Clipping, AdamW and the weights' average in one call. No result depends on the run or on the thread count.
#pragma once

#include "core/adamw.hpp"

namespace ma_core {

// Throws std::invalid_argument, naming the argument at fault, before anything is changed.
void adamw_step(const Adamw& p, const Execution& execution = {});

}  // namespace ma_core
