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

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/optim/flat/box.h"
#include "tapeflow/optim/flat/run.h"
#include "tapeflow/optim/solver_options.h"

namespace tapeflow::internal::flat {

class AxisCheck {
 public:
  // Evaluates the objective. Where that throws, the Point is not `finite`.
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
    for (size_t i = 0; i < at.x.size(); ++i)
      has_descended_ |= extents_.had_slope(i);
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
      CheckLevel(level);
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

  // What was seen to either side of an unknown whose slope is zero.
  struct Surroundings {
    bool has_slope = false;
    bool has_wall = false;  // Close by, or on a parabola.
    // The last move that met a rising slope further off, and that slope.
    double move = 0;
    double slope = 0;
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

  double Size(size_t i) const {
    const double size = std::abs(report_.best.x[i]);
    return size > 0 ? size : extents_[i];
  }

  double Extent(size_t i) const { return std::max(Size(i), extents_[i]); }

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
      Point probe = f_(std::move(x));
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
      Point probe = f_(std::move(bottom));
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
      if (w.near == 0) close_walls_.push_back({i, w.sign, slope});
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
    if (has_changed && distance > 1e3 * Extent(i)) {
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

  // A wall that begins at once and gets no steeper is a kink. The function may
  // fall along its crease, which no axis follows.
  void CheckForKinks() {
    const std::vector<Wall> walls = std::exchange(close_walls_, {});
    if (walls.empty() || report_.best.x.size() == 1) return;
    Vector x = report_.best.x;
    for (const Wall& wall : walls) {
      const double distance =
          std::pow(precision_.epsilon, 0.3) * Extent(wall.i);
      x[wall.i] = box_.Clamp(wall.i, x[wall.i] + wall.sign * distance);
    }
    const Point probe = f_(std::move(x));
    if (!probe.finite) return;
    for (const auto& [i, sign, slope] : walls) {
      if (probe.x[i] != box_.Ahead(i, sign) &&
          std::abs(sign * probe.gradient[i] - slope) < slope / 20)
        report_.fault = Stop::kNoDescent;
    }
  }

  // Where the slope is exactly zero, the point may be a minimum, a maximum or
  // on a plateau, or the unknown may have no effect. The slopes to each side
  // tell.
  void CheckLevel(const std::vector<size_t>& group) {
    if (group.empty()) return;
    std::vector<Surroundings> seen(group.size());
    if (LookAcross(group, -1, seen) || LookAcross(group, 1, seen)) {
      report_.fault = Stop::kPlateau;
      return;
    }
    // A loss that has come down to zero needs no wall.
    if (report_.best.value == 0 && has_descended_) return;
    FindParabolas(group, seen);
    // A factor that is zero, or is held by a bound, can switch an unknown off.
    bool may_be_off = false;
    for (size_t i = 0; i < report_.best.x.size(); ++i) {
      const double x = report_.best.x[i];
      may_be_off |= x == 0 || x == box_.lower[i] || x == box_.upper[i];
    }
    for (size_t k = 0; k < group.size(); ++k) {
      if (!seen[k].has_wall &&
          (seen[k].has_slope || (extents_.had_slope(group[k]) && !may_be_off)))
        report_.fault = Stop::kPlateau;
    }
  }

  // An unknown that is zero gives no hint of what is close. Its wall shows in
  // that the slope grows in proportion to the distance.
  void FindParabolas(const std::vector<size_t>& group,
                     std::vector<Surroundings>& seen) const {
    Vector x = report_.best.x;
    for (size_t k = 0; k < group.size(); ++k) {
      const size_t i = group[k];
      if (!seen[k].has_wall) x[i] = box_.Clamp(i, x[i] + 1e3 * seen[k].move);
    }
    if (x == report_.best.x) return;
    const Point probe = f_(std::move(x));
    for (size_t k = 0; k < group.size() && probe.finite; ++k) {
      if (seen[k].slope == 0) continue;
      const double growth = probe.gradient[group[k]] / seen[k].slope;
      seen[k].has_wall |= growth > 2e2 && growth < 5e3;
    }
  }

  // Gives whether it found a way down. Its steps toward zero end at several
  // orders of magnitude on the way.
  bool LookAcross(const std::vector<size_t>& group, double sign,
                  std::vector<Surroundings>& seen) {
    constexpr double kClose = 1e-2;
    const Point& at = report_.best;
    std::vector<size_t> open;  // Places in the group.
    for (size_t k = 0; k < group.size(); ++k) {
      if (at.x[group[k]] != box_.Ahead(group[k], sign)) open.push_back(k);
    }
    for (const double part : {std::pow(precision_.epsilon, 0.75), 1e-4, kClose,
                              0.1, 0.5, 0.75, 0.9, 0.99, 0.9999, 0.999999, 1.0,
                              3.0, 10.0, 30.0, 100.0, 1e6, 1e12, 1e18}) {
      // Only an unknown that is known to matter is followed so far.
      std::erase_if(open, [&](size_t k) {
        return part > 100 &&
               (seen[k].has_slope || !extents_.had_slope(group[k]));
      });
      if (open.empty()) break;
      Vector x = at.x;
      for (const size_t k : open) {
        const size_t i = group[k];
        const double size = part > kClose && part <= 1 ? Size(i) : Extent(i);
        x[i] = box_.Clamp(i, x[i] + sign * part * size);
      }
      Point probe = f_(std::move(x));
      if (!probe.finite) break;
      bool is_downhill = false;
      std::erase_if(open, [&](size_t k) {
        const size_t i = group[k];
        const double slope = sign * probe.gradient[i];
        seen[k].has_slope |= slope != 0;
        report_.has_slope |= slope != 0;
        is_downhill |= slope < 0;
        if (slope > 0) {
          seen[k].move = probe.x[i] - at.x[i];
          seen[k].slope = probe.gradient[i];
        }
        if (slope <= 0 || part > kClose)
          return probe.x[i] == box_.Ahead(i, sign);
        const double distance = std::abs(probe.x[i] - at.x[i]);
        report_.scales[i] = std::sqrt(distance) / std::sqrt(slope);
        if (part < 1e-4) close_walls_.push_back({i, sign, slope});
        seen[k].has_wall = true;
        return true;
      });
      // A slope that is close by may be rounding, unless the value bears it
      // out.
      const bool is_level = probe.value <= at.value + Rounding();
      if (probe.value < at.value - Rounding() ||
          (is_downhill && is_level && part >= kClose)) {
        report_.best = std::move(probe);
        return true;
      }
    }
    return false;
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
  bool has_descended_ = false;
  std::vector<Bottom> bottoms_;
  std::vector<Wall> close_walls_;
};

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_OPTIM_FLAT_AXIS_CHECK_H_
