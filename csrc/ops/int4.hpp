// Products with four-bit weights, for one matrix or for several experts' at once.
#pragma once

#include <string>

#include "core/view.hpp"

namespace ma_core {

// All are contiguous. With `counts` and `offsets`, the first four have a leading axis of experts.
struct Int4Operands {
  View packed;               // uint8 [outputs, width / 2]
  View scales, zero_points;  // float32 [outputs] or [outputs, groups]
  View bias;                 // float32 [outputs]; optional
  View counts, offsets;      // int32 or int64 [experts]: expert e serves counts[e] rows from offsets[e] on
};

// out = x W^T + bias, or out = x W if `transposed`, which is the gradient of the former's x. Returns the name
// of the kernel that ran; on CUDA, `kernel` can ask for one. The CPU refuses runs of rows that do not cover x
// exactly once. CUDA cannot without waiting: it cuts them to fit, and leaves other rows of `out` unwritten.
std::string int4_product(const View& x, const Int4Operands& operands, bool transposed, const View& out,
                         const Execution& execution, const std::string& kernel = "");

// Throws unless the runs, which are on the CPU, cover `rows` rows exactly once.
void check_expert_runs(const View& counts, const View& offsets, int64_t rows);

}  // namespace ma_core
