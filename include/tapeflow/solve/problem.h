// What the solvers' algorithms see, on tensors and on scalars alike: functions
// on vectors of doubles.
//
// A solver can do two things: solve, and pull a cotangent back through the
// solution. Every other derivative is one of those on the *lifted*, or
// sensitivity, equations, whose state is the old one followed by its tangents.
// So a state is a row of blocks of one size, of which the first holds values.

#ifndef TAPEFLOW_SOLVE_PROBLEM_H_
#define TAPEFLOW_SOLVE_PROBLEM_H_

#include <cstddef>
#include <memory>
#include <vector>

#include "tapeflow/base/flat_vector.h"

namespace tapeflow::internal {

using Numbers = flat::Vector;

// f(t, x), at fixed parameters.
class Equations {
 public:
  virtual ~Equations() = default;

  virtual void Evaluate(double t, const double* x, double* f) = 0;
  // The same with other values for those parameters that Problem::moving lists.
  virtual void EvaluateMoved(double t, const double* x, const Numbers& moving,
                             double* f) = 0;
  // Sets dx to dfᵀ ∂f/∂x. Unless `dp` is null, it gets the same for the
  // parameters whose gradient is wanted.
  virtual void Pull(double t, const double* x, const double* df, double* dx,
                    double* dp) = 0;

  // ∂f/∂x by rows.
  virtual Numbers Jacobian(const double* x, size_t size) {
    Numbers jacobian(size * size);
    Numbers axis(size);
    for (size_t i = 0; i < size; ++i) {
      axis[i] = 1;
      Pull(0, x, axis.data(), &jacobian[i * size], nullptr);
      axis[i] = 0;
    }
    return jacobian;
  }
};

// The functions of an ODE's events, at fixed parameters.
class EventEquations {
 public:
  virtual ~EventEquations() = default;

  // These two are on the first block alone. Each event's function is written to
  // `g`, and the state after a reset to `after`.
  virtual void Watch(double t, const double* y, double* g) = 0;
  virtual void Reset(size_t event, double t, const double* y,
                     double* after) = 0;
  // EventPassage on all the blocks, with derivatives that are right up to
  // `order`.
  virtual std::unique_ptr<Equations> Passage(size_t event, int order) = 0;
};

struct Problem {
  Equations& values;  // Of the first block alone.
  Equations& lifted;  // Of all the blocks.
  size_t block_size;
  int order;  // How many times the equations were lifted.
  const Numbers& times;
  // For each block, the largest magnitude among its parameters.
  Numbers parameter_sizes;
  size_t num_wanted = 0;  // The length of a `dp`.
  // How many blocks there were before the last lifting.
  size_t inner_blocks = 0;
  // The values of the first block's parameters that any derivative is by.
  Numbers moving = {};
  // At order 1, their tangents in each further block.
  std::vector<Numbers> tangents = {};
  EventEquations* events = nullptr;

  size_t num_blocks() const { return parameter_sizes.size(); }
  size_t size() const { return num_blocks() * block_size; }
};

// The gradient by the start, and by those parameters that are wanted.
struct SolverGradient {
  Numbers start, parameters;
};

class Solver {
 public:
  virtual ~Solver() = default;

  // The solution by block, then by time.
  virtual Numbers Solve(const Problem& problem, const Numbers& start) const = 0;
  // dyᵀ times the Jacobian of the solution, which is `y`.
  virtual SolverGradient Pull(const Problem& problem, const Numbers& y,
                              const Numbers& dy) const = 0;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_PROBLEM_H_
