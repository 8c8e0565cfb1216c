#include "cpu/runtime.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <ctime>
#include <exception>
#include <memory>
#include <thread>

#include "core/error.hpp"

namespace ma_core::cpu {
namespace {

constexpr Isa kIsas[] = {Isa::Avx512, Isa::Avx2, Isa::Baseline};
constexpr size_t kKeptBuffers = 3;

bool can_run(Isa isa) {
#ifdef MA_X86
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");  // F16C came before both
  if (isa == Isa::Avx2) return avx2;
  if (isa == Isa::Avx512) {
    return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  }
#endif
  return isa == Isa::Baseline;
}

Isa isa_named(const char* argument, const std::string& name) {
  for (Isa isa : kIsas) {
    if (can_run(isa) && (name == name_of(isa) || (name == "baseline" && isa == Isa::Baseline))) return isa;
  }
  std::string choices;
  for (const std::string& choice : available_isas()) choices += (choices.empty() ? "" : ", ") + choice;
  throw std::invalid_argument(join(argument, " is '", name, "', but this processor runs only ", choices));
}

std::atomic<Isa>& chosen_isa() {
  static std::atomic<Isa> isa = [] {
    const char* forced = std::getenv("MA_CPU_ISA");
    return isa_named("MA_CPU_ISA", forced && *forced ? forced : available_isas().front());
  }();
  return isa;
}

bool forked = false;
[[maybe_unused]] const int kWatchForks = pthread_atfork(nullptr, nullptr, [] { forked = true; });

struct alignas(64) CacheLine {
  char bytes[64];
};
struct Buffer {
  std::unique_ptr<CacheLine[]> lines;
  size_t bytes = 0;
};
thread_local std::vector<Buffer> buffers;
thread_local const std::atomic<bool>* loop_failed = nullptr;

double seconds_on(clockid_t clock) {
  timespec now;
  clock_gettime(clock, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

// A loop ends when its last thread does. So a thread that shares its core with another program holds up every
// loop for a whole time slice, and the team is faster without it. Such a team shrinks for a while.
class Crowding {
 public:
  int team(int threads, double now) {
    if (now > until_) left_out_ = 0;
    return std::max(threads - left_out_, 1);
  }

  // `worked` is by all the threads together. `lost` is the longest that one of them was kept from its core.
  void record(int team, double start, double end, double worked, double lost) {
    elapsed_ += end - start, surplus_ += worked - (team - 1) * (end - start), lost_ += lost;
    if (elapsed_ < kEvidenceSeconds) return;
    if (surplus_ < 0 && lost_ > kLostShare * elapsed_) ++left_out_, until_ = end + kPauseSeconds;
    elapsed_ = surplus_ = lost_ = 0;
  }

 private:
  static constexpr double kEvidenceSeconds = 0.1, kPauseSeconds = 3, kLostShare = 0.4;
  int left_out_ = 0;
  double until_ = 0, elapsed_ = 0, surplus_ = 0, lost_ = 0;
};
thread_local Crowding crowding;

}  // namespace

std::string name_of(Isa isa) {
#ifdef __aarch64__
  if (isa == Isa::Baseline) return "neon";
#endif
  constexpr const char* kNames[] = {"avx512", "avx2", "baseline"};
  return kNames[static_cast<int>(isa)];
}

std::vector<std::string> available_isas() {
  std::vector<std::string> names;
  for (Isa isa : kIsas) {
    if (can_run(isa)) names.push_back(name_of(isa));
  }
  return names;
}

Isa active_isa() { return chosen_isa(); }
void use_isa(const std::string& name) { chosen_isa() = isa_named("the instruction set", name); }

void parallel_for(int64_t count, int threads, const std::function<void(int64_t)>& work) {
  std::atomic<int64_t> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr error;
  const auto drain = [&] {
    loop_failed = &failed;
    try {
      for (int64_t n; !failed && (n = next++) < count;) work(n);
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
    buffers.resize(std::min(buffers.size(), kKeptBuffers));
  };
  const bool serial = threads <= 1 || count <= 1 || forked;
  const double start = serial ? 0 : seconds_on(CLOCK_MONOTONIC);
  if (const int team = serial ? 1 : crowding.team(threads, start); team == 1) {
    drain();
  } else {
    double worked = 0, lost = 0;
    // The team is not cut to `count`: OpenMP ends the spare threads when one shrinks, and must restart them.
#pragma omp parallel num_threads(team) reduction(+ : worked) reduction(max : lost)
    {
      const double before = seconds_on(CLOCK_THREAD_CPUTIME_ID);
      drain();
      worked = seconds_on(CLOCK_THREAD_CPUTIME_ID) - before;
      lost = seconds_on(CLOCK_MONOTONIC) - start - worked;
    }
    const double end = seconds_on(CLOCK_MONOTONIC);
    crowding.record(team, start, end, worked, lost);
  }
  if (error) std::rethrow_exception(error);
}

bool abandoned() { return *loop_failed; }
void yield() { std::this_thread::yield(); }

void* scratch(int slot, size_t bytes) {
  if (buffers.size() <= static_cast<size_t>(slot)) buffers.resize(slot + 1);
  Buffer& buffer = buffers[slot];
  if (buffer.bytes < bytes) buffer = {std::unique_ptr<CacheLine[]>(new CacheLine[(bytes + 63) / 64]), bytes};
  return buffer.lines.get();
}

}  // namespace ma_core::cpu
