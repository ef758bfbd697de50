#ifndef TAPEFLOW_BASE_ERROR_H_
#define TAPEFLOW_BASE_ERROR_H_

#include <stdexcept>
#include <string>

namespace tapeflow {

// The kind of an error. The numbers are those of absl::StatusCode.
enum class ErrorCode {
  kCancelled = 1,           // Stopped because other work failed.
  kInvalidArgument = 3,     // A wrong shape, dtype, axis or option.
  kDeadlineExceeded = 4,    // Another task did not answer in time.
  kNotFound = 5,            // No such op, attribute or file.
  kAlreadyExists = 6,       // A name that is taken.
  kResourceExhausted = 8,   // Out of memory, or past a documented limit.
  kFailedPrecondition = 9,  // A tape, trace or handle used at the wrong time.
  kOutOfRange = 11,         // An index past its axis.
  kUnimplemented = 12,      // An op with no gradient or kernel.
  kInternal = 13,           // A fault in tapeflow.
  kUnavailable = 14,        // Another task cannot be reached.
  kDataLoss = 15,           // A damaged file.
  kUnauthenticated = 16,    // A missing or wrong token.
};

// What tapeflow throws. The message names the op, what it got and what it
// accepts. The library stays usable after any Error.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message)
      : std::runtime_error(message), code_(code) {}

  // For a program to act on; what() is for people.
  ErrorCode code() const { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace tapeflow

#endif  // TAPEFLOW_BASE_ERROR_H_
