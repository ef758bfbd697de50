// The scalar functions are the reference. Both are compared with SciPy too.

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/ops/op_case.h"
#include "tests/ops/reference.h"
#include "tests/support/callable.h"

namespace tapeflow::testing::interpolation_rows {
namespace {

// The points, the knots and the values. Knot i is near i - 2.
std::vector<Input> Table() {
  const auto spread = [](Array knots) {
    for (size_t i = 0; i < knots.values.size(); ++i)
      knots.values[i] = static_cast<float>(knots.values[i] + i - 2);
    return knots;
  };
  return {{}, {.low = -0.2, .high = 0.2, .prepare = spread}, {}};
}

// Calls `f(point, column)` for each point and each column of the values.
Array AtEachPoint(const Arrays& x,
                  const Callable<double(double, const Numbers&)>& f) {
  const Array& values = x[2];
  Array y = {values.dtype, x[0].shape, {}};
  y.shape.insert(y.shape.end(), values.shape.begin() + 1, values.shape.end());
  const int64_t columns = Count(values.shape) / values.shape[0];
  for (const double point : x[0].values) {
    for (int64_t j = 0; j < columns; ++j)
      y.values.push_back(
          f(point, Strided(values, {values.shape[0]}, {columns}, j).values));
  }
  return y;
}

OpCase InterpRow(const std::string& name, const InterpOptions& options,
                 const std::vector<Shapes>& shapes) {
  return {.name = name,
          .op = [=](Tensors& x) { return Interp(x[0], x[1], x[2], options); },
          .reference =
              [=](const Arrays& x) {
                return AtEachPoint(x, [&](double point, const Numbers& values) {
                  return Interp(point, x[1].values, values, options);
                });
              },
          .shapes = shapes,
          .inputs = Table(),
          .tolerance = 256};
}

OpCase SplineRow(const std::string& name, SplineEnds ends,
                 const std::vector<Shapes>& shapes) {
  const bool is_periodic = ends == SplineEnds::kPeriodic;
  return {.name = name,
          .op =
              [=](Tensors& x) {
                if (is_periodic)
                  x[2] = Concat({Slice(x[2], 0, 0, -1), Slice(x[2], 0, 0, 1)});
                return CubicSpline(x[1], x[2], {.ends = ends})(x[0]);
              },
          .reference =
              [=](const Arrays& x) {
                return AtEachPoint(x, [&](double point, Numbers values) {
                  if (is_periodic) values.back() = values.front();
                  return CubicSpline(x[1].values, values,
                                     {.ends = ends})(point);
                });
              },
          .shapes = shapes,
          .inputs = Table(),
          .tolerance = 256};
}

OpCases Rows() {
  return {
      InterpRow("Interp", {},
                {{{2, 3}, {5}, {5, 2}},
                 {{}, {1}, {1}},
                 {{0}, {2}, {2}},
                 {{5001}, {7}, {7}}}),
      InterpRow("Interp, periodic", {.period = -2.5}, {{{5}, {3}, {3}}}),
      SplineRow("CubicSpline", SplineEnds::kNotAKnot,
                {{{3}, {6}, {6, 2}}, {{5001}, {7}, {7}}}),
      SplineRow("CubicSpline, periodic", SplineEnds::kPeriodic,
                {{{3}, {3}, {3}}}),
  };
}

const OpFamily kFamily(Rows);

}  // namespace
}  // namespace tapeflow::testing::interpolation_rows
