#include "stream/memory.hpp"

#include <sys/mman.h>

#include <cstring>

namespace ma_core::stream {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

size_t round_up(size_t bytes, size_t step) { return (bytes + step - 1) / step * step; }

}  // namespace

void* Arena::allocate_bytes(size_t bytes) {
  bytes = round_up(bytes ? bytes : 1, kLineBytes);
  if (blocks_.empty() || blocks_.back().used + bytes > blocks_.back().size) {
    const size_t size = round_up(bytes, kHugePage);
    Block block{{static_cast<char*>(std::aligned_alloc(kHugePage, size)), &std::free}, size, 0};
    if (!block.memory) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
    madvise(block.memory.get(), size, MADV_HUGEPAGE);  // a wish: ordinary pages work too
#endif
    blocks_.push_back(std::move(block));
  }
  Block& block = blocks_.back();
  char* memory = block.memory.get() + block.used;
  block.used += bytes;
  return std::memset(memory, 0, bytes);
}

void Arena::touch() const {
  for (const Block& block : blocks_) stream::touch(block.memory.get(), block.used);
}

size_t Arena::bytes() const {
  size_t total = 0;
  for (const Block& block : blocks_) total += block.used;
  return total;
}

}  // namespace ma_core::stream
