// The matrix exponential and its derivatives, by scaling and squaring a Padé
// approximant of degree 13.

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/kernels/linalg/matrix.h"
#include "tapeflow/ops/linalg.h"

namespace tapeflow::internal::cpu {
namespace {

constexpr int kDegree = 13;
// The approximant is exact to rounding for a 1-norm up to 5.37. We stay below
// 2² for the sake of its derivatives.
constexpr int kNormExponent = 2;

// The approximant is p(a) / p(-a), for the polynomial with these coefficients.
constexpr auto kCoefficients = [] {
  std::array<double, kDegree + 1> c = {1};
  for (int j = 1; j <= kDegree; ++j)
    c[j] = c[j - 1] * (kDegree - j + 1) / (j * (2 * kDegree - j + 1));
  return c;
}();

// A matrix with its mixed derivatives along k directions. Entry s is the
// derivative along the directions whose bits are set in s, so 0 is the value.
using Jet = Matrices;

// The terms of Leibniz's rule for entry s of a b, but for a[0] b[s].
Matrix CrossTerms(const Jet& a, const Jet& b, size_t s) {
  Matrix sum = Matrix::Zero(a[0].rows(), a[0].rows());
  for (size_t t = s; t != 0; t = (t - 1) & s) sum += Product(a[t], b[s ^ t]);
  return sum;
}

Jet Times(const Jet& a, const Jet& b) {
  Jet c;
  for (size_t s = 0; s < a.size(); ++s)
    c.emplace_back(Product(a[0], b[s]) + CrossTerms(a, b, s));
  return c;
}

// a⁻¹ b.
Jet Quotient(const Jet& a, const Jet& b) {
  const Lu lu(a[0]);
  Jet x;
  for (size_t s = 0; s < a.size(); ++s)
    x.push_back(lu.Solve(b[s] - CrossTerms(a, x, s)));
  return x;
}

Jet PlusMultiple(Jet a, double factor, const Jet& b) {
  for (size_t s = 0; s < a.size(); ++s) a[s] += factor * b[s];
  return a;
}

Jet Pade(const Jet& a) {
  const Jet zero(a.size(), Matrix::Zero(a[0].rows(), a[0].rows()));
  std::array<Jet, 4> powers = {zero, Times(a, a)};  // a⁰, a², a⁴ and a⁶.
  powers[0][0].setIdentity();
  powers[2] = Times(powers[1], powers[1]);
  powers[3] = Times(powers[2], powers[1]);
  // Σ c[2j + parity] a²ʲ, with a⁶ taken out of the last three terms.
  const auto half = [&](int parity) {
    Jet sum = zero;
    for (int j = 1; j <= 3; ++j) {
      sum = PlusMultiple(std::move(sum), kCoefficients[2 * j + 6 + parity],
                         powers[j]);
    }
    sum = Times(powers[3], sum);
    for (int j = 3; j >= 0; --j) {
      sum = PlusMultiple(std::move(sum), kCoefficients[2 * j + parity],
                         powers[j]);
    }
    return sum;
  };
  const Jet even = half(0);
  const Jet odd = Times(a, half(1));
  return Quotient(PlusMultiple(even, -1, odd), PlusMultiple(even, 1, odd));
}

// The 1-norm itself could overflow.
int CountSquarings(const Matrix& a) {
  const int exponent = ExponentOf(a);
  const Matrix column_sums = Scaled(a, -exponent).cwiseAbs().colwise().sum();
  return std::max(0, exponent + ExponentOf(column_sums) - kNormExponent);
}

// The derivative of exp at the last input along all the others. The scaling
// ignores them, so that the result is linear in each.
Matrices ExpElement(MatrixCall& element) {
  const Matrices& inputs = element.inputs;
  const Matrix zero = Matrix::Zero(inputs[0].rows(), inputs[0].rows());
  if (HasZeroDirection(element)) return {zero};
  if (!IsFinite(inputs.back())) return {};
  const int squarings = CountSquarings(inputs.back());
  Jet jet(size_t{1} << (inputs.size() - 1), zero);
  jet[0] = Scaled(inputs.back(), -squarings);
  for (size_t i = 0; i + 1 < inputs.size(); ++i)
    jet[size_t{1} << i] = Scaled(inputs[i], -squarings);
  jet = Pade(jet);
  for (int i = 0; i < squarings; ++i) jet = Times(jet, jet);
  return {std::move(jet.back())};
}

Matrices TransposedExpElement(MatrixCall& element) {
  for (Matrix& input : element.inputs) input = Matrix(input.transpose());
  return ExpElement(element);
}

}  // namespace

void AddMatrixExpKernels(KernelRegistry& kernels) {
  kernels.Add(kMatrixExp, MatrixKernel<ExpElement>);
  kernels.Add(kMatrixExpDerivative, MatrixKernel<TransposedExpElement>);
}

}  // namespace tapeflow::internal::cpu
