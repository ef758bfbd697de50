#ifndef TAPEFLOW_SRC_TRANSFORMS_CHECK_NUMERICS_H_
#define TAPEFLOW_SRC_TRANSFORMS_CHECK_NUMERICS_H_

namespace tapeflow::internal {

// Starts CheckNumerics if TAPEFLOW_CHECK_NUMERICS is set. It is called once, as
// the library is loaded.
void CheckNumericsIfEnvironmentAsks();

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_TRANSFORMS_CHECK_NUMERICS_H_
