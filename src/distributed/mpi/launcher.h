#ifndef TAPEFLOW_SRC_DISTRIBUTED_MPI_LAUNCHER_H_
#define TAPEFLOW_SRC_DISTRIBUTED_MPI_LAUNCHER_H_

#include <cstdlib>

namespace tapeflow::internal {

// Whether mpirun, or a scheduler in its place, started this process.
inline bool StartedByLauncher() {
  return std::getenv("OMPI_COMM_WORLD_RANK") != nullptr ||
         std::getenv("PMIX_RANK") != nullptr ||
         std::getenv("PMI_RANK") != nullptr;
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_DISTRIBUTED_MPI_LAUNCHER_H_
