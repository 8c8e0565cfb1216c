// A few queries cannot fill the card, so thread blocks share out the keys as well. Each split writes a result
// of its own in float32, and one more kernel joins them in a fixed order.
#pragma once

#include "cuda/attention_arguments.cuh"

namespace ma_core::cuda {

// Sets the number of splits for a grid of `blocks` and a card with room for `slots`, and turns the results in
// `a` to the workspace.
void plan_splits(Kernel kernel, int64_t blocks, int slots, int panel, Arguments& a, const Queue& queue);

// Writes `result`, and `lse` unless it is null, from what a launch with splits left in the workspace.
void join_splits(Kernel kernel, const Arguments& a, const View& result, float* lse, const Queue& queue);

}  // namespace ma_core::cuda
