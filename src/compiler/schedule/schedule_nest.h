// Decides how one nest runs: the order of its loops, which arrays to lay out
// anew for them, its tiles, and its division into an interior and edges.

#ifndef TAPEFLOW_SRC_COMPILER_SCHEDULE_SCHEDULE_NEST_H_
#define TAPEFLOW_SRC_COMPILER_SCHEDULE_SCHEDULE_NEST_H_

#include <cstdint>

#include "src/compiler/loops/kernel.h"
#include "src/compiler/target.h"

namespace tapeflow::internal {

// About how many cycles the nest takes in the best order of its loops.
double LeastCost(const loops::Nest& nest, const CompilerTarget& target);

// Whether the nest is plainly as good as it could be: it is one run of
// consecutive elements.
bool FillsVectors(const loops::Nest& nest);

// Appends the stages that run `nest` to `kernel`. If it reads a product, its
// two loops keep their order and a tile is `product_rows` of the first.
void ScheduleNest(loops::Nest nest, const CompilerTarget& target,
                  loops::Kernel& kernel, int64_t product_rows = 0);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_COMPILER_SCHEDULE_SCHEDULE_NEST_H_
