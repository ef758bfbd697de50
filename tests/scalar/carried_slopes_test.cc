// The slope that a Real carries in place of recording it, and the zero slopes
// that a wide Dual skips.

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <random>
#include <utility>
#include <vector>

#include "tapeflow/scalar.h"
#include "tests/scalar/every_mode.h"
#include "tests/support/catch.h"

#define F SCALAR_FUNCTION

namespace scalar_testing::carried_slopes_test {
namespace {

using namespace std;       // NOLINT(google-build-using-namespace)
using namespace tapeflow;  // NOLINT(google-build-using-namespace)

uint32_t NumSlots() {
  return internal::scalar::SlotOf(internal::scalar::cursor<double>.id);
}

TEST_CASE("A function of one Real records nothing", "[scalar]") {
  ScalarTape tape;
  vector<Real> x = {0.5, 3};
  tape.Watch(x);
  const vector<Real> constants = {2, 4};
  const uint32_t before = NumSlots();
  const Real u = -exp(2 * x[0] - 1) / constants[1] + constants[0];
  const Real v = x[1] * (1 - x[1]) / constants[0];
  CHECK(NumSlots() == before);
  const Real y = u * v;
  CHECK(NumSlots() == before + 1);
  CHECK(tape.Gradient(u, x) == Numbers{-0.5, 0});
  CHECK(tape.Gradient(y, x) == Numbers{1.5, -4.375});
  CHECK(tape.Gradient(u - v, x) == Numbers{-0.5, 2.5});
}

TEST_CASE("Carried slopes neither overflow nor vanish", "[scalar][edge]") {
  const auto there_and_back = [](Real x, double factor) {
    for (int i = 0; i < 100; ++i) x *= factor;
    for (int i = 0; i < 100; ++i) x /= factor;
    return x;
  };
  CHECK(Grad(there_and_back)(0x1p-500, 0x1p10) == 1);
  CHECK(Grad(there_and_back)(0x1p500, 0x1p-10) == 1);
  // The slope of the exponential by x is beyond the largest double.
  ExpectNear({Grad([](Real x) { return log(exp(1000 * x)); })(0.709),
              Grad([](Real x) { return log(exp(1e-30 * x)); })(-7e32)},
             {1000, 1e-30});
}

TEST_CASE("A carried slope survives a product with an extreme value",
          "[scalar][edge]") {
  // Each is log(scale x) plus or minus log(y), whose slope by x is 1 / x.
  for (const double scale : {1e-30, 1e-22, 1e22, 1e30}) {
    for (const double y : {1e-300, 1e300}) {
      CAPTURE(scale, y);
      const double x = 1 / scale;
      const auto product = [&](Real a, Real b) { return log(scale * a * b); };
      const auto quotient = [&](Real a, Real b) {
        return -log(b / (scale * a));
      };
      ExpectNear(
          {x * Grad(product)(x, y), x * std::get<0>(Grad<0, 1>(product)(x, y)),
           x * Grad(quotient)(x, y),
           x * std::get<0>(Grad<0, 1>(quotient)(x, y))},
          {1, 1, 1, 1});
    }
  }
}

TEST_CASE("The zero rule holds for carried slopes", "[scalar][edge]") {
  ExpectGradient(F(0 * log(2 * a) + b), {0, 1}, {0, 1});
  ExpectGradient(F(sqrt(0 * (3 * a)) + b), {1, 1}, {0, 1});
  ExpectGradient(F(sqrt(3 * a - 3 * a) + b), {1, 1}, {0, 1});
  ExpectGradient(F(sqrt(1 - a / a) + b), {2, 1}, {0, 1});
  ExpectGradient(F(-2 * sqrt(3 * a) + b), {0, 1}, {-kInf, 1});
  ExpectGradient(F(cosh(2 * sqrt(a)) + b), {0, 1}, {kNan, 1});
  ExpectGradient(F((1 + sqrt(a)) * (1 - sqrt(a))), {0}, {kNan});
  CHECK(isnan(Grad([](Real x) {
    const Real root = sqrt(x);
    return (1 + root) * (1 - root);
  })(0.0)));
}

TEST_CASE("A function of a source is not that source", "[scalar][edge]") {
  ScalarTape tape;
  Real x = 2;
  tape.Watch(x);
  // Each has the value and the slope of x.
  for (Real y : {fmax(x, 0), abs(x), x + 0.0, x * Real(1), x * x / x}) {
    CHECK_ERROR("not a watched", tape.Gradient(x, y));
    tape.Watch(y);
    CHECK(tape.Gradient(y * x, {x, y}) == Numbers{4, 2});
  }
  Real scaled = 3 * x;
  tape.Watch(scaled);
  CHECK(tape.Gradient(scaled * x, {x, scaled}) == Numbers{12, 2});
}

TEST_CASE("Values from before any rewind mix with later ones", "[scalar]") {
  ScalarTape tape;
  vector<Real> x = {2, 3};
  tape.Watch(x);
  vector<Real> kept = {x[0] * x[1]};
  vector<Real> dropped;
  for (int i = 0; i < 3; ++i) {
    const ScalarTape::Position position = tape.position();
    dropped.push_back(kept.back() * x[0]);
    tape.Rewind(position);
    kept.push_back(2 * kept.back() + x[1]);
  }
  CHECK(tape.Gradient(kept[0] * kept[1] + kept[3], x) == Numbers{105, 83});
  for (const Real& stale : dropped) {
    CHECK_ERROR("was rewound", x[0] * stale);
    CHECK_ERROR("was rewound", (2 * stale) * stale);
    CHECK_ERROR("was rewound", stale - kept[3]);
  }
}

TEST_CASE("Steps take and give carried slopes", "[scalar]") {
  const auto product = CustomGradient([](double a, double b) {
    return pair(a * b, [=](double dy) { return pair(dy * b, dy * a); });
  });
  CHECK(Grad([&](Real x) { return 5 * product(2 * x, -x); })(3.0) == -60);
  const auto both = Checkpoint([](auto x) { return pair(3 * x, -x * x); });
  const auto f = [&](auto x) {
    const auto [a, b] = both(2 * x);
    return a * b;
  };
  CHECK(Grad(f)(1.0) == -72);
  CHECK(Grad(Grad(f))(1.0) == -144);
  CHECK(Vjp([](Real x) { return array{2 * x, -x}; }, 1.0).second({1, 10}) ==
        -8);

  // Only the slope differs between the runs.
  double factor = 1;
  const auto drifts = Checkpoint([&](Real x) { return ++factor * x; });
  CHECK_ERROR("another result or slope", Grad(drifts)(0.0));
}

TEST_CASE("A wide Dual treats special numbers as a narrow one does",
          "[scalar][edge]") {
  const auto program = []<class T>(unsigned seed, const T& x, const T& y) {
    minstd_rand random(seed);
    vector<T> values = {x, y, T(0), T(2), T(kInf), sqrt(x), x - x};
    for (int i = 0; i < 3; ++i) {
      const T a = values[random() % values.size()];
      const T b = values[random() % values.size()];
      const T results[] = {a * b, b * a, a / b, a - b, fmax(a, b), cos(a)};
      values.push_back(results[random() % size(results)]);
    }
    return values.back();
  };
  const auto tangents = [&]<int kCount>(unsigned seed, Dual<double, kCount> x) {
    Dual<double, kCount> y = 3;
    x.set_tangent(0, 1);
    y.set_tangent(kCount - 1, 1);
    const auto z = program(seed, x, y);
    return Numbers{z.tangent(0), z.tangent(kCount - 1)};
  };
  for (unsigned seed = 1; seed <= 500; ++seed) {
    CAPTURE(seed);
    ExpectNear(tangents(seed, Dual<double, 16>(0)),
               tangents(seed, Dual<double, 2>(0)));
  }
}

}  // namespace
}  // namespace scalar_testing::carried_slopes_test

#undef F
