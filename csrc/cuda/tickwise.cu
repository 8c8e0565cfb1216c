// The layers between two mixers, with products in bfloat16 and the stream in float32.
//
// A warp takes 16 ticks through all the layers, and their stream never leaves its registers. The layers'
// other sides are walked in chunks of 32 columns, so a hidden unit is used as soon as it is made. Within a
// chunk, columns are dealt to lanes so that each holds eight neighbours: what the tensor cores give is then
// what they take next, and also 16 bytes of a row in memory. A small kernel first rounds the weights and puts
// them in the same order, after which every warp reads them through L1. There is no shared memory and no
// barrier.
//
// The backward pass is the mirror image. It leaves the factors of the weights' gradients to
// tickwise_weights.cu.
#include "cuda/training.cuh"

namespace ma_core::cuda {
namespace training::fused {

constexpr int kChunk = 32, kBlockWords = kChunk * kChunk / 8, kWarpTicks = 16, kThreads = 128;

// A lane's share of 16 ticks by one chunk. at(i, c) is tick lane / 4 + 8 * i, and column 8 * (lane % 4) + c.
struct Chunk {
  float x[4][4];

  MA_DEVICE float& at(int i, int c) { return x[c / 2][2 * i + c % 2]; }
};

// The same in bfloat16, as a left factor.
struct Factor {
  uint32_t pairs[2][4];

  MA_DEVICE float at(int i, int c) const {
    return __uint_as_float(c % 2 ? pairs[i][c / 2] & 0xffff0000 : pairs[i][c / 2] << 16);
  }
};

template <int kChunks = 1, class Visit>
MA_DEVICE void each(Visit visit) {
#pragma unroll
  for (int n = 0; n < 16 * kChunks; ++n) visit(n / 16, n / 8 % 2, n % 8);
}

MA_DEVICE uint32_t round_pair(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

MA_DEVICE Factor rounded(Chunk from) {
  Factor to;
#pragma unroll
  for (int n = 0; n < 8; ++n)
    to.pairs[n / 4][n % 4] = round_pair(from.at(n / 4, n % 4 * 2), from.at(n / 4, n % 4 * 2 + 1));
  return to;
}

MA_DEVICE int own_column() { return threadIdx.x % 4 * 8; }

// The mean over a tick's columns, given each lane's sum.
template <int kChunks>
MA_DEVICE float tick_mean(float sum) {
  sum += __shfl_xor_sync(kWholeWarp, sum, 1);
  return (sum + __shfl_xor_sync(kWholeWarp, sum, 2)) * (1.f / (kChunks * kChunk));
}

// A warp's ticks in memory. Past the last tick it reads the last again, and writes nothing.
class Warp {
 public:
  MA_DEVICE explicit Warp(int64_t rows)
      : first_((int64_t{blockIdx.x} * blockDim.x + threadIdx.x) / 32 * kWarpTicks) {
    count_ = min(rows - first_, int64_t{kWarpTicks});
  }
  MA_DEVICE bool idle() const { return count_ <= 0; }
  MA_DEVICE bool has(int i) const { return threadIdx.x % 32 / 4 + 8 * i < count_; }
  MA_DEVICE int64_t row(int i) const { return first_ + min(int(threadIdx.x % 32 / 4 + 8 * i), count_ - 1); }

  // Asks for everything at once, as the loops that read it have one chunk under way at a time.
  MA_DEVICE void prefetch(const Ticks& from) const {
    const int row_bytes = from.columns * (from.narrow ? 2 : 4);
    const char* start = static_cast<const char*>(from.data) + first_ * row_bytes;
    for (int byte = threadIdx.x % 32 * 128; from.data && byte < count_ * row_bytes; byte += 32 * 128)
      prefetch_line(start + byte);
  }

  MA_DEVICE Factor read_narrow(const Ticks& from, int chunk) const {
    const uint4 a = *at<uint4, uint16_t>(from, 0, chunk), b = *at<uint4, uint16_t>(from, 1, chunk);
    return {{{a.x, a.y, a.z, a.w}, {b.x, b.y, b.z, b.w}}};
  }
  MA_DEVICE void write_narrow(const Ticks& to, int chunk, const Factor& from) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint32_t* pairs = from.pairs[i];
      if (to.data && has(i)) *at<uint4, uint16_t>(to, i, chunk) = {pairs[0], pairs[1], pairs[2], pairs[3]};
    }
  }

