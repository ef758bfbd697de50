// Tells whether a point where a minimiser has stalled is a minimum.
//
// A minimiser stalls when its stiffest unknowns have settled, however far the
// others have to go, and it stalls on a plateau. So this walks downhill along
// each axis by growing distances until it meets a *wall*, where the slope has
// turned and is far steeper than it was. The wall gives that unknown's
// curvature and its distance from the lowest point. Only slopes are compared,
// and only those of one unknown, so no unit and no offset matters.

#ifndef TAPEFLOW_OPTIM_FLAT_AXIS_CHECK_H_
#define TAPEFLOW_OPTIM_FLAT_AXIS_CHECK_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "tapeflow/base/error.h"
#include "tapeflow/base/flat_vector.h"
#include "tapeflow/optim/flat/box.h"
#include "tapeflow/optim/flat/run.h"
#include "tapeflow/optim/solver_options.h"

namespace tapeflow::internal::flat {

class AxisCheck {
 public:
  using Function = std::function<Point(Vector x)>;

  struct Report {
    // The point that was checked, or a better one that was met.
    Point best;
    // For each unknown 1 / √curvature, or 0 if that was not found.
    Vector scales;
    // Why the point that was checked is no minimum.
    std::optional<optim::Stop> fault = {};
    // Whether any unknown was seen to affect the function.
    bool has_slope = false;
  };

  AxisCheck(Function f, const Precision& precision, const Box& box,
            const Extents& extents)
      : f_(std::move(f)), precision_(precision), box_(box), extents_(extents) {}

  Report Run(Point at, const std::vector<size_t>& unknowns) && {
    report_.scales.resize(at.x.size());
    report_.best = std::move(at);
    // Many unknowns walk in a few groups. Each leaves its group at its wall, so
    // the stiff ones do not hide the rest.
    const size_t num_groups = unknowns.size() <= 32 ? unknowns.size() : 7;
    for (size_t group = 0; group < num_groups; ++group) {
      std::vector<size_t> sloping;
      std::vector<size_t> level;
      for (size_t k = group; k < unknowns.size(); k += num_groups) {
        const size_t i = unknowns[k];
        (report_.best.gradient[i] == 0 ? level : sloping).push_back(i);
      }
      report_.has_slope |= !sloping.empty();
      WalkDownhill(sloping);
      LookAcross(level, -1);
      LookAcross(level, 1);
      CheckForKinks();
    }
    if (!report_.fault && !std::ranges::all_of(bottoms_, [&](const Bottom& b) {
          return IsHidden(b);
        })) {
      report_.fault = Stop::kNoDescent;
    }
    return std::move(report_);
  }

 private:
  using Stop = optim::Stop;

  // An unknown that is on its way to a wall.
  struct Walker {
    size_t i;
    double sign;
    double fall;  // The magnitude of its slope at the start.
    double distance;
    // The furthest distance at which it still fell, and the nearest, if any, at
    // which it met a wall or a NaN.
    double near = 0;
    double far = 0;
    bool has_wall = false;
  };

  struct Wall {
    size_t i;
    double sign;
    double slope;
  };

  // The lowest point along one axis.
  struct Bottom {
    size_t i;
    double distance;
    double gain;
  };

  // A function may refuse a point that the minimiser itself would never have
  // tried, which must not cost the user the result.
  Point Probe(Vector x) const {
    try {
      return f_(std::move(x));
    } catch (const Error&) {
      return {};
    }
  }

  double Size(size_t i) const {
    const double size = std::abs(report_.best.x[i]);
    return size > 0 ? size : extents_[i];
  }

  // The most that rounding alone can change the value.
  double Rounding() const {
    return precision_.rounding() * std::abs(report_.best.value);
  }

