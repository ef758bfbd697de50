#ifndef TAPEFLOW_SRC_COMPILER_SCHEDULE_TILE_NEST_H_
#define TAPEFLOW_SRC_COMPILER_SCHEDULE_TILE_NEST_H_

#include <cstdint>

#include "src/compiler/loops/kernel.h"
#include "src/compiler/target.h"

namespace tapeflow::internal {

// The stage that runs `nest`, as yet without its nests. Reductions that need
// rows of partial results are pointed at new buffers of `kernel`. Tiles do not
// depend on the number of threads, and so neither do the results.
loops::Stage TileNest(loops::Nest& nest, const CompilerTarget& target,
                      loops::Kernel& kernel, int64_t product_rows);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_COMPILER_SCHEDULE_TILE_NEST_H_
