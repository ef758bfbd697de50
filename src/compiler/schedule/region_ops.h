// The ops in which the scheduler wraps regions of a graph. Each means what its
// region means, so a back end with no code of its own for one may replay that.
// Then come the limits on the reductions and products in a fused region.

#ifndef TAPEFLOW_SRC_COMPILER_SCHEDULE_REGION_OPS_H_
#define TAPEFLOW_SRC_COMPILER_SCHEDULE_REGION_OPS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "src/compiler/compiler.h"
#include "src/core/schema.h"
#include "src/graph/subgraph.h"

namespace tapeflow::internal {

// Elementwise ops of one shape, reductions of them, and first perhaps a
// product. When a back end loads the graph, it puts a subclass with its code in
// its place.
class FusedRegion : public Subgraph {
 public:
  using Subgraph::Subgraph;

  // Runs a call of kFused. A planned call may leave outputs undefined.
  virtual void Run(const OpCall& call) const;
  // Whether Run may write an output over an input of the same type.
  virtual bool MayOverwrite(size_t /*input*/, size_t /*output*/) const {
    return false;
  }
};

// Fused(inputs...) runs its region.
struct FusedAttributes {
  const FusedRegion* region;
};
extern const Schema<FusedAttributes> kFused;

inline const FusedRegion& FusedRegionOf(Attributes attributes) {
  return *FromList<FusedAttributes>(attributes).region;
}

// A region at its full size, and how to cut it into blocks of rows.
struct RowRegion final : Subgraph {
  using Subgraph::Subgraph;

  int64_t rows = 0;
  int64_t block_rows = 0;
  std::vector<bool> input_is_cut;
  // An output is the sum of the blocks' results, or else their rows.
  std::vector<bool> output_is_summed;
};

// RowBlocks(inputs...) runs a region on one block of rows after another, so
// that the whole of it, forward and backward, works on a block while that is in
// the cache.
struct RowBlocksAttributes {
  const RowRegion* region;
  const CompiledBody* block;
  const CompiledBody* last_block;  // It may have fewer rows.
};
extern const Schema<RowBlocksAttributes> kRowBlocks;

// Elements in a chunk: short enough for float32 to be summed in order.
inline constexpr int64_t kChunk = 4096;

// A reduction of the first or the last axes of a region's shape.
struct FusedAxes {
  bool leading;    // Otherwise trailing.
  int64_t length;  // The product of the trailing axes.
};
// Absent if a region cannot take in the reduction `node` of a tensor of
// `shape`.
std::optional<FusedAxes> FusedAxesOf(const Graph::Node& node,
                                     const Shape& shape);

// How many rows of a product a region computes at a time, or 0 if it should not
// take the product in.
int64_t FusedProductRows(const TensorType& product, const TensorType& b);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_COMPILER_SCHEDULE_REGION_OPS_H_
