// Which addresses are safe without TLS, and who is let in.

#ifndef TAPEFLOW_SRC_DISTRIBUTED_REMOTE_SECURITY_H_
#define TAPEFLOW_SRC_DISTRIBUTED_REMOTE_SECURITY_H_

#include <string>
#include <string_view>

#include "tapeflow/device/cluster.h"
#include "tapeflow/remote/worker.h"

namespace tapeflow::internal::remote {

struct Address {
  std::string host;  // An IPv6 number keeps its brackets.
  int port = 0;
  // Only a number can be loopback, since a resolver may send a name anywhere.
  bool is_loopback = false;

  std::string text() const;
};

// Takes "host:port" and nothing else. "localhost" becomes 127.0.0.1.
Address ParseAddress(const char* who, std::string_view text);

// Both throw if anything could leave this machine in the clear.
Address CheckedTarget(const char* who, std::string_view text,
                      const ClientOptions& options);
Address CheckedListeningAddress(const WorkerOptions& options);

// The time that it takes depends on nothing but the length of `given`.
bool TokenMatches(std::string_view expected, std::string_view given);

// The text of a local file, which must not be empty.
std::string ReadCredential(const char* who, const std::string& path);

}  // namespace tapeflow::internal::remote

#endif  // TAPEFLOW_SRC_DISTRIBUTED_REMOTE_SECURITY_H_
