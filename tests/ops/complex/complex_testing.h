#ifndef TAPEFLOW_TESTS_OPS_COMPLEX_COMPLEX_TESTING_H_
#define TAPEFLOW_TESTS_OPS_COMPLEX_COMPLEX_TESTING_H_

#include <cmath>

#include "tapeflow/tapeflow.h"
#include "tests/pytorch/named_values.h"

namespace tapeflow::testing {

// The parts of each element, side by side in a real tensor.
inline Tensor SideBySide(const Tensor& z) {
  return Stack({RealPart(z), ImagPart(z)}, -1);
}

// A complex128 tensor whose elements follow no pattern.
inline Tensor ComplexWave(double phase, absl::Span<const int64_t> shape) {
  return MakeComplex(Wave(phase, shape), Wave(phase + 1.3, shape));
}

inline Tensor Adjoint(const Tensor& a) { return Conj(SwapAxes(a, -2, -1)); }

// The largest distance between elements, which is NaN if any is.
inline double Distance(const Tensor& a, const Tensor& b) {
  if (a.type() != b.type()) return 1e300;
  return Cast(Norm(a - b, kAllAxes, {.order = INFINITY}), DType::kFloat64)
      .item<double>();
}

}  // namespace tapeflow::testing

#endif  // TAPEFLOW_TESTS_OPS_COMPLEX_COMPLEX_TESTING_H_
