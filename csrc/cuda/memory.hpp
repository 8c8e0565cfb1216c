// Device memory for callers that bring no allocator. Every function has finished its work when it returns.
#pragma once

#include <cstddef>
#include <memory>

namespace ma_core::cuda {

// Filled with zeros.
std::shared_ptr<void> allocate(int device, size_t bytes);
// Either address may be of the host or of `device`.
void copy(int device, void* to, const void* from, size_t bytes);
// Waits for the default stream.
void synchronize(int device);

}  // namespace ma_core::cuda
