// What a jump of f adds to the derivatives of the solution.
//
// If the time τ of the jump moves by dτ, the state spends that much longer on
// the slope before it. So a tangent gains (f⁻ - f⁺) dτ, the saltation term, and
// a cotangent the transpose of that. A comparison has no derivative to read, so
// the gradient of τ comes from central differences: an input is moved, and the
// jump is found again. That gives first derivatives, and higher ones are
// refused.

#ifndef TAPEFLOW_SOLVE_CROSSING_H_
#define TAPEFLOW_SOLVE_CROSSING_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <numbers>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/solve/jump_finder.h"
#include "tapeflow/solve/problem.h"
#include "tapeflow/solve/tolerance.h"

namespace tapeflow::internal {

// Here an *input* is an element of the first block, or then of Problem::moving.
class Crossing {
 public:
  // `interval` is the time between the requested times on either side.
  Crossing(const Problem& problem, const Tolerance& tolerance, const Jump& jump,
           double interval)
      : problem_(problem),
        tolerance_(tolerance),
        jump_(jump),
        interval_(interval),
        n_(problem.block_size),
        direction_(problem.times.back() > problem.times.front() ? 1 : -1),
        part_(tolerance.is_float() ? 1e-2 : 1e-5) {}

  // Updates the tangents in the lifted state `y`, and gives whether it did.
  bool Push(Numbers& y) const {
    const Numbers before = y;
    const auto tangent = [&](size_t block, size_t input) {
      if (input < n_) return before[block * n_ + input];
      return problem_.order == 1 ? problem_.tangents[block - 1][input - n_] : 1;
    };
    const Parts parts = Split([&](size_t input) {
      for (size_t block = 1; block < problem_.num_blocks(); ++block) {
        if (tangent(block, input) != 0) return true;
      }
      return false;
    });
    for (const auto& [movers, elements] : parts) {
      const Numbers gradient = Gradient(elements, movers, problem_.order);
      for (size_t block = 1; block < problem_.num_blocks(); ++block) {
        double delay = 0;
        for (size_t k = 0; k < movers.size(); ++k)
          delay += gradient[k] * tangent(block, movers[k]);
        for (const size_t i : elements)
          y[block * n_ + i] -= jump_.Size(i) * delay;
      }
    }
    return !parts.empty();
  }

  // The transpose of Push. `adjoint` is the cotangent of the state, followed by
  // that of the parameters.
  bool Pull(Numbers& adjoint) const {
    if (std::ranges::all_of(jump_.elements,
                            [&](size_t i) { return adjoint[i] == 0; }))
      return false;
    const Numbers after = adjoint;
    const Parts parts = Split([](size_t) { return true; });
    for (const auto& [movers, elements] : parts) {
      const Numbers gradient = Gradient(elements, movers, problem_.order + 1);
      double weight = 0;
      for (const size_t i : elements) weight -= jump_.Size(i) * after[i];
      for (size_t k = 0; k < movers.size(); ++k)
        adjoint[movers[k]] += weight * gradient[k];
    }
    return !parts.empty();
  }

 private:
  using Indices = std::span<const size_t>;
  // From the inputs that move a jump, to the elements that it is in.
  using Parts = std::map<std::vector<size_t>, std::vector<size_t>>;

  // A move by `part` of an input's scale, or of `least` if that is larger. A
  // tiny input may be in tiny units, or be added to something large, as in t >
  // 1 + p. There rounding swallows any move of its own scale.
  struct Move {
    double part = 0;
    double least = 0;
  };

  [[noreturn]] void Fail(const char* why) const {
    ThrowError(ErrorCode::kFailedPrecondition, "Integrate",
               "the function or its derivative jumps at t = ", jump_.before.t,
               ", and that time depends on what is being differentiated. ", why,
               ". Smooth the jump, or integrate up to it and on from it in two "
               "calls, with its time among the times");
  }

  // A change in an input that is of its own scale. An element of the state may
  // be passing through zero.
  double Scale(size_t input) const {
    const double size =
        input < n_
            ? std::max(std::fabs(jump_.before.y[input]),
                       0.01 * interval_ * std::fabs(jump_.before.slope[input]))
            : std::fabs(problem_.moving[input - n_]);
    return size > 0 ? size : 1;
  }

