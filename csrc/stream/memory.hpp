// Memory for the kernels: aligned to cache lines, and padded to whole vectors.
#pragma once

#include <cstddef>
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

// Owns a model's weights.
class Weights {
 public:
  // Zeros, which last as long as this does.
  template <class T>
  T* allocate(size_t count) {
    return reinterpret_cast<T*>(blocks_.emplace_back(padded(count) * sizeof(T)).data());
  }
  void touch() const {
    for (const Buffer<char>& block : blocks_) stream::touch(block.data(), block.size());
  }
  size_t bytes() const {
    size_t total = 0;
    for (const Buffer<char>& block : blocks_) total += block.size();
    return total;
  }

 private:
  std::vector<Buffer<char>> blocks_;
};

}  // namespace ma_core::stream