  void WalkDownhill(const std::vector<size_t>& group) {
    constexpr int kMaxProbes = 40;
    const Point& at = report_.best;
    std::vector<Walker> walkers;
    for (const size_t i : group) {
      const double sign = at.gradient[i] < 0 ? 1 : -1;
      if (at.x[i] == box_.Ahead(i, sign)) continue;
      walkers.push_back({i, sign, std::abs(at.gradient[i]),
                         std::pow(precision_.epsilon, 0.75) * Size(i)});
    }
    if (walkers.empty()) return;
    Vector bottom = at.x;
    Point lowest = at;
    for (int probes = 0; !walkers.empty(); ++probes) {
      Vector x = at.x;
      for (const Walker& w : walkers)
        x[w.i] = box_.Clamp(w.i, x[w.i] + w.sign * w.distance);
      Point probe = Probe(std::move(x));
      if (probes == kMaxProbes) {
        report_.fault = Stop::kNoDescent;
        break;
      }
      size_t left = 0;
      for (Walker& w : walkers) {
        if (!Arrives(w, probe, bottom[w.i])) walkers[left++] = w;
      }
      walkers.resize(left);
      if (probe.finite && probe.value < lowest.value - Rounding())
        lowest = std::move(probe);
    }
    if (Differ(bottom, at.x, precision_.noise())) {
      Point probe = Probe(std::move(bottom));
      if (probe.finite && probe.value <= lowest.value + Rounding())
        lowest = std::move(probe);
    }
    report_.best = std::move(lowest);
  }

  // Whether the walk ends at `probe`. If not, this sets its next distance.
  bool Arrives(Walker& w, const Point& probe, double& bottom) {
    constexpr double kWall = 100;
    const size_t i = w.i;
    if (!probe.finite) {
      w.far = w.distance;
      return Narrow(w, bottom);
    }
    const double distance = std::abs(probe.x[i] - report_.best.x[i]);
    const double slope = w.sign * probe.gradient[i];
    const double rise = slope + w.fall;
    const bool at_bound = probe.x[i] == box_.Ahead(i, w.sign);
    if (slope >= kWall * w.fall || (slope > 0 && (at_bound || w.far > 0))) {
      const double way = distance * (w.fall / rise);
      if (way < w.near / 2) {
        // It is far from a parabola.
        w.far = distance;
        w.has_wall = true;
        return Narrow(w, bottom);
      }
      bottoms_.push_back({i, way, way * w.fall / 2});
      NoteWall(i, w.sign, distance, slope);
      report_.scales[i] = std::sqrt(distance) / std::sqrt(rise);
      bottom += w.sign * way;
      return true;
    }
    // The slope may end at a bound, or at the edge of a flat bottom.
    if (at_bound || (slope == 0 && distance <= precision_.noise() * Size(i))) {
      if (at_bound) bottoms_.push_back({i, distance, distance * w.fall});
      bottom = probe.x[i];
      return true;
    }
    if (slope <= 0) w.near = distance;
    const bool has_changed = std::abs(rise) > w.fall / 2;
    if (has_changed && report_.scales[i] == 0)
      report_.scales[i] = std::sqrt(distance) / std::sqrt(w.fall);
    if (w.far > 0) return Narrow(w, bottom);
    if (has_changed && distance > 1e3 * std::max(Size(i), extents_[i])) {
      report_.fault =
          std::abs(slope) < w.fall / kWall ? Stop::kPlateau : Stop::kNoDescent;
      return true;
    }
    // A parabola has its wall at half of this.
    w.distance *=
        rise > w.fall / 5 ? std::max(2 * kWall * (w.fall / rise), 4.0) : 1e3;
    return false;
  }

  // Bisects between where a walker fell and where it was stopped, and gives
  // whether those have met.
  bool Narrow(Walker& w, double& bottom) {
    if (w.near > 0 && w.far > 1.2 * w.near) {
      w.distance = std::sqrt(w.near) * std::sqrt(w.far);
      return false;
    }
    bottom += w.sign * w.near;
    bottoms_.push_back({w.i, w.near, w.near * w.fall});
    if (report_.scales[w.i] == 0)
      report_.scales[w.i] = std::sqrt(w.near) / std::sqrt(w.fall);
    if (!w.has_wall) report_.fault = Stop::kNotFinite;
    return true;
  }

