// The ops in which the scheduler wraps regions of a graph. Each means what its
// region means, so a back end with no code of its own for one may replay that.

#ifndef TAPEFLOW_SRC_COMPILER_SCHEDULE_REGION_OPS_H_
#define TAPEFLOW_SRC_COMPILER_SCHEDULE_REGION_OPS_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "src/compiler/compiler.h"
#include "src/compiler/loops/kernel.h"
#include "src/core/schema.h"
#include "src/graph/subgraph.h"

namespace tapeflow::internal {

// Ops that run as one kernel, perhaps after a product or a convolution that is
// their first node.
// As the body of a Scan, its kernel runs all the steps. When a back end loads
// the graph, it puts a subclass with its code in its place.
class FusedRegion : public Subgraph {
 public:
  FusedRegion(Graph ops, std::shared_ptr<const loops::Kernel> kernel)
      : Subgraph(std::move(ops)), kernel_(std::move(kernel)) {}

  const loops::Kernel& kernel() const { return *kernel_; }
  const std::shared_ptr<const loops::Kernel>& shared_kernel() const {
    return kernel_;
  }

  // Runs a call of kFused. A planned call may leave outputs undefined.
  virtual void Run(const OpCall& call) const;
  // Whether Run may write an output over an input of the same dtype and size.
  virtual bool MayOverwrite(size_t /*input*/, size_t /*output*/) const {
    return false;
  }

 private:
  std::shared_ptr<const loops::Kernel> kernel_;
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

// How many rows of a product a region computes at a time, or 0 if it should not
// take the product in.
int64_t FusedProductRows(const TensorType& product, const TensorType& b);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_COMPILER_SCHEDULE_REGION_OPS_H_
