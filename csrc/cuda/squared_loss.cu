// The squared loss and its gradient in two launches. The first leaves each block's sum and count of labels.
// In the second, every block adds those up in the same order, and writes its share of the gradient.
#include "core/plan.hpp"
#include "cuda/training.cuh"

namespace ma_core::cuda {
namespace training::loss {

constexpr int kThreads = 256, kMostBlocks = 1024;

struct Arguments {
  const float *out, *values, *emphasis;
  float *gradient, *loss;
  float2* sums;  // of each block: squares and labels
  uint32_t size;
  int asked;
  Divisor columns;
};

// Calls `visit(index, column, error, labelled)` for this thread's numbers.
template <class Visit>
MA_DEVICE void for_own_numbers(const Arguments& a, Visit visit) {
#pragma unroll 4
  for (uint32_t n = blockIdx.x * kThreads + threadIdx.x; n < a.size; n += gridDim.x * kThreads) {
    const float out = a.out[n], value = a.values[n];
    uint32_t row = n;
    visit(n, a.columns.peel(row), isnan(value) ? 0 : out - value, !isnan(value));
  }
}

__global__ void __launch_bounds__(kThreads) sum_errors(const __grid_constant__ Arguments a) {
  wait_for_turn();
  float squares = 0, labels = 0;
  for_own_numbers(a, [&](uint32_t, int column, float error, bool labelled) {
    if (column < a.asked) squares += error * error, labels += labelled;
  });
  squares = block_sum(squares), labels = block_sum(labels);
  if (threadIdx.x == 0) a.sums[blockIdx.x] = {squares, labels};
}

__global__ void __launch_bounds__(kThreads) write_gradient(const __grid_constant__ Arguments a) {
  wait_for_turn();
  float squares = 0, labels = 0;
  for (int block = threadIdx.x; block < gridDim.x; block += kThreads)
    squares += a.sums[block].x, labels += a.sums[block].y;
  const float share = 1 / fmaxf(block_sum(labels), 1);
  squares = block_sum(squares);
  if (blockIdx.x == 0 && threadIdx.x == 0) *a.loss = squares * share;
  for_own_numbers(a, [&](uint32_t n, int column, float error, bool) {
    a.gradient[n] = 2 * share * a.emphasis[column] * error;
  });
}

}  // namespace training::loss

void squared_loss(const SquaredLoss& p, const Execution& execution) {
  using namespace training;
  using namespace training::loss;
  const Queue queue(p.out.device_index, execution);
  const int size = p.out.size(), blocks = lesser((size - 1) / kThreads + 1, kMostBlocks);
  const Arguments a{floats(p.out),
                    floats(p.values),
                    floats(p.emphasis),
                    floats(p.gradient),
                    floats(p.loss),
                    queue.take<float2>(blocks),
                    static_cast<uint32_t>(size),
                    p.asked,
                    Divisor::of(p.emphasis.size())};
  launch(queue, sum_errors, blocks, kThreads, a);
  launch(queue, write_gradient, blocks, kThreads, a);
}

}  // namespace ma_core::cuda
