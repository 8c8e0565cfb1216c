// Borrows tensors from any framework through DLPack capsules, without copying or consuming them.
#pragma once

#include <pybind11/pybind11.h>

#include "core/view.hpp"

namespace ma_core::bindings {

// The memory layout that the DLPack standard fixes for a capsule named "dltensor".
struct DlTensor {
  void* data;
  int32_t device_type, device_id;
  int32_t rank;
  uint8_t type_code, bits;
  uint16_t lanes;
  int64_t* shape;
  int64_t* strides;  // null: row-major
  uint64_t byte_offset;
  void* owner;
  void (*deleter)(DlTensor*);
};

enum DlDevice : int32_t { kDlCpu = 1, kDlCuda = 2, kDlPinned = 3, kDlMetal = 8, kDlRocm = 10 };
enum DlType : uint8_t { kDlInt = 0, kDlUnsigned = 1, kDlFloat = 2, kDlBFloat = 4 };

// The view is valid while the capsule lives. None gives a view that is not `given()`.
View borrow(const char* name, pybind11::handle capsule);

}  // namespace ma_core::bindings
