// What the files of convolution's kernels share.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_NN_CONVOLUTION_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_NN_CONVOLUTION_H_

#include <array>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "src/backends/cpu/kernels/nn/convolution_bands.h"
#include "src/ops/nn/convolution.h"

namespace tapeflow::internal::cpu {

// Work on `count` consecutive pixels of an output, from `first` on.
using ConvEpilogue = absl::FunctionRef<void(int64_t first, int64_t count)>;

// Runs a call that makes an output which is not empty, and gives each of its
// pixels to `epilogue` while that is still in the cache. Several threads may
// call that at once.
void ConvolveThen(const OpCall& call, ConvEpilogue epilogue);

// A call of one of the three ops, none of whose parts is empty.
struct ConvProblem {
  // By ConvPart. They are dense, but for a kernel that is kept.
  std::array<Tensor, 3> parts;
  ConvPart made;
  ConvAxis rows;
  ConvAxis columns;
  int64_t groups;
  int64_t group_inputs;  // The channels in one group.
  int64_t group_outputs;
  bool chain;
};

// Makes the kernel from the output's entries that are not zero, if a sample
// shows them to be few enough. Otherwise it does nothing, and returns false.
bool MakeKernelIfSparse(const ConvProblem& problem);

// The fast loops multiply by the padding's zeros and know no zero rule. Either
// can only have left a NaN, so this works out those again among `count`
// elements from `first` on.
void RecomputeNans(const ConvProblem& problem, int64_t first, int64_t count);

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_NN_CONVOLUTION_H_
