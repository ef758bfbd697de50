// Tells a simple root, which has derivatives, from a multiple one.
//
// The search stops short of a multiple root, where the Jacobian J is small but
// not zero. At a simple root there is a distance that is long enough to show in
// f above its rounding, and yet so short that J hardly changes. At a multiple
// root there is none. No unit enters, so the size of the root does not matter.

#ifndef TAPEFLOW_SOLVE_SIMPLE_ROOT_H_
#define TAPEFLOW_SOLVE_SIMPLE_ROOT_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "tapeflow/base/dense_lu.h"
#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/solve/problem.h"
#include "tapeflow/solve/root_search.h"
#include "tapeflow/solve/tolerance.h"

namespace tapeflow::internal {

class SimpleRootCheck {
 public:
  SimpleRootCheck(Equations& equations, const Numbers& root,
                  const flat::DenseLu& jacobian, const Tolerance& tolerance)
      : equations_(equations),
        root_(root),
        jacobian_(jacobian),
        tolerance_(tolerance) {}

  // Throws unless the root is simple.
  void Run() const {
    if (!jacobian_.is_singular() && IsSimple()) return;
    ThrowError(ErrorCode::kFailedPrecondition, RootSearch::kName,
               "the Jacobian is singular at the root, as far as rounding can "
               "tell, so the root has no derivative");
  }

 private:
  // It starts from the shortest move that covers the root's uncertainty, and
  // lengthens each element until it shows.
  bool IsSimple() const {
    constexpr double kLongest = 1e300;
    const size_t n = root_.size();
    Numbers f(n);
    equations_.Evaluate(0, root_.data(), f.data());
    Numbers move = jacobian_.Solved(f);
    for (size_t i = 0; i < n; ++i) {
      move[i] += std::copysign(8 * tolerance_.epsilon * root_[i], move[i]);
      // The Jacobian alone decides at a root that is exactly zero.
      if (root_[i] == 0) move[i] = 0;
    }
    for (int round = 0;; ++round) {
      if (!flat::AllFinite(move) || flat::MaxNorm(move) > kLongest)
        return false;
      const std::vector<bool> shows =
          FollowsJacobian(equations_, jacobian_, root_, f, move, 0.25);
      bool all_show = true;
      for (size_t i = 0; i < n; ++i) {
        if (shows[i] || move[i] == 0) continue;
        move[i] *= 4;
        all_show = false;
      }
      // Once J has changed, no longer move can help.
      if ((all_show || round % 8 == 7) && !IsSteady(move)) return false;
      if (all_show) return true;
    }
  }

  // Whether the spectral radius of J⁻¹ J(root + move) - I is small, by the
  // power method. Each element is measured in its own move, so that no unit
  // enters.
  bool IsSteady(const Numbers& move) const {
    const size_t n = root_.size();
    Numbers nearby = root_;
    flat::AddMultiple(1, move, nearby);
    Numbers v(n);
    for (size_t i = 0; i < n; ++i) v[i] = std::cos(static_cast<double>(i));
    const double longest = flat::MaxNorm(move);
    if (longest == 0) return true;
    Numbers units(n);
    for (size_t i = 0; i < n; ++i) units[i] = std::fabs(move[i]) / longest;
    double growth = 0;
    Numbers image(n);
    for (int round = 0; round < 3; ++round) {
      for (size_t i = 0; i < n; ++i) v[i] = units[i] > 0 ? v[i] / units[i] : 0;
      Numbers u = v;
      jacobian_.SolveTransposed(u.data());
      equations_.Pull(0, nearby.data(), u.data(), image.data(), nullptr);
      for (size_t i = 0; i < n; ++i) v[i] = (image[i] - v[i]) * units[i];
      if (!flat::AllFinite(v)) return false;
      growth = flat::MaxNorm(v);
      if (growth == 0) break;
      for (double& element : v) element /= growth;
    }
    return growth < 0.25;
  }

  Equations& equations_;
  const Numbers& root_;
  const flat::DenseLu& jacobian_;
  const Tolerance& tolerance_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_SIMPLE_ROOT_H_
