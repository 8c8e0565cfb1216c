// Seeded fuzzing of all that is read from outside. Each input is refused with std::invalid_argument, or gives
// a stream that runs. `make sanitize` runs this under AddressSanitizer; MA_FUZZ_ROUNDS makes it longer.
#include <gtest/gtest.h>

#include <cstdlib>
#include <random>

#include "stored.hpp"

namespace ma_core::stream::test {
namespace {

constexpr int64_t kNumbers[] = {0,    1,         2,         3,        5,    15, 16,  17,        64,
                                1000, INT32_MAX, 1LL << 32, kFar - 1, kFar, -1, -64, INT64_MAX, INT64_MIN};

class Fuzz : public testing::Test {
 protected:
  size_t below(size_t count) { return random_() % count; }
  int64_t number() { return kNumbers[below(std::size(kNumbers))]; }

  void run(Stream& stream, int64_t time = 0) {
    const std::vector<double> values(stream.columns().size(), 1.0);
    try {
      for (int tick = 0; tick < 40; ++tick) {
        stream.prepare();
        stream.push(time + tick / 3, values.data(), values.size());
      }
    } catch (const std::length_error&) {
    }
    stream.warm();
  }

  void run(Bundle bundle) {
    Stream stream(
        std::make_shared<Model>(std::move(bundle), below(2) ? Precision::Float16 : Precision::Float32),
        1 + below(80));
    run(stream);
    EXPECT_NO_THROW(stream.restore(stream.snapshot()));
  }

  // Both outcomes must occur, or the mutations reach too little.
  template <class Round>
  void fuzz(Round round) {
    const char* asked = std::getenv("MA_FUZZ_ROUNDS");
    const int rounds = asked ? std::atoi(asked) : 400;
    int refused = 0;
    for (int n = 0; n < rounds; ++n) {
      try {
        round();
      } catch (const std::invalid_argument&) {
        ++refused;
      }
    }
    EXPECT_GT(refused, 0);
    EXPECT_LT(refused, rounds);
  }

