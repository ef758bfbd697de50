// What the files of convolution's kernels share.

#ifndef TAPEFLOW_SRC_CPU_CONVOLUTION_H_
#define TAPEFLOW_SRC_CPU_CONVOLUTION_H_

#include <array>
#include <cstdint>

#include "src/cpu/convolution_bands.h"
#include "src/ops/convolution.h"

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

// The fast loops multiply by the padding's zeros and know no zero rule. Either
// can only have left a NaN, so this works out those elements again.
void RecomputeNans(const ConvProblem& problem);

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_CPU_CONVOLUTION_H_
