#ifndef TAPEFLOW_DEVICE_MPI_H_
#define TAPEFLOW_DEVICE_MPI_H_

#include "tapeflow/ops/collective.h"

namespace tapeflow {

// The processes of `mpirun -n N PROGRAM`, all of which must call this. A
// program started without mpirun is a group of one. Under mpirun it throws
// unless tapeflow was built with -Dmpi=enabled.
//
// The first call starts MPI unless the program has, and MPI then ends with the
// program. It also divides a machine's cores among the ranks on it, unless
// SetNumThreads or TAPEFLOW_NUM_THREADS has chosen.
Group MpiGroup();

}  // namespace tapeflow

#endif  // TAPEFLOW_DEVICE_MPI_H_
