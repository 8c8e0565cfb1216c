// A borrowed, strided tensor: all that the engine knows of anyone's memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string>

namespace ma_core {

enum class DType { Float32, Float64, BFloat16, Float16, Int64, Int32, UInt8 };
enum class Device { CPU, MPS, CUDA, ROCm };

const char* name_of(DType dtype);
const char* name_of(Device device);
int size_of(DType dtype);

struct View {
  void* data = nullptr;
  DType dtype = DType::Float32;
  Device device = Device::CPU;
  int device_index = 0;
  int rank = -1;  // negative: an optional argument that was left out
  int64_t shape[4] = {};
  int64_t stride[4] = {};  // in elements

  // A row-major view of `data`.
  static View dense(void* data, DType dtype, std::initializer_list<int64_t> shape,
                    Device device = Device::CPU, int device_index = 0);

  bool given() const { return rank >= 0; }
  int64_t size() const;
  bool is_dense() const;
  std::string shape_text() const;
  std::string device_text() const;
};

// Where and how one call runs.
struct Execution {
  int threads = 1;         // CPU
  void* stream = nullptr;  // CUDA: the caller's cudaStream_t
  // CUDA: returns device memory, aligned to 16 bytes, that stays valid for the work that this call queues
  // on `stream`. The engine has no allocator of its own, so calls can be captured in a graph.
  std::function<void*(size_t bytes)> workspace;
};

}  // namespace ma_core
