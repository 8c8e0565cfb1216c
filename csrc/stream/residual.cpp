// The residual connections: one stream that every branch adds to, or the several streams of mHC, as
// ma_transformer/blocks/mhc/golden.py defines them. Neither carries anything from tick to tick.
#include <algorithm>

#include "stream/layer.hpp"

namespace ma_core::stream {
namespace {

using cpu::kMixes;
using cpu::kStreams;

class OneStream final : public Residual {
 public:
  explicit OneStream(Builder& builder) : width_(builder.width), stream_(builder.scratch(width_)) {}

  void connect(Builder&, const std::string&) override {}
  void start(const Step& step, const Linear& embed, const float* x) const override {
    embed.apply(step, x, step[stream_]);
  }
  const float* read(const Step& step, size_t) const override { return step[stream_]; }
  void write(const Step& step, const float* change) const override {
    step.kernels.add(change, width_, step[stream_]);
  }
  const float* finish(const Step& step) const override { return step[stream_]; }

 private:
  int width_;
  Scratch stream_;
};

class HyperConnections final : public Residual {
 public:
  explicit HyperConnections(Builder& builder)
      : width_(builder.width),
        stride_(padded(width_)),
        streams_(builder.scratch(kStreams * stride_)),
        mixes_(builder.scratch(kMixes)),
        input_(builder.scratch(width_)) {}

  // The stored rows are pre, post, res. The kernels want res first, and each stream's padding skipped.
  void connect(Builder& builder, const std::string& name) override {
    const std::vector<float> phi = builder.bundle.take_floats(name + ".phi", {kMixes, kStreams * width_});
    const std::vector<float> alpha = builder.bundle.take_floats(name + ".alpha", {3});
    const std::vector<float> bias = builder.bundle.take_floats(name + ".bias", {kMixes});
    std::vector<float> weights(size_t{kMixes} * kStreams * stride_);
    float *gains = builder.weights.allocate<float>(kMixes),
          *offsets = builder.weights.allocate<float>(kMixes);
    for (int row = 0; row < kMixes; ++row) {
      const int stored = (row + 2 * kStreams) % kMixes;
      gains[row] = alpha[std::min(stored / kStreams, 2)] * kLog2e, offsets[row] = bias[stored] * kLog2e;
      for (int stream = 0; stream < kStreams; ++stream) {
        std::copy_n(&phi[(stored * kStreams + stream) * width_], width_,
                    &weights[(row * kStreams + stream) * stride_]);
      }
    }
    connections_.push_back({pack_linear(builder, name, weights, kStreams * stride_, kMixes), gains, offsets});
  }

  void start(const Step& step, const Linear& embed, const float* x) const override {
    float* streams = step[streams_];
    embed.apply(step, x, streams);
    for (int stream = 1; stream < kStreams; ++stream)
      std::copy_n(streams, stride_, streams + stream * stride_);
  }

  const float* read(const Step& step, size_t branch) const override {
    const Connection& connection = connections_[branch];
    connection.phi->apply(step, step[streams_], step[mixes_]);
    step.kernels.read_streams(streams(step), connection.gains, connection.offsets, step[input_]);
    return step[input_];
  }

  void write(const Step& step, const float* change) const override {
    step.kernels.write_streams(streams(step), change);
  }

  const float* finish(const Step& step) const override {
    float* mean = step[input_];
    const float* streams = step[streams_];
#pragma omp simd
    for (int d = 0; d < stride_; ++d) {
      float sum = 0;
      for (int stream = 0; stream < kStreams; ++stream) sum += streams[stream * stride_ + d];
      mean[d] = sum / kStreams;
    }
    return mean;
  }

 private:
  struct Connection {
    std::unique_ptr<Linear> phi;
    const float *gains, *offsets;
  };

  cpu::Streams streams(const Step& step) const { return {step[streams_], width_, stride_, step[mixes_]}; }

  int width_, stride_;
  Scratch streams_, mixes_, input_;
  std::vector<Connection> connections_;
};

}  // namespace

std::unique_ptr<Residual> make_residual(Builder& builder) {
  const std::string kind = builder.config.has("residual") ? builder.config["residual"].text() : "plain";
  MA_REQUIRE(kind == "plain" || kind == "mhc", "config.residual must be plain or mhc");
  if (kind == "mhc") return std::make_unique<HyperConnections>(builder);
  return std::make_unique<OneStream>(builder);
}

}  // namespace ma_core::stream