  // Float32 in whole chunks. A matrix that was left out reads as zeros.
  MA_DEVICE Chunk read_wide(const Ticks& from, int chunk) const {
    Chunk to{};
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      const int i = n / 2, c = n % 2 * 4;
      const float4 v = from.data ? at<float4, float>(from, i, chunk)[n % 2] : float4{};
      to.at(i, c) = v.x, to.at(i, c + 1) = v.y, to.at(i, c + 2) = v.z, to.at(i, c + 3) = v.w;
    }
    return to;
  }
  MA_DEVICE void write_wide(const Ticks& to, int chunk, Chunk from) const {
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      const int i = n / 2, c = n % 2 * 4;
      if (to.data && has(i))
        at<float4, float>(to, i, chunk)[n % 2] = {from.at(i, c), from.at(i, c + 1), from.at(i, c + 2),
                                                  from.at(i, c + 3)};
    }
  }

  // Either dtype, and any count of columns.
  MA_DEVICE Chunk read(const Ticks& from, int chunk) const {
    const int left = from.columns - chunk * kChunk - own_column();
    Chunk to;
    if (from.narrow) {
      each([&](int, int i, int c) {
        to.at(i, c) = c < left ? __uint_as_float(at<uint16_t, uint16_t>(from, i, chunk)[c] << 16) : 0;
      });
    } else {
      each([&](int, int i, int c) { to.at(i, c) = c < left ? at<float, float>(from, i, chunk)[c] : 0; });
    }
    return to;
  }
  MA_DEVICE void write(const Ticks& to, int chunk, Chunk from) const {
    if (to.is_factor()) return write_narrow(to, chunk, rounded(from));
    if (to.columns % kChunk == 0) return write_wide(to, chunk, from);
    const int left = to.columns - chunk * kChunk - own_column();
    each([&](int, int i, int c) {
      if (c < left && has(i) && to.narrow)
        at<uint16_t, uint16_t>(to, i, chunk)[c] = round_pair(from.at(i, c), 0);
      if (c < left && has(i) && !to.narrow) at<float, float>(to, i, chunk)[c] = from.at(i, c);
    });
  }
  // What was no factor yet is also written to `copy`.
  MA_DEVICE Factor read_factor(const Ticks& from, int chunk, const Ticks& copy) const {
    if (from.is_factor()) return read_narrow(from, chunk);
    const Factor factor = rounded(read(from, chunk));
    write_narrow(copy, chunk, factor);
    return factor;
  }

 private:
  template <class Word, class Element>
  MA_DEVICE Word* at(const Ticks& m, int i, int chunk) const {
    return reinterpret_cast<Word*>(static_cast<Element*>(m.data) + row(i) * m.columns + chunk * kChunk +
                                   own_column());
  }

  int64_t first_;
  int count_;
};

// A linear layer, or one part of exit. One of its sides is the stream, and the other has `others` columns.
struct Layer {
  const float *weight, *bias;
  int others, other_step, width_step;
  // Right factors as [chunk of the other side, chunk of the stream, kBlockWords], from the stream and to it.
  uint4 *outward, *inward;

  __host__ __device__ int chunks() const { return (others + kChunk - 1) / kChunk; }
};

enum { kEntry, kUp, kDown, kExit };

// In the backward pass, x, h, h_out and y are their gradients.
struct Arguments {
  Layer layers[kMostLayers];
  int64_t rows;
  int parts, width_chunks;
  Ticks x, h, h_out, y[kMostParts];
  Ticks narrow_x, normed[2], hidden;  // saved, like the next
  float* inverse_deviation[2];
  Ticks narrow_dy[kMostParts], dh[2],
      dhidden;  // of the backward pass; dh[0] is before the feed-forward layer
};

