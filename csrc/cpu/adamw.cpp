// Cuts the weights into runs of a fixed length, and goes over them twice: for the norm, and for the update.
#include "cpu/adamw.hpp"

#include <algorithm>
#include <numeric>

#include "cpu/runtime.hpp"

namespace ma_core::cpu {
namespace {

constexpr int64_t kRun = 4096;

const AdamwKernels& kernels() {
#ifdef MA_X86
  if (active_isa() == Isa::Avx512) return avx512::kAdamw;
  if (active_isa() == Isa::Avx2) return avx2::kAdamw;
#endif
  return baseline::kAdamw;
}

}  // namespace

void adamw_step(const Adamw& p, int threads) {
  std::vector<AdamwRun> runs;
  for (const AdamwWeight& weight : p.weights) {
    for (int64_t first = 0, size = weight.value.size(); first < size; first += kRun)
      runs.push_back({&weight, first, static_cast<int>(std::min(kRun, size - first))});
  }
  std::vector<float> squares(runs.size());
  parallel_for(runs.size(), threads, [&](int64_t n) { squares[n] = kernels().squares(runs[n]); });
  const AdamwFactors factors = adamw_factors(p.settings, *static_cast<const float*>(p.rate.data),
                                             ++*static_cast<int64_t*>(p.steps.data),
                                             std::accumulate(squares.begin(), squares.end(), 0.0));
  parallel_for(runs.size(), threads, [&](int64_t n) { kernels().update(runs[n], factors); });
}

}  // namespace ma_core::cpu
