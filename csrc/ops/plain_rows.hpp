// Parses separated values as a vendor's program writes them, and gives up on anything else.
//
// A general parser first finds the cells and then converts them. Here each byte is looked at once, and values
// go straight to their columns. Whatever is accepted has the value that Arrow's parser gives it, and the
// readers hand Arrow every block that is not.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ma_core {

enum class CellKind : char {
  kSkipped = '-',
  kNumber = 'n',   // -12.50, or nothing for NaN, as a double. Only where one division rounds it correctly
  kInteger = 'i',  // a whole number with no leading zero, as an int64
  kTime = 't',  // 2024-01-31T14:30:00.5Z, from 1970 to 2199, as int64 nanoseconds; or with a space and +00:00
  kWord = 'w',  // ASCII, as the int64 position of the cell in `words`
  kText = 's',  // ASCII, appended to `text`, as the int64 offset of its end there
};

struct PlainColumn {
  CellKind kind;
  void* values;  // room for eight bytes a row; unused if skipped
  bool has_blanks = false;
  bool has_odd_numbers = false;              // some cell was no such number, and its value is not to be used
  std::vector<std::string_view> words = {};  // they point into the block
  std::string text = {};
};

// Fills the columns from `block`, which must be `rows` lines that each end with a line feed and have one cell
// for each column. Returns false, with the columns in any state, if it is not that or holds a quotation mark.
bool parse_plain_rows(std::string_view block, int64_t rows, char separator,
                      std::vector<PlainColumn>& columns);

}  // namespace ma_core
