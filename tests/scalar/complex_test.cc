#include <cmath>
#include <complex>
#include <cstddef>
#include <vector>

#include "tapeflow/scalar.h"
#include "tests/scalar/every_mode.h"
#include "tests/support/catch.h"

namespace complex_test {
namespace {

using scalar_testing::ExpectDifferences;
using scalar_testing::ExpectGradient;
using scalar_testing::ExpectHessian;
using scalar_testing::ExpectNear;
using scalar_testing::Numbers;
using std::complex;
using tapeflow::Grad;
using tapeflow::Jvp;
using tapeflow::Real;

template <class T>
std::vector<complex<T>> Functions(const complex<T>& z) {
  return {std::exp(z),
          std::log(z),
          std::log10(z),
          std::sqrt(z),
          std::sin(z),
          std::cos(z),
          std::tan(z),
          std::sinh(z),
          std::cosh(z),
          std::tanh(z),
          std::asin(z),
          std::acos(z),
          std::atan(z),
          std::asinh(z),
          std::acosh(z),
          std::atanh(z),
          std::proj(z),
          std::pow(z, 1.5),
          std::pow(z, -3),
          std::pow(2.0, z),
          std::polar(std::abs(z), z.real()),
          std::arg(z) / (z + std::norm(z) * 3)};
}

// A real number that depends on both parts.
template <class T>
T Blend(const complex<T>& z) {
  return z.real() + 0.7 * z.imag();
}

TEST_CASE("Complex functions are differentiated on the axes and branch cuts",
          "[scalar]") {
  // The sign of a zero part says from which side a cut is approached.
  const std::vector<Numbers> points = {
      {0.5, 0}, {-0.5, 0}, {2, 0},  {-2, 0},   {2, -0.0},  {-2, -0.0},
      {0, 0.5}, {0, 2},    {0, -2}, {-0.0, 2}, {-0.0, -2}, {0.3, -1.2}};
  for (size_t number = 0; number < Functions<double>(1).size(); ++number) {
    const auto f = [&](const auto& x) {
      return Blend(Functions(complex(x[0], x[1]))[number]);
    };
    for (const Numbers& x : points) {
      CAPTURE(number, x);
      const auto [value, gradient] = tapeflow::ValueAndGrad(f)(x);
      ExpectNear({value}, {f(x)}, {1e-14, 1e-14});
      for (int i = 0; i < 2; ++i) {
        const double step = std::copysign(1e-6, x[i]);
        Numbers near = x, far = x, axis(2);
        near[i] += step;
        far[i] += 2 * step;
        axis[i] = 1;
        const double slope = (4 * f(near) - 3 * f(x) - f(far)) / (2 * step);
        ExpectNear({gradient[i], Jvp(f, x, axis).second}, {slope, slope},
                   {1e-6, 1e-6});
      }
    }
  }
}

TEST_CASE("Complex functions have second derivatives where a part is zero",
          "[scalar]") {
  const auto f = SCALAR_FUNCTION(
      Blend(std::pow(complex(a, b), c) + std::sqrt(complex(a, b)) +
            1.0 / complex(a, b) + std::abs(complex(b, a))));
  ExpectDifferences(f, {2, 0, 3});
  ExpectDifferences(f, {0, 2, 0});
}

TEST_CASE("Complex powers are smooth at the origin", "[scalar]") {
  const auto polynomial = SCALAR_FUNCTION((std::pow(complex(a, b), 2.0) +
                                           std::pow(complex(a, b), 1.0) +
                                           std::pow(complex(a, b), 0))
                                              .real());
  CHECK(Grad(polynomial)(Numbers{0, 0}) == Numbers{1, 0});
  ExpectHessian(polynomial, {0, 0}, {2, 0, 0, -2});
  CHECK(Grad([](Real w) { return std::pow(complex<Real>(), w).real(); })(2.0) ==
        0);
}

TEST_CASE("A complex quotient does not overflow", "[scalar]") {
  const auto f = SCALAR_FUNCTION((c / complex(a, b)).imag());
  ExpectGradient(f, {1e200, 0, 1e200}, {0, -1e-200, 0});
  ExpectGradient(f, {0, 1e-200, 1e-200}, {0, 1e200, -1e200});
}

TEST_CASE("A complex branch point is not hidden by a slope of zero",
          "[scalar]") {
  const auto f = [](auto x) {
    return std::cos(std::sqrt(complex<decltype(x)>(x))).real();
  };
  CHECK(std::isnan(Grad(f)(0.0)));
  CHECK(std::isnan(Jvp(f, 0.0, 1.0).second));
  const auto masked = [](Real x) {
    return x + 0 * std::sqrt(complex<Real>(x, x)).real();
  };
  CHECK(Grad(masked)(0.0) == 1);
}

}  // namespace
}  // namespace complex_test
