// What every transform checks as tensors enter and leave it.

#ifndef TAPEFLOW_SRC_CORE_BOUNDARY_H_
#define TAPEFLOW_SRC_CORE_BOUNDARY_H_

#include <string>

#include "src/core/fail.h"
#include "src/core/level.h"
#include "src/core/variable_handle.h"
#include "tapeflow/base/tree.h"

namespace tapeflow::internal {

// "the argument", or "the argument's 'layers.0.weight'".
inline std::string NameInArgument(const TreePath* path) {
  return path == nullptr ? "the argument"
                         : "the argument's '" + ToString(path) + "'";
}

inline void CheckDifferentiable(const char* who, const TreePath* path,
                                const Tensor& leaf) {
  if (IsDifferentiable(leaf.dtype())) return;
  Fail(who, NameInArgument(path), " is ", leaf.type(),
       ", but only floating and complex tensors have derivatives; pass it as "
       "another argument, or capture it");
}

// A function's result as a value of `level` or an older one.
inline Tensor ResultWithin(const Level& level, const Tensor& result,
                           const char* who) {
  const Tensor value = Snapshot(result);
  const Tensor& live = StripClosed(value, who);
  if (live.handle().level() > level.serial()) {
    FailWith(ErrorCode::kFailedPrecondition, who,
             "the function returned a tensor of a tape that it made and that "
             "is still open");
  }
  return live;
}

// For a user's function that was run again for its derivative, and disagreed
// with its first run.
[[noreturn]] inline void FailChangedCapture(
    const char* who,
    const char* advice = "Capture it by value, or pass it as an argument") {
  FailWith(ErrorCode::kFailedPrecondition, who,
           "called again for its derivative, the function computed something "
           "else: a value that it captures has changed. ",
           advice);
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_BOUNDARY_H_
