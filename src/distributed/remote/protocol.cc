#include "src/distributed/remote/protocol.h"

#include <utility>

#include "src/device/backend_device.h"
#include "src/io/bytes.h"
#include "src/io/functions/tensor_bytes.h"

namespace tapeflow::internal::remote {
namespace {

// Any other status is an ErrorCode.
constexpr char kAnswered = 0;
constexpr char kNoSuchSession = 100;

void WriteIds(ByteWriter& out, const std::vector<Id>& ids) {
  out.Size(ids.size());
  for (const Id id : ids) out.Number(id);
}

std::vector<Id> ReadIds(ByteReader& in) {
  std::vector<Id> ids(in.Count(sizeof(Id)));
  for (Id& id : ids) id = in.Number<Id>();
  return ids;
}

// A user's kernel may fail with any number, which must not read as an answer or
// as a lost session.
char StatusOf(ErrorCode code) {
  const bool is_known =
      code >= ErrorCode::kCancelled && code <= ErrorCode::kUnauthenticated;
  return static_cast<char>(is_known ? code : ErrorCode::kInternal);
}

template <class String>
void WriteStrings(ByteWriter& out, const std::vector<String>& strings) {
  out.Size(strings.size());
  for (const String& string : strings) out.String(string);
}

template <class String>
std::vector<String> ReadStrings(ByteReader& in) {
  std::vector<String> strings(in.Count(sizeof(uint32_t)));
  for (String& string : strings) string = in.String();
  return strings;
}

// What `read` makes of all of `bytes`.
template <class Read>
auto ReadWhole(const char* what, std::string_view bytes, const Read& read) {
  try {
    ByteReader in(bytes);
    auto result = read(in);
    if (in.size() > 0) FailMalformed(in.size(), " bytes follow its end");
    return result;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kDataLoss) throw;
    Fail(Text("a malformed ", what), error.what());
  }
}

}  // namespace

std::string EncodeRequest(const Request& request) {
  ByteWriter out;
  out.Number(kProtocolVersion);
  out.Number(request.verb);
  out.Number(request.session);
  WriteIds(out, request.released);
  out.Number(request.subject);
  out.Number(request.seconds);
  out.String(request.name);
  WriteStrings(out, request.members);
  WriteIds(out, request.results);
  out.String(request.data);
  out.Size(request.arguments.size());
  for (const Argument& argument : request.arguments) {
    out.Number(argument.id);
    if (argument.id == kNoId) out.String(argument.value);
  }
  return std::move(out).bytes();
}

Request DecodeRequest(std::string_view bytes) {
  return ReadWhole("request", bytes, [](ByteReader& in) {
    if (const auto version = in.Number<uint32_t>();
        version != kProtocolVersion) {
      FailWith(ErrorCode::kFailedPrecondition, "Worker", "speaks version ",
               kProtocolVersion, " of the protocol, got version ", version);
    }
    Request request;
    request.verb = in.Number<Verb>();
    if (request.verb > Verb::kMembers)
      FailMalformed("there is no verb ", static_cast<int>(request.verb));
    request.session = in.Number<SessionId>();
    request.released = ReadIds(in);
    request.subject = in.Number<Id>();
    request.seconds = in.Number<double>();
    request.name = in.String();
    request.members = ReadStrings<std::string_view>(in);
    request.results = ReadIds(in);
    request.data = in.String();
    request.arguments.resize(in.Count(sizeof(Id)));
    for (Argument& argument : request.arguments) {
      argument.id = in.Number<Id>();
      if (argument.id == kNoId) argument.value = in.String();
    }
    return request;
  });
}

std::string EncodeWelcome(const Welcome& welcome) {
  ByteWriter out;
  out.Number(welcome.session);
  out.Size(welcome.cpu_devices);
  out.Number(welcome.max_message_bytes);
  out.Number(welcome.lease_seconds);
  return std::move(out).bytes();
}

Welcome DecodeWelcome(std::string_view bytes) {
  return ReadWhole("reply", bytes, [](ByteReader& in) {
    const Welcome welcome = {
        .session = in.Number<SessionId>(),
        .cpu_devices = static_cast<int>(in.Index("device", kMaxCpuDevices + 1)),
        .max_message_bytes = in.Number<int64_t>(),
        .lease_seconds = in.Number<double>()};
    CheckSeconds("a malformed reply", "the lease", welcome.lease_seconds, 0.1);
    return welcome;
  });
}

std::string EncodeTensor(const Tensor& on_host) {
  ByteWriter out;
  WriteValue(out, on_host);
  return std::move(out).bytes();
}

Tensor DecodeTensor(std::string_view bytes) {
  return ReadWhole("tensor", bytes, ReadValue);
}

std::string EncodeNames(const std::vector<std::string>& names) {
  ByteWriter out;
  WriteStrings(out, names);
  return std::move(out).bytes();
}

std::vector<std::string> DecodeNames(std::string_view bytes) {
  return ReadWhole("reply", bytes, ReadStrings<std::string>);
}

std::string EncodeAnswer(std::string answer) {
  answer.push_back(kAnswered);
  return answer;
}

std::string EncodeError(const Error& error) {
  // A message may quote a request, at any length.
  constexpr size_t kLongestMessage = 4096;
  std::string reply(std::string_view(error.what()).substr(0, kLongestMessage));
  reply.push_back(dynamic_cast<const SessionLost*>(&error) != nullptr
                      ? kNoSuchSession
                      : StatusOf(error.code()));
  return reply;
}

std::string DecodeReply(std::string reply) {
  if (reply.empty()) Fail("a malformed reply", "it is empty");
  const char status = reply.back();
  reply.pop_back();
  if (status == kAnswered) return reply;
  if (status == kNoSuchSession) throw SessionLost(reply);
  throw Error(static_cast<ErrorCode>(status), reply);
}

void CheckSeconds(const char* who, const char* what, double seconds,
                  double least) {
  constexpr double kMost = 1e7;
  if (seconds >= least && seconds <= kMost) return;
  Fail(who, what, " must be from ", least, " to ", kMost, " seconds, got ",
       seconds);
}

}  // namespace tapeflow::internal::remote
