// What ma_transformer.engine.execution returns, as the engine takes it.
#pragma once

#include <pybind11/pybind11.h>

#include "core/view.hpp"

namespace ma_core::bindings {

inline Execution execution_of(int threads, uintptr_t stream, pybind11::handle workspace) {
  Execution execution{threads, reinterpret_cast<void*>(stream), nullptr};
  if (workspace.is_none()) return execution;
  execution.workspace = [workspace](size_t bytes) {
    const pybind11::gil_scoped_acquire gil;
    return reinterpret_cast<void*>(workspace(bytes).cast<uintptr_t>());
  };
  return execution;
}

}  // namespace ma_core::bindings
