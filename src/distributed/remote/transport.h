// Carries a request to a worker, and its reply back. All that knows of gRPC
// lies behind this header.

#ifndef TAPEFLOW_SRC_DISTRIBUTED_REMOTE_TRANSPORT_H_
#define TAPEFLOW_SRC_DISTRIBUTED_REMOTE_TRANSPORT_H_

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "src/distributed/remote/protocol.h"
#include "src/distributed/remote/security.h"

namespace tapeflow::internal::remote {

class Channel {
 public:
  virtual ~Channel() = default;

  // Sends `request` at most once. Throws if there is no reply by the deadline,
  // or if this thread's work is cancelled. Any thread may call it.
  virtual std::string Exchange(std::string_view request,
                               Clock::time_point deadline) = 0;
};

// Sends nothing yet. Without a token in `options`, it uses FindLocalToken.
std::shared_ptr<Channel> Connect(const char* who, const Address& address,
                                 const ClientOptions& options);

// Whether a request's deadline has passed or its caller has gone. Another
// thread may ask, for as long as the request is being handled.
using Abandoned = std::function<bool()>;
// Gives the reply to a request, and never throws.
using Handler =
    std::function<std::string(std::string_view request, const Abandoned&)>;

// Its destructor abandons the running requests, and waits for them.
class Listener {
 public:
  virtual ~Listener() = default;

  virtual int port() const = 0;
};

// `handler` sees only requests that have the token and are not too large.
// Without a token in `options`, the listener makes one and publishes it.
std::unique_ptr<Listener> Listen(const Address& address,
                                 const WorkerOptions& options,
                                 const Handler& handler);

}  // namespace tapeflow::internal::remote

#endif  // TAPEFLOW_SRC_DISTRIBUTED_REMOTE_TRANSPORT_H_
