#include <array>
#include <cmath>
#include <type_traits>
#include <utility>

#include "tapeflow/scalar.h"
#include "tests/scalar/every_mode.h"
#include "tests/support/catch.h"

#define F SCALAR_FUNCTION

namespace scalar_testing::custom_slopes_test {
namespace {

using namespace std;  // NOLINT(google-build-using-namespace)
using tapeflow::CustomSlopes;
using tapeflow::Dual;
using tapeflow::Grad;
using tapeflow::Real;
using tapeflow::ToDouble;

// The values are plain doubles, so every derivative comes from the slopes.
constexpr auto kSine =
    CustomSlopes([](const auto& x) { return pair(sin(ToDouble(x)), cos(x)); });
constexpr auto kCosine =
    CustomSlopes([](const auto& x) { return pair(cos(ToDouble(x)), -sin(x)); });
constexpr auto kRoot = CustomSlopes(
    [](const auto& x) { return pair(sqrt(ToDouble(x)), 0.5 / sqrt(x)); });
// x y² eᶻ.
constexpr auto kProduct = CustomSlopes([]<class T>(T x, T y, T z) {
  const T e = exp(z);
  return pair(ToDouble(x * y * y * e),
              array{y * y * e, 2 * x * y * e, x * y * y * e});
});
// √x + y.
constexpr auto kRootPlus = CustomSlopes([]<class T>(T x, T y) {
  return pair(sqrt(x) + y, array{0.5 / sqrt(x), T(1)});
});

pair<double, double> CubeOfDouble(double x) { return {x * x * x, 3 * x * x}; }
constexpr auto kStraightThrough =
    CustomSlopes([](const auto& x) { return pair(round(x), 1); });
constexpr auto kExp =
    CustomSlopes([](const auto& x) { return pair(exp(x), exp(x)); });
constexpr auto kCube = CustomSlopes(CubeOfDouble);

TEST_CASE("CustomSlopes has the derivatives of its slopes", "[scalar]") {
  for (const Function& f : {
           F(kSine(a * b) * c),
           F(kProduct(a, b, c)),
           F(kProduct(a, a, a) + b * c),
           F(kProduct(2, b, c) * kProduct(a, 0.5F, c) + kProduct(a, b, -1.0)),
           F(kProduct(1, 2, c) * kProduct(T(3), b, T(1)) + kRootPlus(a, b)),
       }) {
    ExpectDifferences(f, {0.7, -1.3, 0.4});
  }
  const auto sine = [](auto x) { return kSine(x); };
  ExpectNear({Grad(Grad(Grad(sine)))(0.3)}, {-cos(0.3)});
  ExpectNear({Grad(kSine)(0.3)}, {cos(0.3)});
}

TEST_CASE("CustomSlopes gives the deepest type of its arguments", "[scalar]") {
  static_assert(is_same_v<decltype(kSine(1)), double>);
  static_assert(
      is_same_v<decltype(kProduct(1, Real(), Dual<Real>())), Dual<Real>>);
  CHECK(kProduct(3, 2.0F, 0.0) == 12);
  // The slope by y is 2 x y, and the outer transform's x is a constant there.
  const auto outer = [](auto x) {
    return Grad([&](auto y) { return kProduct(x, y, 0); })(x);
  };
  CHECK(Grad(outer)(3.0) == 12);
}

TEST_CASE("CustomSlopes uses the stated slopes, not those of the value",
          "[scalar]") {
  ExpectGradient(F(kStraightThrough(a) * b), {2.25, 3}, {3, 2});
  ExpectHessian(F(kStraightThrough(a) * kStraightThrough(a)), {2.25}, {2});
}

TEST_CASE("CustomSlopes of doubles has only first derivatives", "[scalar]") {
  const auto f = [](auto x) { return kCube(x); };
  ExpectGradient(F(kCube(a)), {2}, {12});
  CHECK(tapeflow::CheckGradients(f, 2.0, {.order = 1}).ok());
  CHECK_ERROR("make it a template", Grad(Grad(f))(2.0));
  CHECK_ERROR("make it a template", tapeflow::Hessian(f)(2.0));

  const auto wrong = CustomSlopes([](double x) { return pair(x * x, x); });
  CHECK_FALSE(tapeflow::CheckGradients(wrong, 2.0, {.order = 1}).ok());
}

TEST_CASE("CustomSlopes follows the zero rule and its exception",
          "[scalar][edge]") {
  ExpectGradient(F(kRoot(a)), {0}, {kInf});
  ExpectGradient(F(kRootPlus(a, b)), {0, 1}, {kInf, 1});
  for (const Function& f : {
           F(0 * kRoot(a) + b),
           F(kRoot(0 * a) + b),
           F(kRootPlus(0 * a, b)),
           F(kRootPlus(0, b) + kRootPlus(T(0), T(0))),
           F(fmax(kRoot(a), b)),
       }) {
    ExpectGradient(f, {0, 1}, {0, 1});
  }
  for (const Function& f : {
           F(cos(kRoot(a))),
           F(kCosine(sqrt(a))),
           F(kRoot(a) * kRoot(a)),
           F(cos(kRootPlus(a, b))),
           F(kProduct(1 + b, sqrt(a), b)),
       }) {
    ExpectGradient(f, {0}, {kNan});
  }
  // This slope has only overflowed, so any zero absorbs it.
  ExpectGradient(F(1 / (1 + kExp(a))), {800}, {0});
}

TEST_CASE("CustomSlopes refuses a capture that is being differentiated",
          "[scalar]") {
  const auto scaled = [](const auto& factor, const auto& x) {
    return CustomSlopes([&](auto t) { return pair(factor * t, factor); })(x);
  };
  const auto by_both = [&](auto x) { return scaled(x, x); };
  const auto by_capture = [&](auto x) { return x * scaled(x, 2.0); };
  CHECK_ERROR("captures", Grad(by_both)(1.0));
  CHECK_ERROR("captures", Grad(by_capture)(1.0));
  CHECK_ERROR("captures", tapeflow::Jvp(by_both, 1.0, 1.0));
  CHECK_ERROR("captures", Grad(Grad(by_both))(1.0));
  CHECK(Grad([&](Real x) { return scaled(Real(5), x); })(1.0) == 5);
}

}  // namespace
}  // namespace scalar_testing::custom_slopes_test
