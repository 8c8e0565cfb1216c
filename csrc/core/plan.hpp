// What a pattern is lowered to, and the arithmetic that CPU and CUDA kernels share to read it.
//
// A kernel *owns* rows of one side and visits the *others* that they see: queries and keys in the forward
// pass, keys and queries in a transposed plan. Both sides count positions along the keys, so with fewer
// queries the first one is at a positive position, and with more it is at a negative one.
//
// Queries with a clock of their own are counted by their rows instead, and tables say where each one stands.
//
// A plan is a short list of terms, and a term gives each row a range of others. Nothing is stored for each
// pair, or even for each row. Where terms can overlap, the later one leaves out what earlier ones show.
// Terms with one stride form a pass, which runs over each residue class as if it were a dense sequence.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define MA_INLINE __host__ __device__ __forceinline__
#else
// Always inlined: an out-of-line copy built for AVX-512 could be picked by the linker for every caller.
#define MA_INLINE inline __attribute__((always_inline))
#endif

namespace ma_core {

constexpr int kMaxTerms = 24;
constexpr int kMaxSequence = 1 << 28;  // sums of a few positions and offsets stay inside 32 bits
constexpr int kNowhere = 1 << 30;

MA_INLINE int lesser(int a, int b) { return a < b ? a : b; }
MA_INLINE int greater(int a, int b) { return a > b ? a : b; }
MA_INLINE int floor_div(int a, int b) { return (a >= 0 ? a : a - b + 1) / b; }
MA_INLINE int ceil_div(int a, int b) { return floor_div(a + b - 1, b); }

struct alignas(8) Range {
  int begin, end;
  MA_INLINE bool empty() const { return begin >= end; }
};

MA_INLINE Range intersect(Range a, Range b) { return {greater(a.begin, b.begin), lesser(a.end, b.end)}; }

// What narrows a term beyond its offsets. The order is the order of a plan: long terms come first, so that
// only short ones pay for overlaps.
enum class Kind : int {
  Band,         // nothing
  Since,        // others from the row's time edge on
  Until,        // others before the row's time edge
  NearBlocks,   // the row's block of `size` and its two neighbours
  FirstOthers,  // the first `size` others of the segment
  FirstOwners,  // everything, for the first `size` rows of the segment
  Layout,       // the blocks of `size` that a table lists for the row's block
};

struct Term {
  Kind kind;
  int low, high;       // other - owner lies in [low, high] ...
  int copies, period;  // ... or in that interval moved up by copy * period, for some copy
  int stride;          // other - owner is a multiple of it
  int size;
  int table;          // Layout: where its table starts: rows, then rows + 1 offsets, then the columns
  uint32_t overlaps;  // bit t: the earlier term t may show the same pairs; or kOffLattice
};

constexpr uint32_t kOffLattice = 1u << 31;  // its pass has not its stride, so it is masked pair by pair

struct Plan {
  Range owners, others;
  int term_count;
  Term terms[kMaxTerms];
};

// The terms that one launch handles.
struct Pass {
  int first_term, end_term, stride;
};

// The parts of a plan that depend on the data, for one batch item. Any may be null.
struct Tables {
  const Range* segment;  // for each position, the extent of its segment
  const int* edge;       // for each owner, where its time window ends
  const int* layouts;
  // For queries with their own clock: the position of each, or -1 before the first key, where they own the
  // rows or else where they are the others; and then the first query at or after each position up to `keys`.
  const int *owner_at = nullptr, *other_at = nullptr, *other_from = nullptr;
};

// One residue class of a pass. Kernels count in its indices.
struct Lattice {
  int stride, residue;
  MA_INLINE int position(int index) const { return residue + index * stride; }
  MA_INLINE Range indices(Range positions) const {
    if (stride == 1) return positions;
    return {ceil_div(positions.begin - residue, stride), ceil_div(positions.end - residue, stride)};
  }
};

struct Row {
  int at;
  int origin;    // where its segment starts
  Range others;  // those in its segment
};

// Bits `range.begin - start` up to `range.end - start` of a word.
MA_INLINE uint64_t range_bits(Range range, int start) {
  const int begin = greater(range.begin - start, 0), end = lesser(range.end - start, 64);
  return begin < end ? (~uint64_t{0} >> (64 - (end - begin))) << begin : 0;
}

// A plan as one batch item and one residue class see it. Arguments and results are lattice indices.
struct Mask {
  const Plan& plan;
  Tables tables;
  Lattice lattice;

