#ifndef TAPEFLOW_SRC_COMPILER_POOLED_GRADIENTS_H_
#define TAPEFLOW_SRC_COMPILER_POOLED_GRADIENTS_H_

#include "src/graph/graph.h"

namespace tapeflow::internal {

// Max pooling's gradient is zero but for one place of each window. So the chain
// rule of the activation before it, and a bias's sum, can be done on the pooled
// values. The backward pass then needs no activation at its full size.
Graph KeepGradientsPooled(const Graph& graph);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_COMPILER_POOLED_GRADIENTS_H_
