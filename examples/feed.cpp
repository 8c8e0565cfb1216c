// Runs a saved model on Databento's raw messages, with neither Python nor torch.
//
//   zstdcat orders.mbo.dbn.zst | ma_feed MODEL.safetensors > forecasts.csv
//
// The input is DBN of any schema of ticks, as a file holds it or a live session sends it. Symbols that only
// the metadata names go by their instrument's number. The counts, the health and the latency go to stderr.
#include <algorithm>
#include <chrono>
#include <cstring>
#include <iostream>
#include <stdexcept>

#include "ma_stream.hpp"

namespace {

using ma_core::stream::Feed;
using ma_core::stream::Forecast;

void skip_metadata() {
  char start[8];
  if (!std::cin.read(start, sizeof start) || std::memcmp(start, "DBN", 3))
    throw std::invalid_argument("the input is not DBN; unpack a .zst file with zstdcat");
  uint32_t bytes;
  std::memcpy(&bytes, start + 4, sizeof bytes);
  if (std::cin.ignore(bytes).gcount() != bytes) throw std::invalid_argument("the metadata is cut short");
}

// Prints the forecasts, and returns the microseconds from each record that completed an event to its
// forecast.
std::vector<double> run(Feed& feed, size_t& number) {
  std::cout << "time,symbol";
  for (const std::string& name : feed.outputs()) std::cout << ',' << name;
  std::cout << '\n';

  std::vector<double> latencies;
  char record[4 * 256];  // the first byte is its length in words
  for (number = 1; std::cin.get(record[0]); ++number) {
    const size_t bytes = 4 * static_cast<unsigned char>(record[0]);
    if (!bytes || !std::cin.read(record + 1, bytes - 1)) throw std::invalid_argument("it is cut short");

    const auto start = std::chrono::steady_clock::now();
    const Forecast* forecast = feed.push(record, bytes);
    if (!forecast) continue;
    latencies.push_back(
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());

    std::cout << forecast->time_ns << ',' << feed.symbols()[forecast->symbol];
    for (const double value : forecast->values) std::cout << ',' << value;
    std::cout << '\n';
  }
  return latencies;
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 2) {
    std::cerr << "usage: ma_feed MODEL.safetensors < RECORDS.dbn\n";
    return 2;
  }
  size_t number = 0;
  try {
    Feed feed(ma_core::stream::load_model(arguments[1]));
    std::ios::sync_with_stdio(false);
    std::cout.precision(9);
    skip_metadata();
    std::vector<double> took = run(feed, number);
    for (const auto& [name, times] : feed.counts()) {
      if (times) std::cerr << name << ": " << times << '\n';
    }
    for (const auto& [symbol, input, problem, detail] : feed.health())
      std::cerr << symbol << ": " << input << " is " << problem << " (" << detail << ")\n";
    if (took.empty()) return 0;
    std::sort(took.begin(), took.end());
    std::cerr << "microseconds: p50 " << took[took.size() / 2] << ", p99 " << took[took.size() * 99 / 100]
              << ", p99.9 " << took[took.size() * 999 / 1000] << '\n';
  } catch (const std::exception& error) {
    std::cerr << "error: ";
    if (number) std::cerr << "record " << number << ": ";
    std::cerr << error.what() << '\n';
    return 1;
  }
}
