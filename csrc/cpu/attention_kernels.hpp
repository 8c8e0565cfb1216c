// What the CPU's attention kernels, built once for each instruction set, are handed by their scheduler.
#pragma once

#include "core/attention_problem.hpp"

namespace ma_core::cpu {

constexpr int kItemRows = 256;

// One thread's unit of work: up to kItemRows queries of one head and one residue class.
struct Item {
  const AttentionProblem& p;
  Mask mask;
  Pass pass;
  int batch, head;
  Range rows;
};

struct ForwardJob {
  const View* carried;  // the output of the earlier passes, if there were any
  const View& out;
  void* lse;                // may be null when there is one pass
  const Item* likely_next;  // what this thread will probably do afterwards, or null
};

// The items that add to the same keys' gradients. They take turns, so that sums have a fixed order.
struct Chain {
  int64_t turn = 0;
  int written = 0;  // the gradients of keys before this index have been initialised
};

struct BackwardJob {
  const View &out, &lse, &grad_out, &grad_lse;
  const View &grad_q, &grad_k, &grad_v;
  bool first_pass;
  Chain& chain;
  int64_t turn;
  bool last_turn;
  double* bias_gradients;  // null, or where this item's shares of the slope's and the decay's go
};

constexpr int kFewQueries = 8;

// One split of the keys of one batch item, for up to kFewQueries queries in all heads.
struct DecodeJob {
  const AttentionProblem& p;
  Mask mask;
  int batch, split, splits;
  void* partial;  // for each query and head, in the working dtype: the maximum, the sum of the weights, the
                  // sums
};

struct AttentionKernels {
  void (*forward)(const Item&, const ForwardJob&);
  void (*backward)(const Item&, const BackwardJob&);
  void (*narrow)(const View& from, const View& to, int batch, int head);  // float32 to 16 bits
  void (*decode)(const DecodeJob&);
  void (*merge)(const AttentionProblem&, const AttentionOutputs&, int batch, const void* partials,
                int splits);
};

namespace avx512 {
extern const AttentionKernels kAttention;
}
namespace avx2 {
extern const AttentionKernels kAttention;
}
namespace baseline {
extern const AttentionKernels kAttention;
}

}  // namespace ma_core::cpu
