// Which weights dropout keeps. A draw is a hash of the seed, the head, the query's row and the key, so every
// kernel finds the same mask in whatever order it visits the pairs, and none is stored. nbs/attn has the same
// hash in PyTorch.
#pragma once

#include "core/plan.hpp"

namespace ma_core {

// The draws of one head of one batch item. V is uint32_t, or a vector of them.
struct Draws {
  // With these steps, two pairs share a counter only if they are over 64,000 rows or keys apart.
  static constexpr uint32_t kRowStep = 0x61c88647, kKeyStep = 0x6a09e6e1;
  uint32_t start, salt;

  // `head` counts through the batch.
  static MA_INLINE Draws of(int64_t seed, uint32_t head) {
    const Draws first{static_cast<uint32_t>(seed), static_cast<uint32_t>(seed >> 32)};
    return {first.at(head * kRowStep), first.salt};
  }

  // `counter` is row * kRowStep + key * kKeyStep. The weight is kept if the draw is at least the threshold.
  template <class V>
  MA_INLINE V at(V counter) const {
    V x = counter + start;
    x = (x ^ x >> 16) * 0x21f0aaadu;
    return (x ^ x >> 15 ^ salt) * 0x735a2d97u;
  }

  static MA_INLINE uint32_t threshold(double dropout) { return static_cast<uint32_t>(dropout * 0x1p32); }
};

}  // namespace ma_core
