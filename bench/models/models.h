// Small models from many fields, each written the plain way and not tuned. A
// step is the gradient of a loss by all of its parameters. They come in two
// sets with the same mix of shapes and ops, so that a change that was made with
// one set in view can be judged on the other.

#ifndef TAPEFLOW_BENCH_MODELS_MODELS_H_
#define TAPEFLOW_BENCH_MODELS_MODELS_H_

#include <vector>

#include "bench/task.h"

namespace tapeflow::bench {

// All models have this one type, so that Grad and Trace are compiled once.
using ModelLoss = Tensor (*)(const Tensors& parameters, const Tensors& data);

// The JAX twin takes the parameters and then the data, as its arguments.
Task MakeModel(Mode mode, ModelLoss loss, const Tensors& parameters,
               const Tensors& data);

std::vector<Workload> ModelsOfSetA();
std::vector<Workload> ModelsOfSetB();
// Both sets.
std::vector<Workload> Models();

}  // namespace tapeflow::bench

#endif  // TAPEFLOW_BENCH_MODELS_MODELS_H_
