// One op runs any solver, or its pullback, on concrete tensors. So a trace
// holds it as one node, whose steps are chosen anew at each call, and Vmap
// solves each example with steps of its own.

#ifndef TAPEFLOW_SRC_SOLVE_SOLVER_OP_H_
#define TAPEFLOW_SRC_SOLVE_SOLVER_OP_H_

#include <memory>

#include "src/graph/closure.h"
#include "tapeflow/solve/problem.h"

namespace tapeflow::internal {

// The solution at each time, joined in one vector. `equations` maps a time and
// a vector like `start` to another. `start_is_guess` if the solution does not
// depend on it.
Tensor ApplySolver(std::shared_ptr<const Solver> solver, bool start_is_guess,
                   const Closure& equations, const Tensor& times,
                   const Tensor& start);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_SOLVE_SOLVER_OP_H_
