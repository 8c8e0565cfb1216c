// Reading a model's file: safetensors, with the description as JSON in its metadata.
#pragma once

#include <string_view>

#include "stream/bundle.hpp"

namespace ma_core::stream {

// Checks every size and offset, the format's version and the checksum.
Bundle parse_bundle(std::string_view file);

}  // namespace ma_core::stream