  bool IsTiny(size_t input, double beside) const {
    return Scale(input) < 0.1 * beside;
  }

  double Length(size_t input, Move move) const {
    return move.part * std::max(Scale(input), move.least) *
           flat::Irregular(input);
  }

  // f at `time` after `from` along its tangent, with each of `inputs` moved. It
  // is empty if not finite, or outside the times.
  Numbers Slope(const OdePoint& from, double time, Indices inputs,
                Move move) const {
    const double t = from.t + direction_ * time;
    if (direction_ * (t - problem_.times.front()) < 0 ||
        direction_ * (t - problem_.times.back()) > 0)
      return {};
    Numbers y = from.y;
    flat::AddMultiple(direction_ * time, from.slope.data(), y.data(), n_);
    Numbers moving = problem_.moving;
    for (const size_t input : inputs)
      (input < n_ ? y[input] : moving[input - n_]) += Length(input, move);
    Numbers slope(y.size());
    problem_.lifted.EvaluateMoved(t, y.data(), moving, slope.data());
    if (!flat::AllFinite(slope.data(), n_)) slope.clear();
    return slope;
  }

  // Whether the jump stays between its two points when all of `inputs` move.
  // Moving one way may leave the domain of f.
  bool Stays(Indices elements, Indices inputs, double least) const {
    for (const double part : {part_, -part_}) {
      const Numbers before = Slope(jump_.before, 0, inputs, {part, least});
      const Numbers after = Slope(jump_.after, 0, inputs, {part, least});
      if (!before.empty() && !after.empty() &&
          std::ranges::all_of(elements, [&](size_t i) {
            return std::fabs(after[i] - before[i]) >=
                   0.9 * std::fabs(jump_.Size(i));
          }))
        return true;
    }
    return false;
  }

  // Equal members of a batch cross their own thresholds at one instant, so the
  // elements are grouped by which of the inputs that `matter` move their jump.
  template <class Matters>
  Parts Split(Matters matters) const {
    std::vector<size_t> inputs;
    for (size_t input = 0; input < n_ + problem_.moving.size(); ++input) {
      if (matters(input)) inputs.push_back(input);
    }
    inputs = Movers(jump_.elements, inputs);
    Parts parts;
    if (inputs.empty()) return parts;
    for (const size_t i : jump_.elements) {
      std::vector<size_t> movers = Movers({&i, 1}, inputs);
      if (!movers.empty()) parts[std::move(movers)].push_back(i);
    }
    return parts;
  }

  // Most inputs do not move the jump, so they are tested by halves.
  std::vector<size_t> Movers(Indices elements, Indices inputs) const {
    std::vector<size_t> movers;
    size_t num_sure = 0;
    std::vector<Indices> pending = {inputs};
    while (!pending.empty()) {
      const Indices some = pending.back();
      pending.pop_back();
      if (some.empty()) continue;
      const bool stays = Stays(elements, some, 0);
      const auto is_tiny = [&](size_t input) { return IsTiny(input, 1); };
      if (stays &&
          (std::ranges::none_of(some, is_tiny) || Stays(elements, some, 1)))
        continue;
      if (some.size() > 1) {
        pending.push_back(some.subspan(some.size() / 2));
        pending.push_back(some.first(some.size() / 2));
        continue;
      }
      // A long move can also hide a jump that it leaves in place. Measuring
      // tells, but only for one element at a time.
      if (stays && elements.size() == 1 && !LongPartial(elements, some[0]))
        continue;
      movers.push_back(some[0]);
      if ((!stays || elements.size() == 1) && ++num_sure > 256)
        Fail("It depends on too many numbers to follow");
    }
    return movers;
  }

  bool IsAfter(Indices elements, const Numbers& slope) const {
    const size_t i = elements[0];
    return std::fabs(slope[i] - jump_.after.slope[i]) <
           std::fabs(slope[i] - jump_.before.slope[i]);
  }

