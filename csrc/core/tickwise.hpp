// The layers between two mixers, which treat each tick on its own:
//
//   h += entry(x)                    the embedding, or the last projection of a mixer
//   h += down(relu(up(norm(h))))     the feed-forward layer
//   y  = exit(norm(h))               the first projection of the next mixer, or the head
//
// `norm` is a layer norm without weights. Each of the three lines may lack its linear layers.
#pragma once

#include "core/view.hpp"

namespace ma_core {

constexpr int kMostParts = 3;
constexpr float kNormEpsilon = 1e-5f;

// A linear layer or its gradient, in float32: [outputs, inputs] and [outputs].
struct Affine {
  View weight, bias;
};

// Every view is contiguous, and has the ticks on its leading axes. All are float32, but on CUDA x and y may
// be bfloat16.
struct TickwiseArguments {
  View x, h;  // x goes with `entry`. Without h, the stream starts from zero
  Affine entry, up, down, exit;
  View h_out;
  View y[kMostParts];  // the columns of y in equal parts, such as q, k and v
  View saved;          // optional bytes that the forward pass leaves for the backward pass
};

struct Tickwise : TickwiseArguments {
  int64_t rows;
  int width, parts;
  int inputs, hidden, outputs;  // of entry, of up, and of one part of exit; 0 where there is no such layer
};

// Each has the shape and dtype of what it belongs to.
struct TickwiseGradients {
  View h_out, y[kMostParts];  // given; h_out's is optional
  View x, h;                  // written if given
  Affine entry, up, down, exit;
};

}  // namespace ma_core
