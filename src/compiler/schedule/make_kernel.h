// The kernels of fused regions and of whole scans.

#ifndef TAPEFLOW_SRC_COMPILER_SCHEDULE_MAKE_KERNEL_H_
#define TAPEFLOW_SRC_COMPILER_SCHEDULE_MAKE_KERNEL_H_

#include <cstdint>

#include "src/compiler/loops/kernel.h"
#include "src/compiler/loops/unrolling.h"
#include "src/compiler/target.h"
#include "src/graph/graph.h"

namespace tapeflow::internal {

struct ScanAttributes;

// The first buffers are the region's inputs, and the next its outputs.
// `unrolling` is the one by which it was fused.
loops::Kernel MakeKernel(const Graph& region, loops::Unrolling unrolling,
                         const CompilerTarget& target);

// Each node of `body` is a fused region with no product, or a reshape, and each
// of its captures has one element. The kernel's inputs and outputs are those of
// the Scan.
loops::Kernel MakeScanKernel(const Graph& body, const ScanAttributes& scan,
                             int64_t length, const CompilerTarget& target);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_COMPILER_SCHEDULE_MAKE_KERNEL_H_
