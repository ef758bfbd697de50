// How a loopback worker that was given no token admits only its owner.
//
// It makes a random token, and writes it to a file that is named after its
// address, in a folder of the user's own. It locks the file for as long as it
// lives, so a file without a lock was left by a worker that was killed.

#ifndef TAPEFLOW_SRC_DISTRIBUTED_REMOTE_LOCAL_TOKEN_H_
#define TAPEFLOW_SRC_DISTRIBUTED_REMOTE_LOCAL_TOKEN_H_

#include <memory>
#include <string>

#include "src/distributed/remote/security.h"

namespace tapeflow::internal::remote {

// 256 random bits, as text.
std::string MakeToken();

// The file of a token, which ends with this object.
class PublishedToken {
 public:
  // Throws if the folder cannot be made, or others could write to it. It also
  // removes the files of dead workers.
  PublishedToken(const Address& address, const std::string& token);
  PublishedToken(const PublishedToken&) = delete;
  PublishedToken& operator=(const PublishedToken&) = delete;
  ~PublishedToken();

 private:
  struct Files;
  std::unique_ptr<const Files> files_;
};

// The token of this user's living worker at `address`. It is empty if there is
// none, if the address is not loopback, or if another user could have written
// or read the file.
std::string FindLocalToken(const Address& address);

// TAPEFLOW_TOKEN_DIR, or else /tmp/tapeflow-UID.
std::string TokenFolder();

}  // namespace tapeflow::internal::remote

#endif  // TAPEFLOW_SRC_DISTRIBUTED_REMOTE_LOCAL_TOKEN_H_
