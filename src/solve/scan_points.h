#ifndef TAPEFLOW_SRC_SOLVE_SCAN_POINTS_H_
#define TAPEFLOW_SRC_SOLVE_SCAN_POINTS_H_

#include <cstdint>

#include "src/graph/graph.h"

namespace tapeflow::internal {

// How finely to look for pulses in equations whose last inputs are the time and
// the state. A call on tensors is dear, and their ops often rule pulses out.
int64_t ScanPointsFor(const Graph& equations);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_SOLVE_SCAN_POINTS_H_
