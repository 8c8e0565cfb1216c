// Cuts a scan into strips and runs them on threads. No sum crosses a mode or a batch item inside a strip, so
// the result does not depend on the cuts, nor on the thread count.
#include "cpu/oscillator.hpp"

#include <algorithm>

#include "cpu/oscillator_kernels.hpp"
#include "cpu/runtime.hpp"

namespace ma_core::cpu {
namespace {

constexpr int kNarrowestStrip = 16;         // modes: two cache lines
constexpr int64_t kWorthThreads = 1 << 15;  // numbers in the signal

const OscillatorKernels& kernels() {
#ifdef MA_X86
  if (active_isa() == Isa::Avx512) return avx512::kOscillator;
  if (active_isa() == Isa::Avx2) return avx2::kOscillator;
#endif
  return baseline::kOscillator;
}

double get(const View& view, int index) {
  return view.dtype == DType::Float64 ? static_cast<const double*>(view.data)[index]
                                      : static_cast<const float*>(view.data)[index];
}

void set(const View& view, int index, double value) {
  if (view.dtype == DType::Float64)
    static_cast<double*>(view.data)[index] = value;
  else
    static_cast<float*>(view.data)[index] = value;
}

Mode mode_of(const Oscillators& p, int mode) { return {get(p.a, mode), get(p.g, mode), get(p.h, mode)}; }

// Strips are as wide as leaves every thread one, since long runs of memory are read fastest.
template <class Work>
void for_each_strip(const Oscillators& p, int threads, const Work& work) {
  std::vector<Filter> filters(p.modes());
  for (int mode = 0; mode < p.modes(); ++mode) filters[mode] = filter_of(p.variant, mode_of(p, mode));
  if (p.out.size() < kWorthThreads) threads = 1;
  int width = kStripModes;
  const auto across = [&] { return int64_t{(p.modes() + width - 1) / width}; };
  while (width > kNarrowestStrip && p.batch() * across() < threads) width /= 2;
  parallel_for(p.batch() * across(), threads, [&](int64_t n) {
    const int batch = n / across(), first = n % across() * width;
    work(Strip{p, &filters[first], batch, {first, std::min(first + width, p.modes())}});
  });
}

}  // namespace

void oscillator_forward(const Oscillators& p, const View& input, int threads) {
  for_each_strip(p, threads, [&](const Strip& strip) { kernels().forward(strip, input); });
}

void oscillator_backward(const Oscillators& p, const OscillatorGradients& gradients, int threads) {
  std::vector<FilterGradient> sums(p.batch() * p.modes());
  for_each_strip(p, threads, [&](const Strip& strip) {
    kernels().backward(strip, gradients, &sums[strip.batch * p.modes() + strip.modes.begin]);
  });
  for (int mode = 0; mode < p.modes(); ++mode) {
    FilterGradient total{};
    for (int batch = 0; batch < p.batch(); ++batch) total += sums[batch * p.modes() + mode];
    const Mode d = mode_gradient(p.variant, mode_of(p, mode), total);
    set(gradients.a, mode, d.a), set(gradients.g, mode, d.g), set(gradients.h, mode, d.h);
  }
}

}  // namespace ma_core::cpu
