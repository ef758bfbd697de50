// How header-only code tells Trace that a function cannot be compiled, when it
// may have no Symbol to tell it through.

#ifndef TAPEFLOW_SCALAR_RUNNING_TRACE_H_
#define TAPEFLOW_SCALAR_RUNNING_TRACE_H_

#include "tapeflow/scalar/active.h"

namespace tapeflow::internal::scalar {

using Abandoner = void (*)(const char* reason);

// The library sets this on each thread that traces scalar code.
TAPEFLOW_SHARED inline constinit thread_local Abandoner trace_abandoner =
    nullptr;

// If scalar code is being traced, this unwinds it. The function then runs
// untraced, with a warning that ends "because `reason`".
inline void AbandonRunningTrace(const char* reason) {
  if (trace_abandoner != nullptr) trace_abandoner(reason);
}

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_SCALAR_RUNNING_TRACE_H_
