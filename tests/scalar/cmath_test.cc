// Every operator and function of <cmath>, at smooth points and at corners.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "tapeflow/scalar.h"
#include "tests/scalar/every_mode.h"
#include "tests/support/catch.h"

#define F SCALAR_FUNCTION

namespace scalar_testing::cmath_test {
namespace {

using namespace std;  // NOLINT(google-build-using-namespace)

template <class T>
T Assignments(T a, const T& b) {
  a += b;
  a *= a;
  a -= 2;
  a /= b;
  const T before_increment = a++;
  const T before_decrement = a--;
  ++a;
  a *= 1.5F;
  return --a * before_increment + before_decrement;
}

template <class T>
T WithSecondResults(const T& a, const T& b) {
  int exponent = 0;
  int quotient = 0;
  T whole = 0;
  const T product =
      frexp(a, &exponent) * modf(a, &whole) * remquo(a, b, &quotient);
  return product * (exponent + 10 * quotient) + whole * b;
}

TEST_CASE("Scalar operators match finite differences", "[scalar]") {
  for (const Function& f : {
           F((a + b) * (a - b) / (+a * -b)),
           F((a + 2) * (2.5 + b) * (a - 1.5F) * (3U - b)),
           F(a * 2 * (0.5F * b) / 3L + 2.0 / a + true / b),
           F(Assignments(a, b)),
       }) {
    ExpectDifferences(f, {0.7, 1.9});
  }
}

TEST_CASE("Functions of one scalar match finite differences", "[scalar]") {
  for (const Function& f : {
           F(abs(a)),
           F(fabs(a)),
           F(cbrt(a)),
           F(exp(a)),
           F(exp2(a)),
           F(expm1(a)),
           F(log1p(a)),
           F(sin(a)),
           F(cos(a)),
           F(tan(a)),
           F(asin(a)),
           F(acos(a)),
           F(atan(a)),
           F(sinh(a)),
           F(cosh(a)),
           F(tanh(a)),
           F(asinh(a)),
           F(atanh(a)),
           F(erf(a)),
           F(erfc(a)),
           F(lgamma(a)),
           F(tgamma(a)),
           F(ldexp(a, 3) * scalbn(a, -1) * scalbln(a, 2L)),
           F(a * nextafter(a, 9.0) * nexttoward(a, 9.0L)),
           F(a * (ceil(a) + 3 * floor(a) + 9 * trunc(a) + logb(a))),
           F(a * (round(a) + 3 * rint(a) + 9 * nearbyint(a))),
       }) {
    ExpectDifferences(f, {0.6});
    ExpectDifferences(f, {-0.4});
  }
  for (const Function& f :
       {F(sqrt(a)), F(log(a)), F(log2(a)), F(log10(a)), F(acosh(a))})
    ExpectDifferences(f, {1.7});
}

TEST_CASE("Functions of several scalars match finite differences", "[scalar]") {
  for (const Function& f : {
           F(pow(a, b)),
           F(pow(a, 3) + pow(a, 2) + pow(b, 1.5F) + pow(2, b)),
           F(atan2(a, -b) + atan2(a, 2) + atan2(0.5F, b)),
           F(hypot(a, b) + hypot(a, 2)),
           F(copysign(a, -b) * copysign(2, a)),
           F(fmod(a, b) * fmod(5, b)),
           F(remainder(a, b) * remainder(a, 2)),
           F(fmax(a, b) * fmax(a, 1)),
           F(fmin(a, b) * fmin(1.0F, b)),
           F(fdim(a, b) * a),
           F(max(a, b) * a + min(a, b)),
           F(WithSecondResults(a, b)),
#ifdef __cpp_lib_math_special_functions
           F(beta(a, b) + beta(a, 2)),
#endif
           F(fma(a, b, c) * fma(2, b, 1.5F)),
           F(hypot(a, b, c) + hypot(1, 2.0, c)),
           F(lerp(a, b, c) * lerp(3U, 1U, c) * lerp(0.1F, 7.3F, a)),
           F(clamp(a, c, b) * a),
       }) {
    ExpectDifferences(f, {0.7, 1.9, 0.3});
    ExpectDifferences(f, {2.3, 0.9, 0.6});
  }
  ExpectDifferences(F(hypot(a, b, c)), {0, 0, 2});
}

TEST_CASE("Functions without a derivative classify as on double", "[scalar]") {
  const auto classify = [](const auto& x) {
    return Numbers{1.0 * fpclassify(x),
                   1.0 * isfinite(x),
                   1.0 * isinf(x),
                   1.0 * isnan(x),
                   1.0 * isnormal(x),
                   1.0 * signbit(x),
                   1.0 * isgreater(x, 2.5),
                   1.0 * isgreaterequal(x, 2.5),
                   1.0 * isless(2.5, x),
                   1.0 * islessequal(x, x),
                   1.0 * islessgreater(x, 2.5),
                   1.0 * isunordered(x, 2.5),
                   1.0 * (x == 0),
                   1.0 * (2.5 != x),
                   1.0 * (x < 1.0F),
                   1.0 * (x <= 0),
                   1.0 * (0 > x),
                   1.0 * (x >= 2.5),
                   1.0 * is_lt(x <=> 1.0),
                   1.0 * !x};
  };
  for (const double x : {0.0, -0.0, 2.5, -3.5, 1e-310, kInf, kNan}) {
    CHECK(classify(tapeflow::Real(x)) == classify(x));
    CHECK(classify(tapeflow::Dual<tapeflow::Real>(x)) == classify(x));
  }
  const tapeflow::Real x = 2.5;
  CHECK(lround(x) == 3);
  CHECK(llround(x) == 3);
  CHECK(lrint(x) == 2);
  CHECK(llrint(x) == 2);
  CHECK(ilogb(x) == 1);
  CHECK(sign(-x) == -1);
  CHECK(max(x, 3) == 3);
  CHECK(min(3.0, x) == 2.5);
  CHECK(clamp(x, 0, 1.5) == 1.5);
  CHECK(nextafter(x, 3) == nextafter(2.5, 3));
  const auto [y, slope] =
      tapeflow::ValueAndGrad([](auto a) { return sigmoid(a); })(0.0);
  ExpectNear({y, slope}, {0.5, 0.25});
}

TEST_CASE("On scalars, zero times infinity is zero", "[scalar][edge]") {
  const Function masked = F((a > 0) * sqrt(fabs(a)) + (a <= 0) * a * a);
  ExpectGradient(masked, {0}, {0});
  ExpectHessian(masked, {-3}, {2});
  ExpectGradient(F(((void)log(a), log(b))), {0, 2}, {0, 0.5});
  ExpectGradient(F(((void)acos(-a / b), 2 * a * a * b)), {5, 3}, {60, 50});
  ExpectGradient(F(sqrt(fmax(a, 0))), {-0.01}, {0});
  ExpectGradient(F(sqrt(0.0 * a)), {1}, {0});
  ExpectGradient(F(sqrt(a) + sqrt(b) + sqrt(c)), {0, -1, 4},
                 {kInf, kNan, 0.25});
  ExpectHessian(F((sqrt(1 + a) - 1) * (sqrt(1 + a) - 1)), {0}, {0.5});
  ExpectGradient(F(sqrt(a * a + b * b)), {0, 0}, {0, 0});
  ExpectGradient(F(1 / (1 + exp(-a))), {-800}, {0});
  const Function product = F(a * b * c);
  ExpectGradient(product, {2, 0, 3}, {0, 6, 0});
  ExpectGradient(product, {1e-200, 1e-200, 5}, {5e-200, 5e-200, 0});
  ExpectHessian(product, {0, 0, 3}, {0, 3, 0, 3, 0, 0, 0, 0, 0});
}

TEST_CASE("Scalar powers at a zero or negative base", "[scalar][edge]") {
  const Function polynomial = F(pow(a, 0) + pow(a, 1.0) + pow(a, 2));
  ExpectGradient(polynomial, {0}, {1});
  ExpectHessian(polynomial, {0}, {2});
  const Function power = F(pow(a, b));
  ExpectGradient(power, {0, 2}, {0, 0});
  ExpectGradient(power, {0, 1}, {1, 0});
  ExpectGradient(power, {-2, 3}, {12, kNan});
  ExpectHessian(power, {2, 0}, {0, 0.5, 0.5, numbers::ln2 * numbers::ln2});
  ExpectHessian(F(pow(0, a)), {2}, {0});
  ExpectGradient(F(pow(a, 0.5)), {0}, {kInf});
}

TEST_CASE("Scalar ties and kinks", "[scalar][edge]") {
  ExpectGradient(F(fmax(a, b)), {1, 1}, {0.5, 0.5});
  ExpectGradient(F(fmin(a, b)), {1, 1}, {0.5, 0.5});
  ExpectGradient(F(fmax(a, b)), {kNan, 1}, {0, 1});
  ExpectGradient(F(std::max(a, b)), {1, 1}, {1, 0});
  ExpectGradient(F(abs(a)), {0}, {0});
  ExpectGradient(
      F(clamp(a, T(0), T(1)) + clamp(b, T(0), T(1)) + clamp(c, T(0), T(1))),
      {0, 1, 2}, {1, 1, 0});
  ExpectGradient(F(fmax(a, 0) + log1p(exp(-abs(a)))), {0}, {0.5});
  ExpectGradient(F(atan2(a, b)), {0, 0}, {0, 0});
  const Function length = F(hypot(a, b, c));
  ExpectGradient(length, {0, 0, 0}, {0, 0, 0});
  ExpectGradient(length, {3e-200, 4e-200, 0}, {0.6, 0.8, 0});
  ExpectGradient(length, {3e200, 0, 4e200}, {0.6, 0, 0.8});
}

// B(a, 3) = 2 / (a (a + 1) (a + 2)), and B(a, b) tends to 1 / b - ψ(a) - γ.
TEST_CASE("Beta with operands of very different sizes", "[scalar][edge]") {
  const auto log_beta = [](const auto& a) { return log(beta(a, 3)); };
  for (const double a : {1e-200, 1e-9, 0.5, 11.5, 40.0, 1e7, 1e15, 1e100}) {
    CAPTURE(a);
    ExpectNear(
        {beta(tapeflow::Real(3), a).value(), tapeflow::Grad(log_beta)(a)},
        {2 / (a * (a + 1) * (a + 2)), -1 / a - 1 / (a + 1) - 1 / (a + 2)});
  }
  ExpectNear({tapeflow::Grad(tapeflow::Grad(log_beta))(1e15)}, {3e-30});
  const auto by_large = [](const auto& a) { return beta(a, 1e-18); };
  ExpectNear({tapeflow::Jvp(by_large, 1.0, 1.0).second},
             {-numbers::pi * numbers::pi / 6});
  CHECK(isnan(beta(tapeflow::Real(2.5), -0.5)));
}

TEST_CASE("Scalar slopes in the tails", "[scalar][edge]") {
  ExpectGradient(F(tanh(a) + tanh(b)), {20, 800}, {0, 0}, {.absolute = 1e-15});
  ExpectGradient(F(expm1(a)), {-40}, {4.24835425529159e-18});
  ExpectGradient(F(a / b), {1e-200, 1e-200}, {1e200, -1e200});
  ExpectGradient(F(asinh(a)), {1e200}, {1e-200});
  ExpectGradient(F(a * 0.5 * b), {1, 1e-308}, {5e-309, 0.5});
  ExpectNear(tapeflow::Grad([](const auto& x) {
               return sigmoid(x[0]) + sigmoid(x[1]);
             })(Numbers{-800, 40}),
             {0, 0}, {.absolute = 1e-15});
}

}  // namespace
}  // namespace scalar_testing::cmath_test

#undef F
