#include "stream/market_layer.hpp"

#include <algorithm>
#include <cmath>

namespace ma_core::stream {
namespace {

constexpr float kPace = 5;  // PACE in ma_transformer/model/market.py
constexpr int kMostWindow = 4096;
const std::string kLayer = "market.layer.";

Buffer<float> padded_rows(const std::vector<float>& values, int width) {
  Buffer<float> rows(values.size() / width * padded(width));
  for (size_t n = 0; n < values.size() / width; ++n)
    std::copy_n(&values[n * width], width, &rows[n * padded(width)]);
  return rows;
}

}  // namespace

MarketLayer::MarketLayer(Builder& builder, const Features& features, int outputs)
    : plan_(builder.plan.history),
      width_(builder.width),
      window_(static_cast<int>(builder.config["window"].integer(1, kMostWindow))),
      context_(features.symbols().size()) {
  const int heads = static_cast<int>(builder.config["heads"].integer(1, 256));
  MA_REQUIRE(width_ % heads == 0, "market.width (", width_, ") must be a multiple of its heads (", heads,
             ")");
  MA_REQUIRE(!context_.empty(), "it has a market layer and no symbols");
  dim_ = width_ / heads;
  for (const Setting& name : builder.config["context"].items(context_.size())) {
    const int symbol = features.find_symbol(name.text());
    MA_REQUIRE(symbol >= 0, name.path, " is not one of its symbols");
    context_[symbol] = true;
  }

  embed_ = make_linear(builder, kLayer + "embed", features.inputs(), width_);
  qkv_ = make_linear(builder, kLayer + "qkv", width_, 3 * width_);
  out_ = make_linear(builder, kLayer + "out", width_, width_);
  up_ = make_linear(builder, kLayer + "up", width_, 2 * width_);
  down_ = make_linear(builder, kLayer + "down", 2 * width_, width_);
  head_ = make_exact_linear(builder, "market.head", width_, outputs, true);
  const auto take = [&](const char* name, const std::vector<int64_t>& shape) {
    return builder.bundle.take_floats(kLayer + name, shape);
  };
  embeddings_ = padded_rows(take("symbols", {int64_t(context_.size()), width_}), width_);
  gains_ = padded_rows(take("gains", {int64_t(context_.size()), width_}), width_);

  HistoryPlan& history = builder.plan.history;
  history.pattern = Pattern::window(window_ - 1, 0), history.needs_ages = true;
  const auto slopes = take("slopes", {heads}), decays = take("log_decay", {heads}),
             sinks = take("sinks", {heads});
  for (int h = 0; h < heads; ++h) {
    heads_.push_back({history.add_lane(dim_), history.add_lane(dim_), slopes[h] * kLog2e,
                      std::exp(kPace * decays[h]) * kLog2e, kPace * sinks[h] * kLog2e});
  }
  for (Scratch* place : {&stream_, &normalized_, &change_}) *place = builder.scratch(width_);
  projected_ = builder.scratch(3 * width_), query_ = builder.scratch(dim_);
  mixed_ = builder.scratch(width_ + cpu::kPad);  // a head's padding runs into the next one's place
  hidden_ = builder.scratch(2 * width_), outputs_ = builder.scratch(outputs);
}

std::string MarketLayer::identity() const {
  Writer writer;
  writer.write(window_);
  for (const bool context : context_) writer.write(context);
  return writer.bytes;
}

const float* MarketLayer::project(const Step& step, int symbol, const float* inputs) const {
  embed_->apply(step, inputs, step[stream_]);
  step.kernels.add(&embeddings_[symbol * padded(width_)], width_, step[stream_]);
  step.kernels.normalize(step[stream_], width_, step[normalized_]);
  qkv_->apply(step, step[normalized_], step[projected_]);
  return step[projected_] + width_;
}

void MarketLayer::attend(const Step& step, int64_t time, float* mixed) const {
  History& seen = step.history;
  // The keys' ages count from the newest one, and the query is this much later, less a nanosecond.
  const float later = (static_cast<float>(uint64_t(time) - uint64_t(seen.last_time())) - 1) * 1e-9f;
  const float scale = kLog2e / std::sqrt(static_cast<float>(dim_)), *projected = step[projected_];
  float* query = step[query_];
  for (const Head& head : heads_) {
    for (int d = 0; d < dim_; ++d) query[d] = projected[d] * scale;
    const auto [peak, total] = step.kernels.attend(
        {padded(dim_), query, seen.rows(head.keys), seen.rows(head.values), head.slope, head.decay},
        seen.visible(), seen.scores(), mixed);
    const float against = head.sink + head.decay * later - peak;
    const float share =
        against > 60 ? 0 : total / (total + std::exp2(against));  // subnormal numbers are slow
    for (int d = 0; d < dim_; ++d) mixed[d] *= share;
    projected += dim_, mixed += dim_;
  }
}

float* MarketLayer::apply(const Step& step, int symbol, int64_t time, bool opening) const {
  const cpu::StreamKernels& kernels = step.kernels;
  float *stream = step[stream_], *normalized = step[normalized_], *change = step[change_];
  if (opening || !step.history.ticks()) {
    std::fill_n(step[mixed_], width_, 0.f);
  } else {
    attend(step, time, step[mixed_]);
  }
  out_->apply(step, step[mixed_], change);
  kernels.add(change, width_, stream);
  kernels.normalize(stream, width_, normalized);
  up_->apply(step, normalized, step[hidden_]);
  down_->apply_rectified(step, step[hidden_], change);
  kernels.add(change, width_, stream);
  kernels.normalize(stream, width_, normalized);
  const float* gains = &gains_[symbol * padded(width_)];
  for (int n = 0; n < width_; ++n) normalized[n] += normalized[n] * gains[n];
  head_->apply(step, normalized, step[outputs_]);
  return step[outputs_];
}

MarketWindow::MarketWindow(const MarketLayer& layer)
    : layer_(layer),
      seen_(layer.plan_, layer.window_),
      waiting_(layer.window_),
      rows_(size_t(layer.window_) * 2 * layer.width_) {}

int64_t MarketWindow::oldest_stamp() const {
  return seen_.ticks() ? seen_.time(std::min<int64_t>(seen_.ticks(), layer_.window_) - 1) : stamp_;
}

void MarketWindow::advance(int64_t time) {
  if (time == stamp_) return;
  for (size_t n = 0; n < count_; ++n) {
    if (waiting_[n].opening) seen_.reset();
    seen_.advance(stamp_);
    const float* row = &rows_[size_t(waiting_[n].slot) * 2 * layer_.width_];
    for (const MarketLayer::Head& head : layer_.heads_) {
      std::copy_n(row, layer_.dim_, seen_.row(head.keys));
      std::copy_n(row + layer_.width_, layer_.dim_, seen_.row(head.values));
      row += layer_.dim_;
    }
  }
  stamp_ = time, count_ = 0;
}

void MarketWindow::add(int symbol, bool opening, const float* row) {
  const auto first = waiting_.begin(), end = first + count_;
  auto place = std::upper_bound(first, end, symbol, [](int s, const Waiting& w) { return s < w.symbol; });
  int slot = static_cast<int>(count_);
  if (count_ < waiting_.size()) {
    std::move_backward(place, end, end + 1), ++count_;
  } else if (place == first) {
    return;
  } else {
    slot = first->slot, place = std::move(first + 1, place, first);
  }
  *place = {symbol, slot, opening};
  std::copy_n(row, 2 * layer_.width_, &rows_[size_t(slot) * 2 * layer_.width_]);
}

void MarketWindow::reset() { seen_.reset(), stamp_ = INT64_MIN, count_ = 0; }

void MarketWindow::rewind(int64_t time) {
  if (seen_.ticks() && seen_.last_time() > time) seen_.rewind(time), seen_.list_newest();
  stamp_ = std::min(stamp_, time);
}

size_t MarketWindow::bytes() const {
  return seen_.bytes() + waiting_.size() * sizeof(Waiting) + rows_.size() * sizeof(float);
}

void MarketWindow::save(Writer& writer) const {
  seen_.save(writer);
  writer.write(stamp_), writer.write<uint64_t>(count_);
  for (size_t n = 0; n < count_; ++n) {
    writer.write<int32_t>(waiting_[n].symbol), writer.write<uint8_t>(waiting_[n].opening);
    writer.write(&rows_[size_t(waiting_[n].slot) * 2 * layer_.width_], 2 * layer_.width_);
  }
}

void MarketWindow::load(Reader& reader, int symbols) {
  reset();
  seen_.load(reader);
  seen_.list_newest();
  stamp_ = reader.read<int64_t>();
  MA_REQUIRE(!seen_.ticks() || stamp_ >= seen_.last_time(), "its times go backwards");
  std::vector<float> row(2 * layer_.width_);
  for (size_t left = reader.read_count(row.size() * sizeof(float)); left; --left) {
    const auto symbol = reader.read<int32_t>();
    const bool opening = reader.read<uint8_t>();
    MA_REQUIRE(0 <= symbol && symbol < symbols, "it has a tick of no symbol");
    reader.read(row.data(), row.size());
    add(symbol, opening, row.data());
  }
}

}  // namespace ma_core::stream
