// Cuts an attention call into items and runs them on threads. The cuts depend on the shapes alone, never on
// the thread count, so neither does the result.
#include "cpu/attention.hpp"

#include <algorithm>
#include <memory>

#include "core/error.hpp"
#include "cpu/attention_kernels.hpp"
#include "cpu/runtime.hpp"

namespace ma_core::cpu {
namespace {

const AttentionKernels& kernels() {
#ifdef MA_X86
  if (active_isa() == Isa::Avx512) return avx512::kAttention;
  if (active_isa() == Isa::Avx2) return avx2::kAttention;
#endif
  return baseline::kAttention;
}

// The segments, time edges and query positions of every batch item. Building them also checks that times are
// sorted.
class KeyTables {
 public:
  KeyTables(const AttentionProblem& p, const Lowered& lowered)
      : p_(p), span_(lowered.span), layouts_(lowered.layouts.data()) {
    const PerTick<int64_t> ids = p.key_segments, times = p.key_times, clock = p.query_clock;
    if (p.batch == 0 || (!ids.data && !times.data && !clock.data)) return;
    const int items = ids.varies() || times.varies() || clock.varies() ? p.batch : 1;
    const size_t length = std::max(p.keys, p.queries);
    step_ = items > 1 ? length : 0;
    if (ids.data) segments_.resize(items * length);
    if (span_ >= 0) edges_.resize(items * length);
    if (clock.data) positions_.resize(items * length);
    for (int b = 0; b < items; ++b) {
      for (Range run{0, 0}; run.end < p.keys;) {
        run = {run.end, ids.data ? run.end + 1 : p.keys};
        while (run.end < p.keys && ids.at(b, run.end) == ids.at(b, run.begin)) ++run.end;
        if (ids.data) std::fill_n(&segments_[b * step_ + run.begin], run.end - run.begin, run);
        if (times.data && !clock.data) walk_times(b, run);
      }
      if (clock.data) place_queries(b);
    }
  }

  Tables of(int batch) const {
    const auto part = [&](const auto& table) { return table.empty() ? nullptr : &table[batch * step_]; };
    return {part(segments_), part(edges_), layouts_, part(positions_)};
  }

 private:
  void check_sorted(const char* rule, PerTick<int64_t> times, int batch, Range run) const {
    for (int tick = run.begin + 1; tick < run.end; ++tick) {
      MA_REQUIRE(times.at(batch, tick - 1) <= times.at(batch, tick), rule, ", but they go back at position ",
                 p_.keys_left_out + tick, times.varies() ? join(" of batch item ", batch) : "");
    }
  }

  bool too_old(int batch, int key, uint64_t now) const {
    return now - p_.key_times.at(batch, key) > static_cast<uint64_t>(span_);
  }

  void walk_times(int batch, Range run) {
    check_sorted("times must be sorted within a segment", p_.key_times, batch, run);
    for (int key = run.begin, first = run.begin; span_ >= 0 && key < run.end; ++key) {
      while (too_old(batch, first, p_.key_times.at(batch, key))) ++first;
      edges_[batch * step_ + key] = first;
    }
  }

  void place_queries(int batch) {
    check_sorted("times must be sorted throughout when there are query_times", p_.key_times, batch,
                 {0, p_.keys});
    check_sorted("query_times must be sorted", p_.query_clock, batch, {0, p_.queries});
    for (int query = 0, first = 0, end = 0; query < p_.queries; ++query) {
      const int64_t now = p_.query_clock.at(batch, query);
      while (end < p_.keys && p_.key_times.at(batch, end) <= now) ++end;
      positions_[batch * step_ + query] = end - 1;
      if (span_ < 0) continue;
      while (first < end && too_old(batch, first, now)) ++first;
      edges_[batch * step_ + query] = first;
    }
  }