  std::mt19937_64 random_{0};
};

TEST_F(Fuzz, TheBytesOfAFile) {
  const std::string whole = contents(kModelPath);
  const size_t header = Reader{whole}.read<uint64_t>(), entries = whole.find("\"dtype\"");
  fuzz([&] {
    std::string text = whole.substr(8, header), data = whole.substr(8 + header);
    const size_t at = below(2) ? below(header) : entries + below(header - entries);
    const size_t digits = std::min(text.find_first_of("0123456789", at), header - 1);
    switch (below(7)) {
      case 0:
        text[at] = static_cast<char>(random_());
        break;
      case 1:
        text.erase(at, below(40));
        break;
      case 2:
        text.insert(at, text.substr(below(header), below(40)));
        break;
      case 3:
        text.replace(digits, text.find_first_not_of("0123456789", digits) - digits, std::to_string(number()));
        break;
      case 4:
        data.resize(below(data.size() + 50));
        break;
      case 5:
        text.insert(text.find(',', entries), " ");
        break;
    }
    Writer file;
    file.write<int64_t>(below(20) ? text.size() : number());
    file.bytes += text + data;
    if (!below(20)) file.bytes.resize(below(2) ? below(10) : below(header));
    const std::vector<char> exact(file.bytes.begin(), file.bytes.end());  // with nothing readable after it
    run(parse_bundle({exact.data(), exact.size()}));
  });
}

// Past the checksum, as if the file had been written that way.
TEST_F(Fuzz, TheDescriptionAndTheTensors) {
  fuzz([&] {
    Bundle bundle = stored_bundle();
    Setting* setting = &bundle.description;
    do setting = &setting->children[below(setting->children.size())];
    while (!setting->children.empty() && below(8));
    StoredTensor& tensor = std::next(bundle.tensors.begin(), below(bundle.tensors.size()))->second;
    const char* const texts[] = {"",     "recent_", "recent__1", "recent_flow_", "recent_wait_7",
                                 "own:", "classes"};
    switch (below(10)) {
      case 0:
        setting->value = std::string(texts[below(std::size(texts))]);
        break;
      case 1:
        setting->value = below(2) == 1;
        break;
      case 2:
        setting->value = 1e300 * number();
        break;
      case 3:
        setting->children.resize(below(setting->children.size() + 2));
        break;
      case 4:
        tensor.shape[below(tensor.shape.size())] = number();
        break;
      case 5:
        tensor.bytes.resize(below(tensor.bytes.size() + 8));
        break;
      case 6:
        tensor.bytes[below(tensor.bytes.size()) | 3] = 0x7f;
        break;
      default:
        setting->value = number();
    }
    run(std::move(bundle));
  });
}

TEST_F(Fuzz, Patterns) {
  const char* const kinds[] = {"Window",   "Dilated",   "TimeWindow", "BlockSparse", "Global",      "Causal",
                               "Clusters", "Financial", "Longformer", "BigBird",     "RandomBlocks"};
  fuzz([&] {
    std::map<std::string, int64_t> fields;
    for (const char* name : {"before", "after", "stride", "span", "block", "count", "cluster", "clusters",
                             "local", "window", "global_tokens", "random_blocks", "seed"})
      fields[name] = number();
    run(with_pattern(kinds[below(std::size(kinds))], fields));
  });
}

TEST_F(Fuzz, SnapshotsWithASoundChecksum) {
  const Bundle bundles[] = {stored_bundle(), with_pattern("TimeWindow", {{"span", 4}}),
                            with_pattern("Causal", {}),
                            with_pattern("Longformer", {{"window", 4}, {"global_tokens", 3}})};
  for (const Bundle& bundle : bundles) {
    const auto model = std::make_shared<Model>(bundle, Precision::Float32);
    Stream stream(model, 200);
    size_t counters = stream.snapshot().size() - 3 * sizeof(int64_t) - sizeof(uint32_t);  // the history's
    run(stream);
    counters += stream.ticks() * (1 + stream.columns().size()) * sizeof(double);
    const std::string whole = stream.snapshot();
    fuzz([&] {
      Writer state{whole.substr(0, whole.size() - sizeof(uint32_t))};
      const int64_t value = below(2) ? number() : below(60);
      const size_t at = below(2) ? counters + 8 * below(3) : below(state.bytes.size() - 8);
      std::memcpy(&state.bytes[at], &value, sizeof value);
      if (!below(8)) state.bytes.resize(below(state.bytes.size() + 500));
      state.write(crc32(state.bytes));
      stream.restore(state.bytes);
      run(stream, 20);
      stream.health();
      stream.swap(model);
    });
  }
}

std::string refusal(const std::string& file) {
  try {
    parse_bundle(file);
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
  return "";
}

TEST(Loader, SaysWhyItRefuses) {
  const std::string whole = contents(kModelPath);
  const auto replaced = [&](const std::string& from, const std::string& to) {
    return std::string(whole).replace(whole.find(from), from.size(), to);
  };
  const auto with_header = [](const std::string& text) {
    Writer file;
    file.write<uint64_t>(text.size());
    return file.bytes + text;
  };
  const std::pair<std::string, const char*> cases[] = {
      {"", "ends too soon"},
      {whole.substr(0, 100), "cut short"},
      {whole.substr(0, whole.size() - 1), "data_offsets[1] must be"},
      {whole + "x", "longer than its tensors"},
      {whole.substr(0, whole.size() - 1) + char(whole.back() ^ 1), "checksum does not match"},
      {replaced("version\\\": 1", "version\\\": 9"), "version 9 of the model format"},
      {with_header("{}"), "not one of ma-transformer"},
      {with_header("{\"a\":" + std::string(50'000, '[') + std::string(50'000, ']') + "}"),
       "nested too deeply"}};
  for (const auto& [file, cause] : cases)
    EXPECT_NE(refusal(file).find(cause), std::string::npos) << refusal(file);
  for (const std::string& path : {kTicksPath, kModelPath + ".absent", std::string(MA_TESTS_FOLDER)})
    EXPECT_THROW(load_model(path), std::invalid_argument);
}

}  // namespace
}  // namespace ma_core::stream::test