  MA_INLINE Row row_at(int position) const {
    const Range all = tables.other_from ? plan.owners : plan.others;
    if (!tables.segment) return {position, 0, all};
    const Range segment = tables.segment[position];
    return {position, segment.begin, intersect(segment, all)};
  }

  MA_INLINE Row row_of(int index) const {
    if (!tables.owner_at) return row_at(lattice.position(index));
    return tables.owner_at[index] < 0 ? Row{-1, 0, {0, 0}} : row_at(tables.owner_at[index]);
  }

  // The others that a row sees through one copy of a term; for a Layout, the limits of its blocks.
  // kBandsOnly promises a Band, Since or Until.
  template <bool kBandsOnly = false>
  MA_INLINE Range reach(const Term& term, int copy, int index) const {
    const Row row = row_of(index);
    Range range = bounds(term, copy, row);
    if (term.kind == Kind::Since) range.begin = greater(range.begin, tables.edge[lattice.position(index)]);
    if (!kBandsOnly) {
      if (term.kind == Kind::NearBlocks) {
        const int block = row.origin + floor_div(row.at - row.origin, term.size) * term.size;
        range = intersect(range, {block - term.size, block + 2 * term.size});
      }
      if (term.kind == Kind::FirstOthers) range.end = lesser(range.end, row.origin + term.size);
      if (term.kind == Kind::FirstOwners && row.at - row.origin >= term.size)
        range.begin = greater(range.begin, range.end);
    }
    range = others_at(range);
    if (term.kind == Kind::Until) range.end = lesser(range.end, tables.edge[lattice.position(index)]);
    return lattice.indices(range);
  }

  // A range that holds all that `rows` see. Both ends of a reach rise with the row, even of an empty one.
  template <bool kBandsOnly = false>
  MA_INLINE Range hull(const Term& term, int copy, Range rows) const {
    return {reach<kBandsOnly>(term, copy, rows.begin).begin, reach<kBandsOnly>(term, copy, rows.end - 1).end};
  }

  // Whether a row sees exactly its reach, so that comparing with the two ends is all the masking needed.
  static MA_INLINE bool is_plain(const Term& term) { return term.kind != Kind::Layout && !term.overlaps; }

  // Bit n: the row sees other `start + n` through this copy of term `t`, and through no earlier term.
  MA_INLINE uint64_t visible_bits(int t, int copy, int index, int start) const {
    uint64_t bits = term_bits(plan.terms[t], copy, index, start);
    for (int earlier = 0; earlier < t && bits; ++earlier) {
      if (!(plan.terms[t].overlaps >> earlier & 1)) continue;
      for (int c = 0; c < plan.terms[earlier].copies; ++c)
        bits &= ~term_bits(plan.terms[earlier], c, index, start);
    }
    return bits;
  }

  // The first other at or after `from` that lies in a block listed for one of `rows`, or kNowhere.
  // Layouts have stride 1, so indices are positions here.
  MA_INLINE int next_in_layout(const Term& term, Range rows, int from) const {
    if (tables.owner_at && !rows.empty())
      rows = {greater(tables.owner_at[rows.begin], 0), tables.owner_at[rows.end - 1] + 1};
    int first = kNowhere;
    for (int at = rows.begin; at < rows.end;) {
      const Row row = row_at(at);
      const int block = floor_div(at - row.origin, term.size);
      const int after = lesser(lesser(rows.end, row.others.end), row.origin + (block + 1) * term.size);
      const int begin =
          greater(tables.other_at ? tables.other_at[from] : from, greater(row.others.begin, at + term.low));
      const Range listed = listed_from(term, block, begin - row.origin);
      if (!listed.empty()) {
        const int other = greater(begin, row.origin + tables.layouts[listed.begin] * term.size);
        if (other < lesser(row.others.end, after + term.high)) first = lesser(first, other);
      }
      at = after;
    }
    return tables.other_from && first != kNowhere ? greater(from, tables.other_from[first]) : first;
  }

