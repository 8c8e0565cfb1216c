// One tick through a transformer: matrix-vector products, and one query's attention over a ring of keys.
//
// Each weight is used once, so the time is that of reading the weights and the cache, mostly from L2. They
// are read in the order in which they are stored, and sums stay in registers. After a ReLU, the weights of
// inputs that are zero are not read at all. Keys are stored row by row, so that a scattered pattern reads no
// more than it sees; a vector of scores comes from one tree of shuffles over as many keys.
//
// Four-bit weights are bound by arithmetic instead, so they stay bytes: the inputs are written as three
// signed bytes each, which is as exact as float32, and one instruction multiplies a whole vector of bytes.
#include "cpu/stream_kernels.hpp"

#include "cpu/half.hpp"

namespace ma_core::cpu::MA_ISA {
namespace {

using Floats = Vec<float>;
constexpr int kFloats = kLanes<float>;
constexpr int kSums = 8;       // independent sums that keep the multiply-add units busy
constexpr int kRowsAhead = 4;  // of a float32 panel, which are asked for before they are needed

MA_INLINE Floats widen(const float* from) { return load(from); }

MA_INLINE Floats widen(const uint16_t* from) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(0xffff, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
#elif defined(__F16C__) && defined(__AVX2__)
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
#else
  typename VectorOf<int16_t, kFloats>::type halves;  // finite, as `narrow` made them
  __builtin_memcpy(&halves, from, sizeof halves);
  const Ints<float> bits = __builtin_convertvector(halves, Ints<float>), size = bits & 0x7fff;
  const Floats value = size < 0x400 ? __builtin_convertvector(size, Floats) * 0x1p-24f
                                    : bit_cast<Floats>((size << 13) + (112 << 23));
  return bit_cast<Floats>(bit_cast<Ints<float> >(value) | (bits & INT32_MIN));
#endif
}

// `combine` of all the lanes, in every lane.
template <int kStep = kFloats / 2, class Combine>
MA_INLINE Floats across(Floats a, Combine combine) {
  Floats b = a;
  exchange<float, kStep>(a, b, std::make_integer_sequence<int, kFloats>{});
  if constexpr (kStep > 1) return across<kStep / 2>(combine(a, b), combine);
  return combine(a, b);
}

MA_INLINE float total(Floats x) {
  return across(x, [](Floats a, Floats b) { return a + b; })[0];
}

template <int kCount, class T>
MA_INLINE void prefetch(const T* from) {
  MA_UNROLL for (size_t n = 0; n < kCount; n += 64 / sizeof(T)) __builtin_prefetch(from + n);
}

// sums += Σ factor(n) · row(n), over kWidth columns. Rows are taken in turn by several sets of sums.
template <int kWidth, class Row, class Factor>
MA_INLINE void add_rows(int count, Row row, Factor factor, Floats (&sums)[kWidth / kFloats]) {
  constexpr int kVectors = kWidth / kFloats, kSets = kVectors < kSums ? kSums / kVectors : 1;
  Floats sets[kSets][kVectors] = {};
  const auto add = [&](int n, int set) __attribute__((always_inline)) {
    const auto* from = row(n);
    if (kWidth * sizeof *from == kPanel * sizeof(float) && n + kRowsAhead < count)
      prefetch<kWidth>(row(n + kRowsAhead));
    const Floats times = splat(factor(n));
    MA_UNROLL for (int v = 0; v < kVectors; ++v) sets[set][v] += times * widen(from + v * kFloats);
  };
  int n = 0;
  for (; n + kSets <= count; n += kSets) {
    MA_UNROLL for (int set = 0; set < kSets; ++set) add(n + set, set);
  }
  for (; n < count; ++n) add(n, 0);
  MA_UNROLL for (int set = 0; set < kSets; ++set) {
    MA_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] += sets[set][v];
  }
}

template <int kWidth, class Weight, class Input>
MA_INLINE void multiply_panel(const PackedMatrix& m, int first, const float* x, int count, Input input,
                              float* y) {
  constexpr int kPart = kWidth < kSums * kFloats ? kWidth : kSums * kFloats;
  for (int part = 0; part < kWidth; part += kPart) {
    const Weight* panel = static_cast<const Weight*>(m.weights) + size_t(first) * m.inputs + part;
    Floats sums[kPart / kFloats];
    MA_UNROLL for (int v = 0; v < kPart / kFloats; ++v) sums[v] = load(m.bias + first + part + v * kFloats);
    add_rows<kPart>(
        count, [&](int n) { return panel + size_t(input(n)) * kWidth; }, [&](int n) { return x[input(n)]; },
        sums);
    MA_UNROLL for (int v = 0; v < kPart / kFloats; ++v) store(y + first + part + v * kFloats, sums[v]);
  }
}

// The product with the inputs input(0), ..., input(count - 1) alone.
template <class Weight, class Input>
void multiply_some(const PackedMatrix& m, const float* x, int count, Input input, float* y) {
  int first = 0;
  for (; first + kPanel <= m.outputs; first += kPanel)
    multiply_panel<kPanel, Weight>(m, first, x, count, input, y);
  for (; first < m.outputs; first += kPad) multiply_panel<kPad, Weight>(m, first, x, count, input, y);
}

void multiply(const PackedMatrix& m, const float* x, float* y) {
  const auto all = [](int n) { return n; };
  m.half ? multiply_some<uint16_t>(m, x, m.inputs, all, y) : multiply_some<float>(m, x, m.inputs, all, y);
}

// For each set of eight bits, the places of those that are set.
struct SetBits {
  uint8_t places[256][8] = {};
  constexpr SetBits() {
    for (int bits = 0; bits < 256; ++bits) {
      for (int place = 0, count = 0; place < 8; ++place) {
        if (bits >> place & 1) places[bits][count++] = place;
      }
    }
  }
};

// Lists the inputs that a ReLU lets through, and returns how many. A NaN is one, and so reaches the output.
MA_INLINE int list_active(const float* x, int inputs, int32_t* active) {
  int count = 0, n = 0;
#if defined(__AVX512F__)
  for (; n + kFloats <= inputs; n += kFloats) {
    const __mmask16 mask = _mm512_cmp_ps_mask(load(x + n), Floats{}, _CMP_NLE_UQ);
    const __m512i indices = bit_cast<__m512i>(iota<int32_t>() + n);
    _mm512_storeu_si512(active + count, _mm512_maskz_compress_epi32(mask, indices));
    count += __builtin_popcount(mask);
  }
#elif defined(__AVX2__)
  static constexpr SetBits kSetBits;
  for (; n + kFloats <= inputs; n += kFloats) {
    const int mask = _mm256_movemask_ps(_mm256_cmp_ps(load(x + n), Floats{}, _CMP_NLE_UQ));
    const __m128i places = _mm_loadl_epi64(reinterpret_cast<const __m128i*>(kSetBits.places[mask]));
    store(active + count, bit_cast<Ints<float> >(_mm256_cvtepu8_epi32(places)) + n);
    count += __builtin_popcount(mask);
  }
#endif
  for (; n < inputs; ++n) {
    active[count] = n;
    count += !(x[n] <= 0);
  }
  return count;
}

void multiply_rectified(const PackedMatrix& m, const float* x, int32_t* active, float* y) {
  const int count = list_active(x, m.inputs, active);
  const auto listed = [active](int n) { return active[n]; };
  m.half ? multiply_some<uint16_t>(m, x, count, listed, y) : multiply_some<float>(m, x, count, listed, y);
}

using Shorts = Vec<int16_t>;
using Words = Vec<int32_t>;

// The products of unsigned with signed bytes, added in pairs.
MA_INLINE Shorts multiply_bytes(Shorts a, Shorts b) {
#if defined(__AVX512BW__)
  return bit_cast<Shorts>(_mm512_maddubs_epi16(bit_cast<__m512i>(a), bit_cast<__m512i>(b)));
#elif defined(__AVX2__)
  return bit_cast<Shorts>(_mm256_maddubs_epi16(bit_cast<__m256i>(a), bit_cast<__m256i>(b)));
#else
  return (a & 0xff) * (((b & 0xff) ^ 0x80) - 0x80) + (a >> 8) * (b >> 8);
#endif
}

// `times` the sum of each pair.
MA_INLINE Words add_pairs(Shorts a, int16_t times) {
#if defined(__AVX512BW__)
  return bit_cast<Words>(_mm512_madd_epi16(bit_cast<__m512i>(a), _mm512_set1_epi16(times)));
#elif defined(__AVX2__)
  return bit_cast<Words>(_mm256_madd_epi16(bit_cast<__m256i>(a), _mm256_set1_epi16(times)));
#else
  const Words pairs = bit_cast<Words>(a);
  return (((pairs & 0xffff) ^ 0x8000) - 0x8000 + (pairs >> 16)) * times;
#endif
}

// Each four words as a matrix of bytes, transposed.
MA_INLINE Words transpose_bytes(Words words) {
  [[maybe_unused]] const Words order = iota<int32_t>() % 4 * 0x01010101 + 0x0c080400;
#if defined(__AVX512BW__)
  return bit_cast<Words>(_mm512_shuffle_epi8(bit_cast<__m512i>(words), bit_cast<__m512i>(order)));
#elif defined(__AVX2__)
  return bit_cast<Words>(_mm256_shuffle_epi8(bit_cast<__m256i>(words), bit_cast<__m256i>(order)));
#else
  Vec<uint32_t> out{};
  MA_UNROLL for (int n = 0; n < 4; ++n) out |= (splat<uint32_t>(words[n]) >> 8 * iota<uint32_t>() & 0xff)
                                               << 8 * n;
  return bit_cast<Words>(out);
#endif
}

// Returns what a step of the whole numbers is worth. They stay within 2²², so that a tile's sums fit 32 bits.
MA_INLINE float to_digits(const float* x, int count, float floor, Int4Inputs* tiles) {
  const auto input = [&](int n) {
    return n < count ? (iota<float>() < float(count - n) ? max(splat(floor), load(x + n)) : Floats{})
                     : Floats{};
  };
  Floats largest = splat(1e-30f), not_finite{};
  for (int n = 0; n < count; n += kFloats)
    largest = max(largest, abs<float>(input(n))), not_finite += input(n) * 0.f;
  const float step = across(largest, [](Floats a, Floats b) { return max(a, b); })[0] * 0x1p-22f,
              steps = 1 / step;
  for (int first = 0; first < count; first += kInt4Inputs, ++tiles) {
    Words sum{};
    MA_UNROLL for (int n = 0; n < kInt4Inputs; n += kFloats) {
      constexpr float kRound = 0x1.8p23f;  // adding it leaves the whole number in the low bits
      const auto whole =
          bit_cast<Vec<uint32_t> >(input(first + n) * steps + kRound) - bit_cast<uint32_t>(kRound);
      sum += bit_cast<Words>(whole);
      store(tiles->digits + n, transpose_bytes(bit_cast<Words>((whole + 0x8080) ^ 0x8080)));
    }
    tiles->total = total(__builtin_convertvector(sum, Floats));
  }
  return step + total(not_finite);
}

void multiply_int4(const Int4Matrix& m, const float* x, float floor, Int4Inputs* room, float* y) {
  constexpr int kVectors = kPad / kFloats;
  const float step = to_digits(x, m.inputs, floor, room);
  const Int4Inputs* const end = room + ceil_div(m.inputs, kInt4Inputs);
  const Int4Tile* tile = m.tiles;
  for (int first = 0; first < m.outputs; first += kPad) {
    Floats out[kVectors] = {}, offsets[kVectors] = {};
    for (const Int4Inputs* inputs = room; inputs != end; ++inputs, ++tile) {
      Shorts sums[kVectors][3] = {};  // of 16 products of at most 15 · 128
#pragma GCC unroll 1                  // or the compiler puts off the additions, and runs out of registers
      for (int row = 0; row < kInt4Inputs / 8; ++row) {
        MA_UNROLL for (int half = 0; half < 2; ++half) {
          MA_UNROLL for (int digit = 0; digit < 3; ++digit) {
            const Shorts digits = bit_cast<Shorts>(splat(inputs->digits[8 * row + 4 * half + digit]));
            MA_UNROLL for (int v = 0; v < kVectors; ++v) {
              const Shorts nibbles =
                  bit_cast<Shorts>(load(tile->words[row] + v * kFloats) >> 4 * half & 0x0f0f0f0f);
              sums[v][digit] += multiply_bytes(nibbles, digits);
            }
          }
        }
      }
      MA_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Words sum =
            add_pairs(sums[v][0], 1) + add_pairs(sums[v][1], 256) + add_pairs(sums[v][2], 1) * 65536;
        out[v] += __builtin_convertvector(sum, Floats) * load(tile->scales + v * kFloats);
        offsets[v] += inputs->total * load(tile->offsets + v * kFloats);
      }
    }
    MA_UNROLL for (int v = 0; v < kVectors; ++v)
        store(y + first + v * kFloats, (out[v] - offsets[v]) * step + load(m.bias + first + v * kFloats));
  }
}

