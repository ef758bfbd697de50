// RowBlocks(inputs...) runs a region on one block of rows after another, so
// that the whole of it, forward and backward, works on a block while that is in
// the cache.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_ROW_BLOCKS_OP_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_ROW_BLOCKS_OP_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "src/graph/subgraph.h"

namespace tapeflow::internal {

// The region at its full size, and how to cut it.
struct RowRegion final : Subgraph {
  using Subgraph::Subgraph;

  int64_t rows = 0;
  int64_t block_rows = 0;
  std::vector<bool> input_is_cut;
  // An output is the sum of the blocks' results, or else their rows.
  std::vector<bool> output_is_summed;
};

// Its attributes are the RowRegion, and a CompiledBody for a whole block and
// for the last block.
extern const OpDef kRowBlocks;

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_ROW_BLOCKS_OP_H_
