#include "core/view.hpp"

#include "core/error.hpp"

namespace ma_core {

const char* name_of(DType dtype) {
  constexpr const char* kNames[] = {"float32", "float64", "bfloat16", "float16", "int64", "int32", "uint8"};
  return kNames[static_cast<int>(dtype)];
}

const char* name_of(Device device) {
  constexpr const char* kNames[] = {"cpu", "mps", "cuda", "rocm"};
  return kNames[static_cast<int>(device)];
}

int size_of(DType dtype) {
  constexpr int kSizes[] = {4, 8, 2, 2, 8, 4, 1};
  return kSizes[static_cast<int>(dtype)];
}

View View::dense(void* data, DType dtype, std::initializer_list<int64_t> shape, Device device,
                 int device_index) {
  MA_REQUIRE(shape.size() <= 4, "shape has ", shape.size(), " dimensions; a view has at most 4");
  View view{data, dtype, device, device_index, static_cast<int>(shape.size())};
  int64_t stride = 1;
  for (int axis = view.rank - 1; axis >= 0; --axis) {
    view.shape[axis] = shape.begin()[axis];
    view.stride[axis] = stride;
    stride *= view.shape[axis];
  }
  return view;
}

int64_t View::size() const {
  int64_t count = 1;
  for (int axis = 0; axis < rank; ++axis) count *= shape[axis];
  return count;
}

bool View::is_dense() const {
  if (size() == 0) return true;
  int64_t expected = 1;
  for (int axis = rank - 1; axis >= 0; --axis) {
    if (shape[axis] != 1 && stride[axis] != expected) return false;
    expected *= shape[axis];
  }
  return true;
}

std::string View::shape_text() const {
  std::string text = "[";
  for (int axis = 0; axis < rank; ++axis) text += join(axis ? ", " : "", shape[axis]);
  return text + "]";
}

std::string View::device_text() const {
  return device == Device::CPU ? "cpu" : join(name_of(device), ":", device_index);
}

}  // namespace ma_core