// kVectors is the width in vectors, or 0 for any.
template <int kVectors>
MA_INLINE void normalize_as(const float* x, int width, float* y) {
  if constexpr (kVectors > 0) width = kVectors * kFloats;
  const float share = 1.f / width;
  Floats sums[2] = {}, squares[2] = {};
  for (int n = 0; n < width; n += kFloats) sums[kVectors ? n / kFloats % 2 : 0] += load(x + n);
  const Floats mean = across(sums[0] + sums[1], [](Floats a, Floats b) { return a + b; }) * share;
  const auto centred = [&](int n) {
    if constexpr (kVectors > 0) return load(x + n) - mean;
    return iota<float>() < float(width - n) ? load(x + n) - mean : Floats{};
  };
  for (int n = 0; n < width; n += kFloats) squares[kVectors ? n / kFloats % 2 : 0] += centred(n) * centred(n);
  const float scale = 1 / __builtin_sqrtf(total(squares[0] + squares[1]) * share + 1e-5f);
  for (int n = 0; n < width; n += kFloats) store(y + n, centred(n) * scale);
}

void normalize(const float* x, int width, float* y) {
  width == 64 ? normalize_as<64 / kFloats>(x, width, y) : normalize_as<0>(x, width, y);
}

void add(const float* x, int width, float* sum) {
  for (int n = 0; n < width; n += kFloats) store(sum + n, load(sum + n) + load(x + n));
}

