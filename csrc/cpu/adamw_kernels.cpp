// AdamW and the average for a run of one weight, in one pass over its five arrays.
#include "cpu/adamw.hpp"
#include "cpu/vector.hpp"

namespace ma_core::cpu::MA_ISA {
namespace {

using V = Vec<float>;
constexpr int kStep = kLanes<float>;

MA_INLINE V root(V x) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xffff, x);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(x);
#elif defined(__SSE2__)
  return _mm_sqrt_ps(x);
#else
  MA_UNROLL for (int lane = 0; lane < kStep; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
#endif
}

MA_INLINE float* start(const AdamwRun& run, const View& view) {
  return view.data ? static_cast<float*>(view.data) + run.first : nullptr;
}

float squares(const AdamwRun& run) {
  const float* gradient = start(run, run.weight->gradient);
  if (!gradient) return 0;
  V sums{};
  int n = 0;
  for (; n + kStep <= run.count; n += kStep) sums += load(gradient + n) * load(gradient + n);
  float sum = 0;
  MA_UNROLL for (int lane = 0; lane < kStep; ++lane) sum += sums[lane];
  for (; n < run.count; ++n) sum += gradient[n] * gradient[n];
  return sum;
}

void update(const AdamwRun& run, const AdamwFactors& factors) {
  [[maybe_unused]] const FlushToZero flush;  // the mean of a unit that never fires decays for ever
  const AdamwWeight& weight = *run.weight;
  const AdamwFactors f = factors;
  const float *gradients = start(run, weight.gradient), decay = weight.decay;
  float *values = start(run, weight.value), *means = start(run, weight.mean),
        *mean_squares = start(run, weight.square), *averages = start(run, weight.average);
  int n = 0;
  for (; gradients && n + kStep <= run.count; n += kStep) {
    V value = load(values + n), mean = load(means + n), square = load(mean_squares + n);
    adamw_update(f, decay, load(gradients + n), value, mean, square, [](V x) { return root(x); });
    store(values + n, value), store(means + n, mean), store(mean_squares + n, square);
  }
  for (; gradients && n < run.count; ++n) {
    adamw_update(f, decay, gradients[n], values[n], means[n], mean_squares[n],
                 [](float x) { return __builtin_sqrtf(x); });
  }
  for (n = 0; n < run.count; ++n) averages[n] += f.new_average * (values[n] - averages[n]);
}

}  // namespace

const AdamwKernels kAdamw = {squares, update};

}  // namespace ma_core::cpu::MA_ISA
