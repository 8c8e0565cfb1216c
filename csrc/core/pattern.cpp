#include "core/pattern.hpp"

#include <algorithm>
#include <limits>
#include <set>
#include <tuple>

#include "core/error.hpp"

namespace ma_core {
namespace {

constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

int64_t at_least(int64_t least, const char* name, int64_t value) {
  MA_REQUIRE(value >= least, name, " must be at least ", least, ", not ", value);
  return value;
}

uint64_t mix(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

Term make_term(Kind kind, int low, int high, int size = 0) { return {kind, low, high, 1, 0, 1, size, 0, 0}; }

int highest_offset(const Term& term) { return term.high + (term.copies - 1) * term.period; }

void transpose(Term& term) {
  std::tie(term.low, term.high) =
      std::pair(-highest_offset(term), -highest_offset(term) + term.high - term.low);
  if (term.kind == Kind::Since) {
    term.kind = Kind::Until;
  } else if (term.kind == Kind::FirstOthers) {
    term.kind = Kind::FirstOwners;
  } else if (term.kind == Kind::FirstOwners) {
    term.kind = Kind::FirstOthers;
  }
}

}  // namespace

std::vector<int> random_blocks_of(int row, int64_t count, uint64_t seed) {
  std::set<int> drawn;
  const uint64_t base = mix(mix(seed) + row);
  for (uint64_t n = 0; static_cast<int64_t>(drawn.size()) < std::min<int64_t>(count, row); ++n)
    drawn.insert(static_cast<int>(count >= row ? n : mix(base + n) % row));
  return {drawn.begin(), drawn.end()};
}

Pattern Pattern::dense() { return window(kUnlimited, kUnlimited); }
Pattern Pattern::causal() { return window(kUnlimited, 0); }

Pattern Pattern::window(int64_t before, int64_t after) {
  return Pattern({Shape::Window, at_least(0, "before", before), at_least(0, "after", after)});
}

Pattern Pattern::dilated(int64_t before, int64_t stride) {
  return Pattern({Shape::Dilated, at_least(0, "before", before), at_least(1, "stride", stride)});
}

Pattern Pattern::time_window(int64_t span_ns) { return Pattern({Shape::Time, at_least(0, "span", span_ns)}); }
Pattern Pattern::global(int64_t count) { return Pattern({Shape::Global, at_least(0, "count", count)}); }

Pattern Pattern::clusters(int64_t stride, int64_t cluster, int64_t count) {
  return Pattern({Shape::Clusters, at_least(1, "stride", stride), at_least(0, "cluster", cluster),
                  at_least(0, "clusters", count)});
}

Pattern Pattern::near_blocks(int64_t block) {
  return Pattern({Shape::NearBlocks, at_least(1, "block", block)});
}

Pattern Pattern::block_layout(int64_t block, int64_t blocks, const uint8_t* layout) {
  auto rows = std::make_shared<BlockRows>(at_least(0, "blocks", blocks));
  for (int row = 0; row < blocks; ++row) {
    for (int column = 0; column < blocks; ++column) {
      if (layout[row * blocks + column]) (*rows)[row].push_back(column);
    }
  }
  return Pattern({Shape::Layout, at_least(1, "block", block), blocks, 0, false, std::move(rows)});
}

Pattern Pattern::random_blocks(int64_t block, int64_t count, uint64_t seed) {
  return Pattern({Shape::RandomBlocks, at_least(1, "block", block), at_least(0, "random_blocks", count),
                  static_cast<int64_t>(seed)});
}

Pattern Pattern::operator|(const Pattern& other) const {
  Pattern both = *this;
  both.parts_.insert(both.parts_.end(), other.parts_.begin(), other.parts_.end());
  return both;
}

Pattern Pattern::without_future() const {
  Pattern past = *this;
  for (Part& part : past.parts_) part.causal = true;
  return past;
}

bool Pattern::needs_times() const {
  return std::any_of(parts_.begin(), parts_.end(),
                     [](const Part& part) { return part.shape == Shape::Time; });
}

class Pattern::Lowering {
 public:
  Lowering(int queries, int keys, bool transposed)
      : queries_(queries), keys_(keys), far_(std::max({queries, keys, 1})), transposed_(transposed) {}

  void add(const Part& part) {
    const int future = part.causal ? 0 : far_, size = clip(part.a);
    switch (part.shape) {
      case Shape::Window:
        bands_.push_back({-size, std::min(future, clip(part.b)) + 1});
        break;
      case Shape::Dilated:
        add_dilated(size, clip(part.b));
        break;
      case Shape::Clusters:
        for (int c = 1; part.b > 0 && c <= std::min<int64_t>(part.c, far_ / size); ++c)
          bands_.push_back({-c * size - clip(part.b) + 1, -c * size + 1});
        break;
      case Shape::Time:
        out_.span = std::max(out_.span, part.a);
        break;
      case Shape::Global:
        if (size == 0) break;
        terms_.push_back(make_term(Kind::FirstOthers, -far_, future, size));
        // Without the future, a global query sees only keys that are global themselves.
        if (!part.causal) terms_.push_back(make_term(Kind::FirstOwners, -far_, far_, size));
        break;
      case Shape::NearBlocks:
        terms_.push_back(make_term(Kind::NearBlocks, -far_, future, size));
        break;
      case Shape::Layout:
        MA_REQUIRE(part.b == ceil_div(keys_, size), "layout has ", part.b, " x ", part.b, " blocks, but ",
                   keys_, " keys in blocks of ", part.a, " need ", ceil_div(keys_, size), " x ",
                   ceil_div(keys_, size));
        add_layout(*part.layout, size, future);
        break;
      case Shape::RandomBlocks: {
        BlockRows rows(ceil_div(keys_, size));
        for (size_t row = 0; row < rows.size(); ++row) rows[row] = random_blocks_of(row, part.b, part.c);
        add_layout(rows, size, 0);
      }
    }
  }

