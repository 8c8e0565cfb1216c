#include "bindings/dlpack.hpp"

#include "core/error.hpp"

namespace ma_core::bindings {
namespace {

DType dtype_of(const char* name, const DlTensor& tensor) {
  struct Known {
    DlType code;
    DType dtype;
  };
  constexpr Known kKnown[] = {{kDlFloat, DType::Float32}, {kDlBFloat, DType::BFloat16},
                              {kDlFloat, DType::Float16}, {kDlFloat, DType::Float64},
                              {kDlInt, DType::Int64},     {kDlInt, DType::Int32},
                              {kDlUnsigned, DType::UInt8}};
  for (const Known& known : kKnown) {
    if (known.code == tensor.type_code && 8 * size_of(known.dtype) == tensor.bits && tensor.lanes == 1)
      return known.dtype;
  }
  throw std::invalid_argument(join(name, " has a dtype that the engine does not serve"));
}

Device device_of(const char* name, const DlTensor& tensor) {
  switch (tensor.device_type) {
    case kDlCpu:
    case kDlPinned:
      return Device::CPU;
    case kDlCuda:
      return Device::CUDA;
    case kDlMetal:
      return Device::MPS;
    case kDlRocm:
      return Device::ROCm;
  }
  throw std::invalid_argument(join(name, " is on a device that the engine does not serve"));
}

}  // namespace

View borrow(const char* name, pybind11::handle capsule) {
  if (capsule.is_none()) return {};
  if (!PyCapsule_IsValid(capsule.ptr(), "dltensor"))
    throw pybind11::type_error(join(name, " must be an unused DLPack capsule"));
  const auto& tensor = *static_cast<const DlTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  MA_REQUIRE(tensor.rank <= 4, name, " has ", tensor.rank, " dimensions; the engine takes at most 4");
  View view{tensor.data ? static_cast<char*>(tensor.data) + tensor.byte_offset : nullptr,
            dtype_of(name, tensor), device_of(name, tensor), tensor.device_id, tensor.rank};
  int64_t dense_stride = 1;
  for (int axis = view.rank - 1; axis >= 0; --axis) {
    view.shape[axis] = tensor.shape[axis];
    view.stride[axis] = tensor.strides ? tensor.strides[axis] : dense_stride;
    dense_stride *= view.shape[axis];
  }
  return view;
}

}  // namespace ma_core::bindings
