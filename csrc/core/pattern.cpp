#include "core/pattern.hpp"

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

#include "core/error.hpp"

namespace ma_core {
namespace {

using BlockRows = std::vector<std::vector<int>>;

int64_t at_least(int64_t least, const char* name, int64_t value) {
  MA_REQUIRE(value >= least, name, " must be at least ", least, ", not ", value);
  return value;
}

int64_t distance(int64_t least, const char* name, int64_t value) {
  return std::min(at_least(least, name, value), kFar);
}

int64_t farthest_lag(const Pattern::Bands& bands) {
  if (bands.count - 1 > kFar / bands.stride) return kFar;
  return std::min(bands.first + (bands.count - 1) * bands.stride + bands.length - 1, kFar);
}

bool is_dilated(const Pattern::Bands& bands) { return !bands.first && bands.stride > 1 && bands.count > 1; }

// Adds the lags of the bands that start below `limit` to sorted intervals that do not touch.
void merge_lags(Pattern::Bands bands, int limit, std::vector<Range>& lags) {
  if (bands.count > 1 && bands.length >= bands.stride)
    bands = {bands.first, farthest_lag(bands) + 1 - bands.first, 1, 1};
  std::vector<Range> all = std::exchange(lags, {});
  const auto earlier = static_cast<ptrdiff_t>(all.size());
  for (int64_t c = 0, lag = bands.first; c < bands.count && lag < limit; ++c, lag += bands.stride) {
    all.push_back({static_cast<int>(std::max<int64_t>(lag, -limit)),
                   static_cast<int>(std::min(lag + bands.length, std::max<int64_t>(lag, 0) + limit))});
  }
  std::inplace_merge(all.begin(), all.begin() + earlier, all.end(),
                     [](Range a, Range b) { return a.begin < b.begin; });
  for (const Range range : all) {
    if (lags.empty() || range.begin > lags.back().end) lags.push_back(range);
    lags.back().end = std::max(lags.back().end, range.end);
  }
}

template <class T>
void append(std::vector<T>& to, const std::vector<T>& more) {
  to.insert(to.end(), more.begin(), more.end());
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

Pattern Pattern::of_bands(Bands bands) {
  Pattern pattern;
  if (bands.length && bands.count) pattern.shapes_.bands = {bands};
  return pattern;
}

Pattern Pattern::dense() { return window(kFar, kFar); }
Pattern Pattern::causal() { return window(kFar, 0); }

Pattern Pattern::window(int64_t before, int64_t after) {
  before = distance(0, "before", before), after = distance(0, "after", after);
  return of_bands({-after, before + after + 1, 1, 1});
}

Pattern Pattern::dilated(int64_t before, int64_t stride) {
  return of_bands({0, 1, distance(1, "stride", stride), distance(0, "before", before) + 1});
}

Pattern Pattern::clusters(int64_t stride, int64_t cluster, int64_t count) {
  stride = distance(1, "stride", stride);
  return of_bands({stride, distance(0, "cluster", cluster), stride, distance(0, "clusters", count)});
}

Pattern Pattern::time_window(int64_t span_ns) {
  Pattern pattern;
  pattern.shapes_.span = at_least(0, "span", span_ns);
  return pattern;
}

Pattern Pattern::global(int64_t count) {
  Pattern pattern;
  if (count) pattern.shapes_.globals = {{distance(0, "count", count)}};
  return pattern;
}

Pattern Pattern::near_blocks(int64_t block) {
  Pattern pattern;
  pattern.shapes_.near_blocks = {{distance(1, "block", block)}};
  return pattern;
}

Pattern Pattern::block_layout(int64_t block, int64_t blocks, const uint8_t* layout) {
  auto rows = std::make_shared<BlockRows>(at_least(0, "blocks", blocks));
  for (int row = 0; row < blocks; ++row) {
    for (int column = 0; column < blocks; ++column) {
      if (layout[row * blocks + column]) (*rows)[row].push_back(column);
    }
  }
  Pattern pattern;
  pattern.shapes_.layouts = {{distance(1, "block", block), false, std::move(rows)}};
  return pattern;
}

Pattern Pattern::random_blocks(int64_t block, int64_t count, uint64_t seed) {
  const RandomBlocks blocks{distance(1, "block", block), distance(0, "random_blocks", count),
                            static_cast<int64_t>(seed)};
  Pattern pattern;
  if (count) pattern.shapes_.random_blocks = {blocks};
  return pattern;
}

Pattern Pattern::operator|(const Pattern& other) const {
  Pattern both = *this;
  Shapes& shapes = both.shapes_;
  append(shapes.bands, other.shapes_.bands);
  append(shapes.random_blocks, other.shapes_.random_blocks);
  append(shapes.near_blocks, other.shapes_.near_blocks);
  append(shapes.globals, other.shapes_.globals);
  append(shapes.layouts, other.shapes_.layouts);
  shapes.span = std::max(shapes.span, other.shapes_.span);
  return both;
}

Pattern Pattern::without_future() const {
  Pattern past = *this;
  Shapes& shapes = past.shapes_;
  for (Bands& bands : shapes.bands) {
    if (bands.first < 0) bands.length += std::exchange(bands.first, 0);  // a window, and so one band
  }
  for (auto* kind : {&shapes.near_blocks, &shapes.globals, &shapes.layouts}) {
    for (Blocks& blocks : *kind) blocks.causal = true;
  }
  return past;
}

bool Pattern::is_causal() const {
  bool causal = true;
  for (const Bands& bands : shapes_.bands) causal &= bands.first >= 0;
  for (const auto* kind : {&shapes_.near_blocks, &shapes_.globals, &shapes_.layouts}) {
    for (const Blocks& blocks : *kind) causal &= blocks.causal;
  }
  return causal;
}

int64_t Pattern::global_keys() const {
  int64_t keys = 0;
  for (const Blocks& global : shapes_.globals) keys = std::max(keys, global.size);
  return keys;
}

int64_t Pattern::reach() const {
  int64_t reach = shapes_.random_blocks.empty() && shapes_.layouts.empty() ? 0 : kFar;
  for (const Bands& bands : shapes_.bands) reach = std::max(reach, farthest_lag(bands));
  for (const Blocks& near : shapes_.near_blocks) reach = std::max(reach, std::min(2 * near.size - 1, kFar));
  return reach;
}

int64_t Pattern::bounded_reach() const {
  int64_t reach = 0;
  const auto extend = [&](int64_t lag) { reach = lag < kFar ? std::max(reach, lag) : reach; };
  for (const Bands& bands : shapes_.bands) extend(farthest_lag(bands));
  for (const Blocks& near : shapes_.near_blocks) extend(2 * near.size - 1);
  return reach;
}

std::vector<Range> Pattern::lags(int limit) const {
  std::vector<Range> lags;
  for (const Bands& bands : shapes_.bands) merge_lags(bands, limit, lags);
  std::reverse(lags.begin(), lags.end());
  return lags;
}

class Pattern::Lowering {
 public:
  Lowering(int queries, int keys, bool transposed)
      : queries_(queries), keys_(keys), far_(std::max({queries, keys, 1})), transposed_(transposed) {}

  void add(const Shapes& shapes) {
    out_.span = shapes.span;
    add_bands(shapes.bands);
    for (const Blocks& global : shapes.globals) {
      terms_.push_back(make_term(Kind::FirstOthers, -far_, future(global), clip(global.size)));
      // Without the future, a global query sees only keys that are global themselves.
      if (!global.causal) terms_.push_back(make_term(Kind::FirstOwners, -far_, far_, clip(global.size)));
    }
    for (const Blocks& near : shapes.near_blocks)
      terms_.push_back(make_term(Kind::NearBlocks, -far_, future(near), clip(near.size)));
    for (const Blocks& blocks : shapes.layouts) {
      const int have = static_cast<int>(blocks.layout->size()), need = ceil_div(keys_, clip(blocks.size));
      MA_REQUIRE(have == need, "layout has ", have, " x ", have, " blocks, but ", keys_,
                 " keys in blocks of ", blocks.size, " need ", need, " x ", need);
      add_layout(*blocks.layout, clip(blocks.size), future(blocks));
    }
    for (const auto& [block, count, seed] : shapes.random_blocks) {
      BlockRows rows(ceil_div(keys_, clip(block)));
      for (size_t row = 0; row < rows.size(); ++row) rows[row] = random_blocks_of(row, count, seed);
      add_layout(rows, clip(block), 0);
    }
  }

  Lowered finish() {
    if (out_.span >= 0) terms_.push_back(make_term(Kind::Since, -far_, 0));
    fold_bands();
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
  int future(const Blocks& blocks) const { return blocks.causal ? 0 : far_; }

  // Dilated bands get a term with their stride, and the others are joined where they touch.
  void add_bands(const std::vector<Bands>& all) {
    std::vector<Range> lags;
    for (const Bands& bands : all) {
      if (!is_dilated(bands) || bands.stride > far_) {
        merge_lags(bands, far_ + 1, lags);
        continue;
      }
      const int stride = clip(bands.stride);
      terms_.push_back(make_term(Kind::Band, -std::min(clip(bands.count - 1), far_ / stride) * stride, 0));
      terms_.back().stride = stride;
    }
    for (auto lag = lags.rbegin(); lag != lags.rend(); ++lag)
      bands_.push_back({1 - lag->end, std::min(-lag->begin, far_) + 1});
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

  // Folds evenly spaced bands of one width into copies of one term.
  void fold_bands() {
    const size_t count = bands_.size();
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
  lowering.add(shapes_);
  return lowering.finish();
}

}  // namespace ma_core
