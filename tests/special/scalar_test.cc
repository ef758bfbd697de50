// The special functions on active scalars: modes, limits and identities.

#include <cmath>
#include <complex>
#include <numbers>
#include <random>
#include <type_traits>

#include "tapeflow/special.h"
#include "tests/scalar/every_mode.h"
#include "tests/support/catch.h"

namespace special_testing::scalar_test {
namespace {

using namespace tapeflow;  // NOLINT(google-build-using-namespace)
using scalar_testing::ExpectDifferences;
using scalar_testing::ExpectGradient;
using scalar_testing::ExpectNear;
using scalar_testing::kInf;
using scalar_testing::kNan;
using std::numbers::pi;

#define F SCALAR_FUNCTION

TEST_CASE("Special functions in every mode, at whole numbers too",
          "[special]") {
  for (const auto& f :
       {F(GammaP(a, b) * LogGammaQ(b, a) + Lbeta(a, b) + GammaQ(3, c)),
        F(BetaInc(a, b, c) + LogBetaInc(2, a, c) * BetaInc(b, 1.5, 0.25)),
        F(BesselJ(a, b) + BesselY(-a, b) + BesselJ(2, -c)),
        F(ScaledBesselI(-a, b) + LogBesselK(a, 2) + Erfcx(a) * InverseErf(c)),
        F(Softplus(a) * LogAddExp(b, 1) + LogNormalCdf(-a) * Digamma(b) +
          Clamp(c, 0, a) * Gelu(a) + Sinc(c) * InverseNormalCdf(c))}) {
    ExpectDifferences(f, {2, 3, 0.5});
    ExpectDifferences(f, {1.3, 7.5, 0.35});
  }
}

TEST_CASE("Slopes by the order at whole orders", "[special]") {
  for (const double x : {0.01, 1.0, 4.0, 20.0, 300.0}) {
    CAPTURE(x);
    const Dual<double> zero(0, 1);
    ExpectNear(
        {BesselI(zero, x).tangent(), BesselK(zero, x).tangent(),
         BesselJ(zero, x).tangent(), BesselY(zero, x).tangent()},
        {-BesselK(0, x), 0, pi / 2 * BesselY(0, x), -pi / 2 * BesselJ(0, x)});
    ExpectNear({BesselK(zero + 1, x).tangent()}, {BesselK(0, x) / x});
  }
}

TEST_CASE("Special functions at the ends of their domains", "[special][edge]") {
  const auto p = F(GammaP(a, b));
  ExpectGradient(p, {1, 0}, {0, 1});
  ExpectGradient(p, {2, -0.0}, {0, 0});
  ExpectGradient(p, {0.5, 0}, {0, kInf});
  ExpectGradient(p, {2, kInf}, {0, 0});
  ExpectGradient(p, {kInf, 2}, {0, 0});
  // The slope is minus the exponential integral.
  ExpectGradient(p, {0, 1}, {-0.21938393439552029, 0});
  ExpectGradient(p, {-1, 1}, {kNan, kNan});
  ExpectGradient(F(LogGammaQ(1, a)), {0}, {-1});
  const auto i = F(BetaInc(a, b, c));
  ExpectGradient(i, {1, 3, 0}, {0, 0, 3});
  ExpectGradient(i, {3, 1, 1}, {0, 0, 3});
  ExpectGradient(i, {3, 2, 1.5}, {kNan, kNan, kNan});
  const auto j = F(BesselJ(a, b));
  ExpectGradient(j, {1, 0}, {0, 0.5});
  ExpectGradient(j, {40, 0}, {0, 0});
  ExpectGradient(j, {1, kInf}, {0, 0});
  // Only whole orders are real at a negative x.
  ExpectGradient(j, {0, -2}, {kNan, BesselJ(1, 2)});

  ExpectNear({GammaP(2, 0), GammaP(2, kInf), GammaQ(0, 1), LogGammaP(2, 0),
              LogGammaQ(2, kInf), BetaInc(2, 3, 1), BetaInc(0, 3, 0.5),
              BetaInc(kInf, 3, 0.5), Lbeta(0, 1), Lbeta(kInf, 1)},
             {0, 1, 0, -kInf, -kInf, 1, 1, 0, kInf, -kInf});
  ExpectNear({BesselI(0, 0), BesselI(-2, 0), BesselK(0, 0), BesselY(3, 0),
              BesselY(-0.5, 0), BesselI(1, kInf), ScaledBesselK(1, kInf),
              LogBesselK(1, kInf), BesselY(200, 1), BesselI(3, -2)},
             {1, 0, kInf, -kInf, 0, kInf, 0, -kInf, -kInf, -BesselI(3, 2)});
  ExpectNear({Erfcx(kInf), Erfcx(-30), InverseErf(1), InverseErf(-1)},
             {0, kInf, kInf, -kInf});
  for (const double y :
       {GammaP(0, 0), GammaQ(1, -1), GammaP(kInf, kInf), GammaP(kNan, 1),
        BetaInc(-1, 1, 0.5), BetaInc(0, 0, 0.5), Lbeta(-0.5, 1),
        BesselJ(0.5, -1), BesselK(1, -1), BesselY(1, kNan), LogBesselI(1, -1),
        BesselJ(1e13, 1e13), InverseErf(1.5), Erfcx(kNan)})
    CHECK(std::isnan(y));
}

// J(½, x)² is 2 sin² x / πx, whose slope at 0 is not 0.
TEST_CASE("A zero slope does not absorb a special function's singular point",
          "[special][edge]") {
  ExpectGradient(F(pow(BesselJ(0.5, a), 2) + pow(1 - BetaInc(2, 0.5, b), 2)),
                 {0, 1}, {kNan, kNan});
}

TEST_CASE("Special functions of huge and tiny arguments", "[special][edge]") {
  ExpectNear({GammaP(1e300, 1e300), BetaInc(1e200, 1e200, 0.5),
              LogGammaQ(2, 1e300), LogBetaInc(3, 1, 1e-300),
              ScaledBesselI(7, 1e300), LogBesselK(0.5, 1e-300)},
             {0.5, 0.5, -1e300, 3 * std::log(1e-300),
              1 / std::sqrt(2 * pi * 1e300), std::log(pi / 2 * 1e300) / 2});
  // The least subnormal has no half.
  ExpectNear({BesselJ(0.5, 0x1p-1074), LogBesselI(1, 0x1p-1074)},
             {0x1p-537 * std::sqrt(2 / pi), -1075 * std::log(2.0)});
  // Tiny shapes put the weight b / (a + b) at 0.
  ExpectNear({LogBetaInc(4.8e-300, 7.5e-299, 0.02)}, {-std::log1p(0.064)},
             {1e-14});
  // At the turning point J is 0.4473... / ∛ν.
  ExpectNear({BesselJ(1e9, 1e9)}, {4.473073183964723e-4}, {1e-8});
  ExpectNear({Lbeta(1, Dual<double>(1e200, 1)).tangent(),
              LogBesselK(2, Dual<double>(1e-250, 1)).tangent()},
             {-1e-200, -2e250});
}

TEST_CASE("Special functions keep their identities", "[special]") {
  std::mt19937_64 engine(17);
  const auto draw = [&](double low, double high) {
    return low *
           std::pow(high / low, std::generate_canonical<double, 53>(engine));
  };
  for (int trial = 0; trial < 400; ++trial) {
    const double a = draw(0.01, 3000);
    const double b = draw(0.01, 3000);
    const double x =
        a + draw(0.1, 12) * std::cbrt(a) * (a > 50 && trial % 2 != 0 ? -1 : 1);
    CAPTURE(a, b, x);
    // The Wronskians.
    ExpectNear(
        {BesselJ(a + 1, x) * BesselY(a, x) - BesselJ(a, x) * BesselY(a + 1, x),
         std::exp(LogBesselI(a, x) + LogBesselK(a + 1, x)) +
             std::exp(LogBesselI(a + 1, x) + LogBesselK(a, x))},
        {2 / (pi * x), 1 / x}, {1e-10});
    // The recurrences in a.
    const double t = a / (a + b);
    ExpectNear(
        {GammaP(a, x) - GammaP(a + 1, x),
         BetaInc(a, b, t) - BetaInc(a + 1, b, t)},
        {std::exp(a * std::log(x) - x - std::lgamma(a + 1)),
         std::exp(a * std::log(t) + b * std::log1p(-t) - Lbeta(a, b)) / a},
        {1e-10, 1e-14});
  }
}

// J″ + J′ / x + (1 - ν² / x²) J is 0, and so is each derivative of it.
TEST_CASE("High derivatives satisfy Bessel's equation", "[special]") {
  using internal::formula::kOrderBase;
  for (const double x : {0.5, 6.5, 30.0}) {
    const auto by_x = [&](int n) {
      return n < 0 ? 0 : Evaluate(internal::formula::BesselJ{}, x, 2, n);
    };
    for (int n = 0; n <= 10; ++n) {
      CAPTURE(x, n);
      ExpectNear({x * x * by_x(n + 2) + (2 * n + 1) * x * by_x(n + 1)},
                 {-(n * n + x * x - 4) * by_x(n) - 2 * n * x * by_x(n - 1) -
                  n * (n - 1) * by_x(n - 2)},
                 {1e-10});
    }
    CHECK(std::isnan(by_x(13)));
    CHECK(std::isnan(by_x(13 * kOrderBase)));
  }
}

// An op that counts its calls. Its slopes are calls too.
struct Counted : internal::formula::Family<Counted> {
  friend double Evaluate(Counted /*op*/, double /*a*/, double /*b*/, double c) {
    members.push_back(c);
    return 1;
  }
  static inline scalar_testing::Numbers members;
};

TEST_CASE("A constant order costs no derivative by the order", "[special]") {
  const auto f = []<class T>(const T& x) {
    return internal::scalar::Elementwise<Counted>(x, T(2), 0.0);
  };
  Counted::members.clear();
  (void)Grad(f)(1.0);
  (void)Jvp(f, 1.0, 1.0);
  CHECK(Counted::members == scalar_testing::Numbers{0, 1, 0, 1});
}

#undef F

}  // namespace

// With both namespaces in view, a program's own functions keep their calls.
namespace own {
struct Mine {};
template <class T>
Mine Softplus(const T& /*x*/) {
  return {};
}
template <class T>
Mine Clamp(const T& /*x*/, double /*low*/, double /*high*/) {
  return {};
}
template <class T>
Mine Conj(const T& /*z*/) {
  return {};
}
template <class T>
Mine Angle(const std::complex<T>& /*z*/) {
  return {};
}
Mine NormalCdf(double x);
Mine Lbeta(double a, double b);
Mine Maximum(const Real& a, const Real& b);
}  // namespace own

namespace both {
using namespace own;       // NOLINT(google-build-using-namespace)
using namespace tapeflow;  // NOLINT(google-build-using-namespace)
template <class... Results>
constexpr bool kAreOwn = (std::is_same_v<Results, Mine> && ...);
static_assert(
    kAreOwn<decltype(Softplus(1.0)), decltype(Softplus(Real())),
            decltype(Clamp(Real(), 0, 1)), decltype(NormalCdf(1)),
            decltype(NormalCdf(1.0F)), decltype(Lbeta(1, 2.0)),
            decltype(Maximum(Real(), 0)), decltype(Conj(std::complex<Real>())),
            decltype(Angle(std::complex<double>()))>);
}  // namespace both

}  // namespace special_testing::scalar_test
