#include "ops/plain_rows.hpp"

#include <algorithm>
#include <cstring>
#include <limits>
#include <unordered_map>

#include "core/error.hpp"

namespace ma_core {
namespace {

// No scan passes a line feed, and the block ends with one, so only looks ahead need to mind its end.
// Each parser returns the end of its cell, or null.

constexpr int kMostDigits = 19;  // that always fit in 64 bits
constexpr double kTens[kMostDigits + 1] = {1,    1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,
                                           1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19};

// Where bytes are in that order, eight are examined at once, which spares a guess at each number's length.
constexpr bool kLittleEndian = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__;
constexpr uint64_t kEachByte = 0x0101010101010101;
constexpr uint64_t kShifts[9] = {1, 10, 100, 1'000, 10'000, 100'000, 1'000'000, 10'000'000, 100'000'000};

uint64_t eight_bytes(const char* at) {
  uint64_t bytes;
  std::memcpy(&bytes, at, sizeof bytes);
  return bytes;
}

// The number that eight digits spell: neighbours merge into pairs, fours, and the whole.
uint64_t eight_digits(uint64_t digits) {
  digits = (digits * 10 + (digits >> 8)) & 0x00ff00ff00ff00ff;
  digits = (digits * 100 + (digits >> 16)) & 0x0000ffff0000ffff;
  return (digits * 10'000 + (digits >> 32)) & 0xffffffff;
}

[[gnu::always_inline]] inline const char* append_digits(const char* at, const char* end, uint64_t& value) {
  if (kLittleEndian && end - at > 8) {
    const uint64_t digits = eight_bytes(at) ^ ('0' * kEachByte);
    if (const uint64_t others = ((digits + 0x76 * kEachByte) | digits) & (0x80 * kEachByte)) {
      const int count = __builtin_ctzll(others) / 8;
      value = value * kShifts[count] + eight_digits(digits << 8 << (56 - 8 * count));
      return at + count;
    }
    value = value * kShifts[8] + eight_digits(digits);
    at += 8;
  }
  for (unsigned digit; (digit = static_cast<unsigned char>(*at) - '0') < 10; ++at) value = value * 10 + digit;
  return at;
}

const char* parse_number(const char* cell, const char* end, double& out, bool& has_blanks) {
  uint64_t digits = 0;
  const char *first = cell, *at = append_digits(first, end, digits);
  const bool negative = at == first && *cell == '-';
  if (negative) at = append_digits(++first, end, digits);
  if (at == first) {
    out = std::numeric_limits<double>::quiet_NaN();
    has_blanks = true;
    return cell;
  }
  if (*at != '.') {
    if (at - first > kMostDigits) return nullptr;
    out = static_cast<double>(digits);
  } else {
    const char* const fraction = at + 1;
    at = append_digits(fraction, end, digits);
    if (at - first - 1 > kMostDigits) return nullptr;
    // Both operands are exact, so the quotient is the nearest double.
    int64_t decimals = at - fraction;
    for (; digits >> 53; digits /= 10, --decimals) {
      if (decimals == 0 || digits % 10) return nullptr;
    }
    out = static_cast<double>(static_cast<int64_t>(digits)) / kTens[decimals];
  }
  if (negative) out = -out;
  return at;
}

const char* parse_integer(const char* cell, const char* end, int64_t& out) {
  uint64_t digits = 0;
  const char *const first = cell + (*cell == '-'), *const at = append_digits(first, end, digits);
  if (at == first || at - first > kMostDigits || digits >> 63 || (*first == '0' && at - cell > 1))
    return nullptr;
  out = first == cell ? static_cast<int64_t>(digits) : -static_cast<int64_t>(digits);
  return at;
}

// Neighbouring rows mostly share their second, so the last one that was parsed is kept.
class Times {
 public:
  const char* parse(const char* cell, const char* end, int64_t& out) {
    if (end - cell <= kLength) return nullptr;
    if ((!known_ || std::memcmp(cell, known_, kLength) != 0) && !learn(cell)) return nullptr;
    const char* at = cell + kLength;
    out = seconds_ * 1'000'000'000;
    if (*at == '.') {
      uint64_t digits = 0;
      const char* const fraction = at + 1;
      at = append_digits(fraction, end, digits);
      if (at == fraction || at - fraction > 9) return nullptr;
      out += static_cast<int64_t>(digits) * static_cast<int64_t>(kTens[9 - (at - fraction)]);
    }
    if (*at == 'Z') return at + 1;
    return end - at > 6 && std::memcmp(at, "+00:00", 6) == 0 ? at + 6 : nullptr;
  }

 private:
  static constexpr int kLength = 19;

  bool learn(const char* cell) {
    constexpr char kShape[] = "0000-00-00T00:00:00";
    int parts[6] = {}, *part = parts;
    for (int n = 0; n < kLength; ++n) {
      if (kShape[n] == '0' && cell[n] >= '0' && cell[n] <= '9') {
        *part = *part * 10 + cell[n] - '0';
      } else if (kShape[n] != '0' && (cell[n] == kShape[n] || (kShape[n] == 'T' && cell[n] == ' '))) {
        ++part;
      } else {
        return false;
      }
    }
    const auto [year, month, day, hour, minute, second] = parts;
    if (year < 1970 || year > 2199 || month < 1 || month > 12 || hour > 23 || minute > 59 || second > 59)
      return false;
    const int64_t days = days_before(year, month) + day - 1;
    if (day < 1 || days >= days_before(year, month + 1)) return false;
    seconds_ = ((days * 24 + hour) * 60 + minute) * 60 + second;
    known_ = cell;
    return true;
  }

  // From 1970 to the first of a month. Counting years from March puts the leap day last.
  static int64_t days_before(int year, int month) {
    if (month < 3) year -= 1, month += 12;
    return year * 365 + year / 4 - year / 100 + year / 400 + (153 * (month - 3) + 2) / 5 - 719'468;
  }

  const char* known_ = nullptr;
  int64_t seconds_ = 0;
};

// A word is mostly the last one that began with the same letter, which spares the hash.
class Words {
 public:
  int64_t code(std::string_view word, std::vector<std::string_view>& words) {
    int32_t& guess = recent_[word.empty() ? 0 : word[0] & 31];
    if (!words.empty() && words[guess].size() == word.size() &&
        (word.size() == 1 ? words[guess][0] == word[0] : words[guess] == word))
      return guess;
    const auto [entry, is_new] = codes_.try_emplace(word, static_cast<int32_t>(words.size()));
    if (is_new) words.push_back(word);
    return guess = entry->second;
  }

 private:
  int32_t recent_[32] = {};
  std::unordered_map<std::string_view, int32_t> codes_;
};

const char* end_of_cell(const char* at, char separator) {
  while (*at != separator && *at != '\n') ++at;
  return at;
}

bool is_ascii(std::string_view text) {
  return std::none_of(text.begin(), text.end(), [](char letter) { return letter & 0x80; });
}

}  // namespace

bool parse_plain_rows(std::string_view block, int64_t rows, char separator,
                      std::vector<PlainColumn>& columns) {
  MA_REQUIRE(std::string_view(",;|\t").find(separator) != std::string_view::npos,
             "the separator must be a comma, a semicolon, a bar or a tab");
  if (columns.empty() || block.empty() || block.back() != '\n' || block.find('"') != block.npos) return false;
  const char *at = block.data(), *const end = at + block.size();
  const size_t width = columns.size();
  std::vector<Times> times(width);
  std::vector<Words> words(width);
  for (int64_t row = 0; row < rows; ++row) {
    if (at == end) return false;
    for (size_t n = 0; n < width; ++n) {
      PlainColumn& column = columns[n];
      const char* const cell = at;
      const char ending = n + 1 < width ? separator : '\n';
      const auto integers = static_cast<int64_t*>(column.values);
      if (column.kind == CellKind::kNumber) {
        at = parse_number(cell, end, static_cast<double*>(column.values)[row], column.has_blanks);
        if (at && *at == ending) {
          ++at;
          continue;
        }
        column.has_odd_numbers = true;
        at = end_of_cell(cell, separator);
      } else if (column.kind == CellKind::kInteger) {
        at = parse_integer(cell, end, integers[row]);
      } else if (column.kind == CellKind::kTime) {
        at = times[n].parse(cell, end, integers[row]);
      } else {
        at = end_of_cell(cell, separator);
        if (column.kind == CellKind::kWord) {
          integers[row] = words[n].code(std::string_view(cell, at - cell), column.words);
        } else if (column.kind == CellKind::kText) {
          integers[row] = static_cast<int64_t>(column.text.append(cell, at - cell).size());
        }
      }
      if (!at || *at++ != ending) return false;
    }
  }
  return at == end && std::all_of(columns.begin(), columns.end(), [](const PlainColumn& column) {
           return is_ascii(column.text) && std::all_of(column.words.begin(), column.words.end(), is_ascii);
         });
}

}  // namespace ma_core
