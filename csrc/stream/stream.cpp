// A snapshot's state is: the session, what the layers carry, and the history. In version 1 the features'
// state alone stands in the session's place. For a model of several symbols, the stream's symbol comes last.
#include <algorithm>

#include "ma_stream.hpp"
#include "stream/model.hpp"
#include "stream/session.hpp"

namespace ma_core::stream {
namespace {

constexpr SnapshotFormat kFormat{"MASTREAM", "stream", 2};
constexpr int64_t kLargestCache = int64_t{1} << 24;  // lags up to it are exact in float32
constexpr int64_t kMostKept = int64_t{1} << 15;      // unless more are asked for

int64_t kept_ticks(const Model& model, const StreamOptions& options) {
  return options.swap_ticks ? options.swap_ticks : std::min(model.reach() + 1, kMostKept);
}

// Where a swap starts the layers: as late as gives the same forecasts, among the positions from `first` on.
int64_t replay_start(const Model& model, int64_t first, int64_t ticks) {
  const Pattern& pattern = model.plan.history.pattern;
  const auto& blocks = pattern.shapes().near_blocks;
  const bool bounded = !pattern.needs_times() && !pattern.global_keys() && pattern.reach() < kFar;
  if (bounded && blocks.empty() && !model.plan.settling_ticks)
    return std::max(first, ticks - model.reach() - 1);
  for (int64_t start = first; start < ticks; ++start) {
    if (std::none_of(blocks.begin(), blocks.end(), [&](const auto& near) { return start % near.size; }))
      return start;
  }
  return first;
}

}  // namespace

struct Stream::State {
  State(const Model& model, Session session, int64_t max_cache)
      : session(std::move(session)),
        history(model.plan.history, max_cache),
        scratch(model.plan.scratch_floats),
        carried(model.plan.carried_floats),
        forecast(model.outputs.names().size()) {}
  State(const Model& model, const StreamOptions& options)
      : State(model, Session(model.features, kept_ticks(model, options)), options.max_cache) {}

  Step step(const Model& model) { return {model.kernels, history, scratch.data(), carried.data()}; }

  Tick advance(const Model& model, int64_t time, const double* values, bool with_network) {
    if (with_network)
      history.advance(time);  // the last step that can fail, and the first that changes anything
    float* const inputs = model.network->inputs(step(model));
    const double unit = model.features.name_symbol(symbol, inputs, session.advance(time, values, inputs));
    return {inputs, with_network ? model.network->apply(step(model)) : nullptr, unit};
  }

