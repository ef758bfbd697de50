// The exception to the zero rule: only a mask absorbs the slope of a singular
// point from behind.

#include <cmath>
#include <cstddef>
#include <random>
#include <utility>
#include <vector>

#include "tapeflow/scalar.h"
#include "tests/scalar/every_mode.h"
#include "tests/support/catch.h"

#define F SCALAR_FUNCTION

namespace scalar_testing::singular_points_test {
namespace {

using namespace std;  // NOLINT(google-build-using-namespace)
using tapeflow::Real;

template <class T>
T Square(const T& x) {
  return x * x;
}

template <class T>
T Cancelled(const T& root) {
  return exp(root) - root;
}

// The quotient has slope 1 at 0, and so shares its operand's slot on a tape.
template <class T>
T LessItsTangent(const T& root) {
  return T(-1) / (1 + root) - root;
}

TEST_CASE("A slope that happens to be zero hides no singular point",
          "[scalar][edge]") {
  for (const Function& f : {
           F(sqrt(a) * sqrt(a)),
           F(cos(sqrt(a))),
           F(cos(2 * sqrt(a) + b)),
           F(pow(cbrt(a), 3)),
           F(cbrt(a * a) * cbrt(a)),
           F(pow(a, 0.25) * pow(a, T(0.75))),
           F(Square(acos(1 - a))),
           F(hypot(sqrt(a), T(1))),
           F(Cancelled(sqrt(a))),
           F(LessItsTangent(sqrt(a))),
           F(exp(2 * log(sqrt(a)) + 1) + cosh(sqrt(a))),
       }) {
    ExpectGradient(f, {0}, {kNan});
  }
  ExpectGradient(F(cos(sqrt(a)) + 3 * b), {0, 1}, {kNan, 3});
}

TEST_CASE("A mask hides a singular point", "[scalar][edge]") {
  for (const Function& f : {
           F(((void)cos(sqrt(a)), b)),
           F(0 * sqrt(a) + b),
           F(T(0) * sqrt(a) * sqrt(a) + b),
           F(0.0 / (1 + sqrt(a)) + b),
           F(fmax(sqrt(a), b)),
           F(fmin(sqrt(a) + 5, 2) * b / 2),
           F(fdim(sqrt(a), b) + copysign(b, sqrt(a))),
           F(pow(sqrt(a), 0) * b),
           F(floor(sqrt(a) + 1.5) * b),
           F(fmax(-b, 0) * sqrt(a) + b),
       }) {
    ExpectGradient(f, {0, 1}, {0, 1});
    ExpectHessian(f, {0, 1}, {0, 0, 0, 0});
  }
  // A factor that is zero, and smooth, bounds the product.
  ExpectGradient(F(a * sqrt(a) + sqrt(b) * sin(b)), {0, 0}, {0, 0});
  ExpectGradient(F(cos(sqrt(a * a + b * b))), {0, 0}, {0, 0});
  ExpectGradient(F(sqrt(b * b) + 1 / (1 + exp(-a))), {-800, 0}, {0, 0});
  ExpectHessian(F(exp(-sqrt(Square(a - a))) * a * a), {3}, {2});
}

TEST_CASE("A length has no second derivative at the origin", "[scalar][edge]") {
  for (const Function& f : {
           F(Square(sqrt(a * a))),
           F(Square(hypot(a, b))),
           F(Square(hypot(a, b, c))),
           F(cos(hypot(a, b) + hypot(a, c))),
           F(pow(sqrt(a * a + b * b), 2)),
       }) {
    ExpectGradient(f, {0}, {0});
    ExpectHessian(f, {0}, {kNan});
  }
}

TEST_CASE("Masks and singular points pass through steps", "[scalar][edge]") {
  const auto slopes = [](const auto& f) {
    return Numbers{tapeflow::Grad(f)(0.0), tapeflow::Jvp(f, 0.0, 1.0).second};
  };
  const auto root = tapeflow::CustomGradient([](double x) {
    return pair(sqrt(x),
                [x](double dy) { return dy == 0 ? 0 : dy / (2 * sqrt(x)); });
  });
  const auto squares = tapeflow::CustomGradient([](double x, double y) {
    return pair(Numbers{x * x, y * y}, [=](const Numbers& dy) {
      return pair(2 * x * dy[0], 2 * y * dy[1]);
    });
  });
  const auto both = tapeflow::Checkpoint(
      [](auto x, auto y) { return pair(cos(x), sqrt(y)); });
  ExpectNear(slopes([&](auto x) { return cos(root(x)); }), {kNan, kNan});
  ExpectNear(slopes([&](auto x) { return 0 * root(x) + x; }), {1, 1});
  ExpectNear(slopes([&](auto x) { return squares(sqrt(x), x)[0]; }),
             {kNan, kNan});
  ExpectNear(slopes([&](auto x) { return squares(sqrt(x), x + 1)[1]; }),
             {2, 2});
  ExpectNear(slopes([&](auto x) { return both(sqrt(x), x).first; }),
             {kNan, kNan});
  ExpectNear(slopes([&](auto x) { return cos(both(x, x).second); }),
             {kNan, kNan});
  ExpectNear(slopes([&](auto x) { return both(sqrt(x), x + 4).second; }),
             {0.25, 0.25});
}

TEST_CASE("A singular point is remembered across rewinds", "[scalar][edge]") {
  tapeflow::ScalarTape tape;
  vector<Real> x = {0, 0};
  tape.Watch(x);
  const Real used = sqrt(x[0]);
  const Real masked = sqrt(x[1]);
  const auto start = tape.position();
  for (const double weight : {1, 2}) {
    tape.Accumulate(cos(used) + x[1], weight);
    tape.Accumulate(cos(masked), 0);
    tape.Rewind(start);
  }
  ExpectNear(tape.AccumulatedGradient(x), {kNan, 3});
  tape.Accumulate(x[0]);
  ExpectNear(tape.AccumulatedGradient(x), {1, 0});
}

// Each program is a smooth function g of r = √x. Its slope at 0 is g″(0) / 2 if
// g′(0) is zero, and else infinite.
TEST_CASE("Random programs at a singular point are right or not finite",
          "[scalar][edge]") {
  int num_finite = 0;
  for (unsigned seed = 1; seed <= 400; ++seed) {
    CAPTURE(seed);
    const auto g = [seed]<class T>(const T& root, const T& x) {
      minstd_rand random(seed);
      vector<T> values = {root, x, T(0), T(1)};
      for (int i = 0; i < 6; ++i) {
        const T a = values[random() % values.size()];
        const T b = values[random() % values.size()];
        const T results[] = {a + b,      a - b,  a * b,
                             cos(a) - 1, sin(a), fmax(a, b + 100) - 100};
        values.push_back(results[random() % size(results)]);
      }
      return values.back();
    };
    const auto by_root = [&](auto r) { return g(r, r * r); };
    const auto by_x = [&](auto x) { return g(sqrt(x), x); };
    for (const double slope :
         {tapeflow::Grad(by_x)(0.0), tapeflow::Jvp(by_x, 0.0, 1.0).second}) {
      if (!isfinite(slope)) continue;
      ++num_finite;
      ExpectNear({tapeflow::Grad(by_root)(0.0),
                  tapeflow::Grad(tapeflow::Grad(by_root))(0.0)},
                 {0, 2 * slope}, {.absolute = 1e-12});
    }
  }
  CHECK(num_finite > 400);
}

}  // namespace
}  // namespace scalar_testing::singular_points_test

#undef F
