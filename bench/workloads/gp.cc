// The gradient of a Gaussian process's marginal likelihood, which measures a
// factorisation and its derivative.

#include <cstdint>

#include "bench/workloads/workloads.h"

namespace tapeflow::bench {
namespace {

struct Hyperparameters {
  Tensor lengths;  // One for each coordinate.
  Tensor amplitude;
  Tensor noise;
  TAPEFLOW_FIELDS(lengths, amplitude, noise);
};

// -log p(y | x), less a constant.
Tensor NegativeLogEvidence(const Hyperparameters& theta, const Tensor& x,
                           const Tensor& y) {
  const Tensor scaled = x / theta.lengths;
  const Tensor squares = Sum(Square(ExpandDims(scaled, 1) - scaled), {-1});
  const Tensor factor = Cholesky(theta.amplitude * Exp(-0.5 * squares) +
                                 theta.noise * Eye(y.size(), DType::kFloat64));
  return 0.5 * Sum(Square(TriangularSolve(factor, y))) +
         Sum(Log(Diagonal(factor)));
}

}  // namespace

Task GpTask(Mode mode, Scale scale) {
  const int64_t points = scale.Work(500, 3);
  const Hyperparameters theta = {.lengths = Constant<double>({0.8, 1.0, 1.2}),
                                 .amplitude = Scalar(1.0),
                                 .noise = Scalar(0.1)};
  return MakeTask(mode, Grad(NegativeLogEvidence), theta, Normal64({points, 3}),
                  Normal64({points}));
}

}  // namespace tapeflow::bench
