// Kernels for a narrow window on narrow heads, where the time goes to memory and not to the products.
//
// Each warp slides along a *run* of one sequence on its own, 16 rows at a step. The others in reach stay in a
// ring in shared memory, which gains one tile a step. So each input is read about once, and the loads of the
// next steps are under way during the products. The count of tiles in reach is fixed at compile time: a step
// has no branches, and a row's scores are all in registers at once.
//
// Going backward, keys own the rows, and one kernel finds all three gradients with five products. A query's
// gradient waits in registers until the keys have passed it, so there are no atomics. For that, a run starts
// a window early.
#pragma once

#include "cuda/attention_forward.cuh"

namespace ma_core::cuda::slide {

constexpr int kTileBytes = Tile<__half, 32, 16>::kBytes;

enum class Bias { None, Slopes, SlopesAndDecay };

// The clocks of a tile, each cut in two, so that one load brings what two neighbours' ages mostly need.
struct Clocks {
  float4 pairs[8], rest[8];  // of two rows each: the middle and low parts, and the high parts and notes
};

// The grid's warps are heads, by runs, by the batch.
struct Runs {
  Divisor heads, count;
  int steps;  // of each run
  uint32_t warps;
};

// A thread block has kWarps warps, and kResident should fit on a multiprocessor.
template <class T_, bool kBackward_, int kTiles_, Bias kBias, int kWarps_, int kAhead_, int kResident_>
struct Shape {
  using T = T_;
  static constexpr bool kBackward = kBackward_;
  static constexpr bool kSlopes = kBias != Bias::None, kDecay = kBias == Bias::SlopesAndDecay;
  static constexpr int kTiles = kTiles_;  // in reach of a step's rows
  static constexpr int kAhead = kAhead_;  // steps whose loads are under way
  static constexpr int kWarps = kWarps_, kResident = kResident_;

  // Byte offsets. A step's slot holds q; or k, v and the output of the queries that come into reach.
  static constexpr int kSegments = (kBackward ? 3 : 1) * kTileBytes, kOwnClocks = kSegments + 128;
  static constexpr int kStepBytes = kOwnClocks + 256 * kDecay;
  // A slot of the ring holds k and v; or q, the output's gradient, and each query's lse and delta.
  static constexpr int kStatistics = 2 * kTileBytes, kClocks = kStatistics + 128 * kBackward;
  static constexpr int kSlotBytes = kClocks + 256 * kDecay, kRingBytes = (kTiles + kAhead) * kSlotBytes;
  static constexpr int kWarpBytes = kRingBytes + kAhead * kStepBytes;
};

// Which of a thread's columns lie before `column`: two bits for every 8.
template <int kTiles>
MA_DEVICE auto bits_before(int column) {
  using Bits = std::conditional_t<kTiles <= 7, uint32_t, uint64_t>;
  const int own = lesser(greater(column - quad_column(), 0), 16 * kTiles);
  return (Bits{1} << (own / 8 * 2 + lesser(own % 8, 2))) - 1;
}

// A tile of 16 x 32 in registers, 16 columns at a time.
struct Factor {
  uint32_t halves[2][4];
};

// s = a b^T
template <class T>
MA_DEVICE void dot(float (*s)[4], const Factor& a, const Factor& b) {
#pragma unroll
  for (int n = 0; n < 4; ++n) {
    if (n < 2) s[n][0] = s[n][1] = s[n][2] = s[n][3] = 0;
    WarpProducts::multiply<T>(s[n % 2], a.halves[n / 2], b.halves[n / 2][n % 2 * 2],
                              b.halves[n / 2][n % 2 * 2 + 1]);
  }
}

// sums += p b, for a tile that was read transposed
template <class T>
MA_DEVICE void gather(Fragment<32>& sums, const uint32_t (&p)[4], const Factor& b) {
#pragma unroll
  for (int n = 0; n < 4; ++n)
    WarpProducts::multiply<T>(sums.x[n], p, b.halves[n / 2][n % 2 * 2], b.halves[n / 2][n % 2 * 2 + 1]);
}

// A warp's place in its run. Steps count from the run's start, so all warps have the same ones, and the
// arithmetic of the ring is done once for a warp.
template <class S>
class Slider {
 public:
  using Bits = decltype(bits_before<S::kTiles>(0));
  static constexpr int kFirstStep = S::kBackward ? 1 - S::kTiles : 0;
  const uint32_t warp;  // in the grid; those to spare repeat the last one's work

