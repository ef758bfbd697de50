// Code on an active scalar means what it does on double.

#include <algorithm>
#include <cmath>
#include <complex>
#include <functional>
#include <iomanip>
#include <limits>
#include <numeric>
#include <set>
#include <sstream>
#include <type_traits>
#include <valarray>
#include <vector>

#include "tapeflow/scalar.h"
#include "tests/scalar/every_mode.h"
#include "tests/support/catch.h"

#define F SCALAR_FUNCTION

namespace scalar_testing::like_double_test {
namespace {

using namespace std;       // NOLINT(google-build-using-namespace)
using namespace tapeflow;  // NOLINT(google-build-using-namespace)

template <class A>
constexpr bool kKeepsDerivatives =
    !is_convertible_v<A, double> && !is_convertible_v<A, bool> &&
    !is_assignable_v<double&, A> && is_constructible_v<double, A> &&
    is_convertible_v<int, A>;
static_assert(kKeepsDerivatives<Real> && kKeepsDerivatives<Dual<double>>);
static_assert(!is_convertible_v<Dual<Real>, Real>);
static_assert(is_same_v<common_type_t<Real, double>, Real>);
static_assert(is_same_v<decltype(Real() * Dual<Real>()), Dual<Real>>);
static_assert(numeric_limits<Real>::epsilon() ==
              numeric_limits<double>::epsilon());
static_assert(numeric_limits<const Real>::lowest() ==
              numeric_limits<double>::lowest());
static_assert(numeric_limits<Dual<Real>>::digits == 53);

template <class T>
auto Squared(T a) {  // NOLINT(performance-unnecessary-value-param)
  return a * a;
}

TEST_CASE("A scalar expression is a value", "[scalar][edge]") {
  ExpectGradient(F(Squared(Squared(a))), {2}, {32});
  ExpectGradient(F((a < b ? a * b : -a) + std::max(a * b, a + 1)), {2, 3},
                 {6, 4});
  const auto keeps = [](auto x) {
    auto square = x * x;
    x = 5;
    return square;
  };
  CHECK(ValueAndGrad(keeps)(2.0) == pair(4.0, 4.0));
  const auto overwrites = [](auto x) {
    x = x * x;
    x *= x;
    return x;
  };
  CHECK(ValueAndGrad(overwrites)(2.0) == pair(16.0, 32.0));
  CHECK(Jvp(overwrites, 2.0, 1.0) == pair(16.0, 32.0));
}

TEST_CASE("Dropping a scalar's derivative takes a call", "[scalar]") {
  const auto f = [](auto x) {
    return x * (ToDouble(x) + static_cast<double>(x) + static_cast<int>(x) +
                StopGradient(x));
  };
  CHECK(Grad(f)(2.5) == 9.5);
  CHECK(Jvp(f, 2.5, 1.0).second == 9.5);
  CHECK(Grad(Grad(f))(2.5) == 0);
}

TEST_CASE("Scalars go through streams and hashes", "[scalar]") {
  stringstream text;
  text << setprecision(3) << Real(1.23456) << ' ' << Dual<double>(2.5, 7);
  CHECK(text.str() == "1.23 2.5");
  Real real;
  Dual<double> dual(0, 1);
  text >> real >> dual;
  CHECK(real == 1.23);
  CHECK(dual == 2.5);
  CHECK(dual.tangent() == 0);
  CHECK(hash<Real>()(real) == hash<double>()(1.23));
}

TEST_CASE("Scalars go through containers and algorithms", "[scalar]") {
  const auto f = []<class T>(vector<T> x) {
    const set<T> distinct(x.begin(), x.end());
    sort(x.begin(), x.end());
    const Numbers weights = {1, 10, 100};
    return inner_product(x.begin(), x.end(), weights.begin(), T(0)) +
           accumulate(x.begin(), x.end(), T(1), multiplies<>()) +
           1000 * *max_element(x.begin(), x.end()) + 0.5 * *distinct.begin();
  };
  CHECK(Grad(f)(Numbers{5, 2, 3}) == Numbers{1106, 16.5, 20});
  CHECK(Jvp(f, Numbers{5, 2, 3}, {0, 1, 0}).second == 16.5);
}

TEST_CASE("Scalars go in std::complex and std::valarray", "[scalar]") {
  const auto on_complex = []<class T>(const T& x) {
    const complex<T> z(x, 2 * x);
    return abs(exp(z) * z / (z + T(1))) + arg(z * conj(z + T(1))) + norm(z) +
           sqrt(z).real() + log(z).real();
  };
  const auto on_valarray = []<class T>(const T& x) {
    const valarray<T> v = {x, 2 * x, T(3)};
    const valarray<T> w = sin(v) * v + x;
    return w.sum() + w.max();
  };
  const auto check = [](auto f) {
    const double slope = (f(0.7 + 1e-6) - f(0.7 - 1e-6)) / 2e-6;
    ExpectNear({Grad(f)(0.7), Jvp(f, 0.7, 1.0).second}, {slope, slope}, {1e-7});
  };
  check(on_complex);
  check(on_valarray);
}

namespace own {

// NOLINTBEGIN(readability-identifier-naming)
template <class T>
T sigmoid(T x) {
  return 2 * x;
}
template <class T>
T sign(const T& x) {
  return 30 * x;
}
template <class T>
T max(const T& a, const T& b) {
  return 400 * a * b;
}
template <class T>
T lerp(T a, T b, double t) {
  return 5000 * t * a * b;
}
// NOLINTEND(readability-identifier-naming)

TEST_CASE("A user's own templates win over those for scalars", "[scalar]") {
  const auto f = []<class T>(T x) {
    return sigmoid(x) + sign(x) + max(x, T(1)) + lerp(x, T(1), 1.0);
  };
  CHECK(Grad(f)(1.0) == 5432);
}

}  // namespace own

TEST_CASE("Scalars leave the functions on plain numbers alone", "[scalar]") {
  CHECK(max(1, 2) + min(1.5, 2.5) + abs(-3) + pow(2, 3) + clamp(5, 0, 1) +
            sqrt(4.0) ==
        17.5);
}

}  // namespace
}  // namespace scalar_testing::like_double_test

#undef F
