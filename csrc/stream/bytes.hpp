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
  void write_text(std::string_view text) {
    write<uint64_t>(text.size());
    bytes += text;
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
  // A count of items that follow, of at least `item_bytes` each.
  size_t read_count(size_t item_bytes) {
    const auto count = read<uint64_t>();
    MA_REQUIRE(count <= bytes.size() / item_bytes, "it ends too soon");
    return count;
  }
  std::string_view read_text() {
    const size_t size = read_count(1);
    const std::string_view text = bytes.substr(0, size);
    bytes.remove_prefix(size);
    return text;
  }
};

// A snapshot is: its magic, its version and the model's fingerprint (32 bits each), the state, and the CRC-32
// of all of that.
struct SnapshotFormat {
  std::string_view magic;
  const char* of;
  uint32_t version;

  template <class Save>
  std::string write(uint32_t fingerprint, Save save) const {
    Writer writer{std::string(magic)};
    writer.write(version), writer.write(fingerprint);
    save(writer);
    writer.write(crc32(writer.bytes));
    return std::move(writer.bytes);
  }

  // Calls load(reader, the snapshot's version), which must read the whole state.
  template <class Load>
  void read(std::string_view snapshot, uint32_t fingerprint, Load load) const try {
    MA_REQUIRE(snapshot.substr(0, magic.size()) == magic, "it is not a snapshot of a ", of);
    Reader reader{snapshot.substr(magic.size())};
    const auto found = reader.read<uint32_t>(), made_by = reader.read<uint32_t>();
    MA_REQUIRE(1 <= found && found <= version, "it has version ", found,
               " of the format, and this release reads up to ", version, "; upgrade ma-transformer");
    const size_t body = snapshot.size() - sizeof(uint32_t);
    MA_REQUIRE(reader.bytes.size() >= sizeof(uint32_t) &&
                   Reader{snapshot.substr(body)}.read<uint32_t>() == crc32(snapshot.substr(0, body)),
               "it is damaged: its checksum does not match");
    reader.bytes.remove_suffix(sizeof(uint32_t));
    MA_REQUIRE(made_by == fingerprint, "it comes from another model");
    load(reader, found);
    MA_REQUIRE(reader.bytes.empty(), "it is longer than its state");
  } catch (const std::invalid_argument& error) {
    const std::string_view cause = error.what(), start = "cannot restore the snapshot: ";
    if (cause.substr(0, start.size()) == start) throw;  // from a snapshot inside this one
    throw std::invalid_argument(join(start, cause));
  }
};

}  // namespace ma_core::stream
