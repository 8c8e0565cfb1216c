// Attention as a plain loop in double: the oracle of the C++ tests. It shares no code with the engine.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <vector>

namespace plain {

// Whether query i sees key j, with both counted from the start of their segment.
using Rule = std::function<bool(int i, int j, int64_t age)>;
using Values = std::vector<double>;

struct Problem {
  int batch, queries, keys, heads, kv_heads, dim, value_dim;
  Values q{}, k{}, v{}, grad_out{};          // [batch, seq, heads, dim]
  std::vector<int64_t> times{}, segments{};  // [batch, keys], or empty
  Values slopes{}, decay{};                  // [heads], or empty
};

struct Result {
  Values out, dq, dk, dv, dslopes, ddecay;
  // The last two are sums of terms that mostly cancel, so their rounding error follows the norm of the terms.
  double dslopes_terms = 0, ddecay_terms = 0;
};

inline double dot(const double* a, const double* b, int count) {
  double sum = 0;
  for (int n = 0; n < count; ++n) sum += a[n] * b[n];
  return sum;
}

inline void add(double* to, double factor, const double* from, int count) {
  for (int n = 0; n < count; ++n) to[n] += factor * from[n];
}

inline void attend_row(const Problem& p, const Rule& sees, int item, int row, int head, Result& result) {
  const int i = row + p.keys - p.queries, first = item * p.keys;
  int begin = 0, end = p.keys;
  if (!p.segments.empty()) {
    const int64_t* id = &p.segments[first];
    for (begin = i; begin > 0 && id[begin - 1] == id[i];) --begin;
    for (end = i; end < p.keys && id[end] == id[i];) ++end;
  }
  struct Key {
    int at;
    double ticks, seconds, weight;
  };
  std::vector<Key> keys;
  const int at = (item * p.queries + row) * p.heads + head;
  const double scale = 1 / std::sqrt(p.dim), *q = &p.q[at * p.dim], *grad = &p.grad_out[at * p.value_dim];
  double peak = -INFINITY, total = 0;
  for (int j = begin; j < end; ++j) {
    const int64_t age = p.times.empty() ? 0 : p.times[first + i] - p.times[first + j];
    if (!sees(i - begin, j - begin, age)) continue;
    Key key{(first + j) * p.kv_heads + head / (p.heads / p.kv_heads), std::fabs(i - j), std::fabs(age) / 1e9,
            0};
    key.weight = scale * dot(q, &p.k[key.at * p.dim], p.dim);
    if (!p.slopes.empty()) key.weight -= p.slopes[head] * key.ticks;
    if (!p.decay.empty()) key.weight -= p.decay[head] * key.seconds;
    peak = std::max(peak, key.weight);
    keys.push_back(key);
  }
  for (Key& key : keys) total += key.weight = std::exp(key.weight - peak);
  double* out = &result.out[at * p.value_dim];
  for (Key& key : keys) add(out, key.weight /= total, &p.v[key.at * p.value_dim], p.value_dim);

  const double mean = dot(grad, out, p.value_dim), size = std::sqrt(dot(grad, grad, p.value_dim));
  double ticks = 0, seconds = 0;
  for (const Key& key : keys) {
    const double dscore = key.weight * (dot(grad, &p.v[key.at * p.value_dim], p.value_dim) - mean);
    add(&result.dq[at * p.dim], scale * dscore, &p.k[key.at * p.dim], p.dim);
    add(&result.dk[key.at * p.dim], scale * dscore, q, p.dim);
    add(&result.dv[key.at * p.value_dim], key.weight, grad, p.value_dim);
    if (!p.slopes.empty()) result.dslopes[head] -= dscore * key.ticks;
    if (!p.decay.empty()) result.ddecay[head] -= dscore * key.seconds;
    ticks += key.weight * key.ticks, seconds += key.weight * key.seconds;
  }
  result.dslopes_terms = std::hypot(result.dslopes_terms, size * ticks);
  result.ddecay_terms = std::hypot(result.ddecay_terms, size * seconds);
}

inline Result attend(const Problem& p, const Rule& sees) {
  Result result{Values(p.grad_out.size()), Values(p.q.size()),      Values(p.k.size()),
                Values(p.v.size()),        Values(p.slopes.size()), Values(p.decay.size())};
  for (int item = 0; item < p.batch; ++item) {
    for (int row = 0; row < p.queries; ++row) {
      for (int head = 0; head < p.heads; ++head) attend_row(p, sees, item, row, head, result);
    }
  }
  return result;
}

}  // namespace plain
