// Linear interpolation and cubic splines, on floating tensors of one dtype.
// `knots` is a vector that is finite and increases strictly, and `values` has
// an entry for each along its first axis. A result has the shape of the points,
// and then the other axes of `values`.

#ifndef TAPEFLOW_OPS_INTERPOLATION_H_
#define TAPEFLOW_OPS_INTERPOLATION_H_

#include "tapeflow/base/interpolation_options.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/ops/operand.h"

namespace tapeflow {

// NumPy's interp: the value at `x` of the straight lines that join `values` at
// `knots`.
Tensor Interp(const Operand& x, const Tensor& knots, const Tensor& values,
              const InterpOptions& options = {});

// The piecewise cubic through `values` at two or more `knots`, with two
// continuous derivatives.
template <>
class CubicSpline<Tensor> {
 public:
  CubicSpline(const Tensor& knots, const Tensor& values,
              SplineOptions options = {});
  // A spline that is clamped to these slopes at its ends. They broadcast to one
  // entry of `values`.
  CubicSpline(const Tensor& knots, const Tensor& values,
              const Operand& first_slope, const Operand& last_slope);

  // Its value at `x`, and its derivative of that order by `x`.
  Tensor operator()(const Operand& x) const { return Derivative(x, 0); }
  Tensor Derivative(const Operand& x, int order = 1) const;

 private:
  CubicSpline(const Tensor& knots, const Tensor& values, SplineOptions options,
              const Operand& first_slope, const Operand& last_slope);

  Tensor knots_;
  Tensor values_;
  Tensor slopes_;
  SplineOptions options_;
};

CubicSpline(const Tensor&, const Tensor&, SplineOptions = {})
    -> CubicSpline<Tensor>;
CubicSpline(const Tensor&, const Tensor&, const Operand&, const Operand&)
    -> CubicSpline<Tensor>;

}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_INTERPOLATION_H_
