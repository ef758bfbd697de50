// What a workload hands to tapeflow-bench: a step to time, and the means for a
// peer to check it.

#ifndef TAPEFLOW_BENCH_TASK_H_
#define TAPEFLOW_BENCH_TASK_H_

#include <tapeflow/tapeflow.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <vector>

#include "bench/step_timer.h"

namespace tapeflow::bench {

using Tensors = std::vector<Tensor>;

// Scales a workload's main sizes.
struct Scale {
  int percent = 100;
  int work = 1;

  int64_t operator()(int64_t size) const {
    return std::max<int64_t>(1, size * percent / 100);
  }
  // For the one size, such as the batch, to which the work is proportional.
  int64_t Work(int64_t size) const { return (*this)(size)*work; }
  // The same where the work grows as a power of that size.
  int64_t Work(int64_t size, int power) const {
    return std::llround(static_cast<double>((*this)(size)) *
                        std::pow(work, 1.0 / power));
  }
};

struct Task {
  Step step;
  // All that the results depend on, in the order that the JAX peer takes it.
  Tensors inputs;
  // Computes the gradients, or the outputs of a step that has none.
  std::function<Tensors()> results;
};

struct Workload {
  const char* name;
  Task (*make)(Mode, Scale);
};

template <typename... Trees>
Tensors LeavesOf(const Trees&... trees) {
  Tensors leaves;
  const auto append = [&](const Tensor& leaf) { leaves.push_back(leaf); };
  (ForEachLeaf(append, trees), ...);
  return leaves;
}

// Calls `function(arguments...)`, eagerly or traced. Data must come as
// arguments: what a traced function captures is constant and could be folded.
template <typename Function, typename... Arguments>
auto Bind(Mode mode, const Function& function, const Arguments&... arguments) {
  return [=, traced = Trace(function)] {
    return mode == Mode::kEager ? function(arguments...) : traced(arguments...);
  };
}

// A step whose results are what `function` returns.
template <typename Function, typename... Arguments>
Task MakeTask(Mode mode, const Function& function,
              const Arguments&... arguments) {
  const auto call = Bind(mode, function, arguments...);
  return {.step = call, .inputs = LeavesOf(arguments...), .results = [call] {
            return LeavesOf(call());
          }};
}

// A step of `optimizer` along `gradient(parameters, x, y)`. The results are the
// gradients, since Adam's update would hide an error in their size.
template <typename Optimizer, typename Gradient, typename Parameters>
Task MakeTraining(Mode mode, const Optimizer& optimizer,
                  const Gradient& gradient, const Parameters& parameters,
                  const Tensor& x, const Tensor& y) {
  const auto train = [=](const Tensor& batch, const Tensor& targets) {
    optimizer.Step(gradient(parameters, batch, targets));
  };
  const std::function<Tensors(const Tensor&, const Tensor&)> gradients =
      [=](const Tensor& batch, const Tensor& targets) {
        return LeavesOf(gradient(parameters, batch, targets));
      };
  return {.step = Bind(mode, train, x, y),
          .inputs = LeavesOf(parameters, x, y),
          .results = Bind(mode, gradients, x, y)};
}

// Random float64 tensors.
inline Tensor Normal64(absl::Span<const int64_t> shape) {
  return RandomNormal(shape, {.dtype = DType::kFloat64});
}
inline Tensor Uniform64(absl::Span<const int64_t> shape) {
  return RandomUniform(shape, {.dtype = DType::kFloat64});
}

}  // namespace tapeflow::bench

#endif  // TAPEFLOW_BENCH_TASK_H_
