// Chooses among the pipelined kernels, and describes their inputs to the copy engine. They are built for
// Hopper alone, and the choices are those that were fastest on an H200.
#include <algorithm>

#include "core/attention_problem.hpp"
#include "cuda/attention_piped.cuh"

namespace ma_core::cuda {
namespace piped {

constexpr int64_t kSectionBytes = 64 << 20;  // of others: about what the L2 cache holds

struct Choice {
  void (*function)(Arguments, Job);
  int threads, bytes, owners, box, thin_box, box_bytes;  // thin_box is 0 where there are no thin blocks
  bool dealt;
};

// The numbers are head dim, warps, panel, box, block, slots and own slots.
template <class T, Kernel kKernel, Scope kScope, int... kNumbers>
Choice choice() {
  using S = Shape<T, kKernel, kScope, kNumbers...>;
  return {piped_kernel<S>,
          S::Crew::kThreads,
          sizeof(typename S::Memory),
          S::kOwners,
          S::kBox,
          S::kOneBand ? 0 : S::kThinBox,
          S::OtherTile::kRowBytes,
          S::kDealt};
}

template <class T>
Choice wide(Kernel kernel) {
  constexpr Scope kOne = Scope::OneBand;
  if (kernel == Kernel::Forward) return choice<T, Kernel::Forward, kOne, 128, 8, 128, 128, 128, 5, 2>();
  if (kernel == Kernel::QueryGradient)
    return choice<T, Kernel::QueryGradient, kOne, 128, 8, 128, 128, 128, 5, 1>();
  return choice<T, Kernel::KeyGradient, kOne, 128, 8, 64, 64, 64, 5, 2>();
}

Choice narrow(Kernel kernel, Scope scope) {
  using T = __nv_bfloat16;  // float16 is left out, to keep the build short
  constexpr Scope kBands = Scope::Bands;
  if (kernel == Kernel::QueryGradient)
    return choice<T, Kernel::QueryGradient, kBands, 32, 16, 384, 192, 32, 3, 2>();
  if (kernel == Kernel::KeyGradient)
    return choice<T, Kernel::KeyGradient, kBands, 32, 12, 256, 64, 32, 5, 2>();
  if (scope == kBands) return choice<T, Kernel::Forward, kBands, 32, 16, 384, 96, 48, 4, 2>();
  return choice<T, Kernel::Forward, Scope::OneBand, 32, 16, 384, 96, 48, 3, 3>();
}

}  // namespace piped

bool pipes(Kernel kernel, const AttentionProblem& p, const Demands& demands, const Arguments& a,
           const Queue& queue) {
  const Plan& plan = a.plan;
  const DType dtype = p.q.dtype;
  const int owners = plan.owners.end - plan.owners.begin;
  const int64_t rows = int64_t{a.batch} * a.heads * (owners + kMostOwners);
  if (!kBuiltForHopper || queue.capability() != 90 || dtype == DType::Float32) return false;
  if (demands.options || demands.scope > Scope::Bands || a.slopes || a.decay || a.tables.segment)
    return false;
  if (plan.owners.empty() || plan.others.empty() || !plan.term_count || !rows || rows / 64 > kMaxSequence)
    return false;
  for (int t = 0; t < plan.term_count; ++t) {
    if (plan.terms[t].kind != Kind::Band || plan.terms[t].stride != 1) return false;
  }
  // Going forward, a short sequence must get the bits of a long one's start. So wide heads go by the pattern,
  // whose far bands a short plan lacks. One narrow band has the same bits in the other kernels.
  const bool several = demands.scope == Scope::Bands;
  if (demands.dim > 64) return demands.dim <= 128 && p.pattern->has_one_band();
  if (demands.dim > 32 || dtype != DType::BFloat16) return false;
  if (kernel == Kernel::Forward) return several || (owners >= 768 && demands.reach <= 256);
  // One band must be too wide to slide, and leave pieces that are about equally long.
  const bool suits = several || (demands.reach > 129 && demands.reach <= lesser(owners / 4, 2048));
  const int64_t own_rows = kernel == Kernel::KeyGradient ? rows / a.group.value : rows;
  return suits && owners >= 768 && own_rows >= queue.processors() * kMostOwners;
}

void launch_piped(Kernel kernel, DType dtype, const Demands& demands, const Arguments& a,
                  const Queue& queue) {
  using namespace piped;
  const int dim = demands.dim;
  const Choice c = dim <= 32                 ? narrow(kernel, demands.scope)
                   : dtype == DType::Float16 ? wide<__half>(kernel)
                                             : wide<__nv_bfloat16>(kernel);
  const bool transposed = kernel == Kernel::KeyGradient;
  const int owners = a.plan.owners.end - a.plan.owners.begin,
            others = a.plan.others.end - a.plan.others.begin;
  const int kv_heads = a.heads / a.group.value, heads = transposed ? kv_heads : a.heads;
  const int other_heads = transposed ? a.heads : kv_heads;
  Job job{};
  const auto describe = [&](const Operand& x, int rows, int box, int heads) {
    return tensor_map(x.data, 16 * x.chunks, c.box_bytes,
                      {{rows, x.row_bytes, box},
                       {heads, int64_t{16} * x.head_chunks, 1},
                       {a.batch, int64_t{16} * x.batch_chunks, 1}});
  };
  const auto give = [&](const Operand& x, bool own, int which) {
    if (own) return void(job.own[which] = describe(x, owners, c.owners, heads));
    job.other[which] = describe(x, others, c.box, other_heads);
    if (c.thin_box) job.thin[which] = describe(x, others, c.thin_box, other_heads);
  };
  give(a.q, !transposed, 0), give(a.k, transposed, 0), give(a.v, transposed, 1);
  if (kernel != Kernel::Forward) give(a.grad_out, !transposed, 1);
  if (kernel == Kernel::QueryGradient) job.out = describe(a.out, owners, c.owners, heads);
  job.thin_starts = greater(others - c.owners - (kWidestThin - 1) + 1, 0);

  // Narrow heads share lines of memory, so they run together. Wide pieces take long, and differ in length.
  job.sequences = a.batch * heads;
  const int64_t bytes = int64_t{16} * (a.k.chunks + a.v.chunks) * others * other_heads / heads + 1;
  const int sections = ceil_div(job.sequences, std::clamp<int64_t>(kSectionBytes / bytes, 1, job.sequences));
  const int section = dim <= 32 ? heads : ceil_div(job.sequences, sections),
            blocks = ceil_div(owners, c.owners);
  job.section = Divisor::of(section), job.blocks = Divisor::of(blocks), job.heads = Divisor::of(heads);
  job.pieces = ceil_div(job.sequences, section) * section * blocks;
  const uint32_t grid = std::min<uint32_t>(job.pieces, queue.processors());
  // Clearing the counter takes a launch, which narrow pieces repay only where they are many.
  if (c.dealt && job.pieces > (dim > 32 ? 1 : 16) * grid) queue.clear(job.taken = queue.take<uint32_t>(1));
  CUDA_CHECK(cudaFuncSetAttribute(c.function, cudaFuncAttributeMaxDynamicSharedMemorySize, c.bytes));
  queue.launch(c.function, grid, c.threads, c.bytes, a, job);
}

}  // namespace ma_core::cuda
