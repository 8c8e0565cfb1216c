// The check of a tensor that a kernel reads as one run of numbers.
#pragma once

#include "core/error.hpp"
#include "core/view.hpp"

namespace ma_core {

// It must be on the device of `anchor`, and that must be one that the engine serves.
inline void check_flat(const char* name, const View& view, DType dtype, int64_t size, const View& anchor) {
  MA_REQUIRE(view.given() && view.size() == size, name, " must have ", size, " numbers, not shape ",
             view.shape_text());
  MA_REQUIRE(view.device == Device::CPU || view.device == Device::CUDA, name, " is on ", view.device_text(),
             ", which the engine does not serve");
  MA_REQUIRE(view.device == anchor.device &&
                 (view.device == Device::CPU || view.device_index == anchor.device_index),
             name, " is on ", view.device_text(), ", but the others are on ", anchor.device_text());
  MA_REQUIRE(view.dtype == dtype, name, " must be ", name_of(dtype), ", not ", name_of(view.dtype));
  MA_REQUIRE(size == 0 || (view.data && view.is_dense()), name, " must be contiguous");
}

}  // namespace ma_core
