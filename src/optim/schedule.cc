#include "tapeflow/optim/schedule.h"

#include <cmath>
#include <numbers>
#include <utility>

#include "src/core/fail.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/rounding.h"

namespace tapeflow::optim {
namespace {

void CheckSteps(const char* who, int64_t steps, int64_t least) {
  if (steps < least)
    internal::Fail(who, "the number of steps must be at least ", least,
                   ", got ", steps);
}

void CheckFactor(const char* who, double factor) {
  if (!std::isfinite(factor) || factor < 0)
    internal::Fail(who, "the factor must be finite and at least 0, got ",
                   factor);
}

}  // namespace

Schedule StepDecay(int64_t period, double factor) {
  CheckSteps("StepDecay", period, 1);
  CheckFactor("StepDecay", factor);
  // Adding a half keeps the quotient from rounding to just below a whole
  // number.
  return [=](const Tensor& step) {
    return Pow(factor, Floor((step + 0.5) / period));
  };
}

Schedule ExponentialDecay(double factor) {
  CheckFactor("ExponentialDecay", factor);
  return [=](const Tensor& step) { return Pow(factor, step); };
}

Schedule CosineDecay(int64_t steps, double last) {
  CheckSteps("CosineDecay", steps, 1);
  CheckFactor("CosineDecay", last);
  return [=](const Tensor& step) {
    const Tensor angle = std::numbers::pi * Minimum(step / steps, 1);
    return last + (1 - last) / 2 * (1 + Cos(angle));
  };
}

Schedule LinearWarmup(int64_t steps, Schedule then) {
  CheckSteps("LinearWarmup", steps, 0);
  return [steps, then = std::move(then)](const Tensor& step) {
    const Tensor later =
        then ? Cast(then(Maximum(step - steps, 0)), step.dtype())
             : OnesLike(step);
    return steps == 0 ? later : Where(step < steps, (step + 1) / steps, later);
  };
}

}  // namespace tapeflow::optim
