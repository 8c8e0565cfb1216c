// Argument checks. A failed one throws std::invalid_argument, which reaches Python as ValueError.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>

namespace ma_core {

template <class... Parts>
std::string join(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

// Text from a user's file, shortened and made fit for a message.
inline std::string printable(std::string_view text) {
  std::string shown(text.substr(0, 80));
  for (char& c : shown) c = c < ' ' || c > '~' ? '?' : c;
  return shown;
}

}  // namespace ma_core

// A macro, so that a check that holds does not pay for building its message.
#define MA_REQUIRE(condition, ...)                                               \
  do {                                                                           \
    if (!(condition)) throw std::invalid_argument(::ma_core::join(__VA_ARGS__)); \
  } while (false)
