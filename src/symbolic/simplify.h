// Makes a recorded path ready to run, once nothing more is differentiated.

#ifndef TAPEFLOW_SRC_SYMBOLIC_SIMPLIFY_H_
#define TAPEFLOW_SRC_SYMBOLIC_SIMPLIFY_H_

#include <cstdint>
#include <vector>

#include "src/symbolic/recorder.h"
#include "src/symbolic/scalar_graph.h"

namespace tapeflow::internal::symbolic {

struct SimplifyOptions {
  // Folds x × 0 and x + 0, and leaves the zero rule out. The results are then
  // right, up to the sign of a zero, if every output is finite.
  bool speculates = false;
  // The inputs from this one on have so many lanes, each with an example.
  int32_t num_shared = 0;
  int32_t lanes = 1;
  // For a result that becomes a graph of tensors, which has derivatives.
  bool keeps_stop_gradients = false;
};

struct SimplifiedPath {
  ScalarGraph graph;
  // The path's own; how many of its first guards hold; and last, if the code
  // speculates, any other values that must be finite.
  std::vector<Id> outputs;
  int32_t lanes = 1;  // Each output is to be stored with so many.
};

// Drops what no output needs, and the nodes that only tell derivatives apart.
// What those kept from being shared or folded then is.
SimplifiedPath Simplify(const RecordedPath& path,
                        const SimplifyOptions& options);

}  // namespace tapeflow::internal::symbolic

#endif  // TAPEFLOW_SRC_SYMBOLIC_SIMPLIFY_H_
