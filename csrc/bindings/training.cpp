// The operators of a training step as ma_transformer calls them.
#include "bindings/dlpack.hpp"
#include "bindings/execution.hpp"
#include "core/error.hpp"
#include "ops/adamw.hpp"
#include "ops/squared_loss.hpp"
#include "ops/tickwise.hpp"

namespace py = pybind11;

namespace ma_core::bindings {
namespace {

using Capsule = py::handle;

// From x, h, the weight and bias of each layer, h_out and the parts of y; or from their gradients.
template <class Views>
Views borrow_tickwise(const py::list& capsules) {
  MA_REQUIRE(capsules.size() >= 12 && capsules.size() <= 11 + kMostParts, "y must have 1 to ", kMostParts,
             " parts");
  size_t next = 0;
  const auto take = [&](const char* name) { return borrow(name, capsules[next++]); };
  Views views;
  views.x = take("x"), views.h = take("h");
  views.entry = {take("entry"), take("entry")}, views.up = {take("up"), take("up")};
  views.down = {take("down"), take("down")}, views.exit = {take("exit"), take("exit")};
  views.h_out = take("h_out");
  for (View* part = views.y; next < capsules.size();) *part++ = take("y");
  return views;
}

// `keep` is None, or is given a count of bytes and returns a capsule of so many for the backward pass.
void forward(const py::list& tensors, py::handle keep, int threads, uintptr_t stream, py::handle workspace) {
  Tickwise problem = checked_tickwise(borrow_tickwise<TickwiseArguments>(tensors));
  const py::object saved = keep.is_none() ? py::none() : keep(tickwise_saved_bytes(problem));
  problem.saved = borrow("saved", saved);
  const Execution execution = execution_of(threads, stream, workspace);
  const py::gil_scoped_release no_gil;
  tickwise_forward(problem, execution);
}

void backward(const py::list& tensors, Capsule saved, const py::list& gradients, int threads,
              uintptr_t stream, py::handle workspace) {
  Tickwise problem = checked_tickwise(borrow_tickwise<TickwiseArguments>(tensors));
  problem.saved = borrow("saved", saved);
  const auto views = borrow_tickwise<TickwiseGradients>(gradients);
  const Execution execution = execution_of(threads, stream, workspace);
  const py::gil_scoped_release no_gil;
  tickwise_backward(problem, views, execution);
}

void loss(Capsule out, Capsule values, Capsule emphasis, int asked, Capsule gradient, Capsule mean,
          int threads, uintptr_t stream, py::handle workspace) {
  const SquaredLoss problem{borrow("out", out),           borrow("values", values),
                            borrow("emphasis", emphasis), asked,
                            borrow("gradient", gradient), borrow("loss", mean)};
  const Execution execution = execution_of(threads, stream, workspace);
  const py::gil_scoped_release no_gil;
  squared_loss(problem, execution);
}

// Each weight is a tuple of its value, mean, mean square, average, decay and gradient.
void adamw(const py::list& weights, Capsule rate, Capsule steps, double beta1, double beta2, double epsilon,
           double largest_norm, double averaged_share, int threads, uintptr_t stream, py::handle workspace) {
  Adamw problem{{},
                borrow("rate", rate),
                borrow("steps", steps),
                {beta1, beta2, epsilon, largest_norm, averaged_share}};
  for (const py::handle item : weights) {
    const auto of = item.cast<py::tuple>();
    problem.weights.push_back({borrow("a weight", of[0]), borrow("a gradient", of[5]),
                               borrow("a mean", of[1]), borrow("a mean square", of[2]),
                               borrow("an average", of[3]), of[4].cast<float>()});
  }
  const Execution execution = execution_of(threads, stream, workspace);
  const py::gil_scoped_release no_gil;
  adamw_step(problem, execution);
}

}  // namespace

void bind_training(py::module_& module) {
  module.def("_tickwise_forward", &forward);
  module.def("_tickwise_backward", &backward);
  module.def("_squared_loss", &loss);
  module.def("_adamw_step", &adamw);
}

}  // namespace ma_core::bindings
