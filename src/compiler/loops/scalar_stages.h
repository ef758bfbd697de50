// Traced scalar code in the loop language. What has one lane is a nest of one
// point, and the body of a Vmap is a nest along its examples.

#ifndef TAPEFLOW_SRC_COMPILER_LOOPS_SCALAR_STAGES_H_
#define TAPEFLOW_SRC_COMPILER_LOOPS_SCALAR_STAGES_H_

#include <cstdint>
#include <memory>
#include <variant>
#include <vector>

#include "src/compiler/loops/kernel.h"
#include "src/symbolic/simplify.h"

namespace tapeflow::internal::loops {

// The stages run in order. All their buffers hold doubles.
struct ScalarStages {
  enum Buffer : uint8_t { kInputs, kScratch, kTable, kTotals, kNumBuffers };

  // The nest adds to the first `num_sums` elements of kTotals, and those then
  // belong in the scratch from `sums` on.
  struct Loop {
    std::unique_ptr<const Nest> nest;
    int64_t sums = 0;
    int64_t num_sums = 0;
  };
  // One formula on `count` scalars that do not depend on each other, such as
  // the sines of a robot's joints. Each operand is a run in the scratch, and
  // the results follow them.
  struct Call {
    int op;
    int arity;
    int64_t count;
    int64_t operands;
  };

  std::vector<std::variant<Loop, Call>> stages;
  std::vector<double> table;
  int64_t scratch_size = 0;  // The outputs come first.
};

// If the path has lanes, the last stage is the only one that reads them.
ScalarStages MakeScalarStages(const symbolic::SimplifiedPath& path);

}  // namespace tapeflow::internal::loops

#endif  // TAPEFLOW_SRC_COMPILER_LOOPS_SCALAR_STAGES_H_
