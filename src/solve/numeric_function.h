// A function on tensors, for a solver that calls it many times on doubles.

#ifndef TAPEFLOW_SRC_SOLVE_NUMERIC_FUNCTION_H_
#define TAPEFLOW_SRC_SOLVE_NUMERIC_FUNCTION_H_

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include "absl/types/span.h"
#include "src/transforms/flat.h"
#include "tapeflow/solve/problem.h"

namespace tapeflow::internal {

// The elements of a floating tensor, and the reverse.
Numbers NumbersOf(const Tensor& x);
Tensor FromNumbers(const double* values, const TensorType& type);

class NumericFunction {
 public:
  // From the arguments and the parameters, to floating tensors.
  using Body = std::function<Tensors(Leaves arguments, Leaves parameters)>;

  // If it `compiles`, it does so at its first call or never, since compiled
  // code may round otherwise. It runs op by op on a device, under
  // CheckNumerics, and if the body cannot be traced.
  NumericFunction(Body body, std::vector<TensorType> arguments,
                  Leaves parameters, bool compiles);
  ~NumericFunction();

  // The results after the first are written end to end from `others`.
  void Call(absl::Span<const double* const> arguments, double* first,
            double* others = nullptr);

  // They must keep their types.
  void SetParameters(Leaves parameters);

 private:
  class Compiled;

  Body body_;
  std::vector<TensorType> types_;
  Tensors parameters_;
  bool may_compile_;
  std::unique_ptr<Compiled> compiled_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_SOLVE_NUMERIC_FUNCTION_H_
