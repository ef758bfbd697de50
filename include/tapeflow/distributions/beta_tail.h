// Either tail of the beta distribution, on which those of Student's t and of
// two counts are built.

#ifndef TAPEFLOW_DISTRIBUTIONS_BETA_TAIL_H_
#define TAPEFLOW_DISTRIBUTIONS_BETA_TAIL_H_

#include <numbers>

#include "tapeflow/distributions/operands.h"
#include "tapeflow/distributions/support.h"
#include "tapeflow/special.h"

namespace tapeflow::internal::distribution {

// log(1 - p) from log p, accurate for every p.
template <class T>
T LogComplement(const T& log_p) {
  const auto is_likely = log_p > -std::numbers::ln2;
  return Where(is_likely, Log(-Expm1(log_p)),
               Log1p(-Exp(Where(is_likely, -1, log_p))));
}

// The log of a tail of the beta distribution at x, where y is 1 - x. The
// smaller of those two has all its digits, and the larger may have been
// rounded.
//
// LogBetaInc takes x alone, and so cannot see a tiny y. Near the mean the tail
// is then the complement of the other, which is a function of y. Further out
// that would underflow. But there x acts through (a + (b - 1) / 2) log x, to
// within y² of it, so a change in `a` makes up for the rounding of x.
template <class T>
T LogBetaTail(const T& a, const T& b, const T& x, const T& y, Tail tail) {
  if (tail == Tail::kUpper) return LogBetaTail(b, a, y, x, Tail::kLower);
  const auto is_rounded = AllOf(x > 0.5, 1 - x != y);
  const auto is_far = AllOf(is_rounded, (a + b) * y > b + 1);
  const auto is_mirrored = AllOf(is_rounded, !is_far);

  const T gap = Where(is_far, y, 0.25);
  const T stand_in = Where(1 - gap < 1, 1 - gap, 1 - 0x1p-23);
  const T shift = 0.5 * (b - 1);
  const T adjusted = (a + shift) * (Log1p(-gap) / Log(stand_in)) - shift;

  const T log_tail =
      LogBetaInc(Where(is_far, adjusted, Where(is_mirrored, b, a)),
                 Where(is_mirrored, a, b),
                 Where(is_far, stand_in, Where(is_mirrored, y, x)));
  return Where(is_mirrored, LogComplement<T>(Where(is_mirrored, log_tail, -1)),
               log_tail);
}

}  // namespace tapeflow::internal::distribution

#endif  // TAPEFLOW_DISTRIBUTIONS_BETA_TAIL_H_
