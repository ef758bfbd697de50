// Linked with the stand-in for gRPC, whatever the build has.

#include "tapeflow/device/context.h"
#include "tapeflow/remote/coordinator.h"
#include "tapeflow/remote/worker.h"
#include "tests/support/catch.h"

namespace tapeflow::grpc_absent_test {
namespace {

TEST_CASE("Without gRPC, anything remote says how to get it") {
  const auto says = Catch::Matchers::ContainsSubstring("-Dgrpc=enabled");
  CHECK_THROWS_WITH(Context({.target = "127.0.0.1:7000"}), says);
  CHECK_THROWS_WITH(Coordinator("127.0.0.1:7000", "me"), says);
  CHECK_THROWS_WITH(Worker(), says);
  CHECK(Context({.target = "local"}).devices().size() == 1);
}

}  // namespace
}  // namespace tapeflow::grpc_absent_test
