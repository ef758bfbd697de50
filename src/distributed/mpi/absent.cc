// Stands in for the rest of this folder where there is no MPI.

#include "src/core/fail.h"
#include "src/distributed/mpi/launcher.h"
#include "tapeflow/device/mpi.h"

namespace tapeflow {

Group MpiGroup() {
  if (internal::StartedByLauncher()) {
    internal::FailWith(ErrorCode::kUnimplemented, "MpiGroup",
                       "this tapeflow was built without MPI, which a program "
                       "needs under mpirun. Install Open MPI, and configure "
                       "with -Dmpi=enabled");
  }
  return Group();
}

}  // namespace tapeflow
