// Finds where the slope of a derivative is infinite within a step.
//
// If f sets in as (t - τ)^a with a < 1, it has a cusp, and its slope by τ goes
// as (t - τ)^(a - 1). That has an integral, but the part (h / interval)^a of it
// lies within a time h of τ, where a step of that length neither adds it up nor
// estimates its error. For a small a, much of it lies within the rounding of t.

#ifndef TAPEFLOW_SOLVE_CUSP_FINDER_H_
#define TAPEFLOW_SOLVE_CUSP_FINDER_H_

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "tapeflow/base/float_class.h"
#include "tapeflow/solve/ode_position.h"
#include "tapeflow/solve/ode_step.h"
#include "tapeflow/solve/problem.h"
#include "tapeflow/solve/tolerance.h"

namespace tapeflow::internal {

// The parts of a derivative that a step misses at a cusp.
struct CuspLoss {
  double now = 0;    // It is 0 if a shorter step would not help.
  double least = 0;  // However short the step is.
};

// Here a *place* is a time since the start of the step, along its chord.
class CuspFinder {
 public:
  // `step` is explicit and began at `from`. It calls f only from the first time
  // to the last.
  CuspFinder(const OdeStep& step, const OdePosition& from,
             const Tolerance& tolerance, double first_time, double last_time)
      : step_(step),
        from_(from),
        tolerance_(tolerance),
        direction_(step.t1() > step.t0() ? 1 : -1),
        behind_(std::fabs(from.origin + step.t0() - first_time)),
        ahead_(std::fabs(last_time - from.origin - step.t0())),
        rounding_(tolerance.epsilon *
                  std::max(std::fabs(from.origin + step.t0()),
                           std::min(behind_, ahead_))),
        grain_(std::max(rounding_, 1e-9 * step.length())) {}

  CuspLoss Find() const { return Search(/*margin=*/0); }

  // The same around a step that has failed, perhaps just short of a cusp.
  CuspLoss FindBeside() const { return Search(1024 * step_.length()); }

 private:
  CuspLoss Search(double margin) const {
    std::vector<std::pair<double, size_t>> suspects;
    for (size_t i = 0; i < step_.size(); ++i) {
      if (step_.IsDerivative(i) && (margin > 0 || IsSuspect(i)))
        suspects.emplace_back(step_.SlopeRange(i), i);
    }
    // In so short a step an infinite slope dwarfs the others.
    std::ranges::sort(suspects, std::greater<>());
    suspects.resize(std::min<size_t>(suspects.size(), 4));
    CuspLoss loss;
    for (const auto& [range, i] : suspects) {
      const std::optional<double> place =
          Locate(i, -std::min(margin, behind_ / 2),
                 step_.length() +
                     std::clamp((ahead_ - step_.length()) / 2, 0.0, margin));
      if (!place) continue;
      for (const double side : {-1.0, 1.0}) {
        const CuspLoss found = Measure(i, *place, side);
        loss = {std::max(loss.now, found.now),
                std::max(loss.least, found.least)};
      }
    }
    return loss;
  }

  bool IsSuspect(size_t i) const {
    const double range = step_.SlopeRange(i);
    const double ends =
        std::max(std::fabs(step_.slope0()[i]), std::fabs(step_.slope1()[i]));
    return !step_.IsSingular(i) && (step_.IsRough(i) || range > 0.3 * ends) &&
           step_.length() * range >
               0.01 * tolerance_.usual * from_.history.peaks[i];
  }

  // The slope of element i, with that element multiplied by `factor`.
  double Slope(size_t i, double place, double factor = 1) const {
    Numbers y = step_.y0();
    const double fraction = place / step_.length();
    for (size_t j = 0; j < y.size(); ++j) {
      if (!step_.IsDerivative(j)) y[j] += fraction * (step_.y1()[j] - y[j]);
    }
    y[i] *= factor;
    Numbers slope(y.size());
    step_.slope()(
        place == step_.length() ? step_.t1() : step_.t0() + direction_ * place,
        y.data(), slope.data());
    return slope[i];
  }