// One block for each 32 x 32 of each layer.
__global__ void __launch_bounds__(kBlockWords) pack_weights(const __grid_constant__ Arguments a) {
  wait_for_turn();
  const Layer& layer = a.layers[blockIdx.y];
  const int other = blockIdx.x / a.width_chunks * kChunk, own = blockIdx.x % a.width_chunks * kChunk;
  if (other >= layer.others) return;
  const int g = threadIdx.x % 32 / 4, n = g / 2 * 8 + threadIdx.x / 32 * 2 + g % 2, k = own_column();
  const auto weight = [&](int o, int w) {
    return other + o < layer.others
               ? layer.weight[(other + o) * layer.other_step + (own + w) * layer.width_step]
               : 0;
  };
  const auto outward = [&](int c) { return round_pair(weight(n, k + c), weight(n, k + c + 1)); };
  const auto inward = [&](int c) { return round_pair(weight(k + c, n), weight(k + c + 1, n)); };
  const uint4 words[] = {{outward(0), outward(2), outward(4), outward(6)},
                         {inward(0), inward(2), inward(4), inward(6)}};
  layer.outward[blockIdx.x * kBlockWords + threadIdx.x] = words[0];
  layer.inward[blockIdx.x * kBlockWords + threadIdx.x] = words[1];
}

MA_DEVICE void multiply(Chunk& sum, const Factor& left, const uint4* block) {
  const auto& [top, bottom] = left.pairs;
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    const uint4 right = block[32 * j + threadIdx.x % 32];
    mma(sum.x[j], top[0], bottom[0], top[1], bottom[1], right.x, right.y);
    mma(sum.x[j], top[2], bottom[2], top[3], bottom[3], right.z, right.w);
  }
}

// One chunk of a layer's other side, from the whole stream.
template <int kChunks>
MA_DEVICE Chunk outward(const Factor (&stream)[kChunks], const Layer& layer, int chunk) {
  Chunk sum{};
#pragma unroll
  for (int n = 0; n < kChunks; ++n)
    multiply(sum, stream[n], layer.outward + (chunk * kChunks + n) * kBlockWords);
  return sum;
}

// Adds to the whole stream what one chunk of a layer's other side gives.
template <int kChunks>
MA_DEVICE void add_inward(Chunk (&stream)[kChunks], const Factor& left, const Layer& layer, int chunk) {
#pragma unroll
  for (int n = 0; n < kChunks; ++n)
    multiply(stream[n], left, layer.inward + (chunk * kChunks + n) * kBlockWords);
}

MA_DEVICE void add_bias(Chunk& sum, const float* bias, int chunk, int count) {
  const int column = chunk * kChunk + own_column();
  each([&](int, int i, int c) { sum.at(i, c) += column + c < count ? bias[column + c] : 0; });
}

// The norm with that number, which is saved, and also written in full to `wide` if that is given.
template <int kChunks>
MA_DEVICE void normalize(const Arguments& a, const Warp& warp, int number, Chunk (&h)[kChunks],
                         Factor (&normed)[kChunks], const Ticks* wide) {
  float mean[2] = {}, scale[2] = {};
  each<kChunks>([&](int n, int i, int c) { mean[i] += h[n].at(i, c); });
  for (float& sum : mean) sum = tick_mean<kChunks>(sum);
  each<kChunks>(
      [&](int n, int i, int c) { scale[i] += (h[n].at(i, c) - mean[i]) * (h[n].at(i, c) - mean[i]); });
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    scale[i] = rsqrtf(tick_mean<kChunks>(scale[i]) + kNormEpsilon);
    if (a.inverse_deviation[number] && warp.has(i) && own_column() == 0)
      a.inverse_deviation[number][warp.row(i)] = scale[i];
  }
#pragma unroll
  for (int n = 0; n < kChunks; ++n) {
    Chunk exact;
    each([&](int, int i, int c) { exact.at(i, c) = (h[n].at(i, c) - mean[i]) * scale[i]; });
    warp.write_narrow(a.normed[number], n, normed[n] = rounded(exact));
    if (wide) warp.write(*wide, n, exact);
  }
}

