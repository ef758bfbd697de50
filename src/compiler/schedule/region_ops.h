// The ops in which the scheduler wraps regions of a graph. Each means what its
// region means, so a back end with no code of its own for one may replay that.

#ifndef TAPEFLOW_SRC_COMPILER_SCHEDULE_REGION_OPS_H_
#define TAPEFLOW_SRC_COMPILER_SCHEDULE_REGION_OPS_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "src/compiler/compiled_body.h"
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

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_COMPILER_SCHEDULE_REGION_OPS_H_