  const AttentionProblem& p_;
  const int64_t span_;
  std::vector<Range> segments_;
  std::vector<int> edges_, positions_;
  const int* layouts_;
  size_t step_ = 0;
};

// The items of one pass. Neighbours in memory are neighbours in the order: heads change fastest.
class Schedule {
 public:
  struct Place {
    Item item;
    int64_t chain, turn;
  };

  Schedule(const AttentionProblem& p, const Plan& plan, const KeyTables& tables, Pass pass)
      : p_(p),
        plan_(plan),
        tables_(tables),
        pass_(pass),
        blocks_(std::max(1, ceil_div(ceil_div(p.queries, pass.stride), kItemRows))) {}

  int64_t chains() const { return int64_t{p_.batch} * pass_.stride * p_.kv_heads; }
  int64_t turns() const { return int64_t{blocks_} * (p_.heads / p_.kv_heads); }
  int64_t size() const { return chains() * turns(); }

  Place operator[](int64_t n) const {
    const int group = p_.heads / p_.kv_heads, kv_head = n % p_.kv_heads;
    const int residue = (n /= p_.kv_heads) % pass_.stride;
    const int64_t turn = (n /= pass_.stride) % turns();
    const int batch = n / turns();
    const Mask mask{plan_, tables_.of(batch), {pass_.stride, residue}};
    const Range all = mask.lattice.indices(plan_.owners);
    const int first = all.begin + turn / group * kItemRows;
    const int head = kv_head * group + turn % group;
    return {{p_, mask, pass_, batch, head, intersect(all, {first, first + kItemRows})},
            (int64_t{batch} * pass_.stride + residue) * p_.kv_heads + kv_head,
            turn};
  }

 private:
  const AttentionProblem& p_;
  const Plan& plan_;
  const KeyTables& tables_;
  const Pass pass_;
  const int blocks_;
};

// Waking the other threads takes a few microseconds, which the smallest calls do not repay.
int threads_for(const AttentionProblem& p, int threads) {
  return 1.0 * p.batch * p.heads * p.queries * (p.keys + 32) * (p.dim + p.value_dim + 16) < 1e6 ? 1 : threads;
}

// A result that is built up in steps. One with 16 bits is summed in float32 beside it, and rounded once.
struct Sums {
  Sums(const View& result, bool in_steps) : view(result) {
    if (!in_steps || size_of(result.dtype) > 2) return;
    memory.reset(new float[result.size()]);
    view.data = memory.get();
    view.dtype = DType::Float32;
  }

  void round_to(const View& result, int threads) const {
    const int64_t heads = result.shape[2];
    if (!memory) return;
    parallel_for(result.shape[0] * heads, threads,
                 [&](int64_t n) { kernels().narrow(view, result, n / heads, n % heads); });
  }