// Adds to dh the gradient of that norm's input, given that of its output, and writes the sum as a factor.
template <int kChunks>
MA_DEVICE void add_through_norm(const Arguments& a, const Warp& warp, int number, Chunk (&d)[kChunks],
                                Chunk (&dh)[kChunks], Factor (&factor)[kChunks]) {
  float mean[2] = {}, slope[2] = {};
  const float scale[] = {a.inverse_deviation[number][warp.row(0)], a.inverse_deviation[number][warp.row(1)]};
#pragma unroll
  for (int n = 0; n < kChunks; ++n) factor[n] = warp.read_narrow(a.normed[number], n);
  each<kChunks>(
      [&](int n, int i, int c) { mean[i] += d[n].at(i, c), slope[i] += d[n].at(i, c) * factor[n].at(i, c); });
#pragma unroll
  for (int i = 0; i < 2; ++i) mean[i] = tick_mean<kChunks>(mean[i]), slope[i] = tick_mean<kChunks>(slope[i]);
  each<kChunks>([&](int n, int i, int c) {
    dh[n].at(i, c) += scale[i] * (d[n].at(i, c) - mean[i] - factor[n].at(i, c) * slope[i]);
    d[n].at(i, c) = 0;
  });
#pragma unroll
  for (int n = 0; n < kChunks; ++n) warp.write_narrow(a.dh[number], n, factor[n] = rounded(dh[n]));
}

template <int kChunks>
__global__ void __launch_bounds__(kThreads, kChunks > 2 ? 2 : 4)
    forward(const __grid_constant__ Arguments a) {
  wait_for_turn();
  const Warp warp(a.rows);
  if (warp.idle()) return;
  const Layer &entry = a.layers[kEntry], &up = a.layers[kUp], &down = a.layers[kDown];
  warp.prefetch(a.x);
  Chunk h[kChunks];
  Factor normed[kChunks];
#pragma unroll
  for (int n = 0; n < kChunks; ++n) {
    h[n] = warp.read_wide(a.h, n);
    add_bias(h[n], entry.bias, n, entry.others ? kChunks * kChunk : 0);
  }
  for (int chunk = 0; chunk < entry.chunks(); ++chunk)
    add_inward(h, warp.read_factor(a.x, chunk, a.narrow_x), entry, chunk);

  if (up.others) normalize(a, warp, 0, h, normed, nullptr);
  for (int chunk = 0; chunk < up.chunks(); ++chunk) {
    Chunk sum = outward(normed, up, chunk);
    add_bias(sum, up.bias, chunk, up.others);
    each([&](int, int i, int c) { sum.at(i, c) = sum.at(i, c) < 0 ? 0 : sum.at(i, c); });  // NaN stays NaN
    const Factor hidden = rounded(sum);
    add_inward(h, hidden, down, chunk);
    warp.write_narrow(a.hidden, chunk, hidden);
  }
#pragma unroll
  for (int n = 0; n < kChunks; ++n) add_bias(h[n], down.bias, n, down.others ? kChunks * kChunk : 0);
#pragma unroll
  for (int n = 0; n < kChunks; ++n) warp.write_wide(a.h_out, n, h[n]);

  normalize(a, warp, 1, h, normed, a.layers[kExit].others ? nullptr : &a.y[0]);
  for (int part = 0; part < a.parts; ++part) {
    const Layer& exit = a.layers[kExit + part];
    for (int chunk = 0; chunk < exit.chunks(); ++chunk) {
      Chunk sum = outward(normed, exit, chunk);
      add_bias(sum, exit.bias, chunk, exit.others);
      warp.write(a.y[part], chunk, sum);
    }
  }
}

