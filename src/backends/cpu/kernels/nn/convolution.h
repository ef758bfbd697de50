// What the files of convolution's kernels share.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_NN_CONVOLUTION_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_NN_CONVOLUTION_H_

#include <array>
#include <cstdint>

#include "src/backends/cpu/kernels/nn/convolution_bands.h"
#include "src/ops/nn/convolution.h"

namespace tapeflow::internal::cpu {

// A call of one of the three ops, none of whose parts is empty.
struct ConvProblem {
  std::array<Tensor, 3> parts;  // Dense, by ConvPart.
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
// can only have left a NaN, so this works out those elements again.
void RecomputeNans(const ConvProblem& problem);

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_NN_CONVOLUTION_H_
