// The matrix exponential and its derivatives, by scaling and squaring a Padé
// approximant of degree 13.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/kernels/linalg/matrix_batch.h"
#include "src/backends/cpu/kernels/linalg/triangular.h"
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
using Jet = std::vector<Matrix<double>>;

// Adds to `sum` the terms of Leibniz's rule for entry s of a b, but for
// a[0] b[s], or subtracts them.
void AddCrossTerms(const Jet& a, const Jet& b, size_t s, bool negate,
                   const Block<double>& sum) {
  for (size_t t = s; t != 0; t = (t - 1) & s)
    MultiplyBlocks(a[t], b[s ^ t], sum, {.accumulate = true, .negate = negate});
}

Jet Times(const Jet& a, const Jet& b) {
  Jet c;
  c.reserve(a.size());
  for (size_t s = 0; s < a.size(); ++s)
    AddCrossTerms(a, b, s, /*negate=*/false,
                  c.emplace_back(ProductOf(a[0], b[s])));
  return c;
}

// a⁻¹ b.
Jet Quotient(const Jet& a, Jet b) {
  const Matrix<double> packed(a[0].rows + 1, a[0].rows);
  const LuFactors<double> lu(a[0], packed);
  for (size_t s = 0; s < a.size(); ++s) {
    AddCrossTerms(a, b, s, /*negate=*/true, b[s]);
    lu.SolveInPlace(b[s]);
  }
  return b;
}

Jet PlusMultiple(Jet a, double factor, const Jet& b) {
  for (size_t s = 0; s < a.size(); ++s)
    LinalgLoopsOf<double>().add_rows(1, a[s].rows * a[s].rows, b[s].data, 0,
                                     &factor, a[s].data);
  return a;
}

Jet Pade(const Jet& a) {
  const Jet zero(a.size(), Matrix<double>::Zeros(a[0].rows, a[0].rows));
  std::array<Jet, 4> powers = {zero, Times(a, a)};  // a⁰, a², a⁴ and a⁶.
  SetIdentity(powers[0][0]);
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
int CountSquarings(const Block<double>& unscaled) {
  const Matrix<double> a(unscaled);
  const int exponent = ExponentOf(a);
  ScaleByPowerOfTwo(a, -exponent);
  const auto column_sums = Matrix<double>::Zeros(1, a.columns);
  for (int64_t i = 0; i < a.rows; ++i) {
    for (int64_t j = 0; j < a.columns; ++j)
      column_sums(0, j) += std::abs(a(i, j));
  }
  return std::max(0, exponent + ExponentOf(column_sums) - kNormExponent);
}

// The derivative of exp at the last input along all the others, or at and along
// their transposes. The scaling ignores the directions, so that the result is
// linear in each.
template <bool kTransposes>
MatrixOutcome ExpElement(const MatrixCall<double>& element) {
  const Block<double>& out = element.outputs[0];
  if (HasZeroDirection(element)) {
    FillBlock(out, 0);
    return MatrixOutcome::kDone;
  }
  if (!AllFinite(element.inputs.back())) return MatrixOutcome::kNan;
  const size_t directions = element.inputs.size() - 1;
  Jet jet(size_t{1} << directions, Matrix<double>::Zeros(out.rows, out.rows));
  for (size_t i = 0; i <= directions; ++i) {
    const Block<double>& input = element.inputs[i];
    CopyBlock(kTransposes ? input.Transposed() : input,
              jet[i < directions ? size_t{1} << i : 0]);
  }
  const int squarings = CountSquarings(jet[0]);
  for (const Matrix<double>& entry : jet) ScaleByPowerOfTwo(entry, -squarings);
  jet = Pade(jet);
  for (int i = 0; i < squarings; ++i) jet = Times(jet, jet);
  CopyBlock(jet.back(), out);
  return MatrixOutcome::kDone;
}

}  // namespace

void AddMatrixExpKernels(KernelRegistry& kernels) {
  kernels.Add(kMatrixExp, MatrixKernel<nullptr, ExpElement<false>>);
  kernels.Add(kMatrixExpDerivative, MatrixKernel<nullptr, ExpElement<true>>);
}

}  // namespace tapeflow::internal::cpu