template <int kChunks>
__global__ void __launch_bounds__(kThreads, kChunks > 2 ? 2 : 4)
    backward(const __grid_constant__ Arguments a) {
  wait_for_turn();
  const Warp warp(a.rows);
  if (warp.idle()) return;
  const Layer &entry = a.layers[kEntry], &up = a.layers[kUp], &down = a.layers[kDown];
  for (int part = 0; part < a.parts; ++part) warp.prefetch(a.y[part]);
  warp.prefetch(a.h_out), warp.prefetch(a.normed[1]), warp.prefetch(a.hidden), warp.prefetch(a.normed[0]);
  Chunk dnormed[kChunks] = {}, dh[kChunks];
  Factor factor[kChunks];
  for (int part = 0; part < a.parts; ++part) {
    const Layer& exit = a.layers[kExit + part];
    for (int chunk = 0; chunk < exit.chunks(); ++chunk)
      add_inward(dnormed, warp.read_factor(a.y[part], chunk, a.narrow_dy[part]), exit, chunk);
  }
#pragma unroll
  for (int n = 0; n < kChunks; ++n) {
    if (!a.layers[kExit].others) dnormed[n] = warp.read(a.y[0], n);
    dh[n] = warp.read_wide(a.h_out, n);
  }
  add_through_norm(a, warp, 1, dnormed, dh, factor);

  for (int chunk = 0; chunk < up.chunks(); ++chunk) {
    const Factor hidden = warp.read_narrow(a.hidden, chunk);
    Chunk sum = outward(factor, down, chunk);
    each([&](int, int i, int c) { sum.at(i, c) = hidden.at(i, c) > 0 ? sum.at(i, c) : 0; });
    const Factor dhidden = rounded(sum);
    add_inward(dnormed, dhidden, up, chunk);
    warp.write_narrow(a.dhidden, chunk, dhidden);
  }
  if (up.others) add_through_norm(a, warp, 0, dnormed, dh, factor);
#pragma unroll
  for (int n = 0; n < kChunks; ++n) warp.write_wide(a.h, n, dh[n]);
  for (int chunk = 0; a.x.data && chunk < entry.chunks(); ++chunk)
    warp.write(a.x, chunk, outward(factor, entry, chunk));
}

// Hands out aligned pieces of one buffer. With no buffer, it only counts.
struct Carver {
  char* buffer;
  size_t bytes = 0;

  template <class T>
  T* take(int64_t count) {
    T* piece = buffer && count ? reinterpret_cast<T*>(buffer + bytes) : nullptr;
    bytes += (count * sizeof(T) + 255) / 256 * 256;
    return piece;
  }
  Ticks narrow(int64_t rows, int columns) {
    columns = ceil_div(columns, kChunk) * kChunk;
    return {take<uint16_t>(rows * columns), columns, true};
  }
};

Ticks ticks_of(const View& view) {
  return {view.data, view.given() ? static_cast<int>(view.shape[view.rank - 1]) : 0,
          view.dtype == DType::BFloat16};
}

// The layers and what is saved, with room for `rows` ticks.
Arguments lay_out(const Tickwise& p, Carver& saved, int64_t rows) {
  Arguments a{};
  a.rows = p.rows, a.parts = p.parts, a.width_chunks = p.width / kChunk;
  a.layers[kEntry] = {floats(p.entry.weight), floats(p.entry.bias), p.inputs, 1, p.inputs};
  a.layers[kUp] = {floats(p.up.weight), floats(p.up.bias), p.hidden, p.width, 1};
  a.layers[kDown] = {floats(p.down.weight), floats(p.down.bias), p.hidden, 1, p.hidden};
  for (int n = 0; n < p.parts; ++n) {
    a.layers[kExit + n] = {floats(p.exit.weight) + n * p.outputs * p.width,
                           floats(p.exit.bias) + n * p.outputs, p.outputs, p.width, 1};
  }
  for (Layer& layer : a.layers) {
    layer.outward = saved.take<uint4>(layer.chunks() * a.width_chunks * kBlockWords);
    layer.inward = saved.take<uint4>(layer.chunks() * a.width_chunks * kBlockWords);
  }
  a.narrow_x = saved.narrow(ticks_of(p.x).is_factor() ? 0 : rows, p.inputs);
  a.hidden = saved.narrow(rows, p.hidden);
  for (int n = p.hidden ? 0 : 1; n < 2; ++n)
    a.normed[n] = saved.narrow(rows, p.width), a.inverse_deviation[n] = saved.take<float>(rows);
  return a;
}