  View view;
  std::unique_ptr<float[]> memory;
};

void write_heads(const View& to, const std::vector<double>& pairs, int which) {
  for (int head = 0; to.given() && head < to.shape[0]; ++head) {
    if (to.dtype == DType::Float64) static_cast<double*>(to.data)[head] = pairs[2 * head + which];
    if (to.dtype == DType::Float32) static_cast<float*>(to.data)[head] = pairs[2 * head + which];
  }
}

// A few queries: the keys of each batch item are split, so that even one keeps every thread busy.
void decode(const AttentionProblem& p, const Plan& plan, const KeyTables& tables,
            const AttentionOutputs& outputs, int threads) {
  constexpr int kItems = 32, kLeastKeys = 64,
                kLeastWork = 1 << 17;  // multiply-adds that repay an item's set-up
  int reach = 0;
  for (int t = 0; t < plan.term_count; ++t) {
    const Range keys =
        Mask{plan, tables.of(0), {1, 0}}.hull(plan.terms[t], 0, {plan.owners.begin, plan.owners.begin + 1});
    reach = greater(reach, keys.end - keys.begin);
  }
  const int64_t rows = int64_t{p.queries} * p.heads, work = rows * reach * (p.dim + p.value_dim);
  const int splits = std::clamp<int64_t>(std::min<int64_t>(work / kLeastWork, reach / kLeastKeys), 1,
                                         ceil_div(kItems, p.batch));
  const size_t bytes = rows * (2 + p.value_dim) * size_of(working_dtype(p.q.dtype));
  const std::unique_ptr<char[]> partials(new char[bytes * splits * p.batch]);
  if (work * p.batch < 2 * kLeastWork) threads = 1;
  parallel_for(int64_t{p.batch} * splits, threads, [&](int64_t n) {
    const int batch = n / splits;
    kernels().decode({p,
                      {plan, tables.of(batch), {1, 0}},
                      batch,
                      static_cast<int>(n % splits),
                      splits,
                      &partials[n * bytes]});
  });
  parallel_for(p.batch, threads,
               [&](int64_t n) { kernels().merge(p, outputs, n, &partials[n * splits * bytes], splits); });
}

}  // namespace

void attention_forward(const AttentionProblem& p, const AttentionOutputs& outputs, int threads) {
  const Lowered lowered = p.lower(false);
  const KeyTables tables(p, lowered);
  const bool few = p.queries > 0 && p.queries <= kFewQueries && p.keys > 2 * p.queries;
  if (few && p.batch > 0 && p.dropout == 0 && lowered.passes.back().stride == 1)
    return decode(p, lowered.plan, tables, outputs, threads);
  const auto forward = kernels().forward;
  threads = std::max(threads_for(p, threads), 1);
  const size_t passes = lowered.passes.size();
  const Sums carry(outputs.out, passes > 1);
  std::vector<double> own_lse(passes > 1 && !outputs.lse.given() ? size_t{1} * p.batch * p.heads * p.queries
                                                                 : 0);
  for (size_t n = 0; n < passes; ++n) {
    const Schedule schedule(p, lowered.plan, tables, lowered.passes[n]);
    parallel_for(schedule.size(), threads, [&](int64_t i) {
      const bool last = i + threads >= schedule.size();
      const Item next = schedule[last ? i : i + threads].item;
      forward(schedule[i].item,
              {n > 0 ? &carry.view : nullptr, n + 1 < passes ? carry.view : outputs.out,
               own_lse.empty() ? outputs.lse.data : own_lse.data(), last ? nullptr : &next});
    });
  }
}

void attention_backward(const AttentionProblem& p, const AttentionOutputs& outputs, const View& grad_out,
                        const AttentionGradients& gradients, int threads) {
  const Lowered lowered = p.lower(false);
  const KeyTables tables(p, lowered);
  const auto backward = kernels().backward;
  threads = threads_for(p, threads);
  const Sums q(gradients.q, lowered.passes.size() > 1), k(gradients.k, true), v(gradients.v, true);
  const bool biased = gradients.slopes.given() || gradients.decay.given();
  std::vector<double> totals(2 * p.heads);
  for (const Pass& pass : lowered.passes) {
    const Schedule schedule(p, lowered.plan, tables, pass);
    const bool first = pass.first_term == 0;
    std::vector<Chain> chains(schedule.chains(), {0, first ? 0 : kNowhere});
    std::vector<double> shares(biased ? 2 * schedule.size() : 0);
    parallel_for(schedule.size(), threads, [&](int64_t n) {
      const auto [item, chain, turn] = schedule[n];
      backward(item, {outputs.out, outputs.lse, grad_out, gradients.lse, q.view, k.view, v.view, first,
                      chains[chain], turn, turn + 1 == schedule.turns(), biased ? &shares[2 * n] : nullptr});
    });
    for (size_t n = 0; n < shares.size(); ++n) totals[2 * schedule[n / 2].item.head + n % 2] += shares[n];
  }
  q.round_to(gradients.q, threads);
  k.round_to(gradients.k, threads);
  v.round_to(gradients.v, threads);
  write_heads(gradients.slopes, totals, 0);
  write_heads(gradients.decay, totals, 1);
}

}  // namespace ma_core::cpu
