// Clipping, AdamW and the weights' average, in two launches for up to 48 weights.
//
// The weights are cut into runs, one for each block. The first kernel leaves each run's sum of squared
// gradients. In the second, every block adds those up in the same order, and makes one pass over its run's
// five arrays.
#include <algorithm>

#include "cuda/training.cuh"

namespace ma_core::cuda {
namespace training::optimiser {

constexpr int kThreads = 256, kMostWeights = 48, kMostRuns = 1024;

struct Weight {
  float *value, *gradient, *mean, *square, *average;
  int64_t size;
  float decay;
  int first_run;
};

struct Arguments {
  Weight weights[kMostWeights];
  int count, runs, all_runs;
  int64_t run_length;
  float* squares;  // of each run
  const float* rate;
  int64_t* steps;
  AdamwSettings settings;
};

// Calls `visit(weight, index)` for this thread's numbers, and returns the block's run.
template <class Visit>
MA_DEVICE int for_own_numbers(const Arguments& a, Visit visit) {
  const int run = a.weights[0].first_run + blockIdx.x;
  int n = 0;
  for (int step = 32; step > 0; step /= 2) {
    if (n + step < a.count && a.weights[n + step].first_run <= run) n += step;
  }
  const Weight weight = a.weights[n];
  const int64_t first = (run - weight.first_run) * a.run_length, end = min(first + a.run_length, weight.size);
  for (int64_t index = first + threadIdx.x; index < end; index += kThreads) visit(weight, index);
  return run;
}

__global__ void __launch_bounds__(kThreads) sum_squares(const __grid_constant__ Arguments a) {
  wait_for_turn();
  float sum = 0;
  const int run = for_own_numbers(a, [&](const Weight& w, int64_t n) {
    if (w.gradient) sum += w.gradient[n] * w.gradient[n];
  });
  sum = block_sum(sum);
  if (threadIdx.x == 0) a.squares[run] = sum;
  if (threadIdx.x == 0 && run == 0) ++*a.steps;
}

__global__ void __launch_bounds__(kThreads) update(const __grid_constant__ Arguments a) {
  wait_for_turn();
  const float rate = *a.rate;
  const int64_t steps = *a.steps;
  float sum = 0;
  for (int run = threadIdx.x; run < a.all_runs; run += kThreads) sum += a.squares[run];
  const AdamwFactors f = adamw_factors(a.settings, rate, steps, block_sum(sum));
  for_own_numbers(a, [&](const Weight& w, int64_t n) {
    float value = w.value[n], mean = w.mean[n], square = w.square[n];
    const float average = w.average[n];
    if (w.gradient)
      adamw_update(f, w.decay, w.gradient[n], value, mean, square, [](float x) { return sqrtf(x); });
    w.value[n] = value, w.mean[n] = mean, w.square[n] = square;
    w.average[n] = average + f.new_average * (value - average);
  });
}

}  // namespace training::optimiser

void adamw_step(const Adamw& p, const Execution& execution) {
  using namespace training;
  using namespace training::optimiser;
  const Queue queue(p.rate.device_index, execution);
  int64_t numbers = 0;
  for (const AdamwWeight& weight : p.weights) numbers += weight.value.size();
  const int64_t run_length = (numbers / (kMostRuns * kThreads) + 1) * kThreads;

  std::vector<Arguments> launches;
  int runs = 0;
  for (const AdamwWeight& w : p.weights) {
    if (launches.empty() || launches.back().count == kMostWeights) launches.emplace_back();
    Arguments& a = launches.back();
    a.weights[a.count++] = {floats(w.value),   floats(w.gradient), floats(w.mean), floats(w.square),
                            floats(w.average), w.value.size(),     w.decay,        runs};
    const int own = std::max<int64_t>((w.value.size() + run_length - 1) / run_length, 1);
    a.runs += own, runs += own;
  }
  float* squares = queue.take<float>(runs);
  for (Arguments& a : launches) {
    a.all_runs = runs, a.run_length = run_length, a.squares = squares, a.settings = p.settings;
    a.rate = static_cast<const float*>(p.rate.data), a.steps = static_cast<int64_t*>(p.steps.data);
    launch(queue, sum_squares, a.runs, kThreads, a);
  }
  for (const Arguments& a : launches) launch(queue, update, a.runs, kThreads, a);
}

}  // namespace ma_core::cuda
