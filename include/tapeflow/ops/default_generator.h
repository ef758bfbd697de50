#ifndef TAPEFLOW_OPS_DEFAULT_GENERATOR_H_
#define TAPEFLOW_OPS_DEFAULT_GENERATOR_H_

#include "tapeflow/ops/random.h"

namespace tapeflow {

// The generator that draws use when they are given none, and that SetSeed
// restarts. The result shares its stream, so a checkpoint can save and restore
// it. Call this outside traced functions.
Generator DefaultGenerator();

}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_DEFAULT_GENERATOR_H_