// A row or a column of H_res is one short vector on every instruction set.
using Quad = VectorOf<float, kStreams>::type;
static_assert(kStreams == 4 && kStreams * kStreams == kPad);
constexpr int kRounds = 20, kPre = kStreams * kStreams, kPost = kPre + kStreams;
constexpr float kNormEps = 1e-6f, kPreEps = 1e-6f;  // these three are HyperConnection's defaults

struct Square {
  Quad rows[kStreams];

  MA_INLINE Square transposed() const {
    Square out;
    MA_UNROLL for (int n = 0; n < kStreams; ++n) out.rows[n] =
        Quad{rows[0][n], rows[1][n], rows[2][n], rows[3][n]};
    return out;
  }
  // The largest of each column moved to 0.
  MA_INLINE Square lowered() const {
    const Quad top = max(max(rows[0], rows[1]), max(rows[2], rows[3]));
    return {{rows[0] - top, rows[1] - top, rows[2] - top, rows[3] - top}};
  }
  MA_INLINE Square powers() const {
    float values[kPad];
    __builtin_memcpy(values, rows, sizeof values);
    MA_UNROLL for (int n = 0; n < kPad; n += kFloats) store(values + n, exp2(load(values + n)));
    Square out;
    __builtin_memcpy(&out, values, sizeof out);
    return out;
  }
  // What scales each column to a sum of 1, once the rows are scaled by `by`.
  MA_INLINE Quad balance(Quad by) const {
    return 1.f / ((rows[0] * by[0] + rows[1] * by[1]) + (rows[2] * by[2] + rows[3] * by[3]));
  }
};

