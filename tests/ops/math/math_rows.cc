#include <cmath>
#include <numbers>
#include <utility>

#include "tapeflow/tapeflow.h"
#include "tests/ops/math/elementwise_case.h"
#include "tests/ops/op_case.h"
#include "tests/ops/reference.h"

namespace tapeflow::testing::elementwise::math_rows {
namespace {

using enum DTypes;

constexpr double kPi = std::numbers::pi;

double Phi(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }

// Newton's method, which suits p away from 0 and 1.
double InversePhi(double p) {
  double x = 0;
  for (int i = 0; i < 8; ++i) {
    x -= (Phi(x) - p) * std::sqrt(2 * kPi) * std::exp(x * x / 2);
  }
  return x;
}

// The defining sums, with the midpoint rule and two corrections for their
// tails.
constexpr int kTerms = 200;

double DigammaBySum(double x) {
  const long double end = x + (kTerms - 0.5L);
  const long double z = 1 / (end * end);
  long double sum = std::log(end) + z / 24 - 7 * z * z / 960;
  for (int k = 0; k < kTerms; ++k) sum -= 1 / (x + 1.0L * k);
  return sum;
}

double TrigammaBySum(double x) {
  const long double end = x + (kTerms - 0.5L);
  const long double z = 1 / (end * end);
  long double sum = (1 - z / 12 + 7 * z * z / 240) / end;
  for (int k = 0; k < kTerms; ++k) {
    const long double at = x + 1.0L * k;
    sum += 1 / (at * at);
  }
  return sum;
}

OpCases Rows() {
  using T = const Tensor&;
  return {
      Unary("Exp2", Exp2, std::exp2),
      Unary("Expm1", Expm1, std::expm1),
      Unary("Atan", Atan, std::atan),
      Unary("Sinh", Sinh, std::sinh),
      Unary("Cosh", Cosh, std::cosh),
      Unary("Asinh", Asinh, std::asinh),
      Unary("Erf", Erf, std::erf),
      Unary("Erfc", Erfc, std::erfc),
      Unary("Log2", Log2, std::log2, kFloating, kPositive),
      Unary("Log10", Log10, std::log10, kFloating, kPositive),
      Unary("Cbrt", Cbrt, std::cbrt, kFloating, kPositive),
      Unary("Lgamma", Lgamma, std::lgamma, kFloating, kPositive),
      Unary("Tgamma", Tgamma, std::tgamma, kFloating, kPositive),
      Unary("Tan", Tan, std::tan, kFloating, {.low = -0.9, .high = 0.9}),
      Unary("Asin", Asin, std::asin, kFloating, {.low = -0.9, .high = 0.9}),
      Unary("Acos", Acos, std::acos, kFloating, {.low = -0.9, .high = 0.9}),
      Unary("Atanh", Atanh, std::atanh, kFloating, {.low = -0.9, .high = 0.9}),
      Unary("Acosh", Acosh, std::acosh, kFloating, {.low = 1.2}),
      Unary(
          "Reciprocal", Reciprocal, [](double x) { return 1 / x; }, kFloating,
          kPositive),
      Unary(
          "Rsqrt", Rsqrt, [](double x) { return 1 / std::sqrt(x); }, kFloating,
          kPositive),
      Binary("Hypot", Hypot, std::hypot),
      Binary("Atan2", Atan2, std::atan2, kFloating, {kPositive, {}}),
      Binary("LogAddExp", LogAddExp,
             [](double a, double b) {
               return std::log(std::exp(a) + std::exp(b));
             }),
      Unary("NormalCdf", NormalCdf, Phi),
      Unary("LogNormalCdf", LogNormalCdf,
            [](double x) { return std::log(Phi(x)); }, kFloating, {.low = -12}),
      Unary("InverseNormalCdf", InverseNormalCdf, InversePhi, kFloating,
            {.low = 0.05, .high = 0.95}),
      Unary("Digamma", Digamma, DigammaBySum, kFloating, kPositive),
      Unary(
          "Polygamma", [](T x) { return Polygamma(1, x); }, TrigammaBySum,
          kFloating, kPositive),
      Unary("Sinc", Sinc,
            [](double x) { return std::sin(kPi * x) / (kPi * x); }),
      Unary("Floor", Floor, std::floor, kNumeric),
      Unary("Ceil", Ceil, std::ceil, kNumeric),
      Unary("Trunc", Trunc, std::trunc, kNumeric),
      Unary("Round", Round, std::nearbyint, kNumeric),
      Unary("RoundHalfAway", RoundHalfAway, std::round, kNumeric),
      Binary("Fmod", Fmod, std::fmod, kFloating, {{}, kPositive}),
      Binary("Remainder", Remainder, std::remainder, kFloating,
             {{}, kPositive}),
      Binary("Mod", Mod,
             [](double a, double b) { return a - b * std::floor(a / b); },
             kNumeric, {{}, {.low = 0.6}}),
      Binary("FloorDiv", FloorDiv,
             [](double a, double b) { return std::floor(a / b); }, kNumeric,
             {{}, {.low = 0.6}}),
      Binary("CopySign", CopySign, std::copysign),
      Binary("Fdim", Fdim, std::fdim),
      Binary("Fmax", Fmax, std::fmax),
      Binary("Fmin", Fmin, std::fmin),
      Binary("Ldexp", Ldexp,
             [](double a, double b) {
               return std::ldexp(a, static_cast<int>(b));
             }),
      {"Fma",
       [](Tensors& x) {
         return Fma(std::move(x[0]), std::move(x[1]), std::move(x[2]));
       },
       [](const Arrays& x) {
         return MapElements(
             x, [](const double* p) { return std::fma(p[0], p[1], p[2]); });
       },
       TernaryShapes()},
      Giving(DType::kBool, Unary(
                               "IsInf", [](T x) { return IsInf(1 / Relu(x)); },
                               [](double x) { return Truth(x <= 0); })),
      Giving(DType::kBool, Unary(
                               "IsFinite", [](T x) { return IsFinite(Log(x)); },
                               [](double x) { return Truth(x > 0); })),
      Giving(DType::kBool, Unary(
                               "SignBit", [](T x) { return SignBit(x); },
                               [](double x) { return Truth(x < 0); })),
      Binary(
          "LeakyRelu",
          [](const Operand& x, const Operand& slope) {
            return LeakyRelu(*x.tensor(), slope);
          },
          [](double a, double b) { return a > 0 ? a : a * b; }),
      Unary("Silu", Silu, [](double x) { return x / (1 + std::exp(-x)); }),
      Unary("LogSigmoid", LogSigmoid,
            [](double x) { return -std::log1p(std::exp(-x)); }),
      Unary(
          "Gelu", [](T x) { return Gelu(x); },
          [](double x) { return x * Phi(x); }),
      Unary(
          "approximate Gelu",
          [](T x) { return Gelu(x, {.approximate = true}); },
          [](double x) {
            return x / 2 *
                   (1 +
                    std::tanh(std::sqrt(2 / kPi) * (x + 0.044715 * x * x * x)));
          }),
  };
}

const OpFamily kFamily(Rows);

}  // namespace
}  // namespace tapeflow::testing::elementwise::math_rows
