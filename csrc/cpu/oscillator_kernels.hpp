// What the CPU's oscillator kernels, built once for each instruction set, are handed by their scheduler.
#pragma once

#include "core/oscillator.hpp"

namespace ma_core::cpu {

constexpr int kStripModes = 256;

// One thread's unit of work: all steps of up to kStripModes modes of one batch item.
struct Strip {
  const Oscillators& p;
  const Filter* filters;  // of the strip's modes
  int batch;
  Range modes;
};

struct OscillatorKernels {
  void (*forward)(const Strip&, const View& input);
  void (*backward)(const Strip&, const OscillatorGradients&, FilterGradient* sums);
};

namespace avx512 {
extern const OscillatorKernels kOscillator;
}
namespace avx2 {
extern const OscillatorKernels kOscillator;
}
namespace baseline {
extern const OscillatorKernels kOscillator;
}

}  // namespace ma_core::cpu
