// A snapshot's state is: each symbol's stream with the stamp that opened its session, then the window.
#include <algorithm>
#include <cmath>
#include <tuple>

#include "ma_stream.hpp"
#include "stream/model.hpp"
#include "stream/session.hpp"

namespace ma_core::stream {
namespace {

constexpr SnapshotFormat kFormat{"MAMARKET", "market", 1};

}  // namespace

bool is_together(const Model& model) { return model.market.has_value(); }

struct Market::State {
  struct Symbol {
    Stream stream;
    int64_t opened = INT64_MIN;
  };

  State(const Model& model, std::vector<Symbol> symbols)
      : symbols(std::move(symbols)),
        window(*model.market),
        scratch(model.market_plan.scratch_floats),
        filled(model.features.columns().size()),
        forecast(model.outputs.names().size()) {}

  Step step(const Model& model) { return {model.kernels, window.seen(), scratch.data(), nullptr}; }

  // As `with_trades_as_quotes` in ma_transformer/model/together.py.
  const double* trade_as_quote(const FeatureDefinition& book, const double* values) {
    const double* trade = values + book.levels * (book.sizes ? 4 : 2);
    if (!book.trades || !std::isnan(values[0]) || !std::isnan(values[1]) || std::isnan(trade[0]))
      return values;
    std::copy_n(values, filled.size(), filled.data());
    filled[0] = filled[1] = trade[0];
    if (book.sizes) filled[2] = filled[3] = trade[1];
    return filled.data();
  }

