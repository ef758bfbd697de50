// How a learning rate changes as training goes on.

#ifndef TAPEFLOW_OPTIM_SCHEDULE_H_
#define TAPEFLOW_OPTIM_SCHEDULE_H_

#include <cstdint>
#include <functional>

#include "tapeflow/core/tensor.h"

namespace tapeflow::optim {

// Maps the number of steps taken so far, a float64 tensor of rank 0, to the
// factor that multiplies the learning rate, a tensor of rank 0. Write your own
// in ops, so that it traces. An empty schedule is the constant 1.
using Schedule = std::function<Tensor(const Tensor& step)>;

// Multiplies the rate by `factor` after every `period` steps.
Schedule StepDecay(int64_t period, double factor);

// Multiplies the rate by `factor` after every step.
Schedule ExponentialDecay(double factor);

// Falls from 1 to `last` along half a cosine in `steps` steps, and stays there.
Schedule CosineDecay(int64_t steps, double last = 0);

// Gives 1/steps, 2/steps, ..., 1, and then starts `then` from its own step 0.
Schedule LinearWarmup(int64_t steps, Schedule then = nullptr);

}  // namespace tapeflow::optim

#endif  // TAPEFLOW_OPTIM_SCHEDULE_H_
