// Matrices in the layout that the CPU kernels multiply, and the products of them.
//
// Every matrix has rows of two vectors. A wider one is a *panel*: a series of such blocks of columns. All
// strides in a product are then constants. The left factor is broadcast one element at a time, the right one
// is read by rows, and a slab of the result stays in registers.
#pragma once

#include "core/view.hpp"
#include "cpu/half.hpp"

namespace ma_core::cpu::MA_ISA {

template <class T>
constexpr int kWidth = 2 * kLanes<T>;
constexpr int kSlab = kRegisters / 4;  // the most rows of a result that are computed together

MA_INLINE int round_up(int n, int step) { return (n + step - 1) / step * step; }

// Rows of one head of a tensor.
struct Rows {
  char* data;  // of the first row
  DType dtype;
  int64_t step;               // bytes from row to row
  int64_t stride;             // elements from column to column
  int count, columns, bytes;  // the last is of one row

  // The rows of one head lie too far apart for the processor to fetch ahead by itself. Any row may be named.
  MA_INLINE void prefetch(int row) const {
    const uintptr_t first = reinterpret_cast<uintptr_t>(data) + row * step;
    for (int byte = 0; byte < bytes; byte += 64)
      __builtin_prefetch(reinterpret_cast<const char*>(first + byte), 0, 2);
  }
};
constexpr int kRowsAhead = 16;

// The rows at `indices` of a lattice, in a [batch, seq, heads, dim] view whose first row is at `origin`.
MA_INLINE Rows rows_of(const View& view, int batch, int head, Lattice lattice, Range indices,
                       int origin = 0) {
  const int64_t size = size_of(view.dtype);
  const int64_t first = batch * view.stride[0] + (lattice.position(indices.begin) - origin) * view.stride[1] +
                        head * view.stride[2];
  return {static_cast<char*>(view.data) + first * size,
          view.dtype,
          lattice.stride * view.stride[1] * size,
          view.stride[3],
          indices.end - indices.begin,
          static_cast<int>(view.shape[3]),
          static_cast<int>(view.shape[3] * size)};
}

// Rows that will be needed soon. They are prefetched a few at a time, so that they arrive during the
// products.
class Lookahead {
 public:
  MA_INLINE void add(const Rows& rows) {
    if (rows.count > 0) queue_[end_++] = {rows.data, rows.step, rows.count, rows.bytes};
  }

  MA_INLINE void advance() {
    constexpr int kRows = 8;
    if (begin_ == end_) return;
    Stretch& s = queue_[begin_];
    for (int n = lesser(s.count, kRows); n > 0; --n, s.data += s.step) {
      for (int byte = 0; byte < s.bytes; byte += 64) __builtin_prefetch(s.data + byte, 0, 2);
    }
    if ((s.count -= kRows) <= 0) ++begin_;
  }

 private:
  struct Stretch {
    const char* data;
    int64_t step;
    int count, bytes;
  } queue_[4];
  int begin_ = 0, end_ = 0;
};

template <class T>
struct Panel {
  T* data;
  int rows;  // of each block

