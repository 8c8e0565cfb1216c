// What the network's parts are built from, and what they run with.
//
// A part is immutable and shared between streams. Whatever it changes lies in memory that it claimed from the
// Builder, and that each stream provides: so resetting, snapshots and threads need no code in the part.
#pragma once

#include <memory>
#include <string>

#include "ma_stream.hpp"
#include "stream/bundle.hpp"
#include "stream/history.hpp"

namespace ma_core::stream {

constexpr float kLog2e = 1.4426950408889634f;  // the kernels take powers of 2

// Places in a stream's memory, aligned and padded for the kernels.
struct Scratch {
  size_t start;  // lasts for one tick
};
struct Carried {
  size_t start;  // goes from tick to tick: zero when a session starts, and part of every snapshot
};

struct MemoryPlan {
  size_t scratch_floats = 0, carried_floats = 0;
  HistoryPlan history;
  int64_t settling_ticks = 0;  // until what is carried hardly depends on where the session began
};

struct Builder {
  Bundle& bundle;
  const Setting& config;
  int width;
  Precision precision;
  const cpu::StreamKernels& kernels;
  Weights& weights;
  MemoryPlan& plan;

  Scratch scratch(size_t floats) { return {claim(plan.scratch_floats, floats)}; }
  Carried carried(size_t floats) { return {claim(plan.carried_floats, floats)}; }

 private:
  static size_t claim(size_t& used, size_t floats) { return (used += padded(floats)) - padded(floats); }
};

// One stream's memory during one tick.
struct Step {
  const cpu::StreamKernels& kernels;
  History& history;  // already advanced to this tick
  float* scratch;
  float* carried;

  float* operator[](Scratch place) const { return scratch + place.start; }
  float* operator[](Carried place) const { return carried + place.start; }
};

// y = W x + bias. Both vectors are padded, and the padding of y is set to zero.
class Linear {
 public:
  virtual ~Linear() = default;
  virtual void apply(const Step& step, const float* x, float* y) const = 0;
  // y = W max(x, 0) + bias.
  virtual void apply_rectified(const Step& step, const float* x, float* y) const = 0;
};

// A mixer or a feed-forward layer: from the normalised residual stream to what is added to it. Both vectors
// have the model's width, and zeros as padding.
class Branch {
 public:
  virtual ~Branch() = default;
  virtual void apply(const Step& step, const float* x, float* y) const = 0;
};

// What lies between the branches: it gives each its input, and takes in its output. All vectors have the
// model's width, and zeros as padding.
class Residual {
 public:
  virtual ~Residual() = default;
  // Called once for each branch, in order, while the network is built.
  virtual void connect(Builder& builder, const std::string& name) = 0;
  virtual void start(const Step& step, const Linear& embed, const float* x) const = 0;
  virtual const float* read(const Step& step, size_t branch) const = 0;
  virtual void write(const Step& step, const float* change) const = 0;  // for the branch last read
  virtual const float* finish(const Step& step) const = 0;
};

// From what Python's `Pattern.to_dict` gives. The pattern must be causal.
Pattern parse_pattern(const Setting& description);

std::unique_ptr<Residual> make_residual(Builder& builder);

// Each takes the name of its module in the PyTorch network, such as "blocks.0.attention.qkv".
std::unique_ptr<Linear> make_linear(Builder& builder, const std::string& name, int inputs, int outputs);
// Always stored as float32, for the small layers that the forecast comes straight out of.
std::unique_ptr<Linear> make_exact_linear(Builder& builder, const std::string& name, int inputs, int outputs,
                                          bool bias);
// For weights, [output, input], that the caller has rearranged. It has no bias.
std::unique_ptr<Linear> pack_linear(Builder& builder, const std::string& name,
                                    const std::vector<float>& weights, int inputs, int outputs);
bool is_int4(const Builder& builder, const std::string& name);
// One layer for each of `experts`, whose tensors are stacked; with 0, the one layer of tensors that are not.
std::vector<std::unique_ptr<Linear>> make_int4_linears(Builder& builder, const std::string& name, int inputs,
                                                       int outputs, int experts);
std::unique_ptr<Branch> make_experts(Builder& builder, const std::string& name, int hidden);
std::unique_ptr<Branch> make_attention(Builder& builder, const std::string& block);
std::unique_ptr<Branch> make_oscillators(Builder& builder, const std::string& block);
std::unique_ptr<Branch> make_feed_forward(Builder& builder, const std::string& block);

// As `MIXERS` in ma_transformer/model/mixers.py.
struct MixerKind {
  const char* name;
  std::unique_ptr<Branch> (*make)(Builder& builder, const std::string& block);
};
inline constexpr MixerKind kMixers[] = {{"attention", make_attention}, {"linoss", make_oscillators}};

}  // namespace ma_core::stream
