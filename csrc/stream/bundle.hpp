// A stored model once it is parsed: its description and its tensors, with checked access to both.
//
// Python fills one from a model in memory, and file/load.cpp from a file, so that only the latter needs a
// JSON library. Nothing in a bundle is trusted.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/error.hpp"

namespace ma_core::stream {

// A JSON value. Asking for what it is not throws an error that names it.
struct Setting {
  struct List {};
  struct Record {};

  std::string path;  // such as "config.width"
  std::string key;   // within its record
  std::variant<std::monostate, bool, int64_t, double, std::string, List, Record> value;
  std::vector<Setting> children;

  // Appends a null child to a record or, without a key, to a list.
  Setting& add(const std::string& key = "");

  bool has(std::string_view key) const;  // and it is not null
  const Setting& operator[](std::string_view key) const;
  const std::vector<Setting>& items(size_t most) const;
  int64_t integer(int64_t least, int64_t most = INT64_MAX) const;
  double number() const;  // finite
  bool flag() const;
  const std::string& text() const;
};

struct StoredTensor {
  std::string dtype;  // as safetensors names it: "F32", "U8", ...
  std::vector<int64_t> shape;
  std::string bytes;
};

class Bundle {
 public:
  Setting description;
  std::map<std::string, StoredTensor> tensors;

  // The bytes of a tensor, which must have this type and shape.
  std::string_view take(const std::string& name, const std::string& dtype, size_t element_bytes,
                        const std::vector<int64_t>& shape);
  // The values of a float32 tensor, which must be finite.
  std::vector<float> take_floats(const std::string& name, const std::vector<int64_t>& shape);
  // A tensor that nothing took belongs to a layer that the stream would silently leave out.
  void check_all_taken() const;

 private:
  std::set<std::string> taken_;
};

}  // namespace ma_core::stream