// The matrix stays as it is, and only a scale for each row and column is iterated: so half a round is four
// products and one division. The first round is taken from the logits, which leaves a 1 in every row and
// column of the matrix. After that no scale moves by more than a factor of 4 a round, and none overflows.
MA_INLINE void sinkhorn(float* mixes) {
  Square logits;
  __builtin_memcpy(&logits, mixes, sizeof logits);
  logits = logits.lowered();
  const Square columns = logits.transposed().lowered().powers(), matrix = columns.transposed();
  Quad of_columns = logits.powers().balance(Quad{1, 1, 1, 1}), of_rows = columns.balance(of_columns);
  for (int round = 1; round < kRounds; ++round) {
    of_columns = matrix.balance(of_rows);
    of_rows = columns.balance(of_columns);
  }
  MA_UNROLL for (int n = 0; n < kStreams; ++n) {
    const Quad row = matrix.rows[n] * of_columns * of_rows[n];
    __builtin_memcpy(mixes + n * kStreams, &row, sizeof row);
  }
}

void read_streams(const Streams& streams, const float* gains, const float* offsets, float* input) {
  [[maybe_unused]] const FlushToZero flush;
  const auto [values, width, stride, mixes] = streams;
  Floats squares[kStreams] = {};
  for (int d = 0; d < stride; d += kFloats) {
    MA_UNROLL for (int n = 0; n < kStreams; ++n) squares[n] +=
        load(values + n * stride + d) * load(values + n * stride + d);
  }
  const float sum = total((squares[0] + squares[1]) + (squares[2] + squares[3]));
  const float inv_rms = 1 / __builtin_sqrtf(sum / (kStreams * width) + kNormEps);
  MA_UNROLL for (int n = 0; n < kMixes; n += kFloats) {
    const Floats logits = load(gains + n) * load(mixes + n) * inv_rms + load(offsets + n);
    if (n < kPre) {
      store(mixes + n, logits);
      continue;
    }
    const Floats gates = 1.f / (1.f + exp2(-max(splat(-100.f), logits)));
    store(mixes + n, iota<float>() < float(kPost - n) ? gates + kPreEps : 2.f * gates);
  }
  for (int d = 0; d < stride; d += kFloats) {
    Floats gathered{};
    MA_UNROLL for (int n = 0; n < kStreams; ++n) gathered += mixes[kPre + n] * load(values + n * stride + d);
    store(input + d, gathered);
  }
  sinkhorn(mixes);  // last, since the branch need not wait for it
}