  Session session;
  History history;  // after a swap, of fewer ticks than the session's
  Buffer<float> scratch, carried;
  std::vector<double> forecast;
  int symbol = -1;  // among the model's
};

Stream::Stream(std::shared_ptr<const Model> model, int64_t max_cache)
    : Stream(std::move(model), StreamOptions{max_cache}) {}

Stream::Stream(std::shared_ptr<const Model> model, const StreamOptions& options)
    : Stream(std::move(model), options, false) {}

Stream::Stream(std::shared_ptr<const Model> model, const StreamOptions& options, bool in_market)
    : model_(std::move(model)), options_(options) {
  MA_REQUIRE(model_, "a stream needs a model");
  MA_REQUIRE(in_market || !is_together(*model_), "this model was fitted together, so it needs a Market");
  MA_REQUIRE(1 <= options.max_cache && options.max_cache <= kLargestCache, "max_cache must be between 1 and ",
             kLargestCache, "; got ", options.max_cache);
  MA_REQUIRE(0 <= options.swap_ticks && options.swap_ticks <= kDefaultMaxCache,
             "swap_ticks must be between 0 and ", kDefaultMaxCache, "; got ", options.swap_ticks);
  MA_REQUIRE(options.max_gap_ns > 0, "max_gap_ns must be positive; got ", options.max_gap_ns);
  state_ = std::make_unique<State>(*model_, options_);
  set_symbol(options.symbol);
}

Stream::Stream(const Stream& other)
    : model_(other.model_), options_(other.options_), state_(std::make_unique<State>(*other.state_)) {}
Stream::Stream(Stream&&) noexcept = default;
Stream& Stream::operator=(const Stream& other) { return *this = Stream(other); }
Stream& Stream::operator=(Stream&&) noexcept = default;
Stream::~Stream() = default;

const std::vector<std::string>& Stream::columns() const { return model_->features.columns(); }
const std::vector<std::string>& Stream::outputs() const { return model_->outputs.names(); }
const std::string& Stream::symbol() const { return options_.symbol; }
int64_t Stream::ticks() const { return state_->session.ticks(); }
int64_t Stream::last_time() const { return state_->session.last_time(); }

void Stream::set_symbol(std::string_view name) {
  options_.symbol = name;
  state_->symbol = model_->features.find_symbol(options_.symbol);
}

void Stream::check(int64_t time_ns, const double* values, size_t count) const {
  MA_REQUIRE(time_ns != INT64_MIN, "time is missing");  // NumPy's NaT
  model_->features.check(values, count);
  if (const int64_t last = last_time(); ticks()) {
    MA_REQUIRE(time_ns >= last, "time goes backwards, from ", last, " to ", time_ns,
               "; reset the stream to start a new session, or rewind it if the last stamp was ahead");
    MA_REQUIRE(
        options_.max_gap_ns == INT64_MAX || time_between(last, time_ns) <= uint64_t(options_.max_gap_ns),
        "time jumps ahead by ", time_between(last, time_ns) / 1e9,
        " s, which is more than max_gap; if the stamp is right, reset the stream");
  }
}

Stream::Tick Stream::advance(int64_t time_ns, const double* values, bool with_network) {
  return state_->advance(*model_, time_ns, values, with_network);
}

const std::vector<double>& Stream::push(int64_t time_ns, const double* values, size_t count) {
  check(time_ns, values, count);
  const Tick tick = advance(time_ns, values, true);
  model_->outputs.decode(tick.outputs, tick.unit, state_->forecast.data());
  return state_->forecast;
}

void Stream::prepare() {
  model_->weights.touch();
  state_->history.prepare();
}

void Stream::reset() {
  state_->session.reset();
  state_->history.reset();
  std::fill(state_->carried.begin(), state_->carried.end(), 0.f);
}

void Stream::rewind(int64_t time_ns) {
  MA_REQUIRE(time_ns != INT64_MIN, "time is missing");
  if (time_ns >= last_time()) return;
  state_->session.rewind(time_ns);
  state_->history.rewind(time_ns);
}

void Stream::swap(std::shared_ptr<const Model> model) {
  MA_REQUIRE(model, "a stream needs a model");
  MA_REQUIRE(!is_together(*model),
             "the new model must not have been fitted together, as the old one was not");
  take_over(std::move(model), [](int64_t, const float*) {});
}

// `seen` gets the time and the new inputs of each tick that was kept.
void Stream::take_over(std::shared_ptr<const Model> model,
                       const std::function<void(int64_t, const float*)>& seen) {
  model->features.require_columns_of(model_->features);
  Session session(model->features, kept_ticks(*model, options_), state_->session);
  const int64_t start = replay_start(*model, session.ticks(), ticks());
  auto state = std::make_unique<State>(*model, std::move(session), options_.max_cache);
  state->symbol = model->features.find_symbol(options_.symbol);
  state_->session.for_each_kept([&](int64_t time, const double* values) {
    seen(time, state->advance(*model, time, values, state->session.ticks() >= start).inputs);
  });
  state_ = std::move(state), model_ = std::move(model);
}

std::vector<Finding> Stream::health(int64_t now_ns) const { return state_->session.health(now_ns); }

bool Stream::warm() const {
  const Pattern& pattern = model_->plan.history.pattern;
  const History& history = state_->history;
  return state_->session.settled(model_->reach()) && history.ticks() > model_->reach() &&
         (!pattern.needs_times() ||
          history.elapsed() / model_->network->attention_layers() >= uint64_t(pattern.shapes().span));
}

size_t Stream::state_bytes() const {
  return state_->session.bytes() + state_->history.bytes() +
         (state_->scratch.size() + state_->carried.size()) * sizeof(float);
}

std::string Stream::snapshot() const {
  return kFormat.write(model_->fingerprint, [&](Writer& writer) {
    state_->session.save(writer);
    writer.write(state_->carried.data(), state_->carried.size());
    state_->history.save(writer);
    if (!model_->features.symbols().empty()) writer.write_text(options_.symbol);
  });
}

void Stream::restore(std::string_view snapshot) {
  auto state = std::make_unique<State>(*model_, options_);
  std::string name = options_.symbol;
  kFormat.read(snapshot, model_->fingerprint, [&](Reader& reader, uint32_t version) {
    FeatureState features;
    model_->features.reset(features);
    version == 1 ? model_->features.load(features, reader) : state->session.load(reader);
    reader.read(state->carried.data(), state->carried.size());
    History& history = state->history;
    history.load(reader);
    if (!model_->features.symbols().empty()) name = reader.read_text();
    if (version == 1)
      state->session.resume(features, history.ticks(), history.first_time(), history.last_time());
  });
  state_ = std::move(state);
  set_symbol(name);
}

}  // namespace ma_core::stream
