// Turns an attention call into kernel launches: one for each pass of its plan, and two going backward.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>

#include "core/dropout.hpp"
#include "cuda/attention.hpp"
#include "cuda/attention_inputs.cuh"
#include "cuda/attention_splits.cuh"

namespace ma_core::cuda {

template <>
int launch_attention<float>(Kernel, const Demands&, Arguments&, const Queue&);

namespace {

constexpr int kSumThreads = 256;

// One thread block for each head adds that head's shares of the bias gradients, in a fixed order.
__global__ void sum_bias_shares(const float2* shares, int64_t count, int run, float* slopes, float* decay,
                                bool add) {
  __shared__ double sums[2][kSumThreads];
  const int head = blockIdx.x, thread = threadIdx.x;
  double own[2] = {0, 0};
  for (int64_t n = thread; n < count; n += kSumThreads) {
    const float2 share = shares[(n / run * gridDim.x + head) * run + n % run];
    own[0] += share.x, own[1] += share.y;
  }
  sums[0][thread] = own[0], sums[1][thread] = own[1];
  for (int half = kSumThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (thread < half) sums[0][thread] += sums[0][thread + half], sums[1][thread] += sums[1][thread + half];
  }
  if (thread == 0 && slopes) slopes[head] = sums[0][0] + (add ? slopes[head] : 0);
  if (thread == 0 && decay) decay[head] = sums[1][0] * 1e-9 + (add ? decay[head] : 0);
}

// A result over the passes that build it.
class Stages {
 public:
  Stages(const char* name, const View& view, size_t passes, const Queue& queue)
      : view_(view), passes_(passes) {
    MA_REQUIRE(reinterpret_cast<uintptr_t>(view.data) % 16 == 0, name, " must be aligned to 16 bytes");
    MA_REQUIRE(view.shape[2] * view.shape[3] <= INT32_MAX / 4, name,
               " has too many heads for the CUDA kernels");
    if (passes > 1)
      between_ =
          view.dtype == DType::Float32 ? static_cast<float*>(view.data) : queue.take<float>(view.size());
  }

  Result in_pass(size_t n) const {
    return {view_.data, static_cast<int>(view_.shape[3]), n > 0 ? between_ : nullptr,
            n + 1 < passes_ ? between_ : nullptr};
  }

