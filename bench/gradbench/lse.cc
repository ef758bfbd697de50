// The log-sum-exp of a vector.

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "bench/gradbench/tensors.h"

namespace tapeflow::gradbench::lse {
namespace {

double PlainLse(const std::vector<double>& x) {
  double largest = -std::numeric_limits<double>::infinity();
  for (const double element : x) largest = std::max(largest, element);
  double sum = 0;
  for (const double element : x) sum += std::exp(element - largest);
  return largest + std::log(sum);
}

// The eval asks for this to be built from its parts, and not from LogSumExp.
Tensor Lse(const Tensor& x) {
  const Tensor largest = Max(x);
  return largest + Log(Sum(Exp(x - largest)));
}

Job Primal(const Input& input) {
  return MakeJob([x = input["x"].Doubles()] { return PlainLse(x); });
}

Job Gradient(const Input& input) {
  return TracedJob(Grad(Lse), TensorOutput, ReadTensor(input["x"]));
}

const Eval kEval("lse", {{"primal", Primal}, {"gradient", Gradient}});

}  // namespace
}  // namespace tapeflow::gradbench::lse
