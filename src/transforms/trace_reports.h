// What a traced function tells its user, on tensors and on scalars alike.

#ifndef TAPEFLOW_SRC_TRANSFORMS_TRACE_REPORTS_H_
#define TAPEFLOW_SRC_TRANSFORMS_TRACE_REPORTS_H_

#include <cstdio>
#include <string>

#include "src/core/fail.h"
#include "tapeflow/transforms/trace_options.h"

namespace tapeflow::internal {

// The warning comes once this many of the last 16 calls have traced.
inline constexpr int kTooManyTraces = 8;

inline std::string RetracingWarning(const char* cause) {
  return Text(
      "Trace: a function keeps retracing, which is slower than running it "
      "eagerly, because ",
      cause, ".");
}

inline void Warn(const TraceOptions& options, const std::string& warning) {
  if (options.on_warning) return options.on_warning(warning);
  std::fprintf(stderr, "tapeflow: %s\n", warning.c_str());
}

[[noreturn]] inline void FailStale() {
  FailWith(ErrorCode::kFailedPrecondition, "Trace",
           "traced again as a check, the function gave a different graph: a "
           "value that it captures has changed, and calls since the last check "
           "may have used the old one. Pass that value as an argument, keep it "
           "in a Variable, or make a new traced function when it changes");
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_TRANSFORMS_TRACE_REPORTS_H_
