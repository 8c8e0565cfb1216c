#include "stream/bundle.hpp"

#include <algorithm>
#include <cmath>

#include "stream/bytes.hpp"

namespace ma_core::stream {
namespace {

std::string shape_text(const std::vector<int64_t>& shape) {
  std::string text;
  for (const int64_t size : shape) text += join(text.empty() ? "" : ", ", size);
  return "[" + text + "]";
}

}  // namespace

Setting& Setting::add(const std::string& name) {
  const std::string step = name.empty() ? "[" + std::to_string(children.size()) + "]"
                                        : (path.empty() ? "" : ".") + printable(name);
  return children.emplace_back(Setting{path + step, name, {}, {}});
}

bool Setting::has(std::string_view name) const {
  return std::any_of(children.begin(), children.end(),
                     [&](const Setting& child) { return child.key == name && child.value.index() != 0; });
}

const Setting& Setting::operator[](std::string_view name) const {
  for (const Setting& child : children) {
    if (child.key == name) return child;
  }
  throw std::invalid_argument(join("it lacks ", path, path.empty() ? "" : ".", name));
}

const std::vector<Setting>& Setting::items(size_t most) const {
  MA_REQUIRE(std::holds_alternative<List>(value) && children.size() <= most, path,
             " must be a list of at most ", most, " items");
  return children;
}

int64_t Setting::integer(int64_t least, int64_t most) const {
  const int64_t* whole = std::get_if<int64_t>(&value);
  MA_REQUIRE(whole && least <= *whole && *whole <= most, path, " must be a whole number from ", least, " to ",
             most);
  return *whole;
}

double Setting::number() const {
  if (const int64_t* whole = std::get_if<int64_t>(&value)) return static_cast<double>(*whole);
  const double* real = std::get_if<double>(&value);
  MA_REQUIRE(real && std::isfinite(*real), path, " must be a finite number");
  return *real;
}

bool Setting::flag() const {
  MA_REQUIRE(std::holds_alternative<bool>(value), path, " must be true or false");
  return std::get<bool>(value);
}

const std::string& Setting::text() const {
  MA_REQUIRE(std::holds_alternative<std::string>(value), path, " must be text");
  return std::get<std::string>(value);
}

std::string_view Bundle::take(const std::string& name, const std::string& dtype, size_t element_bytes,
                              const std::vector<int64_t>& shape) {
  const auto found = tensors.find(name);
  MA_REQUIRE(found != tensors.end(), "it is damaged: it lacks the tensor ", name);
  const StoredTensor& tensor = found->second;
  MA_REQUIRE(tensor.dtype == dtype && tensor.shape == shape, "it is damaged: the tensor ", name, " must be ",
             dtype, " ", shape_text(shape), ", not ", printable(tensor.dtype), " ",
             printable(shape_text(tensor.shape)));
  size_t bytes = element_bytes;
  bool overflow = false;
  for (const int64_t size : shape) overflow |= __builtin_mul_overflow(bytes, size, &bytes);
  MA_REQUIRE(!overflow && bytes == tensor.bytes.size(), "the size of the tensor ", name,
             " does not fit its shape");
  taken_.insert(name);
  return tensor.bytes;
}

std::vector<float> Bundle::take_floats(const std::string& name, const std::vector<int64_t>& shape) {
  Reader reader{take(name, "F32", sizeof(float), shape)};
  std::vector<float> values(reader.bytes.size() / sizeof(float));
  reader.read(values.data(), values.size());
  MA_REQUIRE(std::all_of(values.begin(), values.end(), [](float x) { return std::isfinite(x); }),
             "a weight of ", name, " is not finite");
  return values;
}

void Bundle::check_all_taken() const {
  for (const auto& [name, tensor] : tensors)
    MA_REQUIRE(taken_.count(name), "the stream has no layer for the tensor ", printable(name));
}

}  // namespace ma_core::stream
