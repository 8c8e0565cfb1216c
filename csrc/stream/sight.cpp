#include "stream/sight.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace ma_core::stream {
namespace {

constexpr size_t kMostParts = 256;

int64_t times(int64_t a, int64_t b) { return b && a > kFar / b ? kFar : a * b; }

void reach_to(Sight& sight, int64_t lag) {
  sight.reach = std::max(sight.reach, std::min(lag, kFar));
  if (lag < kFar) sight.bounded = std::max(sight.bounded, lag);
}

void add_bands(Sight& sight, Sight::Bands bands) {
  if (!bands.length || !bands.count) return;
  sight.bands.push_back(bands);
  reach_to(sight, bands.first + times(bands.count - 1, bands.stride) + bands.length - 1);
}

void add_window(Sight& sight, int64_t before) { add_bands(sight, {0, before + 1, 1, 1}); }

void add_random_blocks(Sight& sight, Sight::RandomBlocks blocks) {
  if (!blocks.count) return;
  sight.random_blocks.push_back(blocks);
  reach_to(sight, kFar);
}

void add(Sight& sight, const Setting& pattern, bool past_only) {
  const std::string& kind = pattern["kind"].text();
  const auto field = [&](const char* name, int64_t least = 0) {
    return std::min(pattern[name].integer(least), kFar);
  };
  bool causal = true;
  if (kind == "AnyOf") {
    for (const Setting& part : pattern["parts"].items(kMostParts)) add(sight, part, past_only);
  } else if (kind == "PastOnly") {
    add(sight, pattern["pattern"], true);
  } else if (kind == "Causal" || kind == "Dense") {
    add_window(sight, kFar);
    causal = kind == "Causal";
  } else if (kind == "Window") {
    add_window(sight, field("before"));
    causal = !field("after");
  } else if (kind == "Dilated") {
    add_bands(sight, {0, 1, field("stride", 1), field("before") + 1});
  } else if (kind == "Clusters") {
    add_bands(sight, {field("stride", 1), field("cluster"), field("stride", 1), field("count")});
  } else if (kind == "Financial") {
    add_window(sight, field("local", 1) - 1);
    add_bands(sight, {field("stride", 1), field("cluster"), field("stride", 1), field("clusters")});
  } else if (kind == "TimeWindow") {
    sight.span = std::max(sight.span, pattern["span"].integer(0));
  } else if (kind == "Global") {
    sight.pinned = std::max(sight.pinned, field("count"));
    causal = !field("count");
  } else if (kind == "BlockSparse") {
    MA_REQUIRE(!pattern.has("layout"), pattern.path, " has a layout for one length");
    sight.near_blocks.push_back(field("block", 1));
    reach_to(sight, 2 * field("block", 1) - 1);
    causal = false;
  } else if (kind == "RandomBlocks") {
    add_random_blocks(sight, {field("block", 1), field("count"), pattern["seed"].integer(0)});
  } else if (kind == "Longformer" || kind == "BigBird") {
    add_window(sight, field("window"));
    sight.pinned = std::max(sight.pinned, field("global_tokens"));
    if (kind == "BigBird")
      add_random_blocks(sight, {field("block", 1), field("random_blocks"), pattern["seed"].integer(0)});
    causal = !field("window") && !field("global_tokens");
  } else {
    throw std::invalid_argument(join(pattern.path, " is of the unknown kind ", printable(kind)));
  }
  MA_REQUIRE(causal || past_only, pattern.path, " sees the future");
  MA_REQUIRE(sight.bands.size() + sight.random_blocks.size() + sight.near_blocks.size() <= kMostParts,
             "the pattern has more than ", kMostParts, " parts");
}

}  // namespace

Sight Sight::parse(const Setting& pattern) {
  Sight sight;
  add(sight, pattern, false);
  return sight;
}

std::vector<Span> Sight::lags(int64_t limit) const {
  std::vector<Span> merged;
  for (const Bands& some : bands) {
    std::vector<Span> spans = std::move(merged);
    const auto earlier = static_cast<ptrdiff_t>(spans.size());
    for (int64_t c = 0, lag = some.first; c < some.count && lag < limit; ++c, lag += some.stride)
      spans.push_back({lag, std::min(lag + some.length, limit)});
    std::inplace_merge(spans.begin(), spans.begin() + earlier, spans.end(),
                       [](Span a, Span b) { return a.begin < b.begin; });
    merged.clear();
    for (const Span span : spans) {
      if (merged.empty() || span.begin > merged.back().end) merged.push_back(span);
      merged.back().end = std::max(merged.back().end, span.end);
    }
  }
  std::reverse(merged.begin(), merged.end());
  return merged;
}

}  // namespace ma_core::stream
