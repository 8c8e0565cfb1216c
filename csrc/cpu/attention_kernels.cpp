// Compiled once for each instruction set, with MA_ISA as its namespace.
#include "cpu/attention_backward.hpp"
#include "cpu/attention_decode.hpp"
#include "cpu/attention_forward.hpp"

namespace ma_core::cpu::MA_ISA {
namespace {

void run_forward(const Item& item, const ForwardJob& job) {
  [[maybe_unused]] const FlushToZero flush;
  (item.p.q.dtype == DType::Float64 ? forward<double> : forward<float>)(item, job);
}

void run_backward(const Item& item, const BackwardJob& job) {
  [[maybe_unused]] const FlushToZero flush;
  (item.p.q.dtype == DType::Float64 ? backward<double> : backward<float>)(item, job);
}

void narrow(const View& from, const View& to, int batch, int head) {
  constexpr int kRows = 16;
  float memory[kRows * kMaxHeadDim];
  for (int row = 0; row < from.shape[1]; row += kRows) {
    const Range rows{row, lesser(row + kRows, from.shape[1])};
    pack(rows_of(from, batch, head, {1, 0}, rows), Panel<float>{memory, kRows}, 0);
    unpack<false>(Panel<float>{memory, kRows}, rows_of(to, batch, head, {1, 0}, rows));
  }
}

void decode(const DecodeJob& job) {
  [[maybe_unused]] const FlushToZero flush;
  job.p.q.dtype == DType::Float64 ? Decoder<double>(job).run() : Decoder<float>(job).run();
}

void merge(const AttentionProblem& p, const AttentionOutputs& outputs, int batch, const void* partials,
           int splits) {
  if (p.q.dtype == DType::Float64)
    return merge_splits(p, outputs, batch, static_cast<const double*>(partials), splits);
  merge_splits(p, outputs, batch, static_cast<const float*>(partials), splits);
}

}  // namespace

const AttentionKernels kAttention{run_forward, run_backward, narrow, decode, merge};

}  // namespace ma_core::cpu::MA_ISA
