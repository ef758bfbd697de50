#include "src/backends/cpu/kernels/linalg/secular.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "src/backends/cpu/kernels/linalg/matrix.h"

namespace tapeflow::internal::cpu {
namespace {

// The root of c - a / x + b / (gap - x), for positive a and b: the one between
// the two poles, or else the one on the other side of 0. That is a root of
// c x² - t x + a gap, in whichever form does not cancel.
double RootOfTwoPoles(double c, double a, double b, double gap, bool between) {
  const double t = c * gap + a + b;
  const double size = std::sqrt(std::abs(t * t - 4 * c * a * gap));
  const double radical = between ? size : -size;
  return (t > 0) == between ? 2 * a * gap / (t + radical)
                            : (t - radical) / (2 * c);
}

}  // namespace

// Each step fits the value and the slope with the two nearest poles, and goes
// to the root of that model. At first the nearer keeps its true weight. When
// progress is slow, each pole stands for all on its side instead, or the other
// way round. A step that leaves the bracket gives way to bisection.
SecularRoot SecularEquation::Root(int64_t i) const {
  constexpr int kMaxModelSteps = 30;
  if (n == 1) return {d[0], z[0] * z[0]};
  const auto sums = Kernels().linalg->secular.sums;
  const bool is_last = i == n - 1;
  const int64_t upper = is_last ? i : i + 1;
  const int64_t lower = upper - 1;
  const double width =
      (d[upper] - d[lower]) * (squared ? d[upper] + d[lower] : 1);
  int64_t origin = i;
  double low = 0;
  double high = is_last ? DotProduct(n, z, z) : width / 2;
  double x = high;
  double previous = 0;
  bool keeps_weight = true;
  for (int step = 0;; ++step) {
    const SecularSums below = sums(upper, d, squared, z, {d[origin], x});
    const SecularSums above =
        sums(n - upper, d + upper, squared, z + upper, {d[origin], x});
    const double f = 1 + below.value + above.value;
    const double noise = 2 * kEpsilonOf<double> *
                         (1 + std::abs(below.value) + std::abs(above.value));
    if (!(std::abs(f) > noise)) break;
    if (step == 0 && !is_last && f < 0) {  // The root is nearer the next pole.
      origin = upper;
      x = -x;
      high = 0;
    }
    (f < 0 ? low : high) = x;
    if (f * previous > 0 && std::abs(f) > std::abs(previous) / 10)
      keeps_weight = !keeps_weight;
    previous = f;

    const double gap = origin == lower ? width : -width;
    const double own_slope = keeps_weight      ? z[origin] * z[origin] / (x * x)
                             : origin == lower ? below.slope
                                               : above.slope;
    const double a = own_slope * x * x;
    const double b = std::max(0.0, below.slope + above.slope - own_slope) *
                     (gap - x) * (gap - x);
    double next =
        RootOfTwoPoles(f + a / x - b / (gap - x), a, b, gap, !is_last);
    if (std::abs(next - x) <= 2 * kEpsilonOf<double> * std::abs(x)) break;
    if (!(low < next && next < high) || step > kMaxModelSteps) {
      next = (low + high) / 2;
      if (!(low < next && next < high)) break;
    }
    x = next;
  }
  return {d[origin], x};
}

}  // namespace tapeflow::internal::cpu