  void NoteWall(size_t i, double sign, double distance, double slope) {
    if (distance <= 2 * std::pow(precision_.epsilon, 0.75) * Size(i))
      close_walls_.push_back({i, sign, slope});
  }

  // A wall that begins at once and gets no steeper is a kink. The function may
  // fall along its crease, which no axis follows.
  void CheckForKinks() {
    const std::vector<Wall> walls = std::exchange(close_walls_, {});
    if (walls.empty() || report_.best.x.size() == 1) return;
    Vector x = report_.best.x;
    for (const Wall& wall : walls) {
      const double distance = std::pow(precision_.epsilon, 0.3) *
                              std::max(Size(wall.i), extents_[wall.i]);
      x[wall.i] = box_.Clamp(wall.i, x[wall.i] + wall.sign * distance);
    }
    const Point probe = Probe(std::move(x));
    if (!probe.finite) return;
    for (const auto& [i, sign, slope] : walls) {
      if (probe.x[i] != box_.Ahead(i, sign) &&
          std::abs(sign * probe.gradient[i] - slope) < slope / 20)
        report_.fault = Stop::kNoDescent;
    }
  }

  // Where the slope is exactly zero, the point may be a minimum, a maximum or
  // on a plateau, or the unknown may be unused. The nearest slope on each side
  // tells. Steps toward zero end at each order of magnitude on the way.
  void LookAcross(std::vector<size_t> group, double sign) {
    for (const double part :
         {std::pow(precision_.epsilon, 0.75), 1e-4, 1e-2, 0.1, 0.5, 0.9, 0.99,
          0.9999, 0.999999, 1.0, 3.0, 10.0, 30.0, 100.0}) {
      const Point& at = report_.best;
      std::erase_if(group,
                    [&](size_t i) { return at.x[i] == box_.Ahead(i, sign); });
      if (group.empty()) return;
      Vector x = at.x;
      for (const size_t i : group) {
        const double size = part > 1 ? std::max(Size(i), extents_[i]) : Size(i);
        x[i] = box_.Clamp(i, x[i] + sign * part * size);
      }
      Point probe = Probe(std::move(x));
      if (!probe.finite) return;
      bool is_downhill = false;
      std::erase_if(group, [&](size_t i) {
        const double slope = sign * probe.gradient[i];
        report_.has_slope |= slope != 0;
        is_downhill |= slope < 0;
        if (slope > 0) {
          const double distance = std::abs(probe.x[i] - at.x[i]);
          report_.scales[i] = std::sqrt(distance) / std::sqrt(slope);
          NoteWall(i, sign, distance, slope);
        }
        return slope > 0 || probe.x[i] == box_.Ahead(i, sign);
      });
      // A slope that is close by may be rounding, unless the value bears it
      // out.
      const bool is_level = probe.value <= at.value + Rounding();
      if (probe.value < at.value - Rounding() ||
          (is_downhill && is_level && part >= 1e-2)) {
        report_.best = std::move(probe);
        report_.fault = Stop::kPlateau;
        return;
      }
    }
  }

  // Whether rounding explains why the minimiser did not get there.
  bool IsHidden(const Bottom& bottom) const {
    const Point& at = report_.best;
    const double epsilon = precision_.epsilon;
    if (bottom.distance <= std::pow(epsilon, 0.4) * std::abs(at.x[bottom.i]) ||
        bottom.gain <= precision_.noise() * std::abs(at.value) ||
        bottom.distance <= 1e3 * epsilon * extents_[bottom.i])
      return true;
    // An unknown near zero inherits the rounding of the others.
    for (size_t j = 0; j < at.x.size(); ++j) {
      if (report_.scales[j] > 0 && std::sqrt(bottom.gain) * report_.scales[j] <=
                                       1e3 * epsilon * std::abs(at.x[j]))
        return true;
    }
    return false;
  }

  Function f_;
  const Precision& precision_;
  const Box& box_;
  const Extents& extents_;
  Report report_;
  std::vector<Bottom> bottoms_;
  std::vector<Wall> close_walls_;
};

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_OPTIM_FLAT_AXIS_CHECK_H_
