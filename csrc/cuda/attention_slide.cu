// Chooses among the sliding kernels, and cuts the sequences into runs. They are built for Hopper alone, and
// the choices are those that were fastest on an H200.
#include <algorithm>

#include "core/attention_problem.hpp"
#include "cuda/attention_slide.cuh"

namespace ma_core::cuda {
namespace slide {

constexpr int kFewTiles = 5, kManyTiles = 9;
constexpr int kBackwardWarps = 8;  // on a multiprocessor; the registers allow no more

struct Choice {
  void (*function)(Arguments, Runs, Result);
  int tiles, warps, resident, bytes;
};

template <class S>
Choice choice() {
  static_assert(S::kResident * (S::kWarps * S::kWarpBytes + 1024) <= 228 * 1024, "too much shared memory");
  return {slide_kernel<S>, S::kTiles, S::kWarps, S::kResident, S::kWarps * S::kWarpBytes};
}

template <class T, Bias kBias>
Choice choose(bool backward, int tiles) {
  if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    if (!backward)
      return choice<Shape<T, false, kFewTiles, kBias, 4, 1, kBias == Bias::SlopesAndDecay ? 3 : 4>>();
  }
  if (tiles == kFewTiles) return choice<Shape<T, true, kFewTiles, kBias, 4, 2, kBackwardWarps / 4>>();
  return choice<Shape<T, true, kManyTiles, kBias, 2, 1, kBackwardWarps / 2>>();
}

// Of the kernel that serves a band, or 0 if none does.
int tiles_in_reach(const Term& band) {
  const int tiles = ceil_div(band.high - band.low, 16) + 1;
  return tiles <= kFewTiles ? kFewTiles : tiles <= kManyTiles ? kManyTiles : 0;
}

// How many runs to cut a sequence into. The time is that of one run and its start, for each wave of warps.
int count_runs(int steps, int start, int64_t sequences, int64_t slots) {
  const auto cost = [&](int runs) {
    return ((sequences * runs - 1) / slots + 1) * (ceil_div(steps, runs) + start);
  };
  int count = 1;
  for (int waves = 1; waves <= 4; ++waves) {
    const int runs = std::clamp<int64_t>(waves * slots / sequences, 1, steps);
    if (cost(runs) < cost(count)) count = runs;
  }
  return ceil_div(steps, ceil_div(steps, count));
}

}  // namespace slide

bool slides(bool backward, const AttentionProblem& p, const Arguments& a, const Queue& queue) {
  const Term& band = a.plan.terms[0];
  const int64_t sequences = int64_t{a.batch} * a.heads;
  if (!kBuiltForHopper || queue.capability() != 90 || !sequences || !a.queries || sequences > kMaxSequence)
    return false;
  if (p.q.dtype != DType::BFloat16 && (a.slopes || a.decay))
    return false;  // left out, to keep the build short
  if (band.kind != Kind::Band || band.stride != 1 || band.low > 0 || band.high < 0) return false;
  const int tiles = slide::tiles_in_reach(band), steps = a.queries / 16;
  if (!backward) {
    // Not the band, which a short sequence narrows: that must get the same bits as the start of a long one.
    const int64_t reach = p.pattern->reach();
    return p.q.dtype == DType::BFloat16 && tiles == slide::kFewTiles && reach <= 16 * (tiles - 1) &&
           (reach > 32 || a.slopes || a.decay);
  }
  // The early steps are wasted, so runs must be long, and still fill the card.
  return tiles && a.group.value == 1 && steps >= 2 * (tiles - 1) &&
         sequences * steps >= queue.processors() * slide::kBackwardWarps * (tiles - 1);
}

int launch_slide(bool backward, DType dtype, Arguments& a, const Result& queries, bool share_bias,
                 const Queue& queue) {
  using namespace slide;
  const Term& band = a.plan.terms[0];
  auto chooser = dtype == DType::Float16 ? choose<__half, Bias::None> : choose<__nv_bfloat16, Bias::None>;
  if (a.slopes) chooser = choose<__nv_bfloat16, Bias::Slopes>;
  if (a.decay) chooser = choose<__nv_bfloat16, Bias::SlopesAndDecay>;
  const Choice c = chooser(backward, tiles_in_reach(band));

  const int steps = ceil_div(a.queries - (backward ? band.low : 0), 16), sequences = a.batch * a.heads;
  const int count =
      count_runs(steps, backward ? c.tiles - 1 : 2, sequences, queue.processors() * c.resident * c.warps);
  const Runs runs{Divisor::of(a.heads), Divisor::of(count), ceil_div(steps, count),
                  static_cast<uint32_t>(sequences * count)};
  if (share_bias) a.bias_shares = queue.take<float2>(runs.warps);
  CUDA_CHECK(cudaFuncSetAttribute(c.function, cudaFuncAttributeMaxDynamicSharedMemorySize, c.bytes));
  queue.launch_early(c.function, ceil_div(runs.warps, c.warps), 32 * c.warps, c.bytes, a, runs, queries);
  return a.batch * count;
}

}  // namespace ma_core::cuda
