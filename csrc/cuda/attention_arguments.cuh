// What the CUDA attention kernels are handed by their scheduler.
#pragma once

#include "core/plan.hpp"
#include "cuda/runtime.cuh"

namespace ma_core {
struct AttentionProblem;
}  // namespace ma_core

namespace ma_core::cuda {

// A [batch, seq, heads, dim] input whose rows are whole, aligned chunks of 16 bytes. Addresses have 64 bits,
// but strides only 32, so that each costs one instruction.
struct Operand {
  const char* data;
  uint32_t batch_chunks, head_chunks, row_bytes;  // the strides
  int chunks;

  MA_DEVICE const char* at(uint32_t batch, uint32_t head, uint32_t row, uint32_t chunk) const {
    const char* first = data + 16 * (uint64_t{batch} * batch_chunks + uint64_t{head} * head_chunks);
    return advance(advance(first, chunk, 16), row, row_bytes);
  }
};

// A dense [batch, seq, heads, columns] result. Between passes it is kept in float32.
struct Result {
  void* data;
  int columns;
  const float* earlier;  // null in the first pass
  float* later;          // null in the last pass
};

// A SplitTime. Then comes, for a key, whether the key mask shows it; for a query with its own clock, its
// position.
struct alignas(16) Clock {
  float middle, low, high;
  int note;
};

// What the kernels know of each key and query beyond its vectors. Any pointer may be null.
struct KeyTables {
  const Range* segment;
  const int* edge;
  const Clock *own_clock, *other_clock;
  uint32_t batch_stride;
  const int* layouts;
  const int *owner_at, *other_at, *other_from;  // as in Tables
};

// A position, as the first index at or after it in each residue class of a stride.
struct Boundary {
  int quotient, remainder;

  static Boundary at(int position, int stride) {
    return {floor_div(position, stride), position - floor_div(position, stride) * stride};
  }
  MA_DEVICE int in(Lattice lattice) const { return quotient + (lattice.residue < remainder); }
};

enum class Kernel { Forward, QueryGradient, KeyGradient };

struct Arguments {
  Plan plan;
  Pass pass;
  KeyTables tables;
  Operand q, k, v, out, grad_out;
  Result result, second_result;  // out; q's gradient; or k's and v's
  float* lse;
  const float* grad_lse;
  float2* statistics;  // of each query: its lse, and the sum of out * grad_out less the gradient of the lse
  const float *slopes, *decay;
  float2* bias_shares;  // of the slope's and the decay's gradient, one for each 16 rows of the grid
  float scale;
  uint32_t batch, heads, queries;
  int lift;       // this many strides make any position positive
  Divisor group;  // query heads for each key head
  Divisor residues;
  Boundary owners_begin, owners_end;
  uint32_t owner_heads, blocks;       // the grid is heads, by blocks of each residue class, by the batch
  uint32_t first_block, first_batch;  // where this launch starts in it

  bool masked;             // there is a key mask
  float cap, cap_inverse;  // the soft cap over the scale, or 0
  bool through_cap;        // gradients are of the scores before the cap
  const int64_t* seed;     // null without dropout
  uint32_t threshold;
  float kept_factor;  // 1 / (1 - dropout)

  int split_keys;  // how many keys there are to share out among splits, or 0 to leave them whole
  uint32_t splits;
  Divisor head_count;  // the grid's first axis is heads by splits
  bool folded;  // the rows are the query heads of one group, which all stand at the first one's position
};

// No tiling owns more rows than this in one thread block.
constexpr int kMostOwners = 256;

// What a kernel can do. Leaving the rest out frees registers.
enum class Scope {
  OneBand,        // one band or time window, with dims that are multiples of 8
  OneBiasedBand,  // also slopes and decay
  Bands,          // also several bands of one stride that do not overlap
  Everything,     // every pattern and dim
  // The last two again, with a key mask, two clocks, dropout, a soft cap, the gradient of the lse, and
  // splits.
  BandsWithOptions,
  EverythingWithOptions,
};

// What a pass needs from its kernel.
struct Demands {
  int dim;      // the larger of the two head dims
  Scope scope;  // up to Everything
  bool options;
  int reach;  // the most others that one term shows a row, or 0 if that depends on the data
};

// A compiled kernel, and the numbers of its tiling.
struct Compiled {
  void (*function)(Arguments);
  int threads, owners, panel, resident;
  int parts;                     // thread blocks that share out the columns of the same rows
  int bytes, bytes_with_clocks;  // of shared memory
};

// Sets the grid in `arguments` and launches.
void launch_grid(Kernel kernel, const Compiled& compiled, Arguments& arguments, const Queue& queue);

// Whether the kernels of attention_slide.cuh can do a call that has one plain band and no options, and do it
// faster. `a` holds its plan, which is transposed for the backward pass.
bool slides(bool backward, const AttentionProblem& p, const Arguments& a, const Queue& queue);

// Going backward, `queries` is q's gradient. With `share_bias`, it returns how many shares each head wrote.
int launch_slide(bool backward, DType dtype, Arguments& a, const Result& queries, bool share_bias,
                 const Queue& queue);

// Whether the kernels of attention_piped.cuh can do a pass, and do it faster.
bool pipes(Kernel kernel, const AttentionProblem& p, const Demands& demands, const Arguments& a,
           const Queue& queue);

void launch_piped(Kernel kernel, DType dtype, const Demands& demands, const Arguments& a, const Queue& queue);

// Chooses a tiling and launches. Returns how many bias shares each block and head wrote.
template <class T>
int launch_attention(Kernel kernel, const Demands& demands, Arguments& arguments, const Queue& queue);

}  // namespace ma_core::cuda
