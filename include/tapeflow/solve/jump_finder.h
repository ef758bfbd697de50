// Finds where the slope jumps within a step, by bisection along its chord. It
// needs only values of f, so it does not matter how f makes the comparison.

#ifndef TAPEFLOW_SOLVE_JUMP_FINDER_H_
#define TAPEFLOW_SOLVE_JUMP_FINDER_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/solve/dormand_prince.h"
#include "tapeflow/solve/error_scale.h"
#include "tapeflow/solve/problem.h"
#include "tapeflow/solve/tolerance.h"

namespace tapeflow::internal {

struct Jump {
  double Size(size_t i) const { return after.slope[i] - before.slope[i]; }

  // In the order of integration. They differ in their last digits.
  OdePoint before, after;
  std::vector<size_t> elements;  // Those whose slope jumps.
};

class JumpFinder {
 public:
  // It looks at the first `num_watched` elements, and calls f only at times
  // from `earliest` to `latest`.
  JumpFinder(const DormandPrince& step, const ScaleHistory& history,
             size_t num_watched, const Tolerance& tolerance, double earliest,
             double latest)
      : step_(step),
        history_(history),
        num_watched_(num_watched),
        epsilon_(tolerance.epsilon),
        least_(tolerance.least),
        earliest_(earliest),
        latest_(latest) {}

  // In the order of integration. `allowed` is the step's tolerance.
  std::vector<Jump> Find(const Numbers& allowed) && {
    for (size_t i = 0; i < num_watched_; ++i) {
      if (step_.IsRough(i) && step_.Spread(i) > Rounding(i))
        suspects_.emplace_back(step_.Error(i) / allowed[i], i);
    }
    if (suspects_.empty() || step_.has_singular()) return {};
    std::ranges::sort(suspects_, std::greater<>());
    Search({step_.t0(), step_.y0(), step_.slope0()},
           {step_.t1(), step_.y1(), step_.slope1()});
    return std::move(jumps_);
  }

 private:
  double Rounding(size_t i) const {
    return least_ / epsilon_ + 64 * epsilon_ * std::fabs(step_.slope0()[i]) +
           (history_.noise.empty() ? 0 : 100 * history_.noise[i]);
  }

  bool Differ(const OdePoint& a, const OdePoint& b, size_t i) const {
    return std::fabs(b.slope[i] - a.slope[i]) > step_.Spread(i) / 100;
  }

  // Stiffness and noise also make a step rough, in any number of elements, so
  // this gives up after a few that do not jump.
  void Search(const OdePoint& a, const OdePoint& b) {
    int misses = 0;
    for (const auto& [error, i] : suspects_) {
      if (!Differ(a, b, i)) continue;
      if (const std::optional<Jump> jump = Bisect(a, b, i)) {
        Search(a, jump->before);
        jumps_.push_back(*jump);
        Search(jump->after, b);
        return;
      }
      if (++misses == 2) return;
    }
  }

  std::optional<Jump> Bisect(const OdePoint& first, const OdePoint& last,
                             size_t i) const {
    OdePoint a = first;
    OdePoint b = last;
    OdePoint middle = a;
    for (int round = 0; round < 64; ++round) {
      middle.t = a.t + (b.t - a.t) / 2;
      for (size_t j = 0; j < a.y.size(); ++j)
        middle.y[j] = a.y[j] + (b.y[j] - a.y[j]) / 2;
      if ((middle.t == a.t && middle.y == a.y) ||
          (middle.t == b.t && middle.y == b.y))
        break;
      step_.slope()(middle.t, middle.y.data(), middle.slope.data());
      if (!flat::AllFinite(middle.slope.data(), num_watched_))
        return std::nullopt;
      const bool is_past = std::fabs(middle.slope[i] - a.slope[i]) >
                           std::fabs(middle.slope[i] - b.slope[i]);
      std::swap(middle, is_past ? b : a);
      if (!Differ(a, b, i)) return std::nullopt;
    }
    Nudge(a, first);
    Nudge(b, last);
    const Numbers steps = StairHeights(a);
    Jump jump = {std::move(a), std::move(b), {}};
    for (size_t j = 0; j < num_watched_; ++j) {
      if (ieee::IsFinite(jump.Size(j)) &&
          std::fabs(jump.Size(j)) > 4 * steps[j] + Rounding(j))
        jump.elements.push_back(j);
    }
    if (std::ranges::count(jump.elements, i) == 0) return std::nullopt;
    return jump;
  }

  // Moves a point by its last digits. A function such as the sign has a third
  // value right on its jump, which must not make two jumps of it.
  void Nudge(OdePoint& point, const OdePoint& toward) const {
    const auto nudged = [&](double x, double limit) {
      const double most =
          2 * epsilon_ * std::max(std::fabs(x), std::fabs(limit - x));
      return x + std::clamp(limit - x, -most, most);
    };
    point.t = nudged(point.t, toward.t);
    for (size_t i = 0; i < point.y.size(); ++i)
      point.y[i] = nudged(point.y[i], toward.y[i]);
    step_.slope()(point.t, point.y.data(), point.slope.data());
  }

  // Rounding makes any function a staircase. Unlike a jump, it has more stairs
  // close by on both sides, and this gives how much they add up to.
  Numbers StairHeights(const OdePoint& at) const {
    const size_t n = at.y.size();
    Numbers heights(n, flat::kHuge);
    Numbers y(n);
    Numbers slope(n);
    for (const double sign : {-1.0, 1.0}) {
      const double shift = sign * std::pow(epsilon_, 0.6);
      for (size_t i = 0; i < n; ++i)
        y[i] = at.y[i] + shift * flat::Irregular(i) * at.y[i];
      const double t = at.t + sign * 16 * epsilon_ * at.t;
      step_.slope()(std::clamp(t, earliest_, latest_), y.data(), slope.data());
      if (!flat::AllFinite(slope.data(), num_watched_)) continue;
      for (size_t i = 0; i < num_watched_; ++i)
        heights[i] = std::min(heights[i], std::fabs(slope[i] - at.slope[i]));
    }
    for (double& height : heights) height = height < flat::kHuge ? height : 0;
    return heights;
  }

  const DormandPrince& step_;
  const ScaleHistory& history_;
  size_t num_watched_;
  double epsilon_;
  double least_;
  double earliest_;
  double latest_;
  // Rough elements after their errors, the largest first.
  std::vector<std::pair<double, size_t>> suspects_;
  std::vector<Jump> jumps_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_JUMP_FINDER_H_
