// Chooses the kernel for an INT4 product. The thresholds were measured on an H200, from 4096 to 14336.
#include "cuda/int4.hpp"
#include "cuda/int4_common.cuh"

namespace ma_core::cuda {
namespace {

using namespace four_bit;

// How many tokens a tile should have on Hopper. Large tiles are more efficient, but leave multiprocessors
// idle or rows of a tile empty sooner.
int best_tile(const Job& job, int processors) {
  const auto time = [&](int tokens, int resident, int of_a_wave) {
    const int64_t batches = std::max(ceil_div(job.rows, tokens) + job.experts / 2, job.experts);
    return ((batches * ceil_div(job.outputs, 128) - 1) / (resident * processors) + 1) * of_a_wave;
  };
  const int64_t small = time(64, 2, 38), medium = time(128, 1, 25), large = time(256, 1, 44);
  if (small <= std::min(medium, large)) return 64;
  return medium < large ? 128 : 256;
}

}  // namespace

std::string int4_product(const Int4Problem& p, int device, const Execution& execution,
                         const std::string& wanted) {
  const Queue queue(device, execution);
  const Job job{p, p.groups == 1 ? 31 : __builtin_ctz(p.width / p.groups), {}};
  const auto address = [](const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); };
  const bool regular =
      !p.transposed && p.width % 32 == 0 && (address(p.x) | address(p.packed) | address(p.out)) % 16 == 0;
  const bool narrow = regular && p.dtype != DType::Float32;
  const bool hopper = narrow && kBuiltForHopper && queue.capability() == 90;
  const int tokens = ceil_div(p.rows, p.experts);  // of the average expert
  const bool pipes = hopper && p.width > 0 && int64_t{p.experts} * p.outputs <= INT32_MAX;
  // The copy engine is slow to fill a tile with zeros, and few tokens mostly fit one small tile.
  const int tile = pipes && p.rows > 64 && tokens >= 64 ? best_tile(job, queue.processors()) : 0;

  const auto chosen = [&](const char* name, bool can_run, bool suits) {
    return can_run && (wanted.empty() ? suits : wanted == name) ? name : nullptr;
  };
  const char* name;
  if ((name = chosen("hopper-streaming",
                     hopper && !p.counts.data && p.width % 64 == 0 && p.rows > 0 && p.rows <= 16, true))) {
    launch_hopper_streaming(job, queue);
  } else if ((name = chosen("streaming", narrow, tokens <= 16))) {
    launch_streaming(job, p.rows <= 8 || (p.experts > 1 && tokens <= 5) ? 8 : 16, queue);
  } else if ((name = chosen("hopper-large", pipes, tile == 256))) {
    launch_piped(job, 256, queue);
  } else if ((name = chosen("hopper-medium", pipes, tile == 128))) {
    launch_piped(job, 128, queue);
  } else if ((name = chosen("hopper-small", hopper, true))) {
    launch_tiled(job, true, queue);
  } else if ((name = chosen("tiled", narrow, true))) {
    launch_tiled(job, false, queue);
  } else if ((name = chosen("streaming-fp32", regular && !narrow, tokens <= 32))) {
    launch_streaming_fp32(job, queue);
  } else {
    name = chosen("general", true, true);
    MA_REQUIRE(name, "the kernel '", wanted, "' cannot run this product on this GPU");
    launch_general(job, queue);
  }
  return name;
}

}  // namespace ma_core::cuda
