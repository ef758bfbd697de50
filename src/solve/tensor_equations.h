// Functions on tensors, as the Equations and the events of a solver.

#ifndef TAPEFLOW_SRC_SOLVE_TENSOR_EQUATIONS_H_
#define TAPEFLOW_SRC_SOLVE_TENSOR_EQUATIONS_H_

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include "src/solve/numeric_function.h"
#include "src/transforms/flat.h"
#include "tapeflow/solve/problem.h"

namespace tapeflow::internal {

// From a time, a state and the parameters, to a vector.
using VectorField =
    std::function<Tensor(const Tensor& t, const Tensor& x, Leaves parameters)>;

// A solver's functions before any lifting.
struct SolverFields {
  VectorField equations;
  // It gives an element for each event.
  VectorField watch = {};
  // For each event. That of one that stops is empty.
  std::vector<VectorField> resets = {};
};

// How the functions are differentiated.
struct SolverDerivatives {
  // The parameters that moved in each lifting, the earliest first. Their
  // tangents were appended to the parameters.
  std::vector<std::vector<size_t>> liftings;
  GradOptions options;
};

// The first or the second half of a vector.
Tensor HalfOf(const Tensor& x, int which);

// The sensitivity equations of `f`, whose state is f's followed by its
// tangents.
VectorField LiftField(VectorField f, const SolverDerivatives& derivatives);

class TensorEquations final : public Equations {
 public:
  struct Settings {
    // The parameters that Pull differentiates by, and those that EvaluateMoved
    // replaces.
    absl::Span<const size_t> wanted = {};
    absl::Span<const size_t> moving = {};
    GradOptions options;
    bool compiles = false;
  };

  TensorEquations(VectorField f, const TensorType& state, Leaves parameters,
                  const Settings& settings);

  void Evaluate(double t, const double* x, double* f) override;
  void EvaluateMoved(double t, const double* x, const Numbers& moving,
                     double* f) override;
  void Pull(double t, const double* x, const double* df, double* dx,
            double* dp) override;
  Numbers Jacobian(const double* x, size_t size) override;

 private:
  NumericFunction Pullback(absl::Span<const size_t> wanted) const;

  VectorField f_;
  TensorType time_;
  TensorType state_;
  Leaves parameters_;
  Settings settings_;
  NumericFunction values_;
  NumericFunction by_state_;
  NumericFunction by_all_;
};

class TensorEvents final : public EventEquations {
 public:
  // `state` is the type of one block, and `parameters` are those of all.
  TensorEvents(const SolverFields& fields, const SolverDerivatives& derivatives,
               const TensorType& state, Leaves parameters,
               absl::Span<const size_t> wanted);

  void Watch(double t, const double* y, double* g) override;
  void Reset(size_t event, double t, const double* y, double* after) override;
  std::unique_ptr<Equations> Passage(size_t event, int order) override;

 private:
  const SolverFields& fields_;
  const SolverDerivatives& derivatives_;
  TensorType state_;
  Leaves parameters_;
  Leaves first_parameters_;  // Those of the first block.
  absl::Span<const size_t> wanted_;
  TensorEquations watch_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_SOLVE_TENSOR_EQUATIONS_H_
