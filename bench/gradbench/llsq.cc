// The least-squares fit of a polynomial to the sign function.

#include <cstdint>
#include <vector>

#include "bench/gradbench/tensors.h"

namespace tapeflow::gradbench::llsq {
namespace {

double PlainLlsq(const std::vector<double>& x, int64_t n) {
  double sum = 0;
  for (int64_t i = 0; i < n; ++i) {
    const double t =
        -1 + 2 * static_cast<double>(i) / static_cast<double>(n - 1);
    double residual = t > 0 ? 1 : t < 0 ? -1 : 0;
    double power = 1;
    for (const double coefficient : x) {
      residual -= coefficient * power;
      power *= t;
    }
    sum += residual * residual;
  }
  return sum / 2;
}

// `indices` is 0 to n - 1.
Tensor Llsq(const Tensor& x, const Tensor& indices) {
  const Tensor t = -1 + 2 * indices / (indices.size() - 1);
  Tensor residual = Sign(t);
  Tensor power = Scalar(1.0);
  for (int64_t j = 0; j < x.size(); ++j) {
    residual = residual - Slice(x, 0, j, j + 1) * power;
    power = power * t;
  }
  return Sum(Square(residual)) / 2;
}

Job Primal(const Input& input) {
  return MakeJob([x = input["x"].Doubles(), n = input["n"].AsInteger()] {
    return PlainLlsq(x, n);
  });
}

Job Gradient(const Input& input) {
  return TracedJob(Grad(Llsq), TensorOutput, ReadTensor(input["x"]),
                   Cast(Arange(input["n"].AsInteger()), DType::kFloat64));
}

const Eval kEval("llsq", {{"primal", Primal}, {"gradient", Gradient}});

}  // namespace
}  // namespace tapeflow::gradbench::llsq
