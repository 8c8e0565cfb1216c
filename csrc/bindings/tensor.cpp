// Tensor and its companions, with the buffer protocol and DLPack. None of this needs torch.
#include <pybind11/native_enum.h>
#include <pybind11/numpy.h>
#include <pybind11/operators.h>
#include <pybind11/stl.h>

#include <variant>

#include "bindings/dlpack.hpp"
#include "core/error.hpp"
#include "ma_tensor.hpp"

namespace py = pybind11;
using namespace py::literals;

namespace ma_core::bindings {
namespace {

using ShapeArgument = std::variant<TensorShape, std::vector<int64_t>>;
using DeviceArgument = std::variant<Device, std::string>;
using FloatArray = py::array_t<float, py::array::c_style | py::array::forcecast>;

TensorShape as_shape(const ShapeArgument& shape) {
  return shape.index() == 0 ? std::get<0>(shape) : shape_of(std::get<1>(shape));
}

Device as_device(const DeviceArgument& device) {
  return device.index() == 0 ? std::get<0>(device) : device_named(std::get<1>(device));
}

std::vector<py::ssize_t> sizes_of(const Tensor& tensor) {
  const View view = tensor.view();
  return {view.shape, view.shape + 4};
}

void copy_from_numpy(Tensor& tensor, const FloatArray& array) {
  const std::vector<py::ssize_t> sizes(array.shape(), array.shape() + array.ndim());
  MA_REQUIRE(sizes == sizes_of(tensor), "array must have shape ", tensor.view().shape_text(), ", not ",
             std::string(py::str(py::cast(sizes))));
  tensor.copy_from(array.data());
}

FloatArray to_numpy(const Tensor& tensor) {
  FloatArray array(sizes_of(tensor));
  tensor.copy_to(array.mutable_data());
  return array;
}

py::buffer_info buffer_of(Tensor& tensor) {
  if (tensor.device() != Device::CPU) throw py::buffer_error("only a tensor on the CPU is a buffer");
  const View view = tensor.view();
  std::vector<py::ssize_t> strides(view.stride, view.stride + 4);
  for (py::ssize_t& stride : strides) stride *= sizeof(float);
  return {tensor.data(), sizes_of(tensor), strides};
}

std::pair<int, int> dlpack_device(const Tensor& tensor) {
  return {tensor.device() == Device::CPU ? kDlCpu : kDlCuda, tensor.device_index()};
}

// The layout that DLPack 1.0 fixes for a capsule named "dltensor_versioned".
struct DlVersioned {
  uint32_t major, minor;
  void* owner;
  void (*deleter)(DlVersioned*);
  uint64_t flags;
  DlTensor tensor;
};
constexpr uint64_t kDlIsCopy = 2;

// Keeps a tensor's memory alive until the consumer of a capsule lets go. It serves both kinds of capsule.
struct Export {
  std::shared_ptr<float> memory;
  View view;
  DlVersioned header;
};

template <class Header>
void release(Header* header) {
  delete static_cast<Export*>(header->owner);
}

// A consumer renames the capsule, and then calls the deleter itself.
void release_unconsumed(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, "dltensor")) {
    release(static_cast<DlTensor*>(PyCapsule_GetPointer(capsule, "dltensor")));
  } else if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
    release(static_cast<DlVersioned*>(PyCapsule_GetPointer(capsule, "dltensor_versioned")));
  }
}

// The stream is of no concern: the engine leaves no work on a Tensor unfinished.
py::capsule to_dlpack(const Tensor& tensor, py::handle /*stream*/,
                      std::optional<std::pair<int, int>> max_version,
                      std::optional<std::pair<int, int>> device, std::optional<bool> copy) {
  const auto [device_type, device_id] = dlpack_device(tensor);
  if (device && *device != dlpack_device(tensor))
    throw py::buffer_error("a Tensor can be exported only to the device that it is on");
  const bool copied = copy.value_or(false);
  auto* owner = new Export{copied ? Tensor(tensor).memory() : tensor.memory(), tensor.view(), {}};
  owner->header = {1,
                   0,
                   owner,
                   release<DlVersioned>,
                   copied ? kDlIsCopy : 0,
                   {owner->memory.get(), device_type, device_id, 4, kDlFloat, 32, 1, owner->view.shape,
                    owner->view.stride, 0, owner, release<DlTensor>}};
  if (max_version && max_version->first >= 1)
    return py::capsule(&owner->header, "dltensor_versioned", release_unconsumed);
  return py::capsule(&owner->header.tensor, "dltensor", release_unconsumed);
}

