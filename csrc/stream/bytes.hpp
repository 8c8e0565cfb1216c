// Plain numbers to and from bytes, and their checksum.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "core/error.hpp"

namespace ma_core::stream {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "bundles and snapshots are little-endian");

// The CRC-32 of zlib. Passing the checksum of what came before continues it.
inline uint32_t crc32(std::string_view bytes, uint32_t crc = 0) {
  static constexpr auto kTable = [] {
    std::array<uint32_t, 256> table{};
    for (uint32_t byte = 0; byte < 256; ++byte) {
      table[byte] = byte;
      for (int bit = 0; bit < 8; ++bit) table[byte] = table[byte] >> 1 ^ (table[byte] & 1 ? 0xedb88320 : 0);
    }
    return table;
  }();
  crc = ~crc;
  for (const unsigned char byte : bytes) crc = kTable[(crc ^ byte) & 0xff] ^ crc >> 8;
  return ~crc;
}

struct Writer {
  std::string bytes;

  template <class T>
  void write(const T* values, size_t count) {
    if (count) bytes.append(reinterpret_cast<const char*>(values), count * sizeof(T));
  }
  template <class T>
  void write(T value) {
    write(&value, 1);
  }
};

struct Reader {
  std::string_view bytes;  // those not yet read

  template <class T>
  void read(T* values, size_t count) {
    MA_REQUIRE(count <= bytes.size() / sizeof(T), "it ends too soon");
    if (count) std::memcpy(values, bytes.data(), count * sizeof(T));
    bytes.remove_prefix(count * sizeof(T));
  }
  template <class T>
  T read() {
    T value;
    read(&value, 1);
    return value;
  }
};

}  // namespace ma_core::stream
