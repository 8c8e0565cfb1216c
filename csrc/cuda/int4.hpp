// Products with four-bit weights on CUDA, for arguments that ops/int4 has checked.
#pragma once

#include <string>

#include "core/int4_problem.hpp"

namespace ma_core::cuda {

// Runs the kernel that is `wanted`, or the best one if that is empty, and returns its name.
std::string int4_product(const Int4Problem& p, int device, const Execution& execution,
                         const std::string& wanted);

}  // namespace ma_core::cuda
