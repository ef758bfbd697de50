// A stiff solution may burst from its slow course, as van der Pol's does. A
// derivative that moves the time of the burst swells with the speed, to the
// power of its order, and then cancels back to its old size. What it errs by in
// between stays. ErrorScale tightens the tolerance to match, as far as rounding
// lets it. Where that may not be enough, the derivative is found again with a
// looser tolerance, and the two must agree.

#ifndef TAPEFLOW_SOLVE_BURST_CHECK_H_
#define TAPEFLOW_SOLVE_BURST_CHECK_H_

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/solve/error_scale.h"
#include "tapeflow/solve/problem.h"
#include "tapeflow/solve/tolerance.h"

namespace tapeflow::internal {

struct BurstCheck {
  // That of the second run. Its rounding counts for more too, so that it stays
  // the looser one within a burst.
  static Tolerance Looser(Tolerance tolerance) {
    tolerance.relative *= 3;
    tolerance.absolute *= 3;
    tolerance.epsilon *= 3;
    return tolerance;
  }

  // The speed is only a rough measure of the swelling, and its error grows with
  // each power.
  bool IsNeeded(const Tolerance& tolerance) const {
    const double covered =
        order == 1 ? 1 / ErrorScale::LeastTightening(tolerance) : 1;
    return order > 0 && swell > ScaleHistory::kBurst * covered;
  }

  // Throws unless two runs agree to half the digits of the tolerance, in the
  // derivatives from `first` to `end`, which are of one block. `peak_of` gives
  // the largest that each has been.
  template <class PeakOf>
  void Compare(const Tolerance& tolerance, const Numbers& found,
               const Numbers& looser, size_t first, size_t end,
               PeakOf peak_of) const {
    if (found.size() != looser.size()) Fail(tolerance);
    const double relative = std::max(tolerance.relative, tolerance.usual);
    const double limit = std::sqrt(relative);
    // A derivative that is truly zero is left with only its error. So each is
    // also measured against the others, and against its size before it swelled.
    const double least =
        100 * tolerance.absolute +
        relative * flat::MaxNorm(found.data() + first, end - first);
    const double of_peak =
        limit * std::pow(0.03 / swell, order) + 4 * tolerance.epsilon;
    for (size_t i = first; i < end; ++i) {
      if (std::fabs(found[i] - looser[i]) >
          limit * std::fabs(found[i]) + least + of_peak * peak_of(i))
        Fail(tolerance);
    }
  }

  // The same for the solution `y` of lifted equations. `element_at` takes a
  // place in one of its blocks to the element of the state that is there, or to
  // the state's size if none is.
  template <class ElementAt>
  void CompareTangents(const Tolerance& tolerance, const Problem& problem,
                       const Numbers& y, const Numbers& looser,
                       ElementAt element_at) const {
    const size_t n = problem.block_size;
    const size_t stride = y.size() / problem.num_blocks();
    for (size_t b = 1; b < problem.num_blocks(); ++b) {
      Compare(tolerance, y, looser, b * stride, (b + 1) * stride,
              [&](size_t place) {
                const size_t i = element_at(place - b * stride);
                return i < n ? peaks[b * n + i] : 0;
              });
    }
  }

  // The same for the cotangents of the start and the parameters, end to end.
  void CompareCotangents(const Tolerance& tolerance, const Problem& problem,
                         const Numbers& adjoint, const Numbers& looser) const {
    const size_t n = problem.block_size;
    for (size_t b = 0; b <= problem.num_blocks(); ++b) {
      Compare(tolerance, adjoint, looser, b * n,
              b < problem.num_blocks() ? (b + 1) * n : adjoint.size(),
              [&](size_t i) { return peaks[i]; });
    }
  }

  [[noreturn]] void Fail(const Tolerance& tolerance) const {
    ThrowError(ErrorCode::kFailedPrecondition, "Integrate",
               "a derivative of order ", order,
               " loses its digits where the solution bursts from its slow "
               "course. ",
               tolerance.is_float()
                   ? "Use float64"
                   : "Lower the tolerances, or take differences of a "
                     "derivative of lower order");
  }

  // What the first run has shown.
  int order = 0;       // Of the highest derivative.
  double swell = 0;    // The largest.
  Numbers peaks = {};  // Of the lifted state, or of the cotangents.
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_BURST_CHECK_H_