 private:
  MA_INLINE int position_of_other(int index) const {
    return tables.other_at ? tables.other_at[index] : lattice.position(index);
  }

  // The others that stand at these positions.
  MA_INLINE Range others_at(Range positions) const {
    if (!tables.other_from) return positions;
    return {tables.other_from[lesser(greater(positions.begin, 0), plan.owners.end)],
            tables.other_from[lesser(greater(positions.end, 0), plan.owners.end)]};
  }

  static MA_INLINE Range bounds(const Term& term, int copy, const Row& row) {
    const int at = row.at + copy * term.period;
    return intersect(row.others, {at + term.low, at + term.high + 1});
  }

  // The table entries of a block row whose blocks end after `offset`.
  MA_INLINE Range listed_from(const Term& term, int block, int offset) const {
    const int* table = tables.layouts + term.table;
    if (block < 0 || block >= table[0]) return {0, 0};
    const int columns = term.table + table[0] + 2, wanted = floor_div(offset, term.size);
    Range listed{columns + table[1 + block], columns + table[2 + block]};
    for (int end = listed.end; listed.begin < end;) {
      const int middle = listed.begin + (end - listed.begin) / 2;
      if (tables.layouts[middle] < wanted) {
        listed.begin = middle + 1;
      } else {
        end = middle;
      }
    }
    return listed;
  }

  MA_INLINE uint64_t term_bits(const Term& term, int copy, int index, int start) const {
    uint64_t bits = range_bits(reach(term, copy, index), start);
    if (bits && term.kind == Kind::Layout) {
      const Row row = row_of(index);
      const int block = floor_div(row.at - row.origin, term.size);
      uint64_t in_blocks = 0;
      for (Range e = listed_from(term, block, position_of_other(start) - row.origin); !e.empty(); ++e.begin) {
        const int begin = row.origin + tables.layouts[e.begin] * term.size;
        const Range others = lattice.indices(others_at({begin, begin + term.size}));
        if (others.begin >= start + 64) break;
        in_blocks |= range_bits(others, start);
      }
      bits &= in_blocks;
    }
    if (bits && term.stride > 1 && lattice.stride % term.stride != 0) {
      const int at = row_of(index).at;
      uint64_t on_stride = 0;
      if (lattice.stride == 1 && !tables.other_at) {
        for (int n = at - floor_div(at - start, term.stride) * term.stride - start; n < 64; n += term.stride)
          on_stride |= uint64_t{1} << n;
      } else {
        for (int n = 0; n < 64; ++n) {
          if (bits >> n & 1)
            on_stride |= uint64_t{(position_of_other(start + n) - at) % term.stride == 0} << n;
        }
      }
      bits &= on_stride;
    }
    return bits;
  }
};

// Where the time window of the tick at `at` ends inside `segment`: its first key or, transposed, one past
// its last query. Whatever `times` holds, the answer lies in the segment.
MA_INLINE int time_edge(const int64_t* times, int64_t stride, Range segment, int at, int64_t span,
                        bool transposed) {
  const uint64_t now = times[at * stride];
  Range range = transposed ? Range{at + 1, segment.end} : Range{segment.begin, at};
  while (!range.empty()) {
    const int middle = range.begin + (range.end - range.begin) / 2;
    const uint64_t then = times[middle * stride];
    const bool inside = (transposed ? then - now : now - then) <= static_cast<uint64_t>(span);
    if (inside == transposed) {
      range.begin = middle + 1;
    } else {
      range.end = middle;
    }
  }
  return range.begin;
}

// A time as three parts that a float holds exactly. Differences of parts are exact too, so an age keeps its
// precision however large the two times are.
template <class V>
struct SplitTime {
  V high, middle, low;
};

template <class T>
MA_INLINE SplitTime<T> split_time(int64_t t) {
  constexpr int kMask = (1 << 22) - 1;
  return {static_cast<int>(t >> 44) * T(0x1p44), static_cast<int>(t >> 22 & kMask) * T(0x1p22),
          static_cast<T>(static_cast<int>(t & kMask))};
}

}  // namespace ma_core
