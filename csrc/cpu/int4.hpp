// Products with four-bit weights on the CPU, for arguments that ops/int4 has checked.
#pragma once

#include <string>

#include "cpu/int4_kernels.hpp"

namespace ma_core::cpu {

// Those of the active instruction set.
const Int4Kernels& int4_kernels();

int64_t read(Integers numbers, int64_t index);

// Returns the name of the instruction set that ran.
std::string int4_product(const Int4Problem& p, int threads);

}  // namespace ma_core::cpu