  Lowered finish() {
    if (out_.span >= 0) terms_.push_back(make_term(Kind::Since, -far_, 0));
    merge_bands();
    trim_dilated();
    if (terms_.empty()) terms_.push_back(make_term(Kind::Band, far_ + 1, -far_ - 1));  // shows nothing
    MA_REQUIRE(terms_.size() <= kMaxTerms, "pattern is a union of ", terms_.size(),
               " parts that cannot be merged; the limit is ", kMaxTerms);
    if (transposed_) std::for_each(terms_.begin(), terms_.end(), transpose);
    std::sort(terms_.begin(), terms_.end(), [](const Term& a, const Term& b) {
      return std::tie(a.stride, a.kind, a.low, a.high, a.size, a.table) <
             std::tie(b.stride, b.kind, b.low, b.high, b.size, b.table);
    });

    Plan& plan = out_.plan;
    plan.owners = {keys_ - queries_, keys_};
    plan.others = {0, keys_};
    if (transposed_) std::swap(plan.owners, plan.others);
    for (Term term : terms_) {
      const int t = plan.term_count++;
      for (int earlier = 0; earlier < t; ++earlier) {
        const Term& other = plan.terms[earlier];
        if (term.low <= highest_offset(other) && other.low <= highest_offset(term))
          term.overlaps |= 1u << earlier;
      }
      plan.terms[t] = term;
      if (t == 0 || term.stride != plan.terms[t - 1].stride) out_.passes.push_back({t, t, term.stride});
      ++out_.passes.back().end_term;
    }
    return std::move(out_);
  }

 private:
  int clip(int64_t value) const { return static_cast<int>(std::min<int64_t>(value, far_)); }

  void add_dilated(int before, int stride) {
    const int reach = std::min(before, far_ / stride) * stride;
    if (stride == 1 || reach == 0) return bands_.push_back({-reach, 1});
    terms_.push_back(make_term(Kind::Band, -reach, 0));
    terms_.back().stride = stride;
  }

  void add_layout(const BlockRows& rows, int size, int future) {
    BlockRows flipped(transposed_ ? rows.size() : 0);
    for (size_t row = 0; row < flipped.size(); ++row) {
      for (int column : rows[row]) flipped[column].push_back(row);
    }
    const BlockRows& listed = transposed_ ? flipped : rows;
    std::vector<int>& table = out_.layouts;
    terms_.push_back(make_term(Kind::Layout, -far_, future, size));
    terms_.back().table = table.size();
    table.insert(table.end(), {static_cast<int>(listed.size()), 0});
    for (const auto& row : listed) table.push_back(table.back() + row.size());
    for (const auto& row : listed) table.insert(table.end(), row.begin(), row.end());
  }

  // Joins the bands that touch, then folds evenly spaced ones of one width into copies of one term.
  void merge_bands() {
    std::sort(bands_.begin(), bands_.end(), [](Range a, Range b) { return a.begin < b.begin; });
    size_t count = 0;
    for (Range band : bands_) {
      if (count > 0 && band.begin <= bands_[count - 1].end) {
        bands_[count - 1].end = std::max(bands_[count - 1].end, band.end);
      } else {
        bands_[count++] = band;
      }
    }
    bands_.resize(count);
    for (size_t n = 0; n < count; ++n) {
      Term term = make_term(Kind::Band, bands_[n].begin, bands_[n].end - 1);
      for (; n + 1 < count; ++n, ++term.copies) {
        const int period = bands_[n + 1].begin - bands_[n].begin;
        if (bands_[n + 1].end - bands_[n].end != period || (term.copies > 1 && period != term.period)) break;
        term.period = period;
      }
      terms_.push_back(term);
    }
  }

  // A dilated term starts where a band that covers its near end stops, so that the two do not overlap.
  void trim_dilated() {
    for (Term& term : terms_) {
      for (Range band : bands_) {
        if (term.stride > 1 && band.begin <= term.high && term.high < band.end)
          term.high = floor_div(band.begin - 1, term.stride) * term.stride;
      }
    }
    const auto spent = [](const Term& term) { return term.low > term.high; };
    terms_.erase(std::remove_if(terms_.begin(), terms_.end(), spent), terms_.end());
  }

  const int queries_, keys_;
  const int far_;  // no offset is this large
  const bool transposed_;
  std::vector<Range> bands_;  // of offsets
  std::vector<Term> terms_;
  Lowered out_{};
};

Lowered Pattern::lower(int queries, int keys, bool transposed) const {
  Lowering lowering(queries, keys, transposed);
  for (const Part& part : parts_) lowering.add(part);
  return lowering.finish();
}

}  // namespace ma_core