  MA_DEVICE Slider(const Arguments& a, const Runs& runs)
      : warp(min(blockIdx.x * S::kWarps + threadIdx.x / 32, runs.warps - 1)),
        a_(a),
        term_(a.plan.terms[0]),
        origin_(S::kBackward ? term_.low : term_.high - 16 * (S::kTiles - 1)),
        steps_(runs.steps),
        batch_(warp) {
    head_ = runs.heads.peel(batch_);
    first_row_ = 16 * runs.steps * runs.count.peel(batch_);
    if (S::kSlopes && a.slopes) slope_ = a.slopes[head_] * fast_inverse(a.scale);
    if (S::kDecay) decay_ = a.decay[head_] * 1e-9f * fast_inverse(a.scale);

    const Tile<typename S::T, 32, 16> tile{memory()};
    const int lane = lane_id();
    // Not tile.address, whose hint to the compiler makes the biased backward kernel slower.
    const auto address = [&](int row, int chunk) {
      return shared_address(tile.data) + tile.offset(row, chunk);
    };
    for (int n = 0; n < 2; ++n) {
      left_[n] = address(lane % 16, 2 * n + lane / 16);
      right_[n] = address(lane % 8 + lane / 16 * 8, 2 * n + lane / 8 % 2);
      asm volatile("" : "+r"(left_[n]), "+r"(right_[n]));
    }
    landing_ = address(lane / 4, lane % 4);

    const int own = row(kFirstStep), other = other_row(kFirstStep, S::kBackward ? S::kTiles - 1 : 0);
    const uint32_t other_head = S::kBackward ? head_ : a.group.divide(head_);
    sources_[0] = source(S::kBackward ? a.q : a.k, other_head, other);
    sources_[1] = source(S::kBackward ? a.grad_out : a.v, other_head, other);
    sources_[2] = source(S::kBackward ? a.k : a.q, head_, own);
    if (S::kBackward) sources_[3] = source(a.v, head_, own), sources_[4] = source(a.out, head_, other);

    // Going backward, the ring fills during the early steps instead.
#pragma unroll 1
    for (int n = 0; !S::kBackward && n < S::kTiles - 1; ++n) fetch_others(other_row(0, n), slot(n));
#pragma unroll
    for (int ahead = 0; ahead < S::kAhead; ++ahead) fetch(kFirstStep + ahead, ahead);
  }

  // Where a step's rows start in the sequence, and where tile n of their reach does.
  MA_DEVICE int row(int step) const { return first_row_ + 16 * step; }
  MA_DEVICE int other_row(int step, int n) const { return row(step + n) + origin_; }
  MA_DEVICE bool exists(int row) const { return static_cast<uint32_t>(row) < a_.queries; }

  // Waits for a step's loads, and reads what hides or biases the scores of its rows.
  MA_DEVICE void enter(int step) {
    wait_for_all_but<S::kAhead - 1>();
    __syncthreads();  // the warp's own would do, but so neighbouring heads read memory together
    const char* own = memory() + step_slot(step);
    const int from = other_row(step, 0), n = lane_id() / 4;
    for (int i = 0; i < 2 && S::kDecay; ++i)
      now_[i] = reinterpret_cast<const Clock*>(own + S::kOwnClocks)[n + 8 * i];
    if constexpr (S::kDecay && !S::kBackward) {
      const float high = reinterpret_cast<const float2*>(clocks(S::kTiles - 1).rest)[lane_id() % 16].x;
      alike_ = __all_sync(kWholeWarp, high == high_) ? alike_ + 1 : 0;
      high_ = __shfl_sync(kWholeWarp, high, 15);
    }
    // Away from the ends of the sequence and of segments, each step has the mask of the one before.
    Range limits[2];
    bool inside = true;
    for (int i = 0; i < 2; ++i) {
      limits[i] = {0, static_cast<int>(a_.queries)};
      if (a_.tables.segment) limits[i] = reinterpret_cast<const Range*>(own + S::kSegments)[n + 8 * i];
      inside &= limits[i].begin <= from && limits[i].end >= from + 16 * S::kTiles;
    }
    const bool was_inside = inside_;
    inside_ = __all_sync(kWholeWarp, inside);
    if (was_inside && inside_) return;
    for (int i = 0; i < 2; ++i) {
      const int at = row(step) + n + 8 * i;
      const Range seen =
          intersect(exists(at) ? limits[i] : Range{0, 0}, {at + term_.low, at + term_.high + 1});
      visible_[i] = bits_before<S::kTiles>(seen.end - from) & ~bits_before<S::kTiles>(seen.begin - from);
    }
  }

