// Bounds on what the library recurses over, so that runaway nesting is an Error
// and not a stack overflow. docs/limits.md lists them.

#ifndef TAPEFLOW_SRC_CORE_NESTING_H_
#define TAPEFLOW_SRC_CORE_NESTING_H_

namespace tapeflow::internal {

// The most levels that are open on one thread, and that wrap one tensor.
inline constexpr int kMaxLevels = 128;

// The most bodies of control flow that lie one within another in a graph.
inline constexpr int kMaxBodyDepth = 64;

// The most parallel devices that lie one within another.
inline constexpr int kMaxDeviceDepth = 16;

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_NESTING_H_
