// Random tensors. They depend only on the seed and on how many draws came
// before, and not on the thread count or on tracing. Under Vmap each example
// gets its own draw.

#ifndef TAPEFLOW_OPS_RANDOM_H_
#define TAPEFLOW_OPS_RANDOM_H_

#include <cstdint>

#include "absl/types/span.h"
#include "tapeflow/base/tree.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow {

// A counter-based generator (Philox). Its state is a variable, so a traced
// function draws afresh at each call, and copies share the stream.
struct Generator {
  explicit Generator(uint64_t seed);

  Tensor state;  // int64: the seed, and the number of draws so far.
  TAPEFLOW_FIELDS(state);
};

// Restarts the default generator, whose seed is 0 at first.
void SetSeed(uint64_t seed);

struct RandomOptions {
  DType dtype = DType::kFloat32;
  const Generator* generator = nullptr;  // Null for the default one.
};

// Uniform on [0, 1).
Tensor RandomUniform(absl::Span<const int64_t> shape,
                     RandomOptions options = {});
// Normal with mean 0 and variance 1.
Tensor RandomNormal(absl::Span<const int64_t> shape,
                    RandomOptions options = {});

}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_RANDOM_H_
