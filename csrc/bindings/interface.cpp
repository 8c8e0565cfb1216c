// Attention on ma_core's own tensors: the Python face of ma_core.hpp.
#include <pybind11/native_enum.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <tuple>

#include "ma_core.hpp"

namespace py = pybind11;
using namespace py::literals;

namespace ma_core::bindings {

void bind_interface(py::module_& module) {
  const py::call_guard<py::gil_scoped_release> no_gil;

  py::native_enum<AttentionPattern>(module, "AttentionPattern", "enum.Enum")
      .value("FULL", AttentionPattern::FULL)
      .value("CAUSAL", AttentionPattern::CAUSAL)
      .value("SLIDING_WINDOW", AttentionPattern::SLIDING_WINDOW)
      .value("DILATED", AttentionPattern::DILATED)
      .value("BLOCK_SPARSE", AttentionPattern::BLOCK_SPARSE)
      .value("LONGFORMER", AttentionPattern::LONGFORMER)
      .value("FINANCIAL", AttentionPattern::FINANCIAL)
      .value("BIG_BIRD", AttentionPattern::BIG_BIRD)
      .finalize();

  py::class_<AttentionConfig>(module, "AttentionConfig")
      .def(py::init<AttentionPattern>(), "pattern"_a = AttentionPattern::FULL)
      .def_readwrite("pattern", &AttentionConfig::pattern)
      .def_readwrite("window_size", &AttentionConfig::window_size)
      .def_readwrite("block_size", &AttentionConfig::block_size)
      .def_readwrite("num_global_tokens", &AttentionConfig::num_global_tokens)
      .def_readwrite("use_causal_mask", &AttentionConfig::use_causal_mask)
      .def_readwrite("local_window_size", &AttentionConfig::local_window_size)
      .def_readwrite("dilation_stride", &AttentionConfig::dilation_stride)
      .def_readwrite("dilation_cluster_size", &AttentionConfig::dilation_cluster_size)
      .def_readwrite("dilation_num_clusters", &AttentionConfig::dilation_num_clusters);

  py::class_<AttentionBase>(module, "AttentionBase")
      .def("forward", &AttentionBase::forward, "query"_a, "key"_a, "value"_a, no_gil)
      .def(
          "backward",
          [](const AttentionBase& self, const Tensor& grad_output, const Tensor& query, const Tensor& key,
             const Tensor& value) {
            TensorGradients all = self.backward(grad_output, query, key, value);
            return std::make_tuple(std::move(all.query), std::move(all.key), std::move(all.value));
          },
          "grad_output"_a, "query"_a, "key"_a, "value"_a, no_gil, "The gradients of query, key and value.");

  module.def("create_attention", &create_attention, "config"_a);
  module.def("compute_attention", &compute_attention, "query"_a, "key"_a, "value"_a, "config"_a, no_gil);
  module.def("compute_dense_attention", &compute_dense_attention, "query"_a, "key"_a, "value"_a,
             "use_causal_mask"_a = false, no_gil);
  module.def("compute_sparse_attention", &compute_sparse_attention, "query"_a, "key"_a, "value"_a,
             "window_size"_a = 64, no_gil, "Query i sees key j when |i - j| <= window_size.");

  py::class_<SparseTensor>(module, "SparseTensor")
      .def_property_readonly("shape", [](const SparseTensor& pattern) { return pattern.shape; })
      .def_readonly("device", &SparseTensor::device)
      .def_readonly("rows", &SparseTensor::rows, "For each query, its first key and one past its last.")
      .def("nnz", &SparseTensor::nnz)
      .def("empty", &SparseTensor::empty);
  module.def("create_sliding_window_pattern", &create_sliding_window_pattern, "seq_len"_a, "window_size"_a);
  module.def("get_pattern_statistics", &get_pattern_statistics, "pattern"_a);
}

}  // namespace ma_core::bindings