  // Once a step's own tiles have been read, starts the loads of a later step in their place.
  MA_DEVICE void fetch_ahead(int step) {
    __syncwarp();
    fetch(step + S::kAhead, S::kAhead);
  }

  MA_DEVICE void leave() { oldest_ = slot(1); }

  // A step's own tiles, and those of the ring. Each is read as a factor of `dot`, or transposed.
  template <bool kTransposed = false>
  MA_DEVICE Factor own(int step, int which) const {
    return read<kTransposed>(left_, step_slot(step) + which * kTileBytes);
  }
  template <bool kTransposed = false>
  MA_DEVICE Factor other(int n, int which) const {
    return read<kTransposed>(kTransposed ? left_ : right_, slot(n) + which * kTileBytes);
  }

  // The lse and delta of each query of a tile.
  MA_DEVICE float2* statistics(int n) const {
    return static_cast<float2*>(__builtin_assume_aligned(memory() + slot(n) + S::kStatistics, 16));
  }

  MA_DEVICE bool sees(int i, int column) const { return visible_[i] >> (column / 8 * 2 + column % 2) & 1; }

  MA_DEVICE float distance(int i, int column) const {
    return fabsf(static_cast<float>(origin_ + quad_column() - lane_id() / 4) + (column - 8 * i));
  }

  // In nanoseconds. The clocks' high part changes about every five hours. Where it is the same, an age takes
  // fewer sums and has the same bits. Going backward, the registers have no room for that second way.
  template <bool kSameHigh = false>
  MA_DEVICE float age(int i, int column) const {
    const Clocks& tile = clocks(column / 16);
    const int n = column % 16 / 2 + lane_id() % 4;
    const float4 pair = tile.pairs[n], rest = tile.rest[n];
    float middle = now_[i].middle - (column % 2 ? pair.z : pair.x);
    if (!kSameHigh) middle += now_[i].high - (column % 2 ? rest.z : rest.x);
    return fabsf(middle + (now_[i].low - (column % 2 ? pair.w : pair.y)));
  }

  template <bool kSameHigh = false>
  MA_DEVICE float biased(float score, int i, int column) const {
    if constexpr (S::kSlopes) score = fmaf(-slope_, distance(i, column), score);
    if constexpr (S::kDecay) score = fmaf(-decay_, age<kSameHigh>(i, column), score);
    return score;
  }

  // Subtracts the biases from a step's scores, and sets the hidden ones to -infinity. Those are mostly in the
  // first tile and the last.
  MA_DEVICE void adjust(Fragment<16 * S::kTiles>& s) const {
    const auto inner = [](int column) { return column >= 16 && column < 16 * (S::kTiles - 1); };
    if (S::kDecay && alike_ >= S::kTiles) {
      s.each([&](float& x, int i, int c) { x = biased<true>(x, i, c); });
    } else {
      s.each([&](float& x, int i, int c) { x = biased(x, i, c); });
    }
    s.each([&](float& x, int i, int c) {
      if (!inner(c) && !sees(i, c)) x = -INFINITY;
    });
    constexpr auto kInner = (Bits{1} << 4 * (S::kTiles - 1)) - 16;
    if (__all_sync(kWholeWarp, (visible_[0] & visible_[1] & kInner) == kInner)) return;
    s.each([&](float& x, int i, int c) {
      if (inner(c) && !sees(i, c)) x = -INFINITY;
    });
  }

  MA_DEVICE float* lse(int row) const {
    return advance(a_.lse + (uint64_t{batch_} * a_.heads + head_) * a_.queries, row, 4);
  }

