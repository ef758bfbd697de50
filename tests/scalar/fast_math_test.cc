// The scalar headers in a program that is built with -O2 -ffast-math. It does
// without Catch, which takes long to optimise.

#include <cmath>
#include <cstdio>
#include <limits>
#include <utility>

#include "tapeflow/base/float_class.h"
#include "tapeflow/base/zero_rule.h"
#include "tapeflow/special.h"

namespace scalar_testing::fast_math_test {
namespace {

namespace ieee = tapeflow::internal::ieee;
using tapeflow::Real;

int num_failures = 0;

void Expect(int line, bool holds) {
  if (holds) return;
  std::fprintf(stderr, "%s:%d: failed\n", __FILE__, line);
  ++num_failures;
}

bool IsNear(double actual, double expected) {
  if (ieee::IsNan(expected)) return ieee::IsNan(actual);
  if (ieee::IsInfinite(expected)) return ieee::IsInfinite(actual);
  return ieee::IsFinite(actual) &&
         std::fabs(actual - expected) <= 1e-12 * std::fabs(expected);
}

// In reverse mode, in forward mode and in lanes. The point is a literal, so the
// compiler can see every infinity coming.
template <class F>
[[gnu::always_inline]] inline void ExpectSlope(int line, F f, double x,
                                               double expected) {
  Expect(line, IsNear(tapeflow::Grad(f)(x), expected));
  Expect(line, IsNear(tapeflow::Jvp(f, x, 1.0).second, expected));
  const auto in_lanes = f(tapeflow::Dual<double, 2>(x, {1, 0}));
  Expect(line, IsNear(in_lanes.tangent(0), expected) &&
                   IsNear(in_lanes.tangent(1), 0));
}

#define EXPECT(...) Expect(__LINE__, __VA_ARGS__)
#define EXPECT_SLOPE(expression, at, expected) \
  ExpectSlope(__LINE__, [](const auto& x) { return expression; }, at, expected)

void TestZeroRule() {
  EXPECT_SLOPE(sqrt(x), 0, ieee::Infinity());
  EXPECT_SLOPE(sqrt(x), -1, ieee::Nan());
  EXPECT_SLOPE(x + 0 * sqrt(x), 0, 1);
  EXPECT_SLOPE(x + sqrt(x * x), 0, 1);
  EXPECT_SLOPE(fmax(log(x), x), -1, 1);
  EXPECT_SLOPE(cos(sqrt(x)), 0, ieee::Nan());
  EXPECT_SLOPE(sqrt(x) * sqrt(x), 0, ieee::Nan());
  EXPECT_SLOPE(1 / (1 + exp(-x)), -800, 0);
  EXPECT_SLOPE(pow(x, 0) + pow(x, 1) + pow(x, 2), 0, 1);
  const auto square = [](const auto& x) { return hypot(x, 0) * hypot(x, 0); };
  EXPECT_SLOPE(
      tapeflow::Grad([](const auto& y) { return pow(y, 1) + pow(y, 2); })(x), 0,
      2);
  ExpectSlope(__LINE__, tapeflow::Grad(square), 0, ieee::Nan());
}

void TestExtremeArguments() {
  EXPECT_SLOPE(atan2(x, 1e-200), 1e-200, 5e199);
  EXPECT_SLOPE(1e-200 / x, 1e-200, -1e200);
  EXPECT_SLOPE(acosh(x), 1e200, 1e-200);
  EXPECT_SLOPE(log(beta(x, 3)), 1e15, -3e-15);
  // Q(a, 1) is a times the exponential integral, which 1 + a must not round
  // away.
  EXPECT_SLOPE(x * tapeflow::LogGammaQ(1e-18, 1), 1,
               std::log(1e-18 * 0.21938393439552029));
  EXPECT_SLOPE(Softplus(x), -800, 0);
  EXPECT_SLOPE(lgamma(x), -2, ieee::Nan());
  EXPECT_SLOPE(lgamma(x), ieee::Nan(), ieee::Nan());
}

void TestClassification() {
  const Real nan = sqrt(Real(-1));
  const Real infinity = 1 / Real(0);
  EXPECT(isnan(nan) && !isfinite(nan) && !isinf(nan) && !isnormal(nan));
  EXPECT(isinf(infinity) && !isfinite(infinity) && !isnan(infinity));
  EXPECT(fpclassify(nan) == FP_NAN && fpclassify(infinity) == FP_INFINITE);
  EXPECT(isnan(std::numeric_limits<Real>::quiet_NaN()));
  EXPECT(nan != 0 && !(nan < 0) && !(nan >= 0) && isunordered(nan, 0));
}

void TestChecker() {
  const auto with_slope = [](double slope) {
    const auto f = tapeflow::CustomGradient([slope](double x) {
      return std::pair(2 * x, [slope](double dy) { return slope * dy; });
    });
    return tapeflow::CheckGradients([&](Real x) { return f(x); }, 1.0).ok();
  };
  EXPECT(with_slope(2));
  EXPECT(!with_slope(ieee::Nan()));
  EXPECT(!with_slope(ieee::Infinity()));
}

}  // namespace
}  // namespace scalar_testing::fast_math_test

int main() {
  namespace test = scalar_testing::fast_math_test;
  test::TestZeroRule();
  test::TestExtremeArguments();
  test::TestClassification();
  test::TestChecker();
  return test::num_failures == 0 ? 0 : 1;
}
