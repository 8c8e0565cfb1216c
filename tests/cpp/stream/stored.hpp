// The stored model, its ticks, and what `predict` forecast for them.
#pragma once

#include <atomic>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <map>
#include <sstream>

#include "ma_stream.hpp"
#include "stream/file/load.hpp"
#include "stream/model.hpp"

namespace ma_core::stream::test {

inline const std::string kModelPath = MA_TESTS_FOLDER "/python/model/version_1.safetensors";
inline const std::string kTicksPath = MA_TESTS_FOLDER "/python/stream/version_1.csv";
inline const std::string kSnapshotPath = MA_TESTS_FOLDER "/python/stream/version_1.snapshot";

inline std::atomic<int64_t> allocations = 0;  // not counted under the sanitizer

inline std::string output_of(const std::string& command) {
  FILE* pipe = popen(command.c_str(), "r");
  std::string printed;
  for (int letter; (letter = std::fgetc(pipe)) != EOF;) printed += static_cast<char>(letter);
  if (pclose(pipe)) throw std::runtime_error(command + " failed");
  return printed;
}

inline std::string contents(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

struct Table {
  std::vector<std::map<std::string, std::string>> rows;

  explicit Table(const std::string& csv) {
    std::istringstream lines(csv);
    std::string header, name;
    std::getline(lines, header);
    for (std::string line; std::getline(lines, line);) {
      std::istringstream names(header), cells(line);
      rows.emplace_back();
      while (std::getline(names, name, ',')) std::getline(cells, rows.back()[name], ',');
    }
  }
  int64_t time(size_t row) const { return std::stoll(rows[row].at("time")); }
  std::vector<double> numbers(size_t row, const std::vector<std::string>& names) const {
    std::vector<double> values;
    for (const std::string& name : names)
      values.push_back(rows[row].at(name).empty() ? NAN : std::stod(rows[row].at(name)));
    return values;
  }
};

inline const Table& ticks() {
  static const Table table(contents(kTicksPath));
  return table;
}

inline const Bundle& stored_bundle() {
  static const Bundle bundle = parse_bundle(contents(kModelPath));
  return bundle;
}

inline Setting& child(Setting& record, std::string_view key) { return const_cast<Setting&>(record[key]); }

// The stored model with another pattern.
inline Bundle with_pattern(const std::string& kind, const std::map<std::string, int64_t>& fields) {
  Bundle bundle = stored_bundle();
  Setting& outer = child(child(bundle.description, "config"), "pattern");
  outer.children.clear();
  outer.add("kind").value = std::string("PastOnly");
  Setting& pattern = outer.add("pattern");
  pattern.add("kind").value = kind;
  for (const auto& [name, value] : fields) pattern.add(name).value = value;
  return bundle;
}

// A model with hyper-connections whose weights are all zero.
inline Bundle with_hyper_connections(Bundle bundle = stored_bundle()) {
  Setting& config = child(bundle.description, "config");
  const int64_t width = config["width"].integer(1), layers = config["layers"].integer(1);
  config.add("residual").value = std::string("mhc");
  for (int64_t branch = 0; branch < 2 * layers; ++branch) {
    const std::string name = join("blocks.", branch / 2, ".connections.", branch % 2);
    bundle.tensors[name + ".phi"] = {"F32", {24, 4 * width}, std::string(24 * 4 * width * sizeof(float), 0)};
    bundle.tensors[name + ".alpha"] = {"F32", {3}, std::string(3 * sizeof(float), 0)};
    bundle.tensors[name + ".bias"] = {"F32", {24}, std::string(24 * sizeof(float), 0)};
  }
  return bundle;
}

}  // namespace ma_core::stream::test