  MA_INLINE T* at(int column, int row = 0) const { return data + (column * rows + row * kWidth<T>); }
  MA_INLINE Panel from(int row) const { return {at(0, row), rows}; }
};

template <class T, class Visit>
MA_INLINE void with_storage(DType dtype, Visit visit) {
  if constexpr (sizeof(T) == 4) {
    if (dtype == DType::BFloat16) return visit(static_cast<BFloat16*>(nullptr));
    if (dtype == DType::Float16) return visit(static_cast<Float16*>(nullptr));
  }
  visit(static_cast<T*>(nullptr));
}

// Copies `from` into a panel, and fills that with zeros up to `rows` rows and to whole vectors.
template <class T>
void pack(const Rows from, const Panel<T> to, int rows) {
  constexpr int n = kLanes<T>, w = kWidth<T>;
  const int whole = from.stride == 1 ? from.columns / w * w : 0;
  with_storage<T>(from.dtype, [&](auto* storage) {
    using S = std::remove_pointer_t<decltype(storage)>;
    const auto copy = [&](const S* __restrict source, T* __restrict target) {
      if constexpr (std::is_same_v<S, T>) return store(target, load(source));
      for (int lane = 0; lane < n; ++lane) target[lane] = source[lane];
    };
    for (int row = 0; row < from.count; ++row) {
      from.prefetch(row + kRowsAhead);
      const S* source = reinterpret_cast<const S*>(from.data + row * from.step);
      for (int c = 0; c < whole; c += w)
        copy(source + c, to.at(c, row)), copy(source + c + n, to.at(c, row) + n);
      for (int c = whole; c < from.columns; c += n) {
        T* target = to.at(c / w * w, row) + c % w;
        if (from.stride == 1 && c + n <= from.columns) {
          copy(source + c, target);
          continue;
        }
        store(target, Vec<T>{});
        for (int i = 0; i < lesser(n, from.columns - c); ++i) target[i] = source[(c + i) * from.stride];
      }
    }
  });
  for (int c = 0; c < from.columns && from.count < rows; c += w)
    __builtin_memset(to.at(c, from.count), 0, (rows - from.count) * w * sizeof(T));
}

// Copies a panel to rows with stride 1, or adds it to them.
template <bool kAdd, class T>
void unpack(const Panel<T> from, const Rows to) {
  constexpr int n = kLanes<T>, w = kWidth<T>;
  const int whole = to.columns / n * n;
  with_storage<T>(to.dtype, [&](auto* storage) {
    using S = std::remove_pointer_t<decltype(storage)>;
    for (int row = 0; row < to.count; ++row) {
      to.prefetch(row + kRowsAhead);
      S* __restrict target = reinterpret_cast<S*>(to.data + row * to.step);
      for (int c = 0; c < whole; c += n) {
        const T* __restrict source = from.at(c & -w, row) + (c & n);
        if constexpr (std::is_same_v<S, T>) {
          store(target + c, kAdd ? load(target + c) + load(source) : load(source));
        } else {
          for (int i = 0; i < n; ++i) target[c + i] = S(kAdd ? target[c + i] + source[i] : source[i]);
        }
      }
      for (int c = whole; c < to.columns; ++c) {
        const T x = from.at(c & -w, row)[c % w];
        target[c] = S(kAdd ? target[c] + x : x);
      }
    }
  });
}

// Turns a panel of kWidth rows into one row for each of its columns, or back.
template <class T>
void flip(const T* from, T* to, int columns, bool back = false) {
  constexpr int n = kLanes<T>, w = kWidth<T>;
  for (int c = 0; c < columns; c += n) {
    for (int half = 0; half < w; half += n) {
      const int by_rows = (c & -w) * w + half * w + (c & n), by_columns = c * w + half;
      Vec<T> square[n];
      MA_UNROLL for (int i = 0; i < n; ++i) square[i] = load(from + (back ? by_columns : by_rows) + i * w);
      transpose<T>(square);
      MA_UNROLL for (int i = 0; i < n; ++i) store(to + (back ? by_rows : by_columns) + i * w, square[i]);
    }
  }
}

enum Halves { kFirst = 1, kSecond = 2, kBoth = 3 };

// Some rows of a result, in registers. They may be a panel's columns, so they must lie in one of its blocks.
template <class T>
struct Slab {
  static constexpr int kRows = kSlab < kWidth<T> ? kSlab : kWidth<T>;
  Vec<T> sum[kRows][2];

  template <Halves kHalves, class Visit>
  static MA_INLINE void each(Visit visit) {
    MA_UNROLL for (int row = 0; row < kRows; ++row) {
      if (kHalves & kFirst) visit(row, 0, row * kWidth<T>);
      if (kHalves & kSecond) visit(row, 1, row * kWidth<T> + kLanes<T>);
    }
  }

  template <Halves kHalves>
  MA_INLINE void read(const T* from) {
    each<kHalves>([&](int row, int half, int at) { sum[row][half] = load(from + at); });
  }

  template <Halves kHalves>
  MA_INLINE void write(T* to) const {
    each<kHalves>([&](int row, int half, int at) { store(to + at, sum[row][half]); });
  }

