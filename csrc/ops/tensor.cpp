#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <new>
#include <random>
#include <tuple>

#include "core/error.hpp"
#include "cuda/memory.hpp"
#include "ma_tensor.hpp"

namespace ma_core {
namespace {

void require_served(Device device) {
  if (device == Device::CPU || device == Device::CUDA) return;
  throw std::runtime_error(join("the engine does not serve the device ", name_of(device),
                                "; ma_transformer.attention runs on it"));
}

std::shared_ptr<float> zeros(int64_t count, Device device, int device_index) {
  if (device == Device::CUDA)
    return std::static_pointer_cast<float>(cuda::allocate(device_index, count * sizeof(float)));
  require_served(device);
  auto* values = static_cast<float*>(std::calloc(std::max<int64_t>(count, 1), sizeof(float)));
  if (!values) throw std::bad_alloc();
  return {values, [](float* owned) { std::free(owned); }};
}

void copy_values(const Tensor& like, float* to, const float* from) {
  if (like.empty()) return;
  if (like.device() == Device::CUDA) return cuda::copy(like.device_index(), to, from, like.nbytes());
  std::memmove(to, from, like.nbytes());
}

template <class Next>
void generate(Tensor& tensor, Next next) {
  std::vector<float> staged(tensor.device() == Device::CPU ? 0 : tensor.size());
  std::generate_n(staged.empty() ? tensor.data() : staged.data(), tensor.size(), next);
  if (!staged.empty()) tensor.copy_from(staged.data());
}

}  // namespace

int64_t TensorShape::total_elements() const {
  constexpr int64_t kMost = int64_t{1} << 60;
  int64_t bound = 1;  // an empty tensor has strides too, and they must not overflow
  for (int64_t size : {batch_size, sequence_length, num_heads, head_dim}) {
    MA_REQUIRE(size >= 0, "shape has the negative size ", size);
    MA_REQUIRE(size <= kMost / bound, "shape has more elements than memory can hold");
    bound *= std::max<int64_t>(size, 1);
  }
  return batch_size * sequence_length * num_heads * head_dim;
}

bool TensorShape::operator==(const TensorShape& other) const {
  return std::tie(batch_size, sequence_length, num_heads, head_dim) ==
         std::tie(other.batch_size, other.sequence_length, other.num_heads, other.head_dim);
}

Tensor::Tensor(const TensorShape& shape, Device device, int device_index)
    : Tensor(zeros(shape.total_elements(), device, device_index), shape, device, device_index) {}

Tensor::Tensor(std::shared_ptr<float> memory, const TensorShape& shape, Device device, int device_index)
    : memory_(std::move(memory)), shape_(shape), device_(device), device_index_(device_index) {
  require_served(device);
  MA_REQUIRE(empty() || memory_, "a tensor of ", size(), " elements needs memory");
}

Tensor::Tensor(const Tensor& other) : Tensor(other.shape_, other.device_, other.device_index_) {
  copy_values(other, data(), other.data());
}

Tensor& Tensor::operator=(Tensor other) noexcept {
  swap(other);
  return *this;
}

void Tensor::swap(Tensor& other) noexcept {
  std::swap(memory_, other.memory_);
  std::swap(shape_, other.shape_);
  std::swap(device_, other.device_);
  std::swap(device_index_, other.device_index_);
}

View Tensor::view() const {
  return View::dense(memory_.get(), DType::Float32,
                     {shape_.batch_size, shape_.sequence_length, shape_.num_heads, shape_.head_dim}, device_,
                     device_index_);
}

void Tensor::fill(float value) {
  generate(*this, [value] { return value; });
}

void Tensor::copy_from(const float* values) { copy_values(*this, data(), values); }
void Tensor::copy_to(float* values) const { copy_values(*this, values, data()); }

Device device_named(std::string name) {
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  for (Device device : {Device::CPU, Device::MPS, Device::CUDA, Device::ROCm}) {
    if (name == name_of(device)) return device;
  }
  throw std::invalid_argument(join("device must be 'cpu', 'cuda', 'mps' or 'rocm', not '", name, "'"));
}

TensorShape shape_of(const std::vector<int64_t>& sizes) {
  if (sizes.size() != 4)
    throw std::runtime_error(
        join("shape must have 4 dimensions, [batch, seq, heads, dim], not ", sizes.size()));
  return {sizes[0], sizes[1], sizes[2], sizes[3]};
}

Tensor create_tensor(const TensorShape& shape, Device device) { return Tensor(shape, device); }

Tensor create_random_tensor(const TensorShape& shape, float mean, float stddev, Device device,
                            std::optional<uint64_t> seed) {
  MA_REQUIRE(std::isfinite(mean), "mean must be finite, not ", mean);
  MA_REQUIRE(stddev >= 0 && std::isfinite(stddev), "std must be finite and at least 0, not ", stddev);
  Tensor tensor(shape, device);
  std::mt19937_64 bits(seed ? *seed : std::random_device()());
  std::normal_distribution<float> normal;
  generate(tensor, [&] { return mean + stddev * normal(bits); });
  return tensor;
}

}  // namespace ma_core
