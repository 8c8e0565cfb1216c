// Memory for the kernels: aligned to cache lines, and padded to whole vectors.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <new>
#include <vector>

#include "cpu/stream_kernels.hpp"

namespace ma_core::stream {

constexpr size_t kLineBytes = 64;

template <class Count>
constexpr Count padded(Count count) {
  return (count + cpu::kPad - 1) / cpu::kPad * cpu::kPad;
}

template <class T>
struct LineAllocator {
  using value_type = T;
  LineAllocator() = default;
  template <class U>
  LineAllocator(const LineAllocator<U>&) {}
  T* allocate(size_t n) { return static_cast<T*>(operator new(n * sizeof(T), std::align_val_t{kLineBytes})); }
  void deallocate(T* memory, size_t) { operator delete(memory, std::align_val_t{kLineBytes}); }
  bool operator==(const LineAllocator&) const { return true; }
  bool operator!=(const LineAllocator&) const { return false; }
};

template <class T>
using Buffer = std::vector<T, LineAllocator<T>>;

// Reads memory into the processor's cache.
inline void touch(const void* memory, size_t bytes) {
  for (size_t n = 0; n < bytes; n += kLineBytes) (void)static_cast<const volatile char*>(memory)[n];
}

// A model's weights, side by side in the order of use. On huge pages they spread evenly over the cache's
// sets.
class Arena {
 public:
  // Zeros, which last as long as the arena.
  template <class T>
  T* allocate(size_t count) {
    return static_cast<T*>(allocate_bytes(padded(count) * sizeof(T)));
  }
  void touch() const;
  size_t bytes() const;

 private:
  struct Block {
    std::unique_ptr<char, decltype(&std::free)> memory;
    size_t size, used;
  };
  void* allocate_bytes(size_t bytes);
  std::vector<Block> blocks_;
};

}  // namespace ma_core::stream
