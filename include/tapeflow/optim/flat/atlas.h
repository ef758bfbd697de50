// Coordinates for unknowns of which some are on manifolds.
//
// A *point* has all the numbers of the user's tree. The solver sees
// *coordinates*, where the numbers of each manifold give way to a vector of its
// tangent space at the current point.

#ifndef TAPEFLOW_OPTIM_FLAT_ATLAS_H_
#define TAPEFLOW_OPTIM_FLAT_ATLAS_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/optim/flat/box.h"
#include "tapeflow/optim/flat/run.h"
#include "tapeflow/optim/manifold.h"

namespace tapeflow::internal::flat {

struct Place {
  Vector x;  // The coordinates.
  Vector point;
};

class Atlas {
 public:
  // Moves each manifold of `point` by its part of `step`, which has a number
  // for each coordinate. The other numbers of the result do not matter.
  using Retraction =
      std::function<Vector(const Vector& point, const Vector& step)>;

  Atlas(const char* who, std::vector<Chart> charts, Retraction retract)
      : who_(who), charts_(std::move(charts)), retract_(std::move(retract)) {}

  bool has_manifolds() const { return !charts_.empty(); }

  // The place nearest to `point` on the manifolds and within `box`. The box has
  // the bounds of a point, and is left complete, with those of the coordinates.
  Place Start(const Vector& point, Box& box, const Precision& precision) const {
    const bool is_bounded = !box.lower.empty() || !box.upper.empty();
    Place place = {Coordinates(point, 0), point};
    if (has_manifolds()) {
      place.point = Retract(point, Vector(place.x.size()));
      box.lower.resize(point.size(), -kHuge);
      box.upper.resize(point.size(), kHuge);
      Box outer = std::exchange(
          box, {Coordinates(box.lower, -kHuge), Coordinates(box.upper, kHuge)});
      for (const Chart& chart : charts_) {
        const bool is_fixed = IsFixed(chart, outer);
        for (size_t i = chart.first; is_fixed && i < chart.last; ++i)
          place.point[i] = outer.lower[i];
        // The solver takes the size of a coordinate for the measure of its
        // rounding, so the origin of a tangent space is not at zero.
        const double size =
            MaxNorm(place.point.data() + chart.first, chart.last - chart.first);
        for (size_t j = chart.first_tangent; j < chart.last_tangent; ++j) {
          place.x[j] = size > 0 && size < 1 ? std::exp2(std::ilogb(size)) : 1;
          if (is_fixed) box.lower[j] = box.upper[j] = place.x[j];
        }
      }
    }
    box.Complete(who_, place.x.size(), precision);
    for (size_t j = 0; is_bounded && j < place.x.size(); ++j)
      place.x[j] = box.Clamp(j, place.x[j]);
    CopyPlain(place);
    return place;
  }

  // The place that has the coordinates `x` in the charts around `from`.
  Place Move(const Place& from, const Vector& x) const {
    if (!has_manifolds()) return {x, x};
    Vector step = x;
    AddMultiple(-1, from.x, step);
    Place place = {x, Retract(from.point, step)};
    CopyPlain(place);
    for (const Chart& chart : charts_) {
      const bool stays = MaxNorm(step.data() + chart.first_tangent,
                                 chart.last_tangent - chart.first_tangent) == 0;
      for (size_t i = chart.first; stays && i < chart.last; ++i)
        place.point[i] = from.point[i];
    }
    return place;
  }

  // Calls `visit(j)` for each coordinate of a tangent space.
  template <class Visit>
  void ForEachTangent(Visit visit) const {
    for (const Chart& chart : charts_) {
      for (size_t j = chart.first_tangent; j < chart.last_tangent; ++j)
        visit(j);
    }
  }

 private:
  Vector Retract(const Vector& point, const Vector& step) const {
    Vector moved = retract_(point, step);
    if (moved.size() == point.size()) return moved;
    ThrowError(ErrorCode::kInvalidArgument, who_,
               "the Plus of a manifold changed how many numbers it holds");
  }

  // Calls `visit(i, j)` for each number i of a point that is also coordinate j.
  template <class Visit>
  void ForEachPlain(size_t size, Visit visit) const {
    size_t i = 0;
    size_t j = 0;
    for (const Chart& chart : charts_) {
      while (i < chart.first) visit(i++, j++);
      i = chart.last;
      j = chart.last_tangent;
    }
    while (i < size) visit(i++, j++);
  }

  Vector Coordinates(const Vector& point, double tangent) const {
    Vector x(CountCoordinates(charts_, point.size()), tangent);
    ForEachPlain(point.size(), [&](size_t i, size_t j) { x[j] = point[i]; });
    return x;
  }

  void CopyPlain(Place& place) const {
    ForEachPlain(place.point.size(),
                 [&](size_t i, size_t j) { place.point[i] = place.x[j]; });
  }

  bool IsFixed(const Chart& chart, const Box& box) const {
    bool is_fixed = true;
    bool is_free = true;
    for (size_t i = chart.first; i < chart.last; ++i) {
      is_fixed &= ieee::IsFinite(box.lower[i]) && box.lower[i] == box.upper[i];
      is_free &= !ieee::IsNan(box.lower[i]) && !ieee::IsNan(box.upper[i]) &&
                 Box::Finite(box.lower[i]) == -kHuge &&
                 Box::Finite(box.upper[i]) == kHuge;
      if (is_fixed || is_free) continue;
      ThrowError(ErrorCode::kInvalidArgument, who_, "unknown ", i,
                 " is on a manifold, whose bounds must all be infinite, or all "
                 "be equal to fix it");
    }
    return is_fixed;
  }

  const char* who_;
  std::vector<Chart> charts_;
  Retraction retract_;
};

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_OPTIM_FLAT_ATLAS_H_
