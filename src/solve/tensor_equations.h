// A function on tensors, as the Equations of a solver.

#ifndef TAPEFLOW_SRC_SOLVE_TENSOR_EQUATIONS_H_
#define TAPEFLOW_SRC_SOLVE_TENSOR_EQUATIONS_H_

#include <cstddef>
#include <functional>
#include <vector>

#include "src/transforms/flat.h"
#include "tapeflow/solve/problem.h"

namespace tapeflow::internal {

// From a time, a state and the parameters, to a vector like the state.
using VectorField =
    std::function<Tensor(const Tensor& t, const Tensor& x, Leaves parameters)>;

// The elements of a floating tensor, and the reverse.
Numbers NumbersOf(const Tensor& x);
Tensor FromNumbers(const double* values, const TensorType& type);

class TensorEquations final : public Equations {
 public:
  // `wanted` lists the parameters that Pull differentiates by, and `moving`
  // those that EvaluateMoved replaces.
  TensorEquations(const VectorField& f, TensorType state, Leaves parameters,
                  absl::Span<const size_t> wanted,
                  absl::Span<const size_t> moving, const GradOptions& options);

  void Evaluate(double t, const double* x, double* f) override;
  void EvaluateMoved(double t, const double* x, const Numbers& moving,
                     double* f) override;
  void Pull(double t, const double* x, const double* df, double* dx,
            double* dp) override;
  Numbers Jacobian(const double* x, size_t size) override;

 private:
  Tensor Time(double t) const;

  const VectorField& f_;
  TensorType state_;
  Leaves parameters_;
  absl::Span<const size_t> wanted_;
  absl::Span<const size_t> moving_;
  GradOptions options_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_SOLVE_TENSOR_EQUATIONS_H_
