// What the CPU's INT4 kernels, built once for each instruction set, are handed by their scheduler.
#pragma once

#include "core/int4_problem.hpp"

namespace ma_core::cpu {

constexpr int kInt4ItemTokens = 64;  // the most

// One thread's unit of work: some rows of x, all of one expert, and some columns of the output.
struct Int4Item {
  int expert;
  int first_token, tokens;
  int first_column, columns;  // the first is a multiple of 32
};

// The floats that one row of x takes once it is arranged for `multiply`.
static constexpr int64_t arranged_size(int width) { return (width + 31) / 32 * 32; }

struct Int4Kernels {
  void (*arrange)(const Int4Problem&, const Int4Item&, float* arranged);
  void (*multiply)(const Int4Problem&, const Int4Item&, const float* arranged);
  void (*multiply_transposed)(const Int4Problem&, const Int4Item&);
};

namespace avx512 {
extern const Int4Kernels kInt4;
}
namespace avx2 {
extern const Int4Kernels kInt4;
}
namespace baseline {
extern const Int4Kernels kInt4;
}

}  // namespace ma_core::cpu