Tensor share(py::handle capsule) {
  const View view = borrow("tensor", capsule);
  MA_REQUIRE(view.rank == 4 && view.dtype == DType::Float32 && view.is_dense(),
             "tensor must be contiguous float32 of shape [batch, seq, heads, dim]");
  std::shared_ptr<float> memory(static_cast<float*>(view.data), [owner = capsule.inc_ref()](float*) {
    if (!Py_IsInitialized()) return;
    const py::gil_scoped_acquire gil;
    owner.dec_ref();
  });
  return {std::move(memory), shape_of({view.shape, view.shape + 4}), view.device,
          view.device == Device::CPU ? 0 : view.device_index};
}

}  // namespace

void bind_tensor(py::module_& module) {
  py::native_enum<Device>(module, "Device", "enum.Enum")
      .value("CPU", Device::CPU)
      .value("MPS", Device::MPS)
      .value("CUDA", Device::CUDA)
      .value("ROCm", Device::ROCm)
      .finalize();

  py::class_<TensorShape>(module, "TensorShape")
      .def(py::init<int64_t, int64_t, int64_t, int64_t>(), "batch_size"_a = 0, "sequence_length"_a = 0,
           "num_heads"_a = 0, "head_dim"_a = 0)
      .def_readwrite("batch_size", &TensorShape::batch_size)
      .def_readwrite("sequence_length", &TensorShape::sequence_length)
      .def_readwrite("num_heads", &TensorShape::num_heads)
      .def_readwrite("head_dim", &TensorShape::head_dim)
      .def("total_elements", &TensorShape::total_elements)
      .def(py::self == py::self)
      .def("__repr__", [](const TensorShape& shape) {
        return join("TensorShape(", shape.batch_size, ", ", shape.sequence_length, ", ", shape.num_heads,
                    ", ", shape.head_dim, ")");
      });

  const auto create = [](const ShapeArgument& shape, const DeviceArgument& device) {
    return create_tensor(as_shape(shape), as_device(device));
  };
  py::class_<Tensor>(module, "Tensor", py::buffer_protocol(), "Contiguous float32, [batch, seq, heads, dim].")
      .def(py::init(create), "shape"_a, "device"_a = "cpu")
      .def("shape", [](const Tensor& tensor) { return tensor.shape(); })
      .def("device", &Tensor::device)
      .def("size", &Tensor::size)
      .def("nbytes", &Tensor::nbytes)
      .def("empty", &Tensor::empty)
      .def("zero", &Tensor::zero)
      .def("fill", &Tensor::fill, "value"_a)
      .def("copy_from_numpy", &copy_from_numpy, "array"_a)
      .def("to_numpy", &to_numpy, "A copy. numpy.asarray(tensor) shares the memory instead.")
      .def_buffer(&buffer_of)
      .def("__dlpack__", &to_dlpack, py::kw_only(), "stream"_a = py::none(), "max_version"_a = py::none(),
           "dl_device"_a = py::none(), "copy"_a = py::none())
      .def("__dlpack_device__", &dlpack_device)
      .def("__repr__", [](const Tensor& tensor) {
        return join("Tensor(", tensor.view().shape_text(), ", '", name_of(tensor.device()), "')");
      });

  module.def("create_tensor", create, "shape"_a, "device"_a = "cpu", "A tensor of zeros.");
  module.def(
      "create_random_tensor",
      [](const ShapeArgument& shape, float mean, float stddev, const DeviceArgument& device,
         std::optional<uint64_t> seed) {
        return create_random_tensor(as_shape(shape), mean, stddev, as_device(device), seed);
      },
      "shape"_a, "mean"_a = 0.0, "std"_a = 1.0, "device"_a = "cpu", py::kw_only(), "seed"_a = py::none(),
      "A tensor of normally distributed values.");
  module.def("_share_tensor", &share);
}

}  // namespace ma_core::bindings