  // The way out is through the oldest slot, whose products must be done.
  MA_DEVICE void write(Fragment<32>& s, const Result& to, int first_row) const {
    using T = typename S::T;
    const uint32_t width = a_.heads * to.columns;
    T* const base = static_cast<T*>(to.data) + (uint64_t{batch_} * a_.queries * width + head_ * to.columns);
    each_chunk<T>(
        s, [&](int k) { return left_[k] + oldest_; }, landing_ + oldest_,
        [&](int i, uint4 chunk) {
          const int row = first_row + lane_id() / 4 + 8 * i;
          if (exists(row) && lane_id() % 4 * 8 < to.columns)
            write_chunk(advance(base, row, width * sizeof(T)) + lane_id() % 4 * 8, chunk);
        });
  }

 private:
  static MA_DEVICE char* memory() {
    extern __shared__ __align__(1024) char shared[];
    return shared + threadIdx.x / 32 % S::kWarps * S::kWarpBytes;
  }

  // Offsets in the warp's memory.
  MA_DEVICE int slot(int n) const {
    const int offset = oldest_ + n * S::kSlotBytes;
    return n == 0 || offset < S::kRingBytes ? offset : offset - S::kRingBytes;
  }
  MA_DEVICE const Clocks& clocks(int n) const {
    return *reinterpret_cast<const Clocks*>(memory() + slot(n) + S::kClocks);
  }
  static MA_DEVICE int step_slot(int step) {
    return S::kRingBytes + static_cast<uint32_t>(step - kFirstStep) % S::kAhead * S::kStepBytes;
  }

  template <bool kTransposed>
  static MA_DEVICE Factor read(const uint32_t (&lanes)[2], int offset) {
    Factor factor;
    for (int n = 0; n < 2; ++n) load_matrices<kTransposed>(factor.halves[n], lanes[n] + offset);
    return factor;
  }

  // This lane's first 16 bytes of a tile, which may start before the sequence.
  MA_DEVICE const char* source(const Operand& of, uint32_t head, int first_row) const {
    return of.at(batch_, head, 0, lane_id() % 4) + int64_t{first_row + lane_id() / 4} * of.row_bytes;
  }

  MA_DEVICE void copy_tile(int to, int which, const Operand& from, int first_row) {
#pragma unroll
    for (int half = 0; half < 2; ++half, sources_[which] = advance(sources_[which], 8, from.row_bytes)) {
      copy_async<16>(landing_ + to + half * kTileBytes / 2, sources_[which],
                     exists(first_row + lane_id() / 4 + 8 * half) && lane_id() % 4 < from.chunks);
    }
  }

  // One entry for each of 16 rows, `kSpacing` bytes apart.
  template <class Entry, int kSpacing = sizeof(Entry)>
  MA_DEVICE void copy_entries(int to, const Entry* from, int first_row) const {
    const int row = first_row + lane_id();
    if (lane_id() < 16)
      copy_async<sizeof(Entry)>(shared_address(memory()) + to + kSpacing * lane_id(),
                                advance(from, row, sizeof(Entry)), exists(row));
  }

  MA_DEVICE uint64_t first_in_tables() const { return uint64_t{batch_} * a_.tables.batch_stride; }

  MA_DEVICE void fetch_others(int row, int to) {
    copy_tile(to, 0, S::kBackward ? a_.q : a_.k, row);
    copy_tile(to + kTileBytes, 1, S::kBackward ? a_.grad_out : a_.v, row);
    if (S::kBackward) copy_entries<float, 8>(to + S::kStatistics, lse(0), row);
    if constexpr (S::kDecay) {
      const float2* halves =
          reinterpret_cast<const float2*>(a_.tables.other_clock + first_in_tables()) + lane_id() / 16;
      row += lane_id() % 16;
      copy_async<8>(shared_address(memory()) + to + S::kClocks + 8 * lane_id(),
                    advance(halves, row, sizeof(Clock)), exists(row));
    }
  }

  MA_DEVICE void fetch(int step, int ahead) {
    if (step < steps_) {
      const int own = row(step), newest = other_row(step, S::kTiles - 1), to = step_slot(step);
      fetch_others(newest, slot(S::kTiles - 1 + ahead));
      copy_tile(to, 2, S::kBackward ? a_.k : a_.q, own);
      if (S::kBackward)
        copy_tile(to + kTileBytes, 3, a_.v, own), copy_tile(to + 2 * kTileBytes, 4, a_.out, newest);
      if (a_.tables.segment) copy_entries(to + S::kSegments, a_.tables.segment + first_in_tables(), own);
      if (S::kDecay) copy_entries(to + S::kOwnClocks, a_.tables.own_clock + first_in_tables(), own);
    }
    commit_copies();
  }

