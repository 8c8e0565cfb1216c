#include "stream/file/load.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "stream/model.hpp"

namespace ma_core::stream {
namespace {

using Json = nlohmann::json;

constexpr int64_t kBundleVersion = 2;
constexpr uint64_t kLongestHeader = 100'000'000;  // safetensors' own limit
constexpr int kDeepest = 64;

void fill(Setting& setting, const Json& json, int depth) {
  MA_REQUIRE(depth < kDeepest, "its JSON is nested too deeply");
  if (json.is_object()) {
    setting.value = Setting::Record{};
    for (const auto& item : json.items()) fill(setting.add(item.key()), item.value(), depth + 1);
  } else if (json.is_array()) {
    setting.value = Setting::List{};
    for (const Json& item : json) fill(setting.add(), item, depth + 1);
  } else if (json.is_boolean()) {
    setting.value = json.get<bool>();
  } else if (json.is_string()) {
    setting.value = json.get<std::string>();
  } else if (json.is_number_unsigned() ? json.get<uint64_t>() <= INT64_MAX : json.is_number_integer()) {
    setting.value = json.get<int64_t>();
  } else if (json.is_number()) {
    setting.value = json.get<double>();
  }
}

Setting parse_record(std::string_view text, const char* what) {
  const Json json = Json::parse(text, nullptr, false);
  MA_REQUIRE(json.is_object(), "its ", what, " is not a JSON object");
  Setting record;
  fill(record, json, 0);
  return record;
}

// The tensors must tile the data: no gap, no overlap, nothing after.
std::map<std::string, StoredTensor> parse_tensors(const Setting& header, std::string_view data) {
  const auto size = static_cast<int64_t>(data.size());
  std::multimap<std::pair<int64_t, int64_t>, const Setting*> in_order;
  for (const Setting& entry : header.children) {
    if (entry.key == "__metadata__") continue;
    const std::vector<Setting>& offsets = entry["data_offsets"].items(2);
    MA_REQUIRE(offsets.size() == 2, entry.path, " needs two offsets");
    const int64_t begin = offsets[0].integer(0, size);
    in_order.insert({{begin, offsets[1].integer(begin, size)}, &entry});
  }
  std::map<std::string, StoredTensor> tensors;
  int64_t covered = 0;
  for (const auto& [offsets, entry] : in_order) {
    MA_REQUIRE(offsets.first == covered, "its tensors overlap or leave a gap");
    StoredTensor& tensor = tensors[entry->key];
    tensor.dtype = (*entry)["dtype"].text();
    for (const Setting& length : (*entry)["shape"].items(8)) tensor.shape.push_back(length.integer(0));
    tensor.bytes = data.substr(covered, offsets.second - covered);
    covered = offsets.second;
  }
  MA_REQUIRE(covered == size, "it is longer than its tensors");
  return tensors;
}

std::string read_file(const std::string& path) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  MA_REQUIRE(!error, error.message());
  std::ifstream file(path, std::ios::binary);
  char start[9] = {};  // so that a large file of another kind is refused unread
  MA_REQUIRE(file, "it cannot be opened");
  MA_REQUIRE(file.read(start, sizeof start) && start[8] == '{', "it is not a safetensors file");
  std::string bytes(size, 0);
  MA_REQUIRE(file.seekg(0).read(bytes.data(), static_cast<std::streamsize>(size)), "it cannot be read");
  return bytes;
}

}  // namespace

Bundle parse_bundle(std::string_view file) {
  Reader reader{file};
  const auto header_bytes = reader.read<uint64_t>();
  MA_REQUIRE(header_bytes <= std::min<uint64_t>(reader.bytes.size(), kLongestHeader),
             "it is cut short, or is not a safetensors file");
  const Setting header = parse_record(reader.bytes.substr(0, header_bytes), "header");
  MA_REQUIRE(header.has("__metadata__") && header["__metadata__"].has("ma_transformer"),
             "it is a safetensors file, but not one of ma-transformer");
  const std::string& text = header["__metadata__"]["ma_transformer"].text();

  Bundle bundle;
  bundle.description = parse_record(text, "description");
  const std::string& format = bundle.description["format"].text();
  MA_REQUIRE(format == "model", "it holds a ", printable(format), ", not a model");
  const int64_t version = bundle.description["version"].integer(1);
  MA_REQUIRE(version <= kBundleVersion, "it has version ", version,
             " of the model format, and this release reads up to ", kBundleVersion,
             "; upgrade ma-transformer");

  bundle.tensors = parse_tensors(header, reader.bytes.substr(header_bytes));
  const auto stored = Reader{bundle.take("crc32", "I64", sizeof(int64_t), {1})}.read<int64_t>();
  bundle.tensors.erase("crc32");
  uint32_t crc = crc32(text);
  for (const auto& [name, tensor] : bundle.tensors) crc = crc32(tensor.bytes, crc);
  MA_REQUIRE(crc == stored, "it is damaged: its checksum does not match");
  return bundle;
}

std::shared_ptr<const Model> load_model(const std::string& path, Precision precision) try {
  return std::make_shared<const Model>(parse_bundle(read_file(path)), precision);
} catch (const std::invalid_argument& error) {
  throw std::invalid_argument(join("cannot load ", path, ": ", error.what()));
}

}  // namespace ma_core::stream
