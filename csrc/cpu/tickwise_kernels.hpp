// What the CPU's tickwise kernels, built once for each instruction set, are handed by their scheduler.
#pragma once

#include "core/plan.hpp"
#include "core/tickwise.hpp"

namespace ma_core::cpu {

constexpr int kTileTicks = 64;

// Room for whole panels of any instruction set.
MA_INLINE int64_t whole_panels(int columns) { return (columns + 31) / 32 * 32; }
// The distance between rows of the kernels' own matrices. An odd count of cache lines spreads over all sets.
MA_INLINE int64_t row_pitch(int columns) { return columns ? whole_panels(columns) + 16 : 0; }

// A tile's activations, which the backward pass reads. Index 0 is the norm before up, and 1 that before exit.
struct Activations {
  float *normed[2], *inverse_deviation[2], *hidden;
};

// One value for each linear layer.
template <class T>
struct Layers {
  T entry, up, down, exit;
};

// A sum of one layer's gradients over some tiles. The matrix has rows of `width` columns, so it is the
// transposed gradient for entry and down.
struct LayerSums {
  float *matrix, *bias;
};

// One thread's unit of work: up to kTileTicks ticks through all the layers.
struct TickTile {
  const Tickwise& p;
  const Layers<float*>& packed;
  int64_t first;
  int count;
  Activations kept;
  bool expected;   // whether this thread has just done the tile before
  int next_count;  // of the tile after, if this thread does that next, or else 0
};

struct TickwiseKernels {
  // Lays the matrix from[k * k_step + n * n_step] out as a right factor, in whole_panels(columns) * depth
  // floats.
  void (*pack)(const float* from, int depth, int64_t k_step, int columns, int64_t n_step, float* to);
  void (*forward)(const TickTile&);
  // `spare` has as much room as a tile's activations.
  void (*backward)(const TickTile&, const TickwiseGradients&, const Activations& spare,
                   const Layers<LayerSums>&);
};

namespace avx512 {
extern const TickwiseKernels kTickwise;
}
namespace avx2 {
extern const TickwiseKernels kTickwise;
}
namespace baseline {
extern const TickwiseKernels kTickwise;
}

}  // namespace ma_core::cpu
