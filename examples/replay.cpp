// Replays a file of ticks through a saved model, with neither Python nor torch.
//
//   ma_replay MODEL.safetensors TICKS.csv > forecasts.csv
//
// The file has a header, and the columns `time` (in nanoseconds), `session`, and those that the model reads.
// An empty cell is NaN, and no cell is quoted. The latency of `push` goes to stderr.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <fstream>
#include <iostream>
#include <sstream>
#include <stdexcept>

#include "ma_stream.hpp"

namespace {

using ma_core::stream::Stream;

std::vector<std::string> cells_of(std::string line) {
  if (!line.empty() && line.back() == '\r') line.pop_back();
  std::vector<std::string> cells;
  std::istringstream text(line + ',');
  for (std::string cell; std::getline(text, cell, ',');) cells.push_back(cell);
  return cells;
}

template <class Number>
Number parse(const std::string& cell) {
  Number number;
  std::istringstream text(cell);
  if (!(text >> number) || !text.eof()) throw std::invalid_argument("cannot read the number '" + cell + "'");
  return number;
}

// Prints the forecasts, and returns the microseconds of each push. `line_number` follows the reading.
std::vector<double> replay(Stream& stream, std::istream& file, size_t& line_number) {
  std::string line, session;
  std::getline(file, line);
  const std::vector<std::string> header = cells_of(line);
  const auto place_of = [&](const std::string& name) {
    const size_t place = std::find(header.begin(), header.end(), name) - header.begin();
    if (place == header.size()) throw std::invalid_argument("there is no column " + name);
    return place;
  };
  const size_t time_place = place_of("time"), session_place = place_of("session");
  std::vector<size_t> places;
  for (const std::string& name : stream.columns()) places.push_back(place_of(name));

  std::cout << "time";
  for (const std::string& name : stream.outputs()) std::cout << ',' << name;
  std::cout << '\n';

  std::vector<double> values, latencies;
  for (++line_number; std::getline(file, line); ++line_number) {
    const std::vector<std::string> cells = cells_of(line);
    if (cells.size() == 1 && cells[0].empty()) continue;
    if (cells.size() != header.size()) throw std::invalid_argument("its cells do not match the header");
    const auto time = parse<int64_t>(cells[time_place]);
    values.clear();
    for (const size_t place : places)
      values.push_back(cells[place].empty() ? NAN : parse<double>(cells[place]));
    if (cells[session_place] != session) stream.reset();
    session = cells[session_place];

    const auto start = std::chrono::steady_clock::now();
    const std::vector<double>& forecast = stream.push(time, values.data(), values.size());
    latencies.push_back(
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());

    std::cout << time;
    for (const double value : forecast) std::cout << ',' << value;
    std::cout << '\n';
  }
  if (latencies.empty()) throw std::invalid_argument("there are no ticks");
  return latencies;
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 3) {
    std::cerr << "usage: ma_replay MODEL.safetensors TICKS.csv\n";
    return 2;
  }
  size_t line_number = 0;
  try {
    Stream stream(ma_core::stream::load_model(arguments[1]));
    std::ifstream file(arguments[2]);
    if (!file) throw std::invalid_argument(std::string("cannot open ") + arguments[2]);
    std::cout.precision(9);
    line_number = 1;
    std::vector<double> took = replay(stream, file, line_number);
    std::sort(took.begin(), took.end());
    std::cerr << took.size() << " ticks; microseconds: p50 " << took[took.size() / 2] << ", p99 "
              << took[took.size() * 99 / 100] << ", p99.9 " << took[took.size() * 999 / 1000] << '\n';
  } catch (const std::exception& error) {
    std::cerr << "error: ";
    if (line_number) std::cerr << arguments[2] << ", line " << line_number << ": ";
    std::cerr << error.what() << '\n';
    return 1;
  }
}