 private:
  const View& view_;
  size_t passes_;
  float* between_ = nullptr;
};

Arguments arguments_of(const AttentionProblem& p, const AttentionOutputs& outputs, const Queue& queue) {
  Arguments a{};
  a.q = operand_of(p.q, queue), a.k = operand_of(p.k, queue), a.v = operand_of(p.v, queue);
  a.lse = static_cast<float*>(outputs.lse.data);
  a.slopes = static_cast<const float*>(p.slopes.data), a.decay = static_cast<const float*>(p.decay.data);
  a.scale = p.scale, a.splits = 1;
  a.batch = p.batch, a.heads = p.heads, a.queries = p.queries;
  a.group = Divisor::of(p.heads / p.kv_heads);
  a.masked = p.key_shown.data;
  a.cap = p.softcap / p.scale, a.cap_inverse = a.cap > 0 ? 1 / a.cap : 0, a.through_cap = true;
  a.seed = static_cast<const int64_t*>(p.seed.data);
  a.threshold = Draws::threshold(p.dropout), a.kept_factor = 1 / (1 - p.dropout);
  return a;
}

// The most keys that one term shows a query, if they can be split; else 0.
int splittable_keys(const AttentionProblem& p, const Lowered& lowered) {
  if (lowered.passes.back().stride > 1 || p.batch == 0 || p.queries == 0) return 0;
  int keys = 0;
  for (int t = 0; t < lowered.plan.term_count; ++t) {
    const Term& term = lowered.plan.terms[t];
    if (term.kind == Kind::Layout) return 0;
    if (term.kind == Kind::Band) keys = greater(keys, lesser(term.high - term.low + 1, p.keys));
    if (term.kind == Kind::Since) keys = p.keys;
  }
  return keys;
}

// Splits pay where the queries alone make too few thread blocks, and each has many keys.
int keys_to_split(const AttentionProblem& p, const Lowered& lowered, const Queue& queue) {
  if (p.keys < 1024 || p.keys / 4 < p.queries) return 0;
  const int keys = splittable_keys(p, lowered);
  const int64_t blocks = int64_t{p.batch} * p.heads * ceil_div(p.queries, 128);
  return keys >= 1024 && blocks < 4 * queue.processors() ? keys : 0;
}

// With one query, the heads of a group become the rows of one head, so that they share each key.
void fold_groups(const AttentionProblem& p, Lowered& lowered, Arguments& a) {
  const uint64_t group = a.group.value, head_chunks = a.q.head_chunks;
  const bool per_head = a.slopes || a.decay || a.seed || p.query_clock.data;
  if (p.queries != 1 || group == 1 || per_head || splittable_keys(p, lowered) < 128) return;
  if (16 * group * head_chunks > UINT32_MAX || int64_t{p.batch} * p.heads > kMaxSequence) return;
  a.q.row_bytes = 16 * head_chunks, a.q.head_chunks = group * head_chunks;
  a.heads = p.kv_heads, a.queries = group, a.group = Divisor::of(1);
  lowered.plan.owners.end = lowered.plan.owners.begin + group;
  a.folded = true, a.split_keys = splittable_keys(p, lowered);
}

// Turns the arguments to a pass, and says what that needs.
Demands enter_pass(const AttentionProblem& p, const Lowered& lowered, size_t pass, Arguments& a) {
  a.plan = lowered.plan, a.pass = lowered.passes[pass];
  a.lift = ceil_div(3 * kMaxSequence, a.pass.stride);
  Demands demands{greater(p.dim, p.value_dim), a.slopes || a.decay ? Scope::OneBiasedBand : Scope::OneBand};
  demands.options = a.masked || a.cap > 0 || a.seed || p.query_clock.data || a.split_keys || a.grad_lse;
  if (a.plan.term_count > 1 || a.plan.terms[0].copies > 1) demands.scope = Scope::Bands;
  if (lowered.passes.size() > 1 || p.dim % 8 != 0 || p.value_dim % 8 != 0) demands.scope = Scope::Everything;
  for (int t = a.pass.first_term; t < a.pass.end_term; ++t) {
    const Term& term = a.plan.terms[t];
    if (term.kind > Kind::Until || term.overlaps) demands.scope = Scope::Everything;
    const int reach = lesser(term.high - term.low + 1, a.plan.others.end - a.plan.others.begin) / term.stride;
    if (term.kind == Kind::Band) demands.reach = greater(demands.reach, reach);
  }
  return demands;
}

bool should_slide(bool backward, const AttentionProblem& p, const Lowered& lowered, Arguments& a,
                  const Queue& queue) {
  if (p.q.dtype == DType::Float32 || p.queries != p.keys || lowered.plan.term_count != 1) return false;
  const Demands demands = enter_pass(p, lowered, 0, a);
  return demands.dim <= 32 && demands.scope <= Scope::OneBiasedBand && !demands.options &&
         slides(backward, p, a, queue);
}

int run_pass(Kernel kernel, const AttentionProblem& p, const Lowered& lowered, size_t pass, Arguments& a,
             const Queue& queue) {
  const Demands demands = enter_pass(p, lowered, pass, a);
  if (pipes(kernel, p, demands, a, queue)) return launch_piped(kernel, p.q.dtype, demands, a, queue), 0;
  if (p.q.dtype == DType::BFloat16) return launch_attention<__nv_bfloat16>(kernel, demands, a, queue);
  if (p.q.dtype == DType::Float16) return launch_attention<__half>(kernel, demands, a, queue);
  return launch_attention<float>(kernel, demands, a, queue);
}

void refuse_float64(const AttentionProblem& p) {
  MA_REQUIRE(p.q.dtype != DType::Float64,
             "q is float64; the CUDA kernels serve float32, bfloat16 and float16");
}

}  // namespace

void launch_grid(Kernel kernel, const Compiled& c, Arguments& a, const Queue& queue) {
  if (c.bytes_with_clocks > 48 * 1024)
    CUDA_CHECK(
        cudaFuncSetAttribute(c.function, cudaFuncAttributeMaxDynamicSharedMemorySize, c.bytes_with_clocks));
  const int stride = a.pass.stride;
  a.owner_heads = kernel == Kernel::KeyGradient ? a.heads / a.group.value : a.heads;
  a.blocks = ceil_div(ceil_div(a.plan.owners.end - a.plan.owners.begin, stride), c.owners);
  a.residues = Divisor::of(stride);
  a.owners_begin = Boundary::at(a.plan.owners.begin, stride),
  a.owners_end = Boundary::at(a.plan.owners.end, stride);
  a.head_count = Divisor::of(a.owner_heads), a.splits = 1;
  if (kernel != Kernel::KeyGradient && a.split_keys)
    plan_splits(kernel, int64_t{a.batch} * a.heads * a.blocks, queue.processors() * c.resident, c.panel, a,
                queue);
  constexpr uint32_t kSide = 65535;  // CUDA's limit for a grid's second and third axes
  for (a.first_batch = 0; a.first_batch < a.batch; a.first_batch += kSide) {
    for (a.first_block = 0; a.first_block < a.blocks * stride; a.first_block += kSide) {
      const dim3 grid(a.owner_heads * c.parts * a.splits, std::min(kSide, a.blocks * stride - a.first_block),
                      std::min(kSide, a.batch - a.first_batch));
      queue.launch(c.function, grid, c.threads, a.tables.other_clock ? c.bytes_with_clocks : c.bytes, a);
    }
  }
}

const char* architectures() { return MA_CUDA_ARCHS; }

void attention_forward(const AttentionProblem& p, const AttentionOutputs& outputs,
                       const Execution& execution) {
  refuse_float64(p);
  Lowered lowered = p.lower(false);
  const Queue queue(p.q.device_index, execution);
  const size_t passes = lowered.passes.size();
  const Stages out("out", outputs.out, passes, queue);
  Arguments a = arguments_of(p, outputs, queue);
  a.tables = build_tables(p, lowered, nullptr, queue).forward;
  if (passes > 1 && !a.lse) a.lse = queue.take<float>(size_t{1} * p.batch * p.heads * p.queries);
  a.split_keys = keys_to_split(p, lowered, queue);
  fold_groups(p, lowered, a);
  if (should_slide(false, p, lowered, a, queue)) {
    a.result = out.in_pass(0);
    launch_slide(false, p.q.dtype, a, {}, false, queue);
    return;
  }
  for (size_t n = 0; n < passes; ++n) {
    a.result = out.in_pass(n);
    run_pass(Kernel::Forward, p, lowered, n, a, queue);
  }
  join_splits(Kernel::Forward, a, outputs.out, static_cast<float*>(outputs.lse.data), queue);
}

void attention_backward(const AttentionProblem& p, const AttentionOutputs& outputs, const View& grad_out,
                        const AttentionGradients& gradients, const Execution& execution) {
  refuse_float64(p);
  const Lowered lowered = p.lower(false), transposed = p.lower(true);
  const Queue queue(p.q.device_index, execution);
  const size_t passes = lowered.passes.size();
  const Stages grad_q("q's gradient", gradients.q, passes, queue);
  const Stages grad_k("k's gradient", gradients.k, passes, queue),
      grad_v("v's gradient", gradients.v, passes, queue);
  const BothTables tables = build_tables(p, lowered, &transposed, queue);
  Arguments a = arguments_of(p, outputs, queue);
  a.out = operand_of(outputs.out, queue), a.grad_out = operand_of(grad_out, queue);
  a.grad_lse = static_cast<const float*>(gradients.lse.data);
  const bool biased = gradients.slopes.given() || gradients.decay.given();
  const auto sum_shares = [&](int64_t count, int run, bool add) {
    queue.launch(sum_bias_shares, p.heads, kSumThreads, 0, a.bias_shares, count, run,
                 static_cast<float*>(gradients.slopes.data), static_cast<float*>(gradients.decay.data), add);
  };
  if (should_slide(true, p, transposed, a, queue)) {
    a.tables = tables.transposed, a.result = grad_k.in_pass(0), a.second_result = grad_v.in_pass(0);
    const int shares = launch_slide(true, p.q.dtype, a, grad_q.in_pass(0), biased, queue);
    if (biased) sum_shares(shares, 1, false);
    return;
  }
  a.statistics = queue.take<float2>(size_t{1} * p.batch * p.heads * p.queries);

  // The biases come after a soft cap and q before it, so with a cap their gradients take a launch each.
  a.tables = tables.forward;
  a.through_cap = false;
  for (size_t n = 0; biased && n < passes; ++n) {
    const int stride = lowered.passes[n].stride;
    const int64_t classes = int64_t{p.batch} * stride;
    a.bias_shares =
        queue.take<float2>(classes * p.heads * ((ceil_div(p.queries, stride) + kMostOwners) / 16));
    a.result = grad_q.in_pass(n);
    const int run = run_pass(Kernel::QueryGradient, p, lowered, n, a, queue);
    sum_shares(classes * a.blocks * run, run, n > 0);
  }
  if (!biased || a.cap > 0) {
    a.through_cap = true, a.bias_shares = nullptr, a.split_keys = keys_to_split(p, lowered, queue);
    for (size_t n = 0; n < passes; ++n) {
      a.result = grad_q.in_pass(n);
      run_pass(Kernel::QueryGradient, p, lowered, n, a, queue);
    }
    join_splits(Kernel::QueryGradient, a, gradients.q, nullptr, queue);
  }
  a.split_keys = 0, a.grad_lse = nullptr;
  a.tables = tables.transposed;
  for (size_t n = 0; n < passes; ++n) {
    a.result = grad_k.in_pass(n), a.second_result = grad_v.in_pass(n);
    run_pass(Kernel::KeyGradient, p, transposed, n, a, queue);
  }
}

}  // namespace ma_core::cuda
