// A snapshot is: "MASTREAM", the version and the model's fingerprint (32 bits each), the features' state,
// what the layers carry, the history, and the CRC-32 of all of that.
#include <algorithm>

#include "ma_stream.hpp"
#include "stream/model.hpp"

namespace ma_core::stream {
namespace {

constexpr std::string_view kMagic = "MASTREAM";
constexpr uint32_t kSnapshotVersion = 1;
constexpr int64_t kLargestCache = int64_t{1} << 24;  // lags up to it are exact in float32

}  // namespace

struct Stream::State {
  State(const Model& model, int64_t max_cache)
      : history(model.plan.history, max_cache),
        scratch(model.plan.scratch_floats),
        carried(model.plan.carried_floats),
        forecast(model.outputs.names().size()) {
    model.features.reset(features);
  }

  FeatureState features;
  History history;
  Buffer<float> scratch, carried;
  std::vector<double> forecast;
};

Stream::Stream(std::shared_ptr<const Model> model, int64_t max_cache)
    : model_(std::move(model)), max_cache_(max_cache) {
  MA_REQUIRE(model_, "a stream needs a model");
  MA_REQUIRE(1 <= max_cache && max_cache <= kLargestCache, "max_cache must be between 1 and ", kLargestCache,
             "; got ", max_cache);
  state_ = std::make_unique<State>(*model_, max_cache);
}

Stream::Stream(Stream&&) noexcept = default;
Stream& Stream::operator=(Stream&&) noexcept = default;
Stream::~Stream() = default;

const std::vector<std::string>& Stream::columns() const { return model_->features.columns(); }
const std::vector<std::string>& Stream::outputs() const { return model_->outputs.names(); }
int64_t Stream::ticks() const { return state_->history.ticks(); }

const std::vector<double>& Stream::push(int64_t time_ns, const double* values, size_t count) {
  const Model& model = *model_;
  State& state = *state_;
  MA_REQUIRE(time_ns != INT64_MIN, "time is missing");  // NumPy's NaT
  model.features.check(values, count);
  const bool first = !state.history.ticks();
  const double wait =
      first ? 0 : static_cast<double>(uint64_t(time_ns) - uint64_t(state.history.last_time()));
  state.history.advance(time_ns);  // the last step that can fail, and the first that changes anything

  const Step step{model.kernels, state.history, state.scratch.data(), state.carried.data()};
  const double unit =
      model.features.advance(state.features, values, first, wait, model.network->inputs(step));
  model.outputs.decode(model.network->apply(step), unit, state.forecast.data());
  return state.forecast;
}

void Stream::prepare() {
  model_->weights.touch();
  state_->history.prepare();
}

void Stream::reset() {
  model_->features.reset(state_->features);
  state_->history.reset();
  std::fill(state_->carried.begin(), state_->carried.end(), 0.f);
}

bool Stream::warm() const {
  const Pattern& pattern = model_->plan.history.pattern;
  const int layers = model_->network->attention_layers();
  return ticks() > model_->plan.settling_ticks + layers * pattern.bounded_reach() &&
         (!pattern.needs_times() || state_->history.elapsed() / layers >= uint64_t(pattern.shapes().span));
}

size_t Stream::state_bytes() const {
  return state_->history.bytes() + (state_->scratch.size() + state_->carried.size()) * sizeof(float) +
         state_->features.bytes();
}

std::string Stream::snapshot() const {
  Writer writer{std::string(kMagic)};
  writer.write(kSnapshotVersion);
  writer.write(model_->fingerprint);
  model_->features.save(state_->features, writer);
  writer.write(state_->carried.data(), state_->carried.size());
  state_->history.save(writer);
  writer.write(crc32(writer.bytes));
  return std::move(writer.bytes);
}

void Stream::restore(std::string_view snapshot) try {
  MA_REQUIRE(snapshot.substr(0, kMagic.size()) == kMagic, "it is not a snapshot of a stream");
  Reader reader{snapshot.substr(kMagic.size())};
  const auto version = reader.read<uint32_t>(), fingerprint = reader.read<uint32_t>();
  MA_REQUIRE(version == kSnapshotVersion, "it has version ", version,
             " of the format, and this release reads ", kSnapshotVersion, "; upgrade ma-transformer");
  const size_t body = snapshot.size() - sizeof(uint32_t);
  MA_REQUIRE(reader.bytes.size() >= sizeof(uint32_t) &&
                 Reader{snapshot.substr(body)}.read<uint32_t>() == crc32(snapshot.substr(0, body)),
             "it is damaged: its checksum does not match");
  reader.bytes.remove_suffix(sizeof(uint32_t));
  MA_REQUIRE(fingerprint == model_->fingerprint, "it comes from another model");

  auto state = std::make_unique<State>(*model_, max_cache_);
  model_->features.load(state->features, reader);
  reader.read(state->carried.data(), state->carried.size());
  state->history.load(reader);
  MA_REQUIRE(reader.bytes.empty(), "it is longer than its state");
  state_ = std::move(state);
} catch (const std::invalid_argument& error) {
  throw std::invalid_argument(join("cannot restore the snapshot: ", error.what()));
}

}  // namespace ma_core::stream
