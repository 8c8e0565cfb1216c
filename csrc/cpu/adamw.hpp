// AdamW on the CPU, for arguments that ops/adamw has checked, and its kernels for each instruction set.
#pragma once

#include "core/adamw.hpp"

namespace ma_core::cpu {

void adamw_step(const Adamw& p, int threads);

// One thread's unit of work: consecutive numbers of one weight.
struct AdamwRun {
  const AdamwWeight* weight;
  int64_t first;
  int count;
};

struct AdamwKernels {
  float (*squares)(const AdamwRun&);  // of the gradient
  void (*update)(const AdamwRun&, const AdamwFactors&);
};

namespace avx512 {
extern const AdamwKernels kAdamw;
}
namespace avx2 {
extern const AdamwKernels kAdamw;
}
namespace baseline {
extern const AdamwKernels kAdamw;
}

}  // namespace ma_core::cpu
