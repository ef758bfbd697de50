// What a client and a worker say to each other, which docs/remote.md lays out.

#ifndef TAPEFLOW_SRC_DISTRIBUTED_REMOTE_PROTOCOL_H_
#define TAPEFLOW_SRC_DISTRIBUTED_REMOTE_PROTOCOL_H_

#include <array>
#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tapeflow/base/error.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow::internal::remote {

inline constexpr uint32_t kProtocolVersion = 1;

// Random, and known only to the worker and the session's client.
using SessionId = std::array<uint32_t, 4>;
// A tensor or a function within one session. The client chooses it, so it can
// release even what it never heard back about.
using Id = uint64_t;
inline constexpr Id kNoId = 0;

// The comment on each verb names the fields of Request that it reads, and what
// it answers.
enum class Verb : uint8_t {
  kPing = 0,
  kOpen = 1,  // name, of a member or empty -> Welcome
  kClose = 2,
  kHeartbeat = 3,
  kStore = 4,        // arguments, results
  kNewVariable = 5,  // arguments, results
  kRead = 6,         // subject -> a tensor
  kExecute = 7,      // data, a graph to run once; arguments, results
  kDefine = 8,       // subject; data, a graph to compile and keep
  kCall = 9,         // subject, arguments, results
  kSet = 10,         // name, data
  kErase = 11,       // name
  kGet = 12,         // name, seconds -> the value
  kBarrier = 13,     // name, members, seconds
  kMembers = 14,     // -> counted strings
};

// A tensor that the worker holds or, with kNoId, one that is sent along.
struct Argument {
  Id id = kNoId;
  std::string_view value = {};
};

// A request does not own its strings, which must outlive it.
struct Request {
  Verb verb = Verb::kPing;
  SessionId session = {};
  std::vector<Id> released = {};  // Freed before anything else is done.
  Id subject = kNoId;
  std::string_view name = {};
  std::string_view data = {};
  std::vector<Argument> arguments = {};
  std::vector<Id> results = {};
  std::vector<std::string_view> members = {};
  double seconds = 0;
};

struct Welcome {
  SessionId session = {};
  int cpu_devices = 0;
  int64_t max_message_bytes = 0;
  double lease_seconds = 0;
};

// The worker has no such session, and so did nothing.
class SessionLost final : public Error {
 public:
  explicit SessionLost(const std::string& message)
      : Error(ErrorCode::kDataLoss, message) {}
};

// No decoder trusts its input.
std::string EncodeRequest(const Request& request);
Request DecodeRequest(std::string_view bytes);
std::string EncodeWelcome(const Welcome& welcome);
Welcome DecodeWelcome(std::string_view bytes);
std::string EncodeTensor(const Tensor& on_host);
Tensor DecodeTensor(std::string_view bytes);
std::string EncodeNames(const std::vector<std::string>& names);
std::vector<std::string> DecodeNames(std::string_view bytes);

// A reply is the answer or an error's message, and then a byte of status.
std::string EncodeAnswer(std::string answer);
std::string EncodeError(const Error& error);
// Gives the answer, or throws the error.
std::string DecodeReply(std::string reply);

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// How often a wait looks for a cancellation.
inline constexpr std::chrono::milliseconds kPollPeriod{20};

// Throws unless `seconds` is from `least` to about four months.
void CheckSeconds(const char* who, const char* what, double seconds,
                  double least = 0);

inline Clock::time_point After(double seconds) {
  return Clock::now() +
         std::chrono::duration_cast<Clock::duration>(Seconds(seconds));
}

}  // namespace tapeflow::internal::remote

#endif  // TAPEFLOW_SRC_DISTRIBUTED_REMOTE_PROTOCOL_H_