  std::vector<Symbol> symbols;
  MarketWindow window;
  Buffer<float> scratch;
  std::vector<double> filled, forecast;
};

Market::Market(std::shared_ptr<const Model> model, const StreamOptions& options)
    : model_(std::move(model)), options_(options) {
  MA_REQUIRE(model_ && is_together(*model_), "a Market needs a model that was fitted with together=True");
  std::vector<State::Symbol> symbols;
  for (const std::string& name : model_->features.symbols())
    symbols.push_back(
        {Stream(model_, {options.max_cache, options.max_gap_ns, options.swap_ticks, name}, true)});
  state_ = std::make_unique<State>(*model_, std::move(symbols));
}

Market::Market(const Market& other)
    : model_(other.model_), options_(other.options_), state_(std::make_unique<State>(*other.state_)) {}
Market::Market(Market&&) noexcept = default;
Market& Market::operator=(const Market& other) { return *this = Market(other); }
Market& Market::operator=(Market&&) noexcept = default;
Market::~Market() = default;

const std::vector<std::string>& Market::symbols() const { return model_->features.symbols(); }
const std::vector<std::string>& Market::columns() const { return model_->features.columns(); }
const std::vector<std::string>& Market::outputs() const { return model_->outputs.names(); }
int64_t Market::last_time() const { return state_->window.stamp(); }

int Market::symbol(std::string_view name) const {
  const int found = model_->features.find_symbol(name);
  MA_REQUIRE(found >= 0, "the model never saw the symbol ", printable(name));
  return found;
}

Stream& Market::stream(int symbol) const {
  MA_REQUIRE(0 <= symbol && size_t(symbol) < symbols().size(), "there is no symbol number ", symbol,
             "; Market::symbol gives one");
  return state_->symbols[symbol].stream;
}

const std::vector<double>& Market::push(int64_t time_ns, int symbol, const double* values, size_t count) {
  const Model& model = *model_;
  State& state = *state_;
  Stream& own = stream(symbol);
  MA_REQUIRE(time_ns == INT64_MIN || time_ns >= last_time(), "time goes backwards, from ", last_time(),
             " to ", time_ns,
             "; push the ticks of all symbols in time order, or rewind if the last stamp was ahead");
  own.check(time_ns, values, count);
  const bool context = model.market->is_context(symbol), first = !own.ticks();
  if (context) values = state.trade_as_quote(model.features.definition(), values);
  const Stream::Tick tick = own.advance(time_ns, values, !context);  // the last step that can fail

  if (first) state.symbols[symbol].opened = time_ns;
  const bool opening = !context && time_ns == state.symbols[symbol].opened;
  const Step step = state.step(model);
  state.window.advance(time_ns);
  state.window.add(symbol, opening, model.market->project(step, symbol, tick.inputs));
  if (context) {
    std::fill(state.forecast.begin(), state.forecast.end(), NAN);
  } else {
    float* outputs = model.market->apply(step, symbol, time_ns, opening);
    model.kernels.add(tick.outputs, static_cast<int>(state.forecast.size()), outputs);
    model.outputs.decode(outputs, tick.unit, state.forecast.data());
  }
  return state.forecast;
}

void Market::prepare() { model_->weights.touch(); }

void Market::reset(int symbol) { stream(symbol).reset(); }

void Market::reset() {
  for (State::Symbol& symbol : state_->symbols) symbol.stream.reset();
  state_->window.reset();
}

void Market::rewind(int64_t time_ns) {
  for (State::Symbol& symbol : state_->symbols)
    symbol.stream.rewind(time_ns), symbol.opened = std::min(symbol.opened, time_ns);
  state_->window.rewind(time_ns);
}

void Market::swap(std::shared_ptr<const Model> model) {
  MA_REQUIRE(model && is_together(*model) && model->features.symbols() == symbols(),
             "the new model must have been fitted together, on the same symbols");
  for (size_t n = 0; n < symbols().size(); ++n) {
    MA_REQUIRE(model->market->is_context(n) == model_->market->is_context(n),
               "the new model must have the same context symbols");
  }
  auto state = std::make_unique<State>(*model, state_->symbols);
  const int64_t oldest = state_->window.oldest_stamp();
  std::vector<std::tuple<int64_t, int, std::vector<float>>> seen;
  for (int n = 0; size_t(n) < symbols().size(); ++n) {
    state->symbols[n].stream.take_over(model, [&](int64_t time, const float* inputs) {
      if (time >= oldest)
        seen.emplace_back(time, n, std::vector(inputs, inputs + padded(model->features.inputs())));
    });
  }
  std::stable_sort(seen.begin(), seen.end(),
                   [](auto& a, auto& b) { return std::get<0>(a) < std::get<0>(b); });
  for (const auto& [time, n, inputs] : seen) {
    const bool opening = !model->market->is_context(n) && time == state->symbols[n].opened;
    state->window.advance(time);
    state->window.add(n, opening, model->market->project(state->step(*model), n, inputs.data()));
  }
  state->window.advance(last_time());
  state_ = std::move(state), model_ = std::move(model);
}

std::vector<Finding> Market::health(int symbol, int64_t now_ns) const {
  if (!stream(symbol).ticks()) return {{symbols()[symbol], "time", "missing", "no tick in this session"}};
  std::vector<Finding> findings = stream(symbol).health(now_ns == kNow ? present(last_time()) : now_ns);
  const auto usual = [&](const Finding& finding) {  // it need not have the others' levels or trades
    return model_->market->is_context(symbol) && finding.problem == "missing";
  };
  findings.erase(std::remove_if(findings.begin(), findings.end(), usual), findings.end());
  for (Finding& finding : findings) finding.symbol = symbols()[symbol];
  return findings;
}

std::vector<Finding> Market::health(int64_t now_ns) const {
  std::vector<Finding> findings;
  for (int n = 0; size_t(n) < symbols().size(); ++n) {
    for (Finding& finding : health(n, now_ns)) findings.push_back(std::move(finding));
  }
  return findings;
}

bool Market::warm(int symbol) const { return stream(symbol).warm() || model_->market->is_context(symbol); }

int64_t Market::ticks(int symbol) const { return stream(symbol).ticks(); }

size_t Market::state_bytes() const {
  size_t total = state_->window.bytes() + state_->scratch.size() * sizeof(float);
  for (const State::Symbol& symbol : state_->symbols) total += symbol.stream.state_bytes();
  return total;
}

std::string Market::snapshot() const {
  return kFormat.write(model_->fingerprint, [&](Writer& writer) {
    for (const State::Symbol& symbol : state_->symbols)
      writer.write_text(symbol.stream.snapshot()), writer.write(symbol.opened);
    state_->window.save(writer);
  });
}

void Market::restore(std::string_view snapshot) {
  Market restored(model_, options_);
  kFormat.read(snapshot, model_->fingerprint, [&](Reader& reader, uint32_t) {
    for (State::Symbol& symbol : restored.state_->symbols)
      symbol.stream.restore(reader.read_text()), symbol.opened = reader.read<int64_t>();
    restored.state_->window.load(reader, static_cast<int>(symbols().size()));
  });
  state_ = std::move(restored.state_);
}

}  // namespace ma_core::stream