  const Arguments& a_;
  const Term& term_;
  const int origin_;  // of a step's reach, from its rows
  const int steps_;
  uint32_t batch_, head_;
  int first_row_;
  int oldest_ = 0;  // the slot of the first tile in reach
  uint32_t left_[2], right_[2],
      landing_;             // this lane's places in the first tile: to read factors, and to copy
  const char* sources_[5];  // of the next copies
  float slope_ = 0, decay_ = 0;
  bool inside_ = false;
  int alike_ = 0;  // how many of the newest tiles have only this high part
  float high_ = 0;
  Bits visible_[2];
  Clock now_[2];
};

// As in attention_forward.cuh, it first tries the softmax without each row's maximum. A step with rows
// for which that fails is taken again.
template <class S>
MA_DEVICE void forward(const Arguments& a, const Runs& runs) {
  using T = typename S::T;
  static_assert(std::is_same_v<T, __nv_bfloat16>, "float16 has not the range to do without the maximum");
  const float rate = a.scale * kLog2E;
  Slider<S> slider(a, runs);
  Factor q;
  RowFlags exact = 0;
  bool again = false;
#pragma unroll 1
  for (int step = 0; step < runs.steps;) {
    if (!again) {
      slider.enter(step);
      q = slider.own(step, 0);
      slider.fetch_ahead(step);
    }
    Fragment<16 * S::kTiles> s;
#pragma unroll
    for (int n = 0; n < S::kTiles; ++n) dot<T>(s.x + 2 * n, q, slider.other(n, 0));
    slider.adjust(s);
    float peak[2] = {}, shift[2], total[2] = {};
    if (again) {
      float top[2] = {-FLT_MAX, -FLT_MAX};
      s.each([&](float x, int i, int) { top[i] = fmaxf(top[i], x); });
      for (int i = 0; i < 2; ++i) top[i] = quad_max(top[i]), peak[i] = exact >> i & 1 ? top[i] : 0;
      s.each([&](float& x, int i, int) { x -= peak[i]; });
    }
    for (int i = 0; i < 2; ++i) shift[i] = exact >> i & 1 ? 0 : -kUsualPeak;
    s.each([&](float& x, int i, int) { total[i] += x = fast_exp2(fmaf(x, rate, shift[i])); });
    Fragment<32> sums{};
    Fragment<8> rounded{};
    WarpProducts::add_rounded_rows(rounded, s);
#pragma unroll
    for (int n = 0; n < S::kTiles; ++n) {
      uint32_t weights[4];
      round_factor<T>(weights, s, n);
      gather<T>(sums, weights, slider.template other<true>(n, 1));
    }

    const int row = slider.row(step) + lane_id() / 4;
    if (!again) {
      for (int i = 0; i < 2; ++i)
        exact |= (slider.exists(row + 8 * i) && !is_safe_sum(rounded.at(i, 0))) << i;
      if ((again = __any_sync(kWholeWarp, exact))) continue;
    }
    float inverse[2];
    for (int i = 0; i < 2; ++i) inverse[i] = rounded.at(i, 0) == 0 ? 0 : fast_inverse(rounded.at(i, 0));
    sums.each([&](float& x, int i, int) { x *= inverse[i]; });
    slider.write(sums, a.result, slider.row(step));
    for (int i = 0; i < 2 && a.lse; ++i) {
      const float lse = peak[i] + (fast_log2(quad_sum(total[i])) - shift[i]) * fast_inverse(rate);
      if (slider.exists(row + 8 * i) && quad_column() == 0)
        *slider.lse(row + 8 * i) = inverse[i] == 0 ? INFINITY : lse;
    }
    again = false, exact = 0, ++step, slider.leave();
  }
}

// Each newest query's sum of out * grad_out, which is on the diagonal of their product.
template <class S>
MA_DEVICE void find_deltas(Slider<S>& slider, int step) {
  Fragment<16> products;
  dot<typename S::T>(products.x, slider.own(step, 2), slider.other(S::kTiles - 1, 1));
  const int row = lane_id() / 4;
  for (int i = 0; i < 2 && row / 2 == lane_id() % 4; ++i)
    slider.statistics(S::kTiles - 1)[row + 8 * i].y =
        row % 2 ? products.at(i, 8 * i + 1) : products.at(i, 8 * i);
}

// In the early steps the ring is not yet full. What they make of its other slots is never written.
template <class S>
MA_DEVICE void backward(const Arguments& a, const Runs& runs, const Result& queries) {
  using T = typename S::T;
  const float rate = a.scale * kLog2E;
  const auto scaled = [&](Fragment<32>& s) -> auto& {
    return s.each([&](float& x, int, int) { x *= a.scale; }), s;
  };
  Slider<S> slider(a, runs);
  Fragment<32> grad_q[S::kTiles - 1] = {};
  float2 bias{0, 0};
#pragma unroll 1
  for (int step = slider.kFirstStep; step < runs.steps; ++step, slider.leave()) {
    slider.enter(step);
    const Factor k = slider.own(step, 0), v = slider.own(step, 1), keys = slider.template own<true>(step, 0);
    find_deltas(slider, step);
    slider.fetch_ahead(step);
    if (__all_sync(kWholeWarp, slider.row(step) < 0)) continue;

    Fragment<32> grad_k{}, grad_v{};
    float2 share{0, 0};
#pragma unroll
    for (int n = 0; n < S::kTiles; ++n) {
      Fragment<16> s, grad_scores;
      dot<T>(s.x, k, slider.other(n, 0));
      dot<T>(grad_scores.x, v, slider.other(n, 1));
      const float4* pairs = reinterpret_cast<const float4*>(slider.statistics(n)) + lane_id() % 4;
      const float4 statistics[2] = {pairs[0], pairs[4]};
      s.each([&](float& x, int i, int c) {
        const int column = 16 * n + c;
        const float4 both = statistics[c / 8];
        x = fast_exp2((slider.biased(x, i, column) - (c % 2 ? both.z : both.x)) * rate);
        if (!slider.sees(i, column)) x = 0;
        const float grad = grad_scores.at(i, c) = x * (grad_scores.at(i, c) - (c % 2 ? both.w : both.y));
        if constexpr (S::kSlopes) share.x -= grad * slider.distance(i, column);
        if constexpr (S::kDecay) share.y -= grad * slider.age(i, column);
      });
      uint32_t weights[4], grads[4], transposed[4];
      round_factor<T>(weights, s, 0), round_factor<T>(grads, grad_scores, 0);
      for (int e = 0; e < 4; ++e)
        asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;"
            : "=r"(transposed[e])
            : "r"(grads[e % 2 * 2 + e / 2]));
      gather<T>(grad_v, weights, slider.template other<true>(n, 1));
      gather<T>(grad_k, grads, slider.template other<true>(n, 0));
      Fragment<32> sums = n < S::kTiles - 1 ? grad_q[n % (S::kTiles - 1)] : Fragment<32>{};
      gather<T>(sums, transposed, keys);
      if (n > 0) {
        grad_q[n - 1] = sums;
      } else {
        slider.write(scaled(sums), queries, step < 0 ? -16 : slider.other_row(step, 0));
      }
    }
    if (step < 0) continue;
    slider.write(scaled(grad_k), a.result, slider.row(step));
    slider.write(grad_v, a.second_result, slider.row(step));
    bias.x += share.x, bias.y += share.y;
  }
  if (!a.bias_shares) return;
  for (int bit = 1; bit < 32; bit *= 2)
    bias.x += __shfl_xor_sync(kWholeWarp, bias.x, bit), bias.y += __shfl_xor_sync(kWholeWarp, bias.y, bit);
  if (lane_id() == 0) a.bias_shares[slider.warp] = bias;
}

template <class S>
__global__ void __launch_bounds__(32 * S::kWarps, S::kResident)
    slide_kernel(const __grid_constant__ Arguments a, const __grid_constant__ Runs runs,
                 const __grid_constant__ Result queries) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  wait_for_earlier_kernel();
  if constexpr (S::kBackward) {
    backward<S>(a, runs, queries);
  } else {
    forward<S>(a, runs);
  }
#else
  __trap();
#endif
}

}  // namespace ma_core::cuda::slide
