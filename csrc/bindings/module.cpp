// The extension module `ma_core`. Each family of operators binds itself in a file of its own.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "cpu/runtime.hpp"
#include "cuda/attention.hpp"

namespace py = pybind11;

namespace ma_core::bindings {

void bind_attention(py::module_& module);
void bind_book(py::module_& module);
void bind_features(py::module_& module);
void bind_oscillator(py::module_& module);
void bind_int4(py::module_& module);
void bind_stream(py::module_& module);
void bind_feed(py::module_& module);
void bind_tensor(py::module_& module);
void bind_training(py::module_& module);
void bind_trading(py::module_& module);
void bind_interface(py::module_& module);

static py::dict build_info() {
  using namespace py::literals;
  const std::string architectures = cuda::architectures();
  return py::dict("isa"_a = cpu::name_of(cpu::active_isa()), "isas"_a = cpu::available_isas(),
                  "cuda"_a = !architectures.empty(), "cuda_archs"_a = architectures,
                  "cuda_absence"_a = MA_CUDA_ABSENCE);
}

}  // namespace ma_core::bindings

PYBIND11_MODULE(ma_core, module) {
  using namespace ma_core;
  module.doc() = "The C++/CUDA engine of ma-transformer.";
  cpu::active_isa();  // a wrong MA_CPU_ISA fails the import
  module.def("_build_info", &bindings::build_info);
  module.def("_use_isa", &cpu::use_isa);
  bindings::bind_attention(module);
  bindings::bind_book(module);
  bindings::bind_features(module);
  bindings::bind_oscillator(module);
  bindings::bind_int4(module);
  bindings::bind_stream(module);
  bindings::bind_feed(module);
  bindings::bind_tensor(module);
  bindings::bind_training(module);
  bindings::bind_trading(module);
  bindings::bind_interface(module);
}
