#include <cstdlib>

#include "tapeflow/device/mpi.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::mpi_absent_test {
namespace {

TEST_CASE("Without MPI a program runs alone, but not under mpirun") {
  CHECK(MpiGroup().size() == 1);
  setenv("OMPI_COMM_WORLD_RANK", "0", 1);
  CHECK_THROWS_MATCHES(MpiGroup(), Error,
                       ErrorSays({"MpiGroup", "-Dmpi=enabled"}));
  unsetenv("OMPI_COMM_WORLD_RANK");
}

}  // namespace
}  // namespace tapeflow::testing::mpi_absent_test
