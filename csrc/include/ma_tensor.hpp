// The float32 tensor of the public interface, laid out as [batch, seq, heads, dim].
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/view.hpp"

namespace ma_core {

struct TensorShape {
  int64_t batch_size = 0, sequence_length = 0, num_heads = 0, head_dim = 0;

  TensorShape() = default;
  TensorShape(int64_t batch, int64_t sequence, int64_t heads, int64_t dim)
      : batch_size(batch), sequence_length(sequence), num_heads(heads), head_dim(dim) {}

  // Throws std::invalid_argument for a negative size, or a total that no memory could hold.
  int64_t total_elements() const;
  bool operator==(const TensorShape& other) const;
  bool operator!=(const TensorShape& other) const { return !(*this == other); }
};

// A contiguous tensor on the CPU or on a CUDA device. Copying one copies its values.
class Tensor {
 public:
  Tensor() = default;
  // Filled with zeros. Throws std::runtime_error for a device that the engine cannot serve here.
  explicit Tensor(const TensorShape& shape, Device device = Device::CPU, int device_index = 0);
  // Over memory that exists already, and that `memory` keeps alive.
  Tensor(std::shared_ptr<float> memory, const TensorShape& shape, Device device = Device::CPU,
         int device_index = 0);
  Tensor(const Tensor& other);
  Tensor(Tensor&& other) noexcept { swap(other); }
  Tensor& operator=(Tensor other) noexcept;

  const TensorShape& shape() const { return shape_; }
  Device device() const { return device_; }
  int device_index() const { return device_index_; }
  int64_t size() const { return shape_.total_elements(); }
  size_t nbytes() const { return size() * sizeof(float); }
  bool empty() const { return size() == 0; }

  // Addresses on the tensor's device.
  float* data() { return memory_.get(); }
  const float* data() const { return memory_.get(); }
  const std::shared_ptr<float>& memory() const { return memory_; }
  View view() const;

  void zero() { fill(0); }
  void fill(float value);
  // From and to size() floats of host memory.
  void copy_from(const float* values);
  void copy_to(float* values) const;

 private:
  void swap(Tensor& other) noexcept;

  std::shared_ptr<float> memory_;
  TensorShape shape_;
  Device device_ = Device::CPU;
  int device_index_ = 0;
};

// "cpu", "cuda", "mps" or "rocm", in either case. Throws std::invalid_argument for anything else.
Device device_named(std::string name);

// Throws std::runtime_error unless there are four sizes.
TensorShape shape_of(const std::vector<int64_t>& sizes);

Tensor create_tensor(const TensorShape& shape, Device device = Device::CPU);

// Normally distributed values; different ones on each call, unless a seed is given.
Tensor create_random_tensor(const TensorShape& shape, float mean = 0, float stddev = 1,
                            Device device = Device::CPU, std::optional<uint64_t> seed = std::nullopt);

}  // namespace ma_core
