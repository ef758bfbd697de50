#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/edge_cases/edge_case.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::edge_cases::math_functions_test {
namespace {

Function OfPair(Tensor (*op)(const Operand&, const Operand&)) {
  return [op](X x) { return op(At(x, 0), At(x, 1)); };
}

Tensor ExactGelu(X x) { return Gelu(x); }
Tensor TanhGelu(X x) { return Gelu(x, {.approximate = true}); }

// The value and then each derivative in turn.
void ExpectDerivatives(const char* label, Function f, double x,
                       const std::vector<double>& expected) {
  for (size_t order = 0; order < expected.size(); ++order) {
    CAPTURE(x, order);
    ExpectValue(label, f, Scalar(x), {expected[order]}, {.relative = 1e-11});
    f = Grad(f);
  }
}

TEST_CASE("Hypot and Atan2 at the origin and at extreme scales", "[edge]") {
  ExpectGradient("E17", OfPair(Hypot), Vec({0, 0}), {0, 0});
  ExpectGradient("E18", OfPair(Atan2), Vec({0, 0}), {0, 0});
  ExpectGradient("Hypot", OfPair(Hypot), Vec({3e-200, 4e-200}), {0.6, 0.8});
  ExpectGradient("Atan2", OfPair(Atan2), Vec({3e200, 4e200}),
                 {1.6e-201, -1.2e-201});
}

TEST_CASE("LogAddExp at ties and infinities", "[edge]") {
  const Function f = OfPair(LogAddExp);
  ExpectGradient("E42", [&](X x) { return LogAddExp(f(x), At(x, 2)); },
                 Vec({-kInf, -kInf, 2}), {0, 0, 1});
  ExpectHessian("E62", f, Vec({1, 1}), {0.25, -0.25, -0.25, 0.25});
  ExpectValue("masked", f, Vec({-kInf, -kInf}), {-kInf});
  ExpectGradient("masked", f, Vec({-kInf, -kInf}), {0, 0});
  ExpectHessian("masked", f, Vec({-kInf, 1}), {0, 0, 0, 0});
  ExpectGradient("infinite", f, Vec({kInf, 1}), {1, 0});
  ExpectGradient("infinite", f, Vec({kInf, kInf}), {0.5, 0.5});
  ExpectGradient("huge", f, Vec({1e17, 1e17}), {0.5, 0.5});
}

TEST_CASE("Slopes in the tails and at removable singularities", "[edge]") {
  ExpectGradient("E53", Expm1, Scalar(-40.0), {4.24835425529159e-18});
  ExpectGradient("E56", Asinh, Scalar(1e200), {1e-200});
  ExpectGradient("E57", LogNormalCdf, Scalar(-40.0), {40.0249688472073});
  ExpectHessian("E63", Sinc, Scalar(0.0), {-3.28986813369645});
  ExpectGradient("E64", Sinc, Scalar(1e-9), {-3.28986813369645e-9});
  ExpectGradient("Acosh", Acosh, Vec({1, 1e200}), {kInf, 1e-200});
  ExpectGradient("Cbrt", Cbrt, Vec({0, -8}), {kInf, 1.0 / 12});
  ExpectGradient("LogSigmoid", LogSigmoid, Vec({-800, 40}),
                 {1, 4.24835425529159e-18});
  for (const auto f : {Silu, ExactGelu, TanhGelu}) {
    ExpectValue("gate", f, Vec({-kInf, kInf, kNan}), {0, kInf, kNan});
    ExpectGradient("gate", f, Vec({-kInf, -1e200, 1e200, kInf}), {0, 0, 1, 1});
    ExpectHessian("gate", f, Vec({-kInf, kInf}), {0, 0, 0, 0});
  }
}

// The expected values are mpmath's, at 120 digits.
TEST_CASE("Higher derivatives stay accurate in the tails", "[edge]") {
  ExpectDerivatives("LogNormalCdf", LogNormalCdf, -1000000.0,
                    {-500000000014.73445, 1000000.000001, -0.999999999999,
                     1.999999999976e-18});
  ExpectDerivatives("LogNormalCdf", LogNormalCdf, -40,
                    {-804.60844201375379, 40.024968847207264,
                     -0.99937733162140861, 3.1017440396486248e-5});
  ExpectDerivatives("LogNormalCdf", LogNormalCdf, -8.1,
                    {-35.830502890801472, 8.2199519010467492,
                     -0.98599885704340061, 0.0031837156693517196});
  ExpectDerivatives("LogNormalCdf", LogNormalCdf, -3,
                    {-6.6077262215103495, 3.2830986549304365,
                     -0.92944081321473188, 0.031470672830842488});
  ExpectDerivatives("LogNormalCdf", LogNormalCdf, 10,
                    {-7.6198530241605261e-24, 7.6945986267064193e-23,
                     -7.6945986267064193e-22, 7.6176526404393552e-21});
  ExpectDerivatives("Sinc", Sinc, 0,
                    {1.0, 0, -3.2898681336964529, 0, 19.481818206800487, 0,
                     -137.34131336790063});
  ExpectDerivatives(
      "Sinc", Sinc, 1e-09,
      {1.0, -3.2898681336964531e-9, -3.2898681336964529, 1.9481818206800489e-8,
       19.481818206800487, -1.3734131336790064e-7, -137.34131336790063});
  ExpectDerivatives(
      "Sinc", Sinc, 0.5,
      {0.63661977236758134, -1.2732395447351627, -1.1902271282389357,
       7.1413627694336144, 4.8816512051307252, -48.816512051307252,
       -26.241224954875883});
  ExpectDerivatives("Sinc", Sinc, -1.25,
                    {-0.18006326323142121, 0.42163481436410105,
                     2.4517688782459082, 0.301153948079076, -16.57610616613601,
                     -11.201521609055359, 119.34357170712808});
  ExpectDerivatives(
      "Sinc", Sinc, 1000.25,
      {0.00022502282333344316, 0.00070670508209269091, -0.0022222993044172642,
       -0.0069704546880536143, 0.021947143532855317, 0.068751705175402722,
       -0.21674691778984721});
  ExpectDerivatives(
      "Lgamma", Lgamma, -20.25,
      {-41.600961915340524, 6.1742356336144838, 19.691025351008711,
       124.02278552474384, 1558.5452329438902});
  ExpectDerivatives(
      "Lgamma", Lgamma, 0.001,
      {6.9071788853838537, -1000.5755719318103, 1000001.6425331958,
       -2000000002.3976322, 6000000000006.4686});
  ExpectDerivatives(
      "Lgamma", Lgamma, 1.5,
      {-0.12078223763524522, 0.036489973978576521, 0.93480220054467931,
       -0.82879664423432, 1.4090910340024372});
  ExpectDerivatives(
      "Lgamma", Lgamma, 1000000.0,
      {12815504.569147612, 13.815510057964191, 1.0000005000001667e-6,
       -1.0000010000005e-12, 2.000003000002e-18});
  ExpectDerivatives("Silu", Silu, -100,
                    {-3.720075976020836e-42, -3.6828752162606276e-42,
                     -3.6456744565004192e-42});
  ExpectDerivatives("Silu", Silu, 0, {0, 0.5, 0.5});
  ExpectDerivatives("Silu", Silu, 100, {100.0, 1.0, -3.6456744565004192e-42});
  ExpectDerivatives("Gelu", ExactGelu, -20,
                    {-5.5072482372124674e-88, -1.1014360483133464e-86,
                     -2.1973374481395857e-85});
  ExpectDerivatives("Gelu", ExactGelu, 0, {0, 0.5, 0.79788456080286536});
  ExpectDerivatives("Gelu", ExactGelu, 10, {10.0, 1.0, -7.540706654172291e-21});
  ExpectDerivatives("Atan", Atan, 1e-20,
                    {9.9999999999999995e-21, 1.0, -1.9999999999999999e-20});
  ExpectDerivatives("Atan", Atan, 1e+20,
                    {1.5707963267948966, 1.0e-40, -2.0e-60});
  ExpectDerivatives("Asin", Asin, 1e-20,
                    {9.9999999999999995e-21, 1.0, 9.9999999999999995e-21});
  ExpectDerivatives(
      "Asin", Asin, 0.9999999990686774,
      {1.5707531684220181, 23170.475011315586, 12439554045005.59});
}

TEST_CASE("Polygamma at its poles and at high orders", "[edge]") {
  ExpectValue("Digamma", Digamma, Vec({0.0, -0.0, -2, kInf, -kInf, kNan}),
              {-kInf, kInf, kNan, kInf, kNan, kNan});
  ExpectValue("trigamma", [](X x) { return Polygamma(1, x); },
              Vec({0, -2, kInf}), {kInf, kInf, 0});
  ExpectValue("order 40", [](X x) { return Polygamma(40, x); },
              Vec({0.5, 30, 100}),
              {-1.7942166824224243e+60, -3.042973522079723e-13,
               -2.4755394386177308e-34});
  for (const int order : {-1, 1001}) {
    ExpectError("order", [=](X x) { return Polygamma(order, x); }, Vec({1}),
                {"Polygamma", "from 0 to 1000"});
  }
}

TEST_CASE("Kinks and jumps of the piecewise functions", "[edge]") {
  ExpectGradient("LeakyRelu", [](X x) { return LeakyRelu(x); }, Vec({-1, 0, 1}),
                 {0.01, 0.01, 1});
  for (const auto op : {Fmax, Fmin}) {
    ExpectGradient("tie", OfPair(op), Vec({1, 1}), {0.5, 0.5});
    ExpectGradient("dropped NaN", OfPair(op), Vec({kNan, 1}), {0, 1});
  }
  ExpectGradient("Fdim", OfPair(Fdim), Vec({1, 1}), {0, 0});
  ExpectGradient("CopySign", OfPair(CopySign), Vec({0, -1}), {0, 0});
  // 1 / 0.1 rounds to 10, but 0.1 fits only 9 times.
  ExpectValue("FloorDiv", OfPair(FloorDiv), Vec({1, 0.1}), {9});
  ExpectGradient("Mod", OfPair(Mod), Vec({1, 0.1}), {1, -9});
  const Tensor a = Vec({7, -7, 7, -7, 1, -1});
  const Tensor b = Vec({2, 2, -2, -2, 0, kInf});
  CHECK_THAT(FloorDiv(a, b), HasValues({3, -4, -4, 3, kInf, -1}));
  CHECK_THAT(Mod(a, b), HasValues({1, 1, -1, -1, kNan, kInf}));
}

TEMPLATE_TEST_CASE("Integer division never traps", "[edge]", int32_t, int64_t) {
  using V = std::vector<TestType>;
  constexpr TestType kMin = std::numeric_limits<TestType>::min();
  const Tensor a = Constant<TestType>({-7, 7, -7, kMin + 1, kMin});
  const Tensor b = Constant<TestType>({2, -2, -2, -1, kMin});
  CHECK(FloorDiv(a, b).ToVector<TestType>() == V{-4, -4, 3, -(kMin + 1), 1});
  CHECK(Mod(a, b).ToVector<TestType>() == V{1, -1, -1, 0, 0});
  CHECK(Mod(a, -1).ToVector<TestType>() == V(5));
  CHECK_REFUSED(FloorDiv(a, -1), "FloorDiv", "by -1 is in range");
}

TEST_CASE("255 is an ordinary divisor of bytes", "[edge]") {
  const Tensor a = Constant<uint8_t>({254, 255});
  CHECK_THAT(FloorDiv(a, 255), HasValues({0, 1}));
  CHECK_THAT(Mod(a, 255), HasValues({254, 0}));
}

TEST_CASE("Ldexp takes integer exponents of any size", "[edge]") {
  const Tensor n = Constant<int64_t>({-2, int64_t{1} << 40, -5000});
  CHECK_THAT(Ldexp(Vec({3}), n), HasValues({0.75, kInf, 0}));
}

TEST_CASE("Composed functions refuse integers in their own names", "[edge]") {
  const Tensor x = Arange(2);
  ExpectError("dtype", Reciprocal, x, {"Reciprocal", "int64"});
  ExpectError("dtype", Digamma, x, {"Digamma", "int64"});
  ExpectError("dtype", LogSigmoid, x, {"LogSigmoid", "int64"});
}

}  // namespace
}  // namespace tapeflow::testing::edge_cases::math_functions_test

