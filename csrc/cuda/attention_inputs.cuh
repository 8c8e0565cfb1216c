// Brings a call's inputs into the form that the attention kernels read, on the caller's stream.
#pragma once

#include "core/attention_problem.hpp"
#include "cuda/attention_arguments.cuh"

namespace ma_core::cuda {

// The view itself if its rows are whole, aligned chunks; otherwise a padded copy in the workspace.
Operand operand_of(const View& view, const Queue& queue);

struct BothTables {
  KeyTables forward, transposed;
};

// `transposed` may be null.
BothTables build_tables(const AttentionProblem& p, const Lowered& forward, const Lowered* transposed,
                        const Queue& queue);

}  // namespace ma_core::cuda
