// Cuts an INT4 product into items and runs them on threads. No cut changes the order of a sum, so the result
// does not depend on the thread count.
#include "cpu/int4.hpp"

#include <algorithm>
#include <vector>

#include "cpu/runtime.hpp"

namespace ma_core::cpu {
namespace {

constexpr int64_t kItemBytes = 1 << 20;   // of weights, which stay in the cache while the tokens pass by
constexpr int64_t kSerialWork = 1 << 19;  // multiply-adds that are done before a second thread has woken

void run(const Int4Problem& p, const Int4Item& item) {
  const Int4Kernels& kernel = int4_kernels();
  if (p.transposed) return kernel.multiply_transposed(p, item);
  float* arranged = static_cast<float*>(scratch(0, item.tokens * arranged_size(p.width) * sizeof(float)));
  kernel.arrange(p, item, arranged);
  kernel.multiply(p, item, arranged);
}

}  // namespace

const Int4Kernels& int4_kernels() {
#ifdef MA_X86
  if (active_isa() == Isa::Avx512) return avx512::kInt4;
  if (active_isa() == Isa::Avx2) return avx2::kInt4;
#endif
  return baseline::kInt4;
}

int64_t read(Integers numbers, int64_t index) {
  return numbers.wide ? static_cast<const int64_t*>(numbers.data)[index]
                      : static_cast<const int32_t*>(numbers.data)[index];
}

std::string int4_product(const Int4Problem& p, int threads) {
  const int columns = p.transposed ? p.width : p.outputs, depth = p.transposed ? p.outputs : p.width;
  if (double{1} * p.rows * columns * depth <= kSerialWork) threads = 1;
  std::vector<Int4Item> batches;
  for (int expert = 0; expert < p.experts; ++expert) {
    const int first = p.counts.data ? read(p.offsets, expert) : 0;
    const int count = p.counts.data ? read(p.counts, expert) : p.rows;
    for (int token = 0; token < count; token += kInt4ItemTokens)
      batches.push_back({expert, first + token, std::min(kInt4ItemTokens, count - token), 0, 0});
  }
  const int64_t count = batches.size();
  const int64_t fair_share = threads > 1 ? columns * count / (2 * threads) : columns;
  const int step = std::max<int64_t>(std::min(2 * kItemBytes / depth, fair_share) / 32, 1) * 32;
  const int strips = (columns + step - 1) / step;
  parallel_for(count * strips, threads, [&](int64_t n) {
    Int4Item item = batches[n / strips];
    item.first_column = n % strips * step, item.columns = std::min(step, columns - item.first_column);
    run(p, item);
  });
  return name_of(active_isa());
}

}  // namespace ma_core::cpu