  // Adds a[row][k] * b[k], or a[k][row] * b[k], for each k in `inner`.
  template <Halves kHalves, bool kTransposed>
  MA_INLINE void add_product(const T* a, const T* b, Range inner) {
    constexpr int w = kWidth<T>, kStep = kTransposed ? w : 1;
    a += inner.begin * kStep;
    const T* const end = b + inner.end * w;
    _Pragma("GCC unroll 2") for (b += inner.begin * w; b < end; a += kStep, b += w) {
      Vec<T> right[2]{};
      if (kHalves & kFirst) right[0] = load(b);
      if (kHalves & kSecond) right[1] = load(b + kLanes<T>);
      each<kHalves>(
          [&](int row, int half, int) { sum[row][half] += a[kTransposed ? row : row * w] * right[half]; });
    }
  }
};

// The rows of a chunk that each half of the lanes needs: the first [0, first_end), the second
// [second_begin, count). All three are multiples of kSlab. Leaving out the rest saves the corners of a band.
struct Extent {
  int count, first_end, second_begin;

  MA_INLINE Range of(int half) const { return half ? Range{second_begin, count} : Range{0, first_end}; }
  MA_INLINE Range first_only() const { return {0, lesser(first_end, second_begin)}; }
  MA_INLINE Range both() const { return {second_begin, first_end}; }
  MA_INLINE Range second_only() const { return {greater(first_end, second_begin), count}; }
};

template <Halves kHalves, class T>
MA_INLINE void dot_rows(Panel<T> keys, const T* tile, int columns, Range rows, T* out, Lookahead* ahead) {
  constexpr int w = kWidth<T>;
  for (int row = rows.begin; row < rows.end; row += Slab<T>::kRows) {
    if (ahead) ahead->advance();
    Slab<T> slab{};
    for (int c = 0; c < columns; c += w)
      slab.template add_product<kHalves, false>(keys.at(c, row), tile + c * w, {0, lesser(w, columns - c)});
    slab.template write<kHalves>(out + row * w);
  }
}

// out[key][lane] = sum over c of keys[key][c] * tile[c][lane]
template <class T>
__attribute__((noinline)) void dot(Panel<T> keys, const T* tile, int columns, Extent extent, T* out,
                                   Lookahead* ahead = nullptr) {
  dot_rows<kFirst>(keys, tile, columns, extent.first_only(), out, ahead);
  dot_rows<kBoth>(keys, tile, columns, extent.both(), out, ahead);
  dot_rows<kSecond>(keys, tile, columns, extent.second_only(), out, ahead);
}

// tile[c][lane] = tile[c][lane] * keep[lane] + sum over keys of values[key][c] * weights[key][lane]
template <class T>
__attribute__((noinline)) void gather(Panel<T> values, const T* weights, int columns, Extent extent,
                                      const Vec<T> (&keep)[2], T* tile) {
  constexpr int w = kWidth<T>;
  for (int c = 0; c < columns; c += Slab<T>::kRows) {
    const T* column = values.at(c & -w) + c % w;
    Slab<T> slab;
    slab.template each<kBoth>(
        [&](int row, int half, int at) { slab.sum[row][half] = load(tile + c * w + at) * keep[half]; });
    slab.template add_product<kFirst, true>(column, weights, extent.first_only());
    slab.template add_product<kBoth, true>(column, weights, extent.both());
    slab.template add_product<kSecond, true>(column, weights, extent.second_only());
    slab.template write<kBoth>(tile + c * w);
  }
}

template <Halves kHalves, class T>
MA_INLINE void scatter_block(const T* weights, const T* block, Extent extent, T* sums) {
  constexpr int w = kWidth<T>;
  for (int row = 0; row < extent.count; row += Slab<T>::kRows) {
    const Range lanes{row < extent.first_end ? 0 : w / 2, row >= extent.second_begin ? w : w / 2};
    Slab<T> slab;
    slab.template read<kHalves>(sums + row * w);
    slab.template add_product<kHalves, false>(weights + row * w, block, lanes);
    slab.template write<kHalves>(sums + row * w);
  }
}

// sums[key][c] += sum over lanes of weights[key][lane] * rows[lane][c]
template <class T>
__attribute__((noinline)) void scatter(const T* weights, Panel<T> rows, int columns, Extent extent,
                                       Panel<T> sums) {
  for (int c = 0; c < columns; c += kWidth<T>) {
    if (columns - c > kLanes<T>) {
      scatter_block<kBoth>(weights, rows.at(c), extent, sums.at(c));
    } else {
      scatter_block<kFirst>(weights, rows.at(c), extent, sums.at(c));
    }
  }
}

}  // namespace ma_core::cpu::MA_ISA