  // The gradient of τ by `movers`. `order` is that of the solution's
  // derivative.
  Numbers Gradient(Indices elements, Indices movers, int order) const {
    if (order > 1) Fail("Only first derivatives can follow it");
    const Numbers onward = Slope(jump_.after, 1e-3 * part_ * interval_, {}, {});
    if (!onward.empty() && !IsAfter(elements, onward))
      Fail("The solution slides along the jump and does not cross it");
    Numbers gradient;
    gradient.reserve(movers.size());
    for (const size_t input : movers)
      gradient.push_back(Partial(elements, input));
    return gradient;
  }

  // Long moves suffer less from rounding, so they are preferred unless the
  // short ones contradict them.
  double Partial(Indices elements, size_t input) const {
    const std::optional<double> near = Measure(elements, input, 0);
    const std::optional<double> far = LongPartial(elements, input);
    if (far && (!near || *near == 0 ||
                std::fabs(*near - *far) < 0.1 * std::fabs(*far)))
      return *far;
    if (near) return *near;
    Fail(
        "The solution grazes the jump, or meets it together with another or at "
        "the first or last time");
  }

  // ∂τ/∂input by moves that are long for a tiny input, if those shift the jump.
  std::optional<double> LongPartial(Indices elements, size_t input) const {
    double least = 1;
    while (IsTiny(input, least) && !Stays(elements, {&input, 1}, least)) {
      const std::optional<double> partial = Measure(elements, input, least);
      if (partial) return *partial != 0 ? partial : std::nullopt;
      least *= 1e-6;
    }
    return std::nullopt;
  }

  // ∂τ/∂input, which is trusted once differences of two lengths agree. Their
  // ratio is irrational, so that rounding cannot make them agree by chance.
  std::optional<double> Measure(Indices elements, size_t input,
                                double least) const {
    for (const double factor : {1.0, 3e-2, 30.0, 1e-3, 1e3}) {
      const double part = factor * part_;
      const std::optional<double> coarse =
          Difference(elements, input, {part, least});
      if (!coarse) continue;
      const std::optional<double> fine =
          Difference(elements, input, {part / std::numbers::e, least});
      if (fine && std::fabs(*coarse - *fine) <=
                      100 * tolerance_.usual * std::fabs(*fine))
        return coarse;
    }
    return std::nullopt;
  }

  std::optional<double> Difference(Indices elements, size_t input,
                                   Move move) const {
    const std::optional<double> up = Delay(elements, input, move);
    if (!up) return std::nullopt;
    const std::optional<double> down =
        Delay(elements, input, {-move.part, move.least});
    if (!down) return std::nullopt;
    return direction_ * (*up - *down) / (2 * Length(input, move));
  }

  // How much later the whole jump comes when `input` moves.
  std::optional<double> Delay(Indices elements, size_t input, Move move) const {
    const auto slope_at = [&](double time) {
      return Slope(jump_.before, time, {&input, 1}, move);
    };
    double near = 0;
    Numbers near_slope = slope_at(near);
    if (near_slope.empty()) return std::nullopt;
    const bool is_early = IsAfter(elements, near_slope);
    double far = (is_early ? -1e-3 : 1e-3) * part_ * part_ * interval_;
    Numbers far_slope;
    for (;; far *= 8) {
      far_slope = slope_at(far);
      if (far_slope.empty() || std::fabs(far) > interval_) return std::nullopt;
      if (IsAfter(elements, far_slope) != is_early) break;
    }
    for (int round = 0; round < (tolerance_.is_float() ? 20 : 36); ++round) {
      const double middle = (near + far) / 2;
      Numbers slope = slope_at(middle);
      if (slope.empty()) return std::nullopt;
      const bool is_near = IsAfter(elements, slope) == is_early;
      (is_near ? near : far) = middle;
      (is_near ? near_slope : far_slope) = std::move(slope);
    }
    for (const size_t i : elements) {
      const double size = (is_early ? -1 : 1) * (far_slope[i] - near_slope[i]);
      if (std::fabs(size - jump_.Size(i)) > 0.05 * std::fabs(jump_.Size(i)))
        return std::nullopt;
    }
    return (near + far) / 2;
  }

  const Problem& problem_;
  const Tolerance& tolerance_;
  const Jump& jump_;
  double interval_;
  size_t n_;
  double direction_;
  double part_;  // Of its scale, by which an input is moved.
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_CROSSING_H_
