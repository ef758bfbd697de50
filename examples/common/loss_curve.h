#ifndef TAPEFLOW_EXAMPLES_COMMON_LOSS_CURVE_H_
#define TAPEFLOW_EXAMPLES_COMMON_LOSS_CURVE_H_

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <span>

#include "examples/common/plot.h"

namespace examples {

// The loss of each step, as the means of at most 200 runs of steps.
inline Series LossCurve(std::span<const double> losses) {
  const size_t run = losses.size() / 200 + 1;
  Series curve = {.label = "training", .x = {}, .y = {}};
  for (size_t first = 0; first < losses.size(); first += run) {
    const auto part =
        losses.subspan(first, std::min(run, losses.size() - first));
    curve.x.push_back(static_cast<double>(first + part.size()));
    curve.y.push_back(std::accumulate(part.begin(), part.end(), 0.0) /
                      static_cast<double>(part.size()));
  }
  return curve;
}

}  // namespace examples

#endif  // TAPEFLOW_EXAMPLES_COMMON_LOSS_CURVE_H_