  // Closes in on the largest second difference. That of a smooth slope fades.
  std::optional<double> Locate(size_t i, double start, double end) const {
    double spacing = (end - start) / 4;
    std::array<double, 5> slopes = {
        Slope(i, start), 0, Slope(i, start + 2 * spacing), 0, Slope(i, end)};
    for (double first = 0;; spacing /= 2) {
      slopes[1] = Slope(i, start + spacing);
      slopes[3] = Slope(i, start + 3 * spacing);
      size_t best = 0;
      double largest = 0;
      for (size_t k = 0; k < slopes.size(); ++k) {
        if (!ieee::IsFinite(slopes[k]))
          return start + static_cast<double>(k) * spacing;
        if (k < 2) continue;
        const double bend =
            std::fabs(slopes[k - 2] - 2 * slopes[k - 1] + slopes[k]);
        if (bend > largest) best = k - 2;
        largest = std::max(largest, bend);
      }
      if (largest <= first / 8) return std::nullopt;
      if (first == 0) first = largest;
      // Slopes that only rise, or only fall, have their peak at the steep end.
      if (best == 1 && (std::ranges::is_sorted(slopes) ||
                        std::ranges::is_sorted(slopes, std::greater<>())))
        best =
            std::fabs(slopes[1] - slopes[2]) > std::fabs(slopes[2] - slopes[3])
                ? 0
                : 2;
      start += static_cast<double>(best) * spacing;
      if (spacing <= grain_) return start + spacing;
      slopes = {slopes[best], 0, slopes[best + 1], 0, slopes[best + 2]};
    }
  }

  // Fits a constant plus a power of the distance to one side of the place. If f
  // adds the time to something larger, the power shows only from farther off.
  CuspLoss Measure(size_t i, double place, double side) const {
    for (int level = 0; level < 6; ++level) {
      const double near = std::ldexp(64 * grain_, 4 * level);
      const double farthest = place + side * 65 * near;
      if (farthest < -behind_ || farthest > ahead_ ||
          (level > 0 && near > 1e-7 * from_.interval))
        break;
      const auto slope = [&](double times, double factor = 1) {
        return Slope(i, place + side * times * near, factor);
      };
      const std::array slopes = {slope(1), slope(4), slope(16), slope(64)};
      const double fall = slopes[0] - slopes[1];
      const double inner = fall / (slopes[1] - slopes[2]);
      const double outer = (slopes[1] - slopes[2]) / (slopes[2] - slopes[3]);
      if (!ieee::IsFinite(inner) || !ieee::IsFinite(outer) ||
          std::fabs(inner - outer) > 0.2 * outer ||
          std::fabs(fall) <= 1e-6 * std::fabs(slopes[0]))
        continue;
      if (outer < 1.2) break;
      // At such a rate an element just dies, as when a tank runs dry.
      const double y = step_.y0()[i];
      if (y != 0 && direction_ * slopes[0] / y * near < -0.05 &&
          std::fabs(slope(1, 0)) < 1e-3 * std::fabs(fall))
        break;
      const double power = std::max(1 - std::log2(outer) / 2, 1e-3);
      return Loss(i, power, near, std::fabs(fall) / (1 - 1 / outer),
                  level == 0 ? rounding_ : near / 256);
    }
    return {};
  }

  // The integral grows as this power, and has this slope at the distance
  // `near`.
  CuspLoss Loss(size_t i, double power, double near, double slope,
                double rounding) const {
    const auto integral = [&](double time) {
      return slope * near / power * std::pow(time / near, power);
    };
    const double whole =
        std::max({integral(from_.interval), from_.history.peaks[i],
                  tolerance_.absolute / tolerance_.usual});
    const bool may_shorten = step_.length() > 64 * rounding;
    return {may_shorten ? integral(step_.length()) / whole : 0,
            integral(rounding) / whole};
  }

  const OdeStep& step_;
  const OdePosition& from_;
  const Tolerance& tolerance_;
  double direction_;
  double behind_;    // The time since the first.
  double ahead_;     // The time to the last.
  double rounding_;  // Of the time.
  double grain_;     // How closely a cusp is located.
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_CUSP_FINDER_H_
