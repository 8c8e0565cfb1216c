// Takes the place of the CUDA sources in a build without nvcc.
#include <stdexcept>

#include "cuda/attention.hpp"

namespace ma_core::cuda {
namespace {

[[noreturn]] void refuse() {
  throw std::runtime_error("ma_core was built without CUDA; install it again with nvcc on the path");
}

}  // namespace

const char* architectures() { return ""; }
void attention_forward(const AttentionProblem&, const AttentionOutputs&, const Execution&) { refuse(); }
void attention_backward(const AttentionProblem&, const AttentionOutputs&, const View&,
                        const AttentionGradients&, const Execution&) {
  refuse();
}

}  // namespace ma_core::cuda
