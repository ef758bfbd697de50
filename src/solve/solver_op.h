// One op runs any solver, or its pullback, on concrete tensors. So a trace
// holds it as one node, whose steps are chosen anew at each call, and Vmap
// solves each example with steps of its own.

#ifndef TAPEFLOW_SRC_SOLVE_SOLVER_OP_H_
#define TAPEFLOW_SRC_SOLVE_SOLVER_OP_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "src/graph/closure.h"
#include "tapeflow/solve/problem.h"
#include "tapeflow/solve/solver_verbs.h"

namespace tapeflow::internal {

struct SolverSpec {
  std::shared_ptr<const Solver> solver;
  int64_t solution_size = 0;
  bool start_is_guess = false;  // The solution does not depend on it.
  bool compiles = false;        // It calls its function often enough for that.
  std::optional<std::vector<EventKind>> events = {};
};

// The solver's solution, as one vector. Each of `functions` takes a time and a
// vector like `start`. The first is the equations. With events, the second
// gives all their functions' values, and the others are their resets.
Tensor ApplySolver(const SolverSpec& spec, const Closure& functions,
                   const Tensor& times, const Tensor& start);

// A solver sees a complex tensor as its two parts along a new last axis. These
// go there and back to `dtype`, and leave other tensors as they are. The op
// widens a narrow tensor, which FromReals narrows again.
Tensor AsReals(const Tensor& x);
Tensor FromReals(const Tensor& x, DType dtype);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_SOLVE_SOLVER_OP_H_
