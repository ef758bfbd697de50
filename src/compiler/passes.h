// The passes, each in a file of its name. None reassociates the user's
// arithmetic or changes where ∞ and NaN appear. The order of a sum inside a
// reduction, a product or a gradient's accumulation is free, and so is the sign
// of its zero.

#ifndef TAPEFLOW_SRC_COMPILER_PASSES_H_
#define TAPEFLOW_SRC_COMPILER_PASSES_H_

#include <cstdint>
#include <memory>

#include "src/compiler/target.h"
#include "src/core/backend.h"
#include "src/graph/graph.h"
#include "tapeflow/graph/traced_graph.h"

namespace tapeflow::internal {

class FusedRegion;
struct ScanAttributes;

// Drops the nodes and the captures that no output or write needs.
void RemoveDeadCode(Graph& graph);

// Makes each use of a repeated computation or constant a use of the first.
void MergeCommonSubexpressions(Graph& graph);

// The gradient of a scan runs it again, to find the carry of each step. This
// has the first run keep them. It needs a graph with no common subexpressions.
void MergeScans(Graph& graph);

// Where a scan stacks a table, and another reads only some rows of each entry,
// the first stacks just those rows.
void GatherEarly(Graph& graph);

// Where a scan only adds scatters to a large carry, it stacks their rows
// instead, and one scatter follows it.
Graph SinkScatters(Graph graph);

// Unrolls short scans and takes constant branches. Moves invariant work out of
// the loops that stay, and drops their unused outputs.
Graph SimplifyLoops(const Graph& graph);

// Removes the ops that mean something only to a transform, turns splits into
// slices, and reads each variable once. It takes the graph's variables to be
// distinct.
Graph Lower(const Graph& graph);

// Does maps, slices, joins and reductions of transposed images before the
// transpose, and merges transposes.
Graph SinkTransposes(const Graph& graph);

// Moves casts from float16 and bfloat16 past views and gathers, and into
// products, so that no float32 copy of a weight is made.
Graph WidenLate(Graph graph);

// Writes the chain rule's steps as plain arithmetic. For machine code it does
// the same to the products and softmaxes that loops do better than kernels.
Graph ExpandForLoops(const Graph& graph, const CompilerTarget& target);

// Exact algebra, with broadcasts moved late and transposes folded into
// products.
Graph Simplify(const Graph& graph);

// The gradient of a Gather is zeros but for a few rows. Keeps it so in sums of
// such gradients, and adds or subtracts a multiple of it row by row.
Graph KeepGradientsSparse(Graph graph);

// Merges small products that share an operand or are summed, and transposes a
// weight once for all its products.
Graph MergeProducts(const Graph& graph);

// Max pooling's gradient is zero but for one place of each window. So the chain
// rule of the activation before it, and a bias's sum, can be done on the pooled
// values. Fewer values then pass from a forward block of rows to a backward
// one.
Graph KeepGradientsPooled(const Graph& graph);

// Runs work that is separate for each row a block of rows at a time. `backend`
// loads the graph of a block.
Graph BlockRows(Graph graph, const OptimizeOptions& options, Backend& backend);

// Gathers elementwise ops, views, joins, sums, extrema and a product or a
// convolution that feeds them into fused regions, each with its kernel.
Graph Fuse(const Graph& graph, const OptimizeOptions& options,
           const CompilerTarget& target);

// The body of a scan of `length` steps as one kernel. Null if that is not
// possible, or would take too much memory.
std::shared_ptr<const FusedRegion> FuseScan(const Graph& body,
                                            const ScanAttributes& scan,
                                            int64_t length,
                                            const CompilerTarget& target);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_COMPILER_PASSES_H_
