// These count allocations, and are why the stream's tests are a program of their own. The sanitizer keeps its
// own versions, which check more.
#include <cstdlib>
#include <new>

#include "stored.hpp"

#ifndef MA_SANITIZE
static void* counted(void* memory) {
  ++ma_core::stream::test::allocations;
  return memory ? memory : throw std::bad_alloc();
}
[[gnu::noinline]] void* operator new(size_t bytes) { return counted(std::malloc(bytes)); }
[[gnu::noinline]] void* operator new(size_t bytes, std::align_val_t) {
  return counted(std::aligned_alloc(64, (bytes + 63) / 64 * 64));
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::align_val_t) noexcept { std::free(memory); }
#endif
