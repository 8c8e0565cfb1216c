// The layers between two mixers, for a tile of 64 ticks that stays in the cache from the first to the last.
//
// All the arithmetic that counts is one matrix product. It keeps a block of a few rows by two vectors in
// registers, broadcasts the left factor where it lies, and reads the right one in panels of two vectors. The
// bias, the residual and ReLU are applied to the block before it is stored. A row's sums have the same order
// wherever it stands in a block, so a tick's result does not depend on its neighbours.
#include "cpu/tickwise_kernels.hpp"

#include "cpu/vector.hpp"

namespace ma_core::cpu::MA_ISA {
namespace {

using V = Vec<float>;
constexpr int kStep = kLanes<float>, kPanel = 2 * kStep, kBlockRows = kRegisters == 32 ? 8 : 6;
constexpr int kLinesPerBlock = kBlockRows * kPanel / 8;

struct Matrix {
  float* data = nullptr;
  int64_t pitch = 0;

  MA_INLINE float* operator[](int64_t row) const { return data + row * pitch; }
};

// The element of row m and depth k is data[m * m_step + k * k_step].
struct Left {
  const float* data;
  int64_t m_step, k_step;
};

// Panel n at depth k starts at data[n * panel_step + k * k_step]. Every panel can be read whole.
struct Right {
  const float* data;
  int64_t panel_step, k_step;
};

// out = left right + bias + added; then ReLU, or zero wherever `gate` is not positive.
struct Product {
  int rows, columns, depth;
  Left left;
  Right right;
  Matrix out, added = {};
  const float* bias = nullptr;
  bool relu = false;
  Matrix gate = {};
};

// Memory that will soon be needed. The products walk it across rows, which the processor cannot foresee, so
// each of their blocks asks for the next few cache lines.
class Ahead {
 public:
  MA_INLINE void add(const float* start, int64_t count, bool written) {
    const char* at = reinterpret_cast<const char*>(start);
    if (at && count) spans_[end_++] = {at, at + count * sizeof(float), written};
  }

  MA_INLINE void fetch(int lines) {
    if (next_ == end_) return;
    Span& span = spans_[next_];
    const char* at = span.at;
    for (; lines > 0 && at < span.end; --lines, at += 64) {
#ifdef __SSE2__
      if (span.written) {
        asm volatile("prefetchw %0" ::"m"(*at));
        continue;
      }
#endif
      __builtin_prefetch(at, 0, 2);
    }
    span.at = at, next_ += at >= span.end;
  }

  void fetch_all() {
    while (next_ < end_) fetch(kNowhere);
  }

