#include "ops/plain_rows.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <string>
#include <vector>

namespace ma_core {
namespace {

// The block and each column have an allocation of their exact size, so that a sanitizer sees any step
// outside.
struct Parsed {
  Parsed(const std::string& text, const std::string& kinds, int64_t rows)
      : block(text.begin(), text.end()),
        numbers(kinds.size(), std::vector<double>(rows)),
        integers(kinds.size(), std::vector<int64_t>(rows)) {
    for (size_t n = 0; n < kinds.size(); ++n) {
      void* values = kinds[n] == 'n' ? static_cast<void*>(numbers[n].data()) : integers[n].data();
      columns.push_back({static_cast<CellKind>(kinds[n]), values});
    }
    is_plain = parse_plain_rows({block.data(), block.size()}, rows, ',', columns);
  }

  std::vector<char> block;
  std::vector<std::vector<double>> numbers;
  std::vector<std::vector<int64_t>> integers;
  std::vector<PlainColumn> columns;
  bool is_plain;
};

const std::string kRows =
    "1970-01-02T00:00:01.5Z,-50.01,x,12345678901,ACME,a b\n1970-01-02T00:00:01+00:00,,y,0,B,c\n";

TEST(PlainRows, EachKindOfCell) {
  const Parsed parsed(kRows, "tn-iws", 2);
  ASSERT_TRUE(parsed.is_plain);
  EXPECT_EQ(parsed.integers[0], (std::vector<int64_t>{86'401'500'000'000, 86'401'000'000'000}));
  EXPECT_EQ(parsed.numbers[1][0], -50.01);
  EXPECT_TRUE(std::isnan(parsed.numbers[1][1]) && parsed.columns[1].has_blanks);
  EXPECT_EQ(parsed.integers[3], (std::vector<int64_t>{12345678901, 0}));
  EXPECT_EQ(parsed.columns[4].words[parsed.integers[4][1]], "B");
  EXPECT_EQ(parsed.columns[5].text.substr(parsed.integers[5][0]), "c");
  for (const int64_t rows : {0, 1, 3}) EXPECT_FALSE(Parsed(kRows, "tn-iws", rows).is_plain);
}

TEST(PlainRows, DamageIsRefusedOrKeepsTheShape) {
  std::mt19937 random(0);
  const std::string junk("0123456789,\n.-:TZ+\"\xff \0", 22);
  int accepted = 0;
  for (int round = 0; round < 20'000; ++round) {
    std::string text = kRows, kinds = "tn-iws";
    if (random() % 2) std::shuffle(kinds.begin(), kinds.end(), random);
    text.replace(random() % text.size(), random() % 3 ? 1 : random() % 90, random() % 12,
                 junk[random() % junk.size()]);
    text += '\n';
    if (random() % 4) text.erase(text.find_last_not_of('\n') + 2);
    const int64_t rows = std::count(text.begin(), text.end(), '\n');
    if (!Parsed(text, kinds, rows).is_plain) continue;
    ++accepted;
    ASSERT_EQ(std::count(text.begin(), text.end(), ','), 5 * rows) << text;
  }
  EXPECT_GT(accepted, 100);
}

}  // namespace
}  // namespace ma_core
