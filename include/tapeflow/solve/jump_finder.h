// Finds where the slope jumps within a step, by bisection along its chord. It
// needs only values of f, so it does not matter how f makes the comparison.

#ifndef TAPEFLOW_SOLVE_JUMP_FINDER_H_
#define TAPEFLOW_SOLVE_JUMP_FINDER_H_

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/solve/error_scale.h"
#include "tapeflow/solve/ode_step.h"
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
  // It looks at the first `num_watched` elements, which `watched_slope` gives
  // without the others. It calls f only from the first time to the last.
  JumpFinder(const OdeStep& step, size_t num_watched,
             const OdeSlope& watched_slope, const Tolerance& tolerance,
             double first_time, double last_time)
      : step_(step),
        num_watched_(num_watched),
        watched_slope_(watched_slope),
        epsilon_(tolerance.epsilon),
        least_(tolerance.least),
        earliest_(std::min(first_time, last_time)),
        latest_(std::max(first_time, last_time)) {}

  // Turns to the step as it now is. `rounding` is that of its slopes, or empty.
  void Begin(const ScaleHistory& history, const Numbers& rounding) {
    history_ = &history;
    rounding_ = &rounding;
    suspects_.clear();
    jumps_.clear();
    forks_.clear();
    zooms_left_ = 128;
  }

  // For an explicit step, in the order of integration. `allowed` is the step's
  // tolerance.
  std::vector<Jump> Find(const Numbers& allowed) {
    for (size_t i = 0; i < num_watched_; ++i) {
      if (step_.IsRough(i) && step_.SlopeRange(i) > Rounding(i))
        suspects_.emplace_back(step_.Error(i) / allowed[i], i);
    }
    if (suspects_.empty() || step_.has_singular()) return {};
    std::ranges::sort(suspects_, std::greater<>());
    Search({step_.t0(), step_.y0(), step_.slope0()},
           {step_.t1(), step_.y1(), step_.slope1()});
    return std::move(jumps_);
  }

  // A jump that is slight beside the smooth change of f leaves the step looking
  // smooth. It still shows in an eighth difference along the chord, which is at
  // least the jump, and for a smooth f falls 256-fold as the chord is halved.
  // This gives the first jump that would add up to more than is `allowed` over
  // the time `interval`.
  std::vector<Jump> FindSlight(const Numbers& allowed, double interval) {
    if (step_.has_singular()) return {};
    negligible_.resize(num_watched_);
    for (size_t i = 0; i < num_watched_; ++i) {
      negligible_[i] = allowed[i] / interval + 8 * Rounding(i) +
                       512 * epsilon_ * step_.SlopeRange(i);
    }
    if (IsSmooth()) return {};
    forks_.resize(num_watched_);
    Window window;
    window.front() = {step_.t0(), step_.y0(), step_.slope0()};
    window.back() = {step_.t1(), step_.y1(), step_.slope1()};
    if (Fill(window, 4)) Zoom(window);
    return std::move(jumps_);
  }

 private:
  // Evenly spaced points on the chord.
  using Window = std::array<OdePoint, 9>;
  static constexpr std::array<double, 9> kDifference = {1,   -8, 28, -56, 70,
                                                        -56, 28, -8, 1};

  // The first test of Zoom, without keeping the points. Most steps pass it.
  bool IsSmooth() {
    const Numbers& y0 = step_.y0();
    const Numbers& slope0 = step_.slope0();
    sample_.y.resize(y0.size());
    sample_.slope.resize(y0.size());
    sums_.resize(num_watched_);
    for (size_t i = 0; i < num_watched_; ++i)
      sums_[i] = step_.slope1()[i] - slope0[i];
    for (size_t k = 1; k < 8; ++k) {
      const double s = static_cast<double>(k) / 8;
      for (size_t i = 0; i < num_watched_; ++i)
        sample_.y[i] = y0[i] + s * (step_.y1()[i] - y0[i]);
      watched_slope_(step_.t0() + s * (step_.t1() - step_.t0()),
                     sample_.y.data(), sample_.slope.data());
      for (size_t i = 0; i < num_watched_; ++i)
        sums_[i] += kDifference[k] * (sample_.slope[i] - slope0[i]);
    }
    for (size_t i = 0; i < num_watched_; ++i) {
      if (std::fabs(sums_[i]) > negligible_[i]) return false;
    }
    return true;
  }

  // Adds the points at the odd multiples of `stride`, and all between those.
  bool Fill(Window& window, size_t stride) const {
    for (; stride > 0; stride /= 2) {
      for (size_t k = stride; k < window.size(); k += 2 * stride) {
        window[k] = window[k - stride];
        if (!Halve(window[k - stride], window[k + stride], window[k]))
          return false;
      }
    }
    return true;
  }

  // Sets `middle`, and gives whether its slope is finite.
  bool Halve(const OdePoint& a, const OdePoint& b, OdePoint& middle) const {
    middle.t = a.t + (b.t - a.t) / 2;
    for (size_t j = 0; j < a.y.size(); ++j)
      middle.y[j] = a.y[j] + (b.y[j] - a.y[j]) / 2;
    step_.slope()(middle.t, middle.y.data(), middle.slope.data());
    return flat::AllFinite(middle.slope.data(), num_watched_);
  }

  // Noise shows in both halves of every window, so an element that has done so
  // several times is left alone.
  bool MayJump(const Window& window, size_t i) const {
    double sum = 0;
    for (size_t k = 0; k < window.size(); ++k)
      sum += kDifference[k] * (window[k].slope[i] - window[0].slope[i]);
    return forks_[i] < 4 && std::fabs(sum) > negligible_[i];
  }

  // Halves the window until a jump is most of the change in it.
  void Zoom(const Window& window) {
    bool may_jump = false;
    for (size_t i = 0; i < num_watched_ && jumps_.empty(); ++i) {
      if (!MayJump(window, i)) continue;
      may_jump = true;
      std::array<double, 8> changes = {};
      double total = 0;
      for (size_t k = 0; k < changes.size(); ++k) {
        changes[k] = std::fabs(window[k + 1].slope[i] - window[k].slope[i]);
        total += changes[k];
      }
      const auto k = static_cast<size_t>(std::ranges::max_element(changes) -
                                         changes.begin());
      if (changes[k] < 0.8 * total) continue;
      if (zooms_left_ <= 0) return;
      zooms_left_ -= 8;
      if (std::optional<Jump> jump =
              Bisect(window[k], window[k + 1], i, changes[k] / 4)) {
        jumps_.push_back(std::move(*jump));
      } else {
        ++forks_[i];
      }
    }
    if (!may_jump || !jumps_.empty() || --zooms_left_ < 0) return;
    std::array<Window, 2> halves;
    for (size_t half = 0; half < 2; ++half) {
      for (size_t k = 0; k <= 4; ++k)
        halves[half][2 * k] = window[4 * half + k];
      if (!Fill(halves[half], 1)) return;
    }
    for (size_t i = 0; i < num_watched_; ++i) {
      if (MayJump(halves[0], i) && MayJump(halves[1], i)) ++forks_[i];
    }
    for (const Window& half : halves) Zoom(half);
  }

  double Rounding(size_t i) const {
    return least_ / epsilon_ + 64 * epsilon_ * std::fabs(step_.slope0()[i]) +
           (history_->noise.empty() ? 0 : 100 * history_->noise[i]) +
           (rounding_->empty() ? 0 : 8 * (*rounding_)[i]);
  }

  static bool Differ(const OdePoint& a, const OdePoint& b, size_t i,
                     double by) {
    return std::fabs(b.slope[i] - a.slope[i]) > by;
  }

  // Stiffness and noise also make a step rough, in any number of elements, so
  // this gives up after a few that do not jump.
  void Search(const OdePoint& a, const OdePoint& b) {
    int misses = 0;
    for (const auto& [error, i] : suspects_) {
      const double smallest = step_.SlopeRange(i) / 100;
      if (!Differ(a, b, i, smallest)) continue;
      if (const std::optional<Jump> jump = Bisect(a, b, i, smallest)) {
        Search(a, jump->before);
        jumps_.push_back(*jump);
        Search(jump->after, b);
        return;
      }
      if (++misses == 2) return;
    }
  }

  std::optional<Jump> Bisect(const OdePoint& first, const OdePoint& last,
                             size_t i, double smallest) const {
    OdePoint a = first;
    OdePoint b = last;
    OdePoint middle = a;
    for (int round = 0; round < 64; ++round) {
      if (!Halve(a, b, middle)) return std::nullopt;
      if ((middle.t == a.t && middle.y == a.y) ||
          (middle.t == b.t && middle.y == b.y))
        break;
      const bool is_past = std::fabs(middle.slope[i] - a.slope[i]) >
                           std::fabs(middle.slope[i] - b.slope[i]);
      std::swap(middle, is_past ? b : a);
      if (!Differ(a, b, i, smallest)) return std::nullopt;
    }
    // A window may end right on the jump, so its points go toward the step's.
    const bool is_window = !forks_.empty();
    Nudge(a, is_window ? OdePoint{step_.t0(), step_.y0()} : first);
    Nudge(b, is_window ? OdePoint{step_.t1(), step_.y1()} : last);
    const Numbers steps = StairHeights(a);
    const Numbers earlier = SlopeBeyond(a, -1);
    const Numbers later = SlopeBeyond(b, 1);
    Jump jump = {std::move(a), std::move(b), {}};
    for (size_t j = 0; j < num_watched_; ++j) {
      // The rise of a cusp, such as a square root's, goes on beyond the points.
      const double growth = (later[j] - earlier[j]) / jump.Size(j);
      if (ieee::IsFinite(growth) && growth > 1.5) continue;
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

  // The slope a few last digits of the time along the chord, on or back.
  Numbers SlopeBeyond(const OdePoint& point, double sign) const {
    const double fraction =
        sign * 16 * epsilon_ * std::fabs(point.t) / step_.length();
    Numbers y = point.y;
    for (size_t i = 0; i < y.size(); ++i)
      y[i] += fraction * (step_.y1()[i] - step_.y0()[i]);
    const double t = point.t + fraction * (step_.t1() - step_.t0());
    if (t < earliest_ || t > latest_) return point.slope;
    Numbers slope(y.size());
    step_.slope()(t, y.data(), slope.data());
    return slope;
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

  const OdeStep& step_;
  size_t num_watched_;
  const OdeSlope& watched_slope_;
  double epsilon_;
  double least_;
  double earliest_;
  double latest_;
  const ScaleHistory* history_ = nullptr;
  const Numbers* rounding_ = nullptr;
  // Rough elements after their errors, the largest first.
  std::vector<std::pair<double, size_t>> suspects_;
  std::vector<Jump> jumps_;
  Numbers negligible_;  // For each element, the largest jump that is ignored.
  std::vector<int> forks_;  // For each, how often it has looked like noise.
  int zooms_left_ = 0;
  OdePoint sample_;
  Numbers sums_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_JUMP_FINDER_H_