// As a user writes it: outside the namespace, where both sets are visible.
namespace {

template <class T>
std::vector<T> EveryLowerCaseName(const T& x) {
  return {acos(x),      acosh(1 + x), asin(x),         asinh(x),
          atan(x),      atan2(x, 2),  atan2(2, x),     atanh(x),
          cbrt(x),      ceil(x),      copysign(x, -1), copysign(2, -x),
          cosh(x),      erf(x),       erfc(x),         exp2(x),
          expm1(x),     fabs(-x),     fdim(2, x),      floor(x),
          fma(x, 2, x), fmax(x, 1),   fmin(1, x),      fmod(1.25, x),
          hypot(x, 2),  hypot(2, x),  ldexp(x, 3),     lgamma(x),
          log10(x),     log2(x),      nearbyint(x),    remainder(x, 0.3),
          rint(x),      round(x),     sinh(x),         tan(x),
          tgamma(x),    trunc(x)};
}

TEST_CASE("One template runs on double and on Tensor", "[edge]") {
  using namespace tapeflow;  // NOLINT(google-build-using-namespace)
  static_assert(std::is_same_v<decltype(pow(2.0, 3)), double>);
  static_assert(std::is_same_v<decltype(abs(-1)), int>);
  static_assert(std::is_same_v<decltype(fmax(1, 2.0F)), double>);
  static_assert(std::is_same_v<decltype(fma(1, 2.0, 3)), double>);
  const std::vector<double> expected = EveryLowerCaseName(0.5);
  const std::vector<Tensor> actual = EveryLowerCaseName(Scalar(0.5));
  for (size_t i = 0; i < expected.size(); ++i) {
    CAPTURE(i);
    CHECK_THAT(actual[i], testing::HasValues({expected[i]}));
  }
  const Tensor x = Scalar(-2.0F);
  CHECK((isfinite(x) && !isinf(x) && signbit(x)).item<bool>());
  CHECK_THAT(hypot(3, 6, x), testing::HasValues({7}, 1e-6));
}

}  // namespace