size_t bytes_for(const Tickwise& p, int64_t rows) {
  MA_REQUIRE(p.width == 32 || p.width == 64 || p.width == 128, "the stream has width ", p.width,
             "; the CUDA kernels serve 32, 64 and 128");
  Carver counter{nullptr};
  lay_out(p, counter, rows);
  return counter.bytes;
}

using Kernel = void (*)(Arguments);

// A small call gets small blocks, so that it reaches more processors.
void run(const Kernel (&by_width)[3], const Arguments& a, const Queue& queue) {
  const int64_t warps = (a.rows + kWarpTicks - 1) / kWarpTicks;
  const int block_warps = warps > 2 * queue.processors() ? kThreads / 32 : 2;
  launch(queue, by_width[a.width_chunks / 2], (warps + block_warps - 1) / block_warps, 32 * block_warps, a);
}

}  // namespace training::fused

using namespace training;
using namespace training::fused;

size_t tickwise_saved_bytes(const Tickwise& p) { return bytes_for(p, p.rows); }

void tickwise_forward(const Tickwise& p, const Execution& execution) {
  const Queue queue(p.h_out.device_index, execution);
  Carver saved{p.saved.given() ? static_cast<char*>(p.saved.data) : queue.take<char>(bytes_for(p, 0))};
  Arguments a = lay_out(p, saved, p.saved.given() ? p.rows : 0);
  a.x = ticks_of(p.x), a.h = ticks_of(p.h), a.h_out = ticks_of(p.h_out);
  for (int n = 0; n < p.parts; ++n) a.y[n] = ticks_of(p.y[n]);
  const int chunks = ceil_div(greater(p.inputs, greater(p.hidden, p.outputs)), kChunk);
  launch(queue, pack_weights, dim3(chunks * a.width_chunks, kExit + p.parts), kBlockWords, a);
  run({forward<1>, forward<2>, forward<4>}, a, queue);
}

void tickwise_backward(const Tickwise& p, const TickwiseGradients& d, const Execution& execution) {
  const Queue queue(p.h_out.device_index, execution);
  Carver saved{static_cast<char*>(p.saved.data)};
  Arguments a = lay_out(p, saved, p.rows);
  a.x = ticks_of(d.x), a.h = ticks_of(d.h), a.h_out = ticks_of(d.h_out);
  const auto narrow = [&](int columns) {
    columns = ceil_div(columns, kChunk) * kChunk;
    return Ticks{queue.take<uint16_t>(p.rows * columns), columns, true};
  };

  std::vector<LayerGradient> layers;
  if (p.hidden || p.inputs) a.dh[1] = narrow(p.width);
  if (p.hidden && p.inputs) a.dh[0] = narrow(p.width);
  if (p.inputs) {
    const Ticks x = a.narrow_x.data ? a.narrow_x : ticks_of(p.x);
    layers.push_back(
        {a.dh[p.hidden ? 0 : 1], x, p.width, p.inputs, floats(d.entry.weight), floats(d.entry.bias)});
  }
  if (p.hidden) {
    a.dhidden = narrow(p.hidden);
    layers.push_back({a.dhidden, a.normed[0], p.hidden, p.width, floats(d.up.weight), floats(d.up.bias)});
    layers.push_back({a.dh[1], a.hidden, p.width, p.hidden, floats(d.down.weight), floats(d.down.bias)});
  }
  for (int n = 0; n < p.parts; ++n) {
    a.y[n] = ticks_of(d.y[n]);
    if (!p.outputs) continue;
    a.narrow_dy[n] = a.y[n].is_factor() ? a.y[n] : narrow(p.outputs);
    layers.push_back({a.narrow_dy[n], a.normed[1], p.outputs, p.width,
                      floats(d.exit.weight) + n * p.outputs * p.width, floats(d.exit.bias) + n * p.outputs});
  }
  run({backward<1>, backward<2>, backward<4>}, a, queue);
  sum_layer_gradients(layers, p.rows, queue);
}

}  // namespace ma_core::cuda
