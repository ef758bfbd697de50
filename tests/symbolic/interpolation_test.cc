// Interp and CubicSpline on scalars, traced and not.

#include <array>
#include <cstddef>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/scalar/every_mode.h"
#include "tests/scipy/splines.h"
#include "tests/support/catch.h"
#include "tests/symbolic/traced_testing.h"

namespace scalar_testing::interpolation_test {
namespace {

using scipy_splines::Case;
using scipy_splines::Kind;
using tapeflow::CubicSpline;
using tapeflow::Interp;

// A case as a function of its knots, its values and then one point.
struct OfAllInputs {
  template <class T>
  T operator()(const std::vector<T>& all) const {
    const std::vector<T> knots(all.begin(), all.begin() + row.count);
    std::vector<T> values(all.begin() + row.count, all.end() - 1);
    if (row.kind == Kind::kPeriodic) values.back() = values.front();
    if (row.is_spline()) return row.Spline<T>(knots, values)(all.back());
    return Interp(all.back(), knots, values, row.OptionsOfInterp());
  }

  Numbers InputsAt(double x) const {
    Numbers all = row.Knots();
    for (const double value : row.Values()) all.push_back(value);
    all.push_back(x);
    return all;
  }

  Case row;
};

// The gradient, and its tangent in one direction, match central differences.
void ExpectDerivatives(const OfAllInputs& f, const Numbers& x) {
  constexpr double kStep = 1e-6;
  for (size_t i = 0; i < x.size(); ++i) {
    const auto moved = [&](double step) {
      Numbers at = x;
      at[i] += step;
      return Flat(tapeflow::ValueAndGrad(f)(at));
    };
    Numbers changes = moved(kStep);
    const Numbers behind = moved(-kStep);
    for (size_t j = 0; j < changes.size(); ++j)
      changes[j] = (changes[j] - behind[j]) / (2 * kStep);
    Numbers axis(x.size());
    axis[i] = 1;
    Numbers slopes = tapeflow::Hvp(f, x, axis);
    slopes.insert(slopes.begin(), moved(0)[i + 1]);
    ExpectNear(slopes, changes, {1e-6, 1e-6});
  }
}

TEST_CASE("Scalars are interpolated as by SciPy", "[interpolation]") {
  for (const Case& row : scipy_splines::Cases()) {
    CAPTURE(row.kind, row.count);
    Numbers results;
    if (row.is_spline()) {
      const auto spline = row.Spline<double>(row.Knots(), row.Values());
      for (int order = 0; order < 4; ++order) {
        for (const double x : row.Points())
          results.push_back(spline.Derivative(x, order));
      }
    } else {
      results = Interp(row.Points(), row.Knots(), row.Values(),
                       row.OptionsOfInterp());
    }
    ExpectNear(results, row.expected, {1e-12, 1e-12});
  }
}

TEST_CASE("Interpolation has derivatives by the knots, values and points",
          "[interpolation]") {
  for (const Case& row : scipy_splines::Cases()) {
    if (row.count < 2 || row.count > 5) continue;
    CAPTURE(row.kind, row.count);
    const OfAllInputs f = {row};
    for (const double x : {-0.6, 0.83}) {
      ExpectDerivatives(f, f.InputsAt(x));
    }
  }
}

TEST_CASE("One compiled path serves all pieces of a short table",
          "[interpolation]") {
  for (const Case& row : scipy_splines::Cases()) {
    if (row.count < 5) continue;
    CAPTURE(row.kind, row.count);
    const OfAllInputs f = {row};
    std::vector<Numbers> points = {f.InputsAt(0.7 * row.count)};
    if (row.count == 5) {
      for (const double x : row.Points()) points.push_back(f.InputsAt(x));
    }
    ExpectCompiled(tapeflow::Grad(f), points);

    const auto traced = tapeflow::Trace(tapeflow::Grad(f));
    Numbers x = f.InputsAt(1);
    traced(points[0]);
    ExpectNear(traced(x), tapeflow::Grad(f)(x), kRounding);
    x[2] = x[1];
    CHECK_ERROR(row.kind == Kind::kWrapped ? "differ modulo the period"
                                           : "knot 2 is not above knot 1",
                traced(x));
    x[2] = kNan;
    CHECK_ERROR("needs finite knots, but knot 2", traced(x));
  }
}

TEST_CASE("Interpolation takes any mix of scalars and lists",
          "[interpolation]") {
  const auto slope = tapeflow::Grad([](const tapeflow::Real& x) {
    return Interp(x, std::array{0, 1, 3}, {0, 2, 1});
  });
  ExpectNear({slope(-1.0), slope(0.0), slope(1.0), slope(3.0), slope(kInf)},
             {0, 2, -0.5, -0.5, 0});
  ExpectNear(Interp(Numbers{kNan, kInf, 0.5, 1, 2}, {0, 1, 3}, {-kInf, 2, 1}),
             {kNan, 1, -kInf, 2, 1.5});

  const CubicSpline cube({0, 1, 3, 4}, {0, 1, 27, 64}, {.extrapolate = false});
  ExpectNear({cube(2), cube(tapeflow::Dual<double>(2, 1)).tangent(), cube(5),
              cube.Derivative(kNan, 3), cube.Derivative(2, 4)},
             {8, 12, kNan, kNan, 0});
  const CubicSpline sloped({0, 1}, {0, 0}, tapeflow::Dual<double>(2, 1), 0);
  ExpectNear({sloped(0.5).tangent()}, {0.125});
}

TEST_CASE("Bad tables of scalars are refused", "[interpolation]") {
  CHECK_ERROR("2 knots and 3 values", Interp(0, {0, 1}, {0, 1, 2}));
  CHECK_ERROR("number of knots is 0", Interp(0, Numbers(), Numbers()));
  CHECK_ERROR("period must be", Interp(0, {0, 1}, {0, 1}, {.period = kNan}));
  CHECK_ERROR("at least 2", CubicSpline(Numbers{1}, Numbers{1}));
  CHECK_ERROR("equal first and last values",
              CubicSpline({0, 1, 2}, {0, 1, 1e-9},
                          {.ends = tapeflow::SplineEnds::kPeriodic}));
}

}  // namespace
}  // namespace scalar_testing::interpolation_test
