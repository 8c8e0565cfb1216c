// What CPU kernels share: the choice of instruction set, threads and scratch memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace ma_core::cpu {

enum class Isa { Avx512, Avx2, Baseline };

// Those that were built and can run here, best first. The baseline is called "neon" on 64-bit Arm.
std::vector<std::string> available_isas();
std::string name_of(Isa isa);
// The best one, unless use_isa or the environment variable MA_CPU_ISA chose another.
Isa active_isa();
void use_isa(const std::string& name);

// Calls `work(n)` for every n below `count`. Calls start in the order of n, so one may wait for an earlier
// one; it must then give up once `abandoned()` holds. A forked child runs serially, as OpenMP would hang.
// While other programs keep cores busy, fewer than `threads` may take part.
void parallel_for(int64_t count, int threads, const std::function<void(int64_t)>& work);
bool abandoned();
void yield();

// This thread's buffer number `slot`, aligned to 64 bytes. The first few are kept from call to call.
void* scratch(int slot, size_t bytes);

}  // namespace ma_core::cpu
