// A trained model, run one tick at a time. It needs neither Python nor torch: link the CMake target
// `ma_stream`.
//
//   ma_core::stream::Stream stream(ma_core::stream::load_model("amzn.safetensors"));
//   const std::vector<double>& forecast = stream.push(time_ns, values.data(), values.size());
//
// Bad input throws std::invalid_argument, and a full cache std::length_error. Either leaves the stream as it
// was.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace ma_core::stream {

// How the layers' weight matrices are stored. Arithmetic is always in float32.
enum class Precision { Float32, Float16 };

// Immutable: any number of streams, on any threads, share one.
class Model;

// Reads a file that `model.save` wrote, and packs its weights for this processor.
std::shared_ptr<const Model> load_model(const std::string& path, Precision precision = Precision::Float32);

constexpr int64_t kDefaultMaxCache = int64_t{1} << 20;

// One symbol's state. Use a stream from one thread at a time.
class Stream {
 public:
  // The cache of keys and values may grow to hold `max_cache` ticks.
  explicit Stream(std::shared_ptr<const Model> model, int64_t max_cache = kDefaultMaxCache);
  Stream(Stream&&) noexcept;
  Stream& operator=(Stream&&) noexcept;
  ~Stream();

  const std::vector<std::string>& columns() const;  // of a tick's values, in order
  const std::vector<std::string>& outputs() const;  // of a forecast, in order

  // The forecast after this tick, valid until the next call. An empty level has price NaN and size 0; while
  // a side of the book is empty, the forecast is NaN. Unless the cache must grow, or the pattern draws random
  // blocks, this makes no allocation, takes no lock and makes no system call.
  const std::vector<double>& push(int64_t time_ns, const double* values, size_t count);

  // Optional work between ticks: finds the next tick's keys, and reads them and the weights into the
  // processor's cache. It changes no forecast.
  void prepare();

  // Starts a new session.
  void reset();

  // Whether the session is as long as all the layers reach: windows in full, oscillators until 1% is left.
  bool warm() const;
  int64_t ticks() const;  // in this session
  size_t state_bytes() const;

  // The whole state. A stream of the same model that restores it carries on exactly.
  std::string snapshot() const;
  void restore(std::string_view snapshot);

 private:
  struct State;
  std::shared_ptr<const Model> model_;
  int64_t max_cache_;
  std::unique_ptr<State> state_;
};

}  // namespace ma_core::stream