void write_streams(const Streams& streams, const float* change) {
  [[maybe_unused]] const FlushToZero flush;
  const auto [values, width, stride, mixes] = streams;
  for (int d = 0; d < stride; d += kFloats) {
    Floats before[kStreams];
    MA_UNROLL for (int n = 0; n < kStreams; ++n) before[n] = load(values + n * stride + d);
    MA_UNROLL for (int row = 0; row < kStreams; ++row) {
      Floats after = mixes[kPost + row] * load(change + d);
      MA_UNROLL for (int n = 0; n < kStreams; ++n) after += mixes[row * kStreams + n] * before[n];
      store(values + row * stride + d, after);
    }
  }
}

// Partial sums of the query's products with kKeys keys; with kFloats keys, lane n is the product with key n.
template <int kKeys>
MA_INLINE Floats products(const float* query, const float* keys, const int32_t* slots, int dim) {
  if constexpr (kKeys == 1) {
    const float* key = keys + size_t(*slots) * dim;
    Floats sum = load(query) * load(key);
    for (int d = kFloats; d < dim; d += kFloats) sum += load(query + d) * load(key + d);
    return sum;
  } else {
    Floats a = products<kKeys / 2>(query, keys, slots, dim);
    Floats b = products<kKeys / 2>(query, keys, slots + kKeys / 2, dim);
    exchange<float, kKeys / 2>(a, b, std::make_integer_sequence<int, kFloats>{});
    return a + b;
  }
}

// kDim is the head's padded dim, or 0 for any.
template <int kDim>
Denominator attend_as(const HeadQuery& head, const VisibleKeys& visible, float* __restrict scores,
                      float* __restrict out) {
  const int dim = kDim ? kDim : head.dim, count = visible.count;
  const float *const query = head.query, *const keys = head.keys, *const ages = visible.ages;
  const int32_t* const slots = visible.slots;
  Floats highest = splat(-kInfinity<float>), sum{};
  for (int n = 0; n < count; n += kFloats) {
    Floats score = products<kFloats>(query, keys, slots + n, dim) - head.slope * load(visible.lags + n);
    if (ages) score -= head.decay * load(ages + n);
    score = iota<float>() < float(count - n) ? score : splat(-kInfinity<float>);
    highest = max(highest, score);
    store(scores + n, score);
  }
  highest = across(highest, [](Floats a, Floats b) { return max(a, b); });
  for (int n = 0; n < count; n += kFloats) {
    const Floats weights = exp2(load(scores + n) - highest);
    sum += weights;
    store(scores + n, weights);
  }
  const Denominator denominator{highest[0], total(sum)};
  const float share = count ? 1 / denominator.total : 0;
  constexpr int kPart = !kDim ? kPad : kDim < kSums * kFloats ? kDim : kSums * kFloats;
  for (int part = 0; part < dim; part += kPart) {
    const float* values = head.values + part;
    Floats sums[kPart / kFloats] = {};
    add_rows<kPart>(
        count, [&](int n) { return values + size_t(slots[n]) * dim; }, [&](int n) { return scores[n]; },
        sums);
    MA_UNROLL for (int v = 0; v < kPart / kFloats; ++v) store(out + part + v * kFloats, sums[v] * share);
  }
  return denominator;
}

Denominator attend(const HeadQuery& head, const VisibleKeys& visible, float* scores, float* out) {
  [[maybe_unused]] const FlushToZero flush;
  return (head.dim == 16   ? attend_as<16>
          : head.dim == 32 ? attend_as<32>
          : head.dim == 64 ? attend_as<64>
                           : attend_as<0>)(head, visible, scores, out);
}

bool narrow(const float* from, size_t count, uint16_t* to) {
  bool fits = true;
  for (size_t n = 0; n < count; ++n) {
    to[n] = Float16(from[n]).bits;
    fits &= (to[n] & 0x7fff) < 0x7c00;
  }
  return fits;
}

}  // namespace

const StreamKernels kStream{multiply,     multiply_rectified, multiply_int4, normalize, add,
                            read_streams, write_streams,      attend,        narrow};

}  // namespace ma_core::cpu::MA_ISA
