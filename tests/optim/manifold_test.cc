#include <tapeflow/optim/solvers.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <limits>
#include <span>
#include <vector>

#include "tests/support/callable.h"
#include "tests/support/catch.h"

namespace tapeflow::manifold_test {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;
using Rotation = optim::UnitQuaternion<double>;

// A user's manifold: the circle, with an angle for its step.
template <class T>
struct Heading {
  T x, y;
  TAPEFLOW_FIELDS(x, y);

  int tangent_size() const { return 1; }
  Heading Plus(std::span<const T> step) const {
    using std::cos, std::sin;
    return {x * cos(step[0]) - y * sin(step[0]),
            x * sin(step[0]) + y * cos(step[0])};
  }
};

template <class T>
struct Body {
  T size;
  optim::UnitQuaternion<T> rotation;
  Heading<T> heading;
  TAPEFLOW_FIELDS(size, rotation, heading);
};

using Bodies = std::vector<Body<double>>;
using Residuals =
    testing::Callable<std::vector<Real>(const std::vector<Body<Real>>&)>;

// Body i is turned by up to π, and its heading starts opposite to the right
// one.
Rotation Truth(size_t i) {
  const double half = 1.5 * std::cos(i);
  return {std::cos(half), 0.6 * std::sin(half), 0, -0.8 * std::sin(half)};
}

std::vector<Real> Misfit(const std::vector<Body<Real>>& bodies) {
  std::vector<Real> r;
  for (size_t i = 0; i < bodies.size(); ++i) {
    const auto& [size, rotation, heading] = bodies[i];
    for (int axis = 0; axis < 3; ++axis) {
      std::array<double, 3> v = {};
      v[axis] = 1;
      for (int k = 0; k < 3; ++k)
        r.push_back(size * rotation.Rotate(v)[k] - 2 * Truth(i).Rotate(v)[k]);
    }
    r.insert(r.end(), {heading.x + 3, heading.y});
  }
  return r;
}

double Dot(const Rotation& a, const Rotation& b) { return (a.Inverse() * b).w; }

Bodies Filled(size_t count, double value) {
  return {count, {value, {value, value, value, value}, {value, value}}};
}

TEST_CASE("Levenberg-Marquardt stays on manifolds, dense or sparse") {
  const size_t count = GENERATE(1, 12);
  constexpr double kInf = std::numeric_limits<double>::infinity();
  optim::Bounds<Bodies, Bodies> bounds = {Filled(count, -kInf),
                                          Filled(count, kInf)};
  for (Body<double>& body : bounds.lower) body.size = 0.5;
  double farthest = 0;
  const Residuals watched = [&](const std::vector<Body<Real>>& bodies) {
    for (const auto& [size, q, heading] : bodies) {
      farthest =
          std::max({farthest, std::abs(ToDouble((q.Inverse() * q).w) - 1),
                    std::abs(ToDouble(hypot(heading.x, heading.y)) - 1)});
    }
    return Misfit(bodies);
  };
  // The start's quaternion is normalised.
  const Bodies start(count, {1, {3, 0, 0, 0}, {1, 0}});
  const auto fit = optim::LevenbergMarquardt(watched, start, bounds);
  CAPTURE(count, fit.stop, fit.evaluations);
  CHECK(fit.converged());
  CHECK(farthest < 1e-13);
  for (size_t i = 0; i < count; ++i) {
    CHECK_THAT(fit.x[i].size, WithinAbs(2, 1e-9));
    CHECK_THAT(std::abs(Dot(fit.x[i].rotation, Truth(i))), WithinAbs(1, 1e-14));
    CHECK_THAT(fit.x[i].heading.x, WithinAbs(-1, 1e-10));
  }

  // A turn by δ moves two of three axes by 2 δ, so its variance is 1 / 8.
  const auto covariance = optim::Covariance(watched, fit.x, bounds);
  CHECK(covariance.size() == 5 * std::ssize(start));
  const std::array<double, 5> variances = {1.0 / 3, 0.125, 0.125, 0.125, 1};
  const auto block = covariance.Block(covariance.size() - 5, 5);
  for (size_t i = 0; i < 5; ++i) {
    for (size_t j = 0; j < 5; ++j)
      CHECK_THAT(block[i][j], WithinAbs(i == j ? variances[i] : 0, 1e-9));
  }

  bounds.lower[0].rotation = bounds.upper[0].rotation = {0, 0, 1, 0};
  const auto held = optim::LevenbergMarquardt(watched, start, bounds);
  CHECK(held.converged());
  CHECK(held.x[0].rotation.y == 1);
  bounds.upper[0].rotation.x = 1;
  CHECK_THROWS_WITH(optim::LevenbergMarquardt(watched, start, bounds),
                    ContainsSubstring("unknown 2 is on a manifold"));
}

}  // namespace
}  // namespace tapeflow::manifold_test
