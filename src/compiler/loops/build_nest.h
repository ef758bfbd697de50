// Turns the ops of a region into one nest.

#ifndef TAPEFLOW_SRC_COMPILER_LOOPS_BUILD_NEST_H_
#define TAPEFLOW_SRC_COMPILER_LOOPS_BUILD_NEST_H_

#include <cstdint>

#include "src/compiler/loops/kernel.h"
#include "src/compiler/loops/unrolling.h"
#include "src/graph/graph.h"

namespace tapeflow::internal::loops {

// The shape whose elements a node visits: that of its input for a reduction.
const Shape& SpaceOf(const Graph& graph, const Graph::Node& node);

// Whether a reshape only adds or drops axes of size 1. Any other reads its
// input from memory.
bool KeepsAxes(const Shape& from, const Shape& to);

// `buffers` has an entry for each value: the buffer of an input, an output or a
// product, and -1 for the rest. The spaces of all the outputs must have the
// same long axes, which become the loops. A reduction along one of those must
// be an output that nothing in the region reads.
Nest BuildNest(const Graph& region, absl::Span<const int32_t> buffers,
               Unrolling unrolling);

}  // namespace tapeflow::internal::loops

#endif  // TAPEFLOW_SRC_COMPILER_LOOPS_BUILD_NEST_H_
