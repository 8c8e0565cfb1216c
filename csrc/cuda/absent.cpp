// Takes the place of the CUDA sources in a build without nvcc.
#include <stdexcept>

#include "cuda/attention.hpp"
#include "cuda/int4.hpp"
#include "cuda/memory.hpp"
#include "cuda/oscillator.hpp"
#include "cuda/training.hpp"

namespace ma_core::cuda {
namespace {

[[noreturn]] void refuse() {
  throw std::runtime_error("ma_core was built without CUDA; install it again with nvcc on the path");
}

}  // namespace

std::shared_ptr<void> allocate(int, size_t) { refuse(); }
void copy(int, void*, const void*, size_t) { refuse(); }
void synchronize(int) { refuse(); }

void oscillator_forward(const Oscillators&, const View&, const Execution&) { refuse(); }
void oscillator_backward(const Oscillators&, const OscillatorGradients&, const Execution&) { refuse(); }
std::string int4_product(const Int4Problem&, int, const Execution&, const std::string&) { refuse(); }

size_t tickwise_saved_bytes(const Tickwise&) { refuse(); }
void tickwise_forward(const Tickwise&, const Execution&) { refuse(); }
void tickwise_backward(const Tickwise&, const TickwiseGradients&, const Execution&) { refuse(); }
void squared_loss(const SquaredLoss&, const Execution&) { refuse(); }
void adamw_step(const Adamw&, const Execution&) { refuse(); }

const char* architectures() { return ""; }
void attention_forward(const AttentionProblem&, const AttentionOutputs&, const Execution&) { refuse(); }
void attention_backward(const AttentionProblem&, const AttentionOutputs&, const View&,
                        const AttentionGradients&, const Execution&) {
  refuse();
}

}  // namespace ma_core::cuda
