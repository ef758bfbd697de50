// Stands in for grpc_transport.cc where there is no gRPC.

#include "src/core/fail.h"
#include "src/distributed/remote/transport.h"

namespace tapeflow::internal::remote {
namespace {

[[noreturn]] void FailWithoutGrpc(const char* who) {
  FailWith(ErrorCode::kUnimplemented, who,
           "this tapeflow was built without gRPC, which workers and their "
           "clients need. Install it, and configure with -Dgrpc=enabled");
}

}  // namespace

std::shared_ptr<Channel> Connect(const char* who, const Address& /*address*/,
                                 const ClientOptions& /*options*/) {
  FailWithoutGrpc(who);
}

std::unique_ptr<Listener> Listen(const Address& /*address*/,
                                 const WorkerOptions& /*options*/,
                                 const Handler& /*handler*/) {
  FailWithoutGrpc("Worker");
}

}  // namespace tapeflow::internal::remote