 private:
  struct Span {
    const char *at, *end;
    bool written;
  };
  Span spans_[16];
  int next_ = 0, end_ = 0;
};

MA_INLINE Left plain(Matrix m) { return {m.data, m.pitch, 1}; }
MA_INLINE Left transposed(Matrix m) { return {m.data, 1, m.pitch}; }
MA_INLINE Right panels(const float* packed, int depth) { return {packed, int64_t{depth} * kPanel, kPanel}; }
MA_INLINE Right unpacked(Matrix m) { return {m.data, kPanel, m.pitch}; }

// The first `count` lanes, which may be none or more than all.
template <bool kWhole>
MA_INLINE V load_some(const float* from, int count) {
  if (kWhole || count >= kStep) return load(from);
  V v{};
  for (int lane = 0; lane < count; ++lane) v[lane] = from[lane];
  return v;
}

template <bool kWhole>
MA_INLINE void store_some(float* to, V v, int count) {
  if (kWhole || count >= kStep) return store(to, v);
  for (int lane = 0; lane < count; ++lane) to[lane] = v[lane];
}

template <int kRows, bool kWhole>
MA_INLINE void finish(const Product& p, V (&sums)[kRows][2], int row, int column) {
  const auto each = [&](auto visit) __attribute__((always_inline)) {
    MA_UNROLL for (int m = 0; m < kRows; ++m) {
      MA_UNROLL for (int n = 0; n < 2; ++n) visit(sums[m][n], row + m, column + n * kStep);
    }
  };
  const int columns = p.columns;
  const auto add = [&](const Matrix from) __attribute__((always_inline)) {
    each([&](V& sum, int m, int n) { sum += load_some<kWhole>(from[m] + n, columns - n); });
  };
  if (p.bias) add({const_cast<float*>(p.bias), 0});
  if (p.added.data) add(p.added);
  if (p.relu) each([](V& sum, int, int) { sum = max(V{}, sum); });
  if (const Matrix gate = p.gate; gate.data)
    each([&](V& sum, int m, int n) { sum = load_some<kWhole>(gate[m] + n, columns - n) > 0 ? sum : V{}; });
  const Matrix out = p.out;
  each([&](V& sum, int m, int n) { store_some<kWhole>(out[m] + n, sum, columns - n); });
}

// Out of line, so that its loops over lanes do not keep the sums of whole panels out of registers.
__attribute__((noinline)) void finish_edge(const Product& p, V first, V second, int row, int column) {
  V sums[1][2] = {{first, second}};
  finish<1, false>(p, sums, row, column);
}

// The rows from `row` on, of one panel.
template <int kRows>
void multiply_rows(const Product& p, int row, int column, Ahead& ahead) {
  const int64_t m_step = p.left.m_step, left_step = p.left.k_step, right_step = p.right.k_step;
  for (; row + kRows <= p.rows; row += kRows) {
    const float *left = p.left.data + row * m_step,
                *right = p.right.data + column / kPanel * p.right.panel_step;
    ahead.fetch(kLinesPerBlock);
    V sums[kRows][2] = {};
    _Pragma("GCC unroll 2") for (int k = p.depth; k > 0; --k, left += left_step, right += right_step) {
      const V first = load(right), second = load(right + kStep);
      MA_UNROLL for (int m = 0; m < kRows; ++m) {
        const V factor = splat(left[m * m_step]);
        sums[m][0] += factor * first, sums[m][1] += factor * second;
      }
    }
    if (column + kPanel <= p.columns) {
      finish<kRows, true>(p, sums, row, column);
    } else {
      V edge[kRows][2];
      MA_UNROLL for (int m = 0; m < kRows; ++m) edge[m][0] = sums[m][0], edge[m][1] = sums[m][1];
      for (int m = 0; m < kRows; ++m) finish_edge(p, edge[m][0], edge[m][1], row + m, column);
    }
  }
  if constexpr (kRows > 1) {
    if (row < p.rows) multiply_rows<(kRows > 4 ? 4 : kRows / 2)>(p, row, column, ahead);
  }
}

void multiply_all(const Product& p, Ahead& ahead) {
  for (int column = 0; column < p.columns; column += kPanel) multiply_rows<kBlockRows>(p, 0, column, ahead);
}

void pack(const float* from, int depth, int64_t k_step, int columns, int64_t n_step, float* to) {
  for (int n = 0; n < (columns + kPanel - 1) / kPanel * kPanel; n += kStep) {
    float* half = to + int64_t{n / kPanel} * depth * kPanel + n % kPanel;
    int k = 0;
    for (; n + kStep <= columns && k_step == 1 && k + kStep <= depth; k += kStep) {
      V square[kStep];
      MA_UNROLL for (int i = 0; i < kStep; ++i) square[i] = load(from + (n + i) * n_step + k);
      transpose<float>(square);
      MA_UNROLL for (int i = 0; i < kStep; ++i) store(half + (k + i) * kPanel, square[i]);
    }
    for (; n + kStep <= columns && n_step == 1 && k < depth; ++k)
      store(half + k * kPanel, load(from + k * k_step + n));
    for (; k < depth; ++k) {
      for (int i = 0; i < kStep; ++i)
        half[k * kPanel + i] = n + i < columns ? from[k * k_step + (n + i) * n_step] : 0;
    }
  }
}

// The sum of term(column, as a vector) over the whole vectors, and of term(column, as a float) over the rest.
template <class Term>
MA_INLINE float sum_columns(int columns, Term term) {
  V sums{};
  int n = 0;
  for (; n + kStep <= columns; n += kStep) sums += term([n](const float* row) { return load(row + n); });
  VectorOf<float, 4>::type quarters[kStep / 4];
  __builtin_memcpy(quarters, &sums, sizeof sums);
  MA_UNROLL for (int i = 1; i < kStep / 4; ++i) quarters[0] += quarters[i];
  float sum = (quarters[0][0] + quarters[0][2]) + (quarters[0][1] + quarters[0][3]);
  for (; n < columns; ++n) sum += term([n](const float* row) { return row[n]; });
  return sum;
}

// Each pass goes over all rows, as one row alone would wait for its own sums.
void normalize(int rows, int columns, Matrix from, Matrix to, float* inverse_deviation) {
  const float share = 1.f / columns;
  float means[kTileTicks];
  for (int m = 0; m < rows; ++m)
    means[m] = share * sum_columns(columns, [&](auto at) { return at(from[m]); });
  for (int m = 0; m < rows; ++m) {
    const float squares =
        sum_columns(columns, [&](auto at) { return (at(from[m]) - means[m]) * (at(from[m]) - means[m]); });
    inverse_deviation[m] = 1 / __builtin_sqrtf(share * squares + kNormEpsilon);
  }
  for (int m = 0; m < rows; ++m) {
    const float* __restrict row = from[m], mean = means[m], scale = inverse_deviation[m];
    float* __restrict normed = to[m];
    for (int n = 0; n < columns; ++n) normed[n] = (row[n] - mean) * scale;
  }
}

// Adds to `sum` the gradient of a norm's input, given that of its output.
void add_through_norm(int rows, int columns, Matrix gradient, Matrix normed, const float* inverse_deviation,
                      Matrix sum) {
  const float share = 1.f / columns;
  float means[kTileTicks], slopes[kTileTicks];
  for (int m = 0; m < rows; ++m) {
    means[m] = share * sum_columns(columns, [&](auto at) { return at(gradient[m]); });
    slopes[m] = share * sum_columns(columns, [&](auto at) { return at(gradient[m]) * at(normed[m]); });
  }
  for (int m = 0; m < rows; ++m) {
    const float* __restrict d = gradient[m], * __restrict y = normed[m];
    const float mean = means[m], slope = slopes[m], scale = inverse_deviation[m];
    float* __restrict to = sum[m];
    for (int n = 0; n < columns; ++n) to[n] += scale * (d[n] - mean - y[n] * slope);
  }
}

void add_rows(int rows, int columns, Matrix from, float* __restrict sum) {
  for (int m = 0; m < rows; ++m) {
    const float* __restrict row = from[m];
    for (int n = 0; n < columns; ++n) sum[n] += row[n];
  }
}

void copy_rows(int rows, int columns, Matrix from, Matrix to) {
  for (int m = 0; m < rows; ++m) __builtin_memcpy(to[m], from[m], columns * sizeof(float));
}

// The tile's rows of one of the caller's tensors, or no matrix if it was left out.
MA_INLINE Matrix rows_of(const TickTile& tile, const View& view, int columns) {
  return {view.data ? static_cast<float*>(view.data) + tile.first * columns : nullptr, columns};
}

// Of this tile, or with `later`, of the next.
MA_INLINE void expect(Ahead& ahead, const TickTile& tile, bool later, const View& view, int columns,
                      bool written) {
  if (!view.data) return;
  ahead.add(rows_of(tile, view, columns)[later ? tile.count : 0],
            int64_t{later ? tile.next_count : tile.count} * columns, written);
}

MA_INLINE const float* bias_of(const Affine& layer) { return static_cast<const float*>(layer.bias.data); }

void forward(const TickTile& tile) {
  const Tickwise& p = tile.p;
  const int rows = tile.count, width = p.width;
  const Matrix out = rows_of(tile, p.h_out, width), hidden{tile.kept.hidden, row_pitch(p.hidden)};
  Matrix h = rows_of(tile, p.h, width), normed{tile.kept.normed[0], row_pitch(width)};
  Ahead ahead;
  const auto multiply = [&](const Product& product) { multiply_all(product, ahead); };
  const auto expect_start = [&](bool later) {
    expect(ahead, tile, later, p.x, p.inputs, false), expect(ahead, tile, later, p.h, width, false);
    expect(ahead, tile, later, p.h_out, width, true);
  };
  if (!tile.expected) expect_start(false), ahead.fetch_all();
  if (p.saved.data) {
    ahead.add(normed.data, p.hidden ? rows * normed.pitch : 0, true),
        ahead.add(hidden.data, rows * hidden.pitch, true);
    ahead.add(tile.kept.normed[1], rows * normed.pitch, true);
  }
  for (int part = 0; part < p.parts; ++part) expect(ahead, tile, false, p.y[part], p.outputs, true);
  expect_start(true);

  if (p.inputs) {
    multiply({rows, width, p.inputs, plain(rows_of(tile, p.x, p.inputs)), panels(tile.packed.entry, p.inputs),
              out, h, bias_of(p.entry)});
    h = out;
  }
  if (p.hidden) {
    normalize(rows, width, h, normed, tile.kept.inverse_deviation[0]);
    multiply({rows,
              p.hidden,
              width,
              plain(normed),
              panels(tile.packed.up, width),
              hidden,
              {},
              bias_of(p.up),
              true});
    multiply(
        {rows, width, p.hidden, plain(hidden), panels(tile.packed.down, p.hidden), out, h, bias_of(p.down)});
    h = out;
  }
  if (h.data != out.data) copy_rows(rows, width, h, out);
  normed.data = tile.kept.normed[1];
  normalize(rows, width, h, normed, tile.kept.inverse_deviation[1]);
  if (!p.outputs) return copy_rows(rows, width, normed, rows_of(tile, p.y[0], width));
  for (int part = 0; part < p.parts; ++part) {
    multiply({rows,
              p.outputs,
              width,
              plain(normed),
              panels(tile.packed.exit + part * whole_panels(p.outputs) * width, width),
              rows_of(tile, p.y[part], p.outputs),
              {},
              bias_of(p.exit) + part * p.outputs});
  }
}

void backward(const TickTile& tile, const TickwiseGradients& d, const Activations& spare,
              const Layers<LayerSums>& sums) {
  const Tickwise& p = tile.p;
  const int rows = tile.count, width = p.width;
  const int64_t pitch = row_pitch(width);
  const Matrix dh{spare.normed[0], pitch}, dnormed{spare.normed[1], pitch};
  Ahead ahead;
  const auto multiply = [&](const Product& product) { multiply_all(product, ahead); };
  const auto expect_start = [&](bool later) {
    expect(ahead, tile, later, d.h_out, width, false), expect(ahead, tile, later, d.y[0], p.outputs, false);
  };
  if (!tile.expected) expect_start(false), ahead.fetch_all();
  ahead.add(tile.kept.normed[1], rows * pitch, false);
  for (int part = 1; part < p.parts; ++part) expect(ahead, tile, false, d.y[part], p.outputs, false);
  ahead.add(tile.kept.hidden, rows * row_pitch(p.hidden), false);
  ahead.add(tile.kept.normed[0], p.hidden ? rows * pitch : 0, false);
  expect(ahead, tile, false, d.h, width, true), expect(ahead, tile, false, p.x, p.inputs, false);
  expect(ahead, tile, false, d.x, p.inputs, true);
  expect_start(true);
  // Adds (the tile's `columns` of left) transposed, times right, to the matrix at `to`.
  const auto add_outer = [&](Matrix left, int columns, Matrix right, float* to) {
    multiply({columns, width, rows, transposed(left), unpacked(right), {to, width}, {to, width}});
  };

  __builtin_memset(dh.data, 0, rows * pitch * sizeof(float));
  if (d.h_out.data) copy_rows(rows, width, rows_of(tile, d.h_out, width), dh);
  Matrix normed{tile.kept.normed[1], pitch};
  for (int part = 0; p.outputs && part < p.parts; ++part) {
    const Matrix dy = rows_of(tile, d.y[part], p.outputs);
    multiply({rows, width, p.outputs, plain(dy),
              panels(tile.packed.exit + part * whole_panels(width) * p.outputs, p.outputs), dnormed,
              part ? dnormed : Matrix{}});
    add_outer(dy, p.outputs, normed, sums.exit.matrix + int64_t{part} * p.outputs * width);
    add_rows(rows, p.outputs, dy, sums.exit.bias + part * p.outputs);
  }
  add_through_norm(rows, width, p.outputs ? dnormed : rows_of(tile, d.y[0], width), normed,
                   tile.kept.inverse_deviation[1], dh);

  if (p.hidden) {
    const Matrix hidden{tile.kept.hidden, row_pitch(p.hidden)}, dhidden{spare.hidden, hidden.pitch};
    normed.data = tile.kept.normed[0];
    add_rows(rows, width, dh, sums.down.bias);
    multiply({rows,
              p.hidden,
              width,
              plain(dh),
              panels(tile.packed.down, width),
              dhidden,
              {},
              nullptr,
              false,
              hidden});
    add_outer(hidden, p.hidden, dh, sums.down.matrix);
    add_rows(rows, p.hidden, dhidden, sums.up.bias);
    add_outer(dhidden, p.hidden, normed, sums.up.matrix);
    multiply({rows, width, p.hidden, plain(dhidden), panels(tile.packed.up, p.hidden), dnormed});
    add_through_norm(rows, width, dnormed, normed, tile.kept.inverse_deviation[0], dh);
  }
  if (d.h.data) copy_rows(rows, width, dh, rows_of(tile, d.h, width));
  if (!p.inputs) return;
  add_rows(rows, width, dh, sums.entry.bias);
  add_outer(rows_of(tile, p.x, p.inputs), p.inputs, dh, sums.entry.matrix);
  if (d.x.data)
    multiply(
        {rows, p.inputs, width, plain(dh), panels(tile.packed.entry, width), rows_of(tile, d.x, p.inputs)});
}

}  // namespace

const TickwiseKernels kTickwise = {pack, forward, backward};

}  // namespace ma_core::cpu::MA_ISA
