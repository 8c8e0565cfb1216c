// Cuts the ticks into tiles and runs them on threads. The weights' gradients are summed within groups of
// tiles and then over the groups. The groups depend on the count of ticks alone, so no result depends on the
// threads.
#include "cpu/tickwise.hpp"

#include <algorithm>

#include "cpu/runtime.hpp"
#include "cpu/tickwise_kernels.hpp"

namespace ma_core::cpu {
namespace {

constexpr int64_t kLeastGroupTiles = 2, kMostGroups = 32, kRowsAtOnce = 32;
enum Slot { kTileSlot, kPackedSlot, kSumsSlot };

const TickwiseKernels& kernels() {
#ifdef MA_X86
  if (active_isa() == Isa::Avx512) return avx512::kTickwise;
  if (active_isa() == Isa::Avx2) return avx2::kTickwise;
#endif
  return baseline::kTickwise;
}

float* floats(Slot slot, int64_t count) { return static_cast<float*>(scratch(slot, count * sizeof(float))); }
float* floats(const View& view) { return static_cast<float*>(view.data); }

int64_t tile_count(const Tickwise& p) { return (p.rows + kTileTicks - 1) / kTileTicks; }
int64_t tile_floats(const Tickwise& p) {
  return kTileTicks * (2 * row_pitch(p.width) + 2 + row_pitch(p.hidden));
}

Activations activations_at(float* memory, const Tickwise& p) {
  const int64_t normed = kTileTicks * row_pitch(p.width);
  float* rest = memory + 2 * normed;
  return {{memory, memory + normed}, {rest, rest + kTileTicks}, rest + 2 * kTileTicks};
}

int64_t group_count(const Tickwise& p) {
  return std::clamp<int64_t>(tile_count(p) / kLeastGroupTiles, 1, kMostGroups);
}

template <class Visit>
void for_each_tile(const Tickwise& p, const Layers<float*>& packed, int64_t group, Visit visit) {
  const int64_t begin = tile_count(p) * group / group_count(p),
                end = tile_count(p) * (group + 1) / group_count(p);
  const auto ticks = [&](int64_t n) -> int {
    return n < end ? std::min<int64_t>(kTileTicks, p.rows - n * kTileTicks) : 0;
  };
  for (int64_t n = begin; n < end; ++n) {
    float* memory =
        p.saved.given() ? floats(p.saved) + n * tile_floats(p) : floats(kTileSlot, tile_floats(p));
    visit(TickTile{p, packed, n * kTileTicks, ticks(n), activations_at(memory, p), n > begin, ticks(n + 1)});
  }
}

// The weights as right factors: transposed for the forward pass, and as they are for the backward pass.
Layers<float*> pack_weights(const Tickwise& p, bool forward, bool with_entry) {
  const int64_t others =
      whole_panels(p.inputs) + 2 * whole_panels(p.hidden) + p.parts * whole_panels(p.outputs);
  float* next = floats(kPackedSlot, whole_panels(p.width) * others);
  const auto pack = [&](const Affine& layer, int outputs, int inputs, int parts) {
    float* start = next;
    for (int64_t part = 0; outputs && inputs && part < parts; ++part) {
      const float* weight = floats(layer.weight) + part * outputs * inputs;
      if (forward) kernels().pack(weight, inputs, 1, outputs, inputs, next);
      if (!forward) kernels().pack(weight, outputs, inputs, inputs, 1, next);
      next += forward ? whole_panels(outputs) * inputs : whole_panels(inputs) * outputs;
    }
    return start;
  };
  return {pack(p.entry, p.width, p.inputs, with_entry), pack(p.up, p.hidden, p.width, 1),
          pack(p.down, p.width, p.hidden, 1), pack(p.exit, p.outputs, p.width, p.parts)};
}

// Where one layer's sums lie among those of a group, and where their total goes.
struct Summed {
  const Affine& gradient;
  int rows, biases;
  bool transposed;
  int64_t matrix = 0, bias = 0;
};

}  // namespace

size_t tickwise_saved_bytes(const Tickwise& p) { return tile_count(p) * tile_floats(p) * sizeof(float); }

void tickwise_forward(const Tickwise& p, int threads) {
  const Layers<float*> packed = pack_weights(p, true, true);
  parallel_for(group_count(p), threads,
               [&](int64_t group) { for_each_tile(p, packed, group, kernels().forward); });
}

void tickwise_backward(const Tickwise& p, const TickwiseGradients& d, int threads) {
  const Layers<float*> packed = pack_weights(p, false, d.x.given());
  Summed layers[] = {{d.entry, p.inputs, p.inputs ? p.width : 0, true},
                     {d.up, p.hidden, p.hidden, false},
                     {d.down, p.hidden, p.hidden ? p.width : 0, true},
                     {d.exit, p.parts * p.outputs, p.parts * p.outputs, false}};
  int64_t size = 0;
  std::vector<std::pair<const Summed*, int>> blocks;
  for (Summed& layer : layers) {
    layer.matrix = size, layer.bias = size + whole_panels(layer.rows * p.width);
    size = layer.bias + whole_panels(layer.biases);
    for (int row = 0; row < layer.rows; row += kRowsAtOnce) blocks.emplace_back(&layer, row);
  }

  const int64_t groups = group_count(p);
  float* const sums = floats(kSumsSlot, groups * size);
  parallel_for(groups, threads, [&](int64_t group) {
    float* own = sums + group * size;
    std::fill_n(own, size, 0.f);
    const auto of = [&](int n) { return LayerSums{own + layers[n].matrix, own + layers[n].bias}; };
    const Activations spare = activations_at(floats(kTileSlot, tile_floats(p)), p);
    for_each_tile(p, packed, group, [&](const TickTile& tile) {
      kernels().backward(tile, d, spare, {of(0), of(1), of(2), of(3)});
    });
  });

  const auto total = [&](int64_t first, int64_t count) {
    float* __restrict sum = sums + first;
    for (int64_t group = 1; group < groups; ++group) {
      const float* __restrict share = sums + group * size + first;
      for (int64_t n = 0; n < count; ++n) sum[n] += share[n];
    }
    return sums + first;
  };
  parallel_for(blocks.size(), groups > 1 ? threads : 1, [&](int64_t n) {
    const Summed& layer = *blocks[n].first;
    const int64_t first = blocks[n].second, rows = std::min(kRowsAtOnce, layer.rows - first);
    const float* block = total(layer.matrix + first * p.width, rows * p.width);
    float* weight = floats(layer.gradient.weight);
    if (!layer.transposed) std::copy_n(block, rows * p.width, weight + first * p.width);
    for (int64_t column = 0; layer.transposed && column < p.width; ++column) {
      for (int row = 0; row < rows; ++row)
        weight[column * layer.rows + first + row] = block[row * p.width + column];
    }
    if (first == 0) std::copy_n(total(layer.bias, layer.biases), layer.biases, floats(layer.gradient.bias));
  });
}

}  // namespace ma_core::cpu
