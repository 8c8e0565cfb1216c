// Small kernels that run before attention: a copy of inputs that cannot be read 16 bytes at a time, and the
// tables of segments and times. One thread handles one element or one key, and writes are coalesced.
#include <algorithm>

#include "cuda/attention_inputs.cuh"

namespace ma_core::cuda {
namespace {

constexpr int kThreads = 256;

template <class Bits>
__global__ void pad_rows(const View from, Bits* to, int width, int64_t count) {
  for (int64_t n = int64_t{blockIdx.x} * kThreads + threadIdx.x; n < count;
       n += int64_t{gridDim.x} * kThreads) {
    const int column = n % width;
    int64_t rest = n / width, at = column * from.stride[3];
    for (int axis = 2; axis >= 0; rest /= from.shape[axis--])
      at += rest % from.shape[axis] * from.stride[axis];
    to[n] = column < from.shape[3] ? static_cast<const Bits*>(from.data)[at] : 0;
  }
}

// Strides are in bytes here: of the batch, the sequence and the heads.
bool fit_operand(const int64_t (&strides)[3]) {
  const auto fits = [](int64_t stride, int unit) {
    return stride >= 0 && stride % 16 == 0 && stride / unit <= UINT32_MAX;
  };
  return fits(strides[0], 16) && fits(strides[1], 1) && fits(strides[2], 16);
}

Operand make_operand(const void* data, const int64_t (&strides)[3], int chunks) {
  return {static_cast<const char*>(data), static_cast<uint32_t>(strides[0] / 16),
          static_cast<uint32_t>(strides[2] / 16), static_cast<uint32_t>(strides[1]), chunks};
}

// A table travels in kernel arguments: a copy from host memory would block, and break a captured graph.
struct Parcel {
  static constexpr int kSize = 960;
  int values[kSize];
};

__global__ void deliver(const __grid_constant__ Parcel parcel, int* to, int count) {
  if (threadIdx.x < count) to[threadIdx.x] = parcel.values[threadIdx.x];
}

const int* upload(const std::vector<int>& table, const Queue& queue) {
  int* to = queue.take<int>(table.size());
  for (size_t first = 0; first < table.size(); first += Parcel::kSize) {
    const int count = std::min<size_t>(Parcel::kSize, table.size() - first);
    Parcel parcel{};
    std::copy_n(&table[first], count, parcel.values);
    queue.launch(deliver, 1, Parcel::kSize, 0, parcel, to + first, count);
  }
  return to;
}

struct TableJob {
  PerTick<int64_t> ids, times, query_times;
  PerTick<uint8_t> shown;
  int keys, queries;
  int length, stretches;  // of each batch item's tables; a stretch is the part of one thread block
  int64_t span;
  // For each stretch, the first and the last key in it that start a segment. Without it, a segment is
  // followed only into the stretches next to a key's own.
  Range* starts;
  Range* segment;
  int *since, *until;
  int *query_at, *query_from;
  Clock *clock, *query_clock;
};

__device__ bool starts_segment(const TableJob& job, int batch, int key) {
  const int at = lesser(greater(key, 0), job.keys - 1);  // no branch, so that several can be read at once
  return (job.ids.at(batch, at) != job.ids.at(batch, greater(at - 1, 0))) & (at == key);
}

// The least `begin` and the greatest `end` of the thread block.
__device__ Range extremes(Range own) {
  __shared__ Range warps[kThreads / 32];
  own = {__reduce_min_sync(kWholeWarp, own.begin), __reduce_max_sync(kWholeWarp, own.end)};
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = own;
  __syncthreads();
  for (const Range& warp : warps) own = {lesser(own.begin, warp.begin), greater(own.end, warp.end)};
  return own;
}

__global__ void find_starts(const TableJob job) {
  const int key = blockIdx.x % job.stretches * kThreads + threadIdx.x;
  const bool starts = starts_segment(job, blockIdx.x / job.stretches, key);
  const Range found = extremes(starts ? Range{key, key} : Range{job.keys, 0});
  if (threadIdx.x == 0) job.starts[blockIdx.x] = found;
}

__device__ Range segment_of(const TableJob& job, int batch, int stretch, int key) {
  __shared__ unsigned flags[kThreads / 32];
  const bool starts = starts_segment(job, batch, key);
  Range nearest{job.keys, 0};  // the first start in later stretches, and the last in earlier ones
  if (!job.starts) {
    nearest = {starts_segment(job, batch, key + kThreads) ? key + kThreads : job.keys,
               starts_segment(job, batch, key - kThreads) ? key - kThreads : 0};
  }
  for (int other = threadIdx.x; job.starts && other < job.stretches; other += kThreads) {
    if (other == stretch) continue;
    const Range found = job.starts[int64_t{batch} * job.stretches + other];
    if (other > stretch) nearest.begin = lesser(nearest.begin, found.begin);
    if (other < stretch) nearest.end = greater(nearest.end, found.end);
  }
  const unsigned own_flags = __ballot_sync(kWholeWarp, starts);
  if (threadIdx.x % 32 == 0) flags[threadIdx.x / 32] = own_flags;
  nearest = extremes(nearest);
  Range segment{nearest.end, nearest.begin};
  for (int word = 0; word < kThreads / 32; ++word) {
    const int first = stretch * kThreads + 32 * word;
    const unsigned up_to_key = range_bits({first, key + 1}, first);
    if (flags[word] & up_to_key) segment.begin = first + 31 - __clz(flags[word] & up_to_key);
    if (flags[word] & ~up_to_key)
      segment.end = lesser(segment.end, first + __ffs(flags[word] & ~up_to_key) - 1);
  }
  return segment;
}

// Whether the ends of a segment matter only within a stretch's length of each row.
bool stays_near(const Plan& plan) {
  return std::all_of(plan.terms, plan.terms + plan.term_count, [](const Term& term) {
    return term.kind == Kind::Band && term.copies == 1 && -term.low <= kThreads && term.high <= kThreads;
  });
}

// The first tick below `count` whose time is `late`, or `count`.
template <class Late>
__device__ int first_late(PerTick<int64_t> times, int batch, int count, Late late) {
  Range range{0, count};
  while (!range.empty()) {
    const int middle = range.begin + (range.end - range.begin) / 2;
    range = late(times.at(batch, middle)) ? Range{range.begin, middle} : Range{middle + 1, range.end};
  }
  return range.begin;
}

__device__ Clock clock_of(int64_t time, int note) {
  const SplitTime<float> t = split_time<float>(time);
  return {t.middle, t.low, t.high, note};
}

__device__ void place_queries(const TableJob& job, int batch, int n, int64_t at) {
  const auto too_old = [&](int64_t key, int64_t query) {
    return query > key && static_cast<uint64_t>(query) - key > static_cast<uint64_t>(job.span);
  };
  if (n < job.queries) {
    const int64_t now = job.query_times.at(batch, n);
    job.query_at[at] = first_late(job.times, batch, job.keys, [&](int64_t t) { return t > now; }) - 1;
    if (job.since)
      job.since[at] = first_late(job.times, batch, job.keys, [&](int64_t t) { return !too_old(t, now); });
    if (job.query_clock) job.query_clock[at] = clock_of(now, job.query_at[at]);
  }
  if (job.query_from && n == job.keys) job.query_from[at] = job.queries;
  if (job.query_from && n < job.keys) {
    const int64_t then = job.times.at(batch, n);
    job.query_from[at] =
        first_late(job.query_times, batch, job.queries, [&](int64_t t) { return t >= then; });
    if (job.until)
      job.until[at] =
          first_late(job.query_times, batch, job.queries, [&](int64_t t) { return too_old(then, t); });
  }
}

__global__ void fill_tables(const TableJob job) {
  const int batch = blockIdx.x / job.stretches, stretch = blockIdx.x % job.stretches;
  const int key = stretch * kThreads + threadIdx.x;
  admit_next_kernel();
  const int64_t time = job.clock && job.times.data && key < job.keys ? job.times.at(batch, key) : 0;
  const Range segment = job.segment ? segment_of(job, batch, stretch, key) : Range{0, job.keys};
  const int64_t at = int64_t{batch} * job.length + key;
  if (job.query_at) place_queries(job, batch, key, at);
  if (key >= job.keys) return;
  if (job.segment) job.segment[at] = segment;
  if (job.clock) job.clock[at] = clock_of(time, !job.shown.data || job.shown.at(batch, key));
  if (job.query_at) return;
  const int64_t* times = job.times.of(batch);
  if (job.since && key >= job.keys - job.queries)
    job.since[at] = time_edge(times, job.times.stride, segment, key, job.span, false);
  if (job.until) job.until[at] = time_edge(times, job.times.stride, segment, key, job.span, true);
}

}  // namespace

Operand operand_of(const View& view, const Queue& queue) {
  const int size = size_of(view.dtype), per_chunk = 16 / size, chunks = ceil_div(view.shape[3], per_chunk);
  const bool direct = reinterpret_cast<uintptr_t>(view.data) % 16 == 0 && view.stride[3] == 1 &&
                      view.shape[3] % per_chunk == 0;
  int64_t strides[3];
  for (int axis = 0; axis < 3; ++axis) strides[axis] = view.shape[axis] == 1 ? 0 : view.stride[axis] * size;
  if (direct && fit_operand(strides)) return make_operand(view.data, strides, chunks);
  View from = view;  // an axis that was broadcast is copied once
  int64_t bytes = 16 * chunks;
  for (int axis = 2; axis >= 0; bytes *= from.shape[axis--]) {
    if (view.stride[axis] == 0) from.shape[axis] = std::min<int64_t>(view.shape[axis], 1);
    strides[axis] = from.shape[axis] > 1 ? bytes : 0;
  }
  MA_REQUIRE(fit_operand(strides), "a batch item takes ", strides[0],
             " bytes; the CUDA kernels' limit is 64 GiB");
  char* copy = queue.take<char>(bytes);
  const int64_t count = bytes / size, blocks = std::min<int64_t>((count + kThreads - 1) / kThreads, 1 << 16);
  const int width = chunks * per_chunk;
  if (size == 2)
    queue.launch(pad_rows<uint16_t>, blocks, kThreads, 0, from, reinterpret_cast<uint16_t*>(copy), width,
                 count);
  if (size == 4)
    queue.launch(pad_rows<uint32_t>, blocks, kThreads, 0, from, reinterpret_cast<uint32_t*>(copy), width,
                 count);
  return make_operand(copy, strides, chunks);
}

BothTables build_tables(const AttentionProblem& p, const Lowered& forward, const Lowered* transposed,
                        const Queue& queue) {
  const bool timed = forward.span >= 0, two_clocks = p.query_clock.data;
  const int length = two_clocks ? greater(p.keys + 1, p.queries) : p.keys;
  TableJob job{p.key_segments, p.key_times, p.query_clock, p.key_shown,
               p.keys,         p.queries,   length,        ceil_div(length, kThreads),
               forward.span};
  const bool varies =
      job.ids.varies() || job.times.varies() || job.query_times.varies() || job.shown.varies();
  const int64_t items = varies ? p.batch : 1, count = items * length, blocks = items * job.stretches;
  MA_REQUIRE(blocks <= INT32_MAX, "batch is ", p.batch, ", too large for the CUDA kernels");
  if (p.key_segments.data && p.keys > 0) {
    job.segment = queue.take<Range>(count + blocks);
    if (job.stretches > 2 && !stays_near(forward.plan)) {
      job.starts = job.segment + count;
      queue.launch(find_starts, blocks, kThreads, 0, job);
    }
  }
  if (timed) job.since = queue.take<int>(transposed ? 2 * count : count);
  if (timed && transposed) job.until = job.since + count;
  if (p.decay.given() || p.key_shown.data) job.clock = queue.take<Clock>(count);
  if (two_clocks) job.query_at = queue.take<int>(transposed ? 2 * count : count);
  if (two_clocks && transposed) job.query_from = job.query_at + count;
  if (two_clocks && (p.decay.given() || (transposed && p.slopes.given())))
    job.query_clock = queue.take<Clock>(count);
  if (job.segment || job.since || job.clock || job.query_at)
    queue.launch(fill_tables, blocks, kThreads, 0, job);
  const uint32_t stride = items > 1 ? length : 0;
  const Clock* of_queries = two_clocks || !p.decay.given() ? job.query_clock : job.clock;
  return {
      {job.segment, job.since, of_queries, job.clock, stride, upload(forward.layouts, queue), job.query_at},
      {job.segment, job.until, job.clock, of_queries, stride,
       transposed ? upload(transposed->layouts, queue) : nullptr, nullptr, job.query_at, job.query_from}};
}

}  // namespace ma_core::cuda
