// The transport on gRPC: one method, whose messages are plain bytes.

#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/support/method_handler.h>
#include <grpcpp/support/sync_stream.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "src/core/cancellation.h"
#include "src/core/fail.h"
#include "src/core/fork.h"
#include "src/distributed/remote/local_token.h"
#include "src/distributed/remote/service.h"
#include "src/distributed/remote/transport.h"

namespace tapeflow::internal::remote {
namespace {

constexpr const char* kGrpcMethod = "/tapeflow.Worker/Exchange";
constexpr const char* kTokenKey = "tapeflow-token-bin";
// A request keeps a thread for as long as it waits. Every client must be able
// to wait at a barrier while its heartbeats go on, and pollers count too.
constexpr int kMaxPollers = 8;
constexpr int kMaxServerThreads = 2 * Service::kMaxSessions + 2 * kMaxPollers;
constexpr std::chrono::milliseconds kLongestBackoff{250};

// A child would wait for ever for gRPC's threads, even on a new channel.
void CheckGrpcProcess(const char* who) {
  static constinit ProcessAffinity process;
  process.Check(who, "gRPC");
}

grpc::ByteBuffer ToBuffer(std::string_view bytes) {
  const grpc::Slice slice(bytes.data(), bytes.size());
  return {&slice, 1};
}

std::string FromBuffer(grpc::ByteBuffer& buffer) {
  std::vector<grpc::Slice> slices;
  std::string bytes;
  if (!buffer.Dump(&slices).ok()) return bytes;
  bytes.reserve(buffer.Length());
  for (const grpc::Slice& slice : slices)
    bytes.append(reinterpret_cast<const char*>(slice.begin()), slice.size());
  buffer.Clear();
  return bytes;
}

gpr_timespec GrpcTimeIn(Clock::duration wait) {
  return gpr_time_add(
      gpr_now(GPR_CLOCK_MONOTONIC),
      gpr_time_from_nanos(std::chrono::nanoseconds(wait).count(),
                          GPR_TIMESPAN));
}

[[noreturn]] void ThrowStatus(const grpc::Status& status) {
  const std::string detail = status.error_message();
  switch (status.error_code()) {
    case grpc::StatusCode::DEADLINE_EXCEEDED:
      throw Error(ErrorCode::kDeadlineExceeded, "did not answer in time");
    case grpc::StatusCode::UNAUTHENTICATED:
      throw Error(ErrorCode::kUnauthenticated, detail);
    case grpc::StatusCode::RESOURCE_EXHAUSTED:
      FailWith(ErrorCode::kResourceExhausted, "refused the request", detail);
    default:
      FailWith(ErrorCode::kUnavailable, "cannot be reached", detail);
  }
}

class GrpcChannel final : public Channel {
 public:
  GrpcChannel(const std::shared_ptr<grpc::Channel>& channel, Address address,
              const std::string& token)
      : channel_(channel),
        stub_(channel),
        address_(std::move(address)),
        finds_token_(token.empty()),
        token_(finds_token_ ? FindLocalToken(address_) : token) {}

  // A worker that has started since the token was read has a new one. It does
  // nothing with a request that it refuses, so that may be sent again.
  std::string Exchange(std::string_view request,
                       Clock::time_point deadline) override {
    CheckGrpcProcess("the request");
    for (std::string token = LastToken();;) {
      try {
        return Send(request, token, deadline);
      } catch (const Error& error) {
        if (error.code() != ErrorCode::kUnauthenticated || !finds_token_) throw;
      }
      std::string found = FindLocalToken(address_);
      if (found == token) ThrowNoToken();
      const std::lock_guard lock(mutex_);
      token = token_ = std::move(found);
    }
  }

 private:
  std::string LastToken() {
    const std::lock_guard lock(mutex_);
    return token_;
  }

  [[noreturn]] static void ThrowNoToken() {
    FailWith(
        ErrorCode::kUnauthenticated, "needs a token", "'", TokenFolder(),
        "' has none for it that only you can read and write. Run the client as "
        "the worker's user, or set the worker's token in the ClientOptions");
  }

  std::string Send(std::string_view request, const std::string& token,
                   Clock::time_point deadline) {
    AwaitReconnection(deadline);
    grpc::CompletionQueue queue;
    grpc::ClientContext context;
    context.set_deadline(GrpcTimeIn(deadline - Clock::now()));
    if (!token.empty()) context.AddMetadata(kTokenKey, token);
    grpc::ByteBuffer reply;
    grpc::Status status;
    const auto call = stub_.PrepareUnaryCall(&context, kGrpcMethod,
                                             ToBuffer(request), &queue);
    call->StartCall();
    call->Finish(&reply, &status, this);
    void* tag = nullptr;
    bool ok = false;
    while (queue.AsyncNext(&tag, &ok, GrpcTimeIn(kPollPeriod)) ==
           grpc::CompletionQueue::TIMEOUT) {
      if (Cancellation::Requested()) context.TryCancel();
    }
    queue.Shutdown();
    while (queue.Next(&tag, &ok)) {
    }
    if (status.ok()) return FromBuffer(reply);
    ThrowIfCancelled("the request");
    // The worker ends the call at the deadline too, and may be the first to.
    ThrowStatus(Clock::now() < deadline
                    ? status
                    : grpc::Status(grpc::StatusCode::DEADLINE_EXCEEDED, ""));
  }

  // After a failure gRPC refuses calls at once until it has reconnected, which
  // takes seconds unless some thread waits for it. Half of the time is left for
  // the call, whose error says why it failed.
  void AwaitReconnection(Clock::time_point deadline) {
    if (channel_->GetState(false) != GRPC_CHANNEL_TRANSIENT_FAILURE) return;
    const Clock::time_point now = Clock::now();
    const Clock::time_point end =
        now +
        std::min<Clock::duration>((deadline - now) / 2, 2 * kLongestBackoff);
    while (Clock::now() < end && !Cancellation::Requested() &&
           !channel_->WaitForConnected(GrpcTimeIn(kPollPeriod))) {
    }
  }

  std::shared_ptr<grpc::Channel> channel_;
  grpc::GenericStub stub_;
  const Address address_;
  const bool finds_token_;
  std::mutex mutex_;
  std::string token_;
};

// The request comes as a stream of one message, so that the token is checked
// before any of it is read.
class GrpcService final : public grpc::Service {
 public:
  GrpcService(std::string token, Handler handler)
      : token_(std::move(token)), handler_(std::move(handler)) {
    AddMethod(new grpc::internal::RpcServiceMethod(
        kGrpcMethod, grpc::internal::RpcMethod::CLIENT_STREAMING,
        new grpc::internal::ClientStreamingHandler<
            GrpcService, grpc::ByteBuffer, grpc::ByteBuffer>(
            std::mem_fn(&GrpcService::Serve), this)));
  }

  const std::string& token() const { return token_; }
  // While it is not open, clients are told to try again.
  void set_open(bool open) { is_open_ = open; }

 private:
  std::string_view TokenOf(const grpc::ServerContext& context) const {
    const auto found = context.client_metadata().find(kTokenKey);
    if (found == context.client_metadata().end()) return {};
    return {found->second.data(), found->second.size()};
  }

  grpc::Status Serve(grpc::ServerContext* context,
                     grpc::ServerReader<grpc::ByteBuffer>* reader,
                     grpc::ByteBuffer* reply) const {
    if (!is_open_)
      return {grpc::StatusCode::UNAVAILABLE, "it is starting or ending"};
    if (!TokenMatches(token_, TokenOf(*context))) {
      return {grpc::StatusCode::UNAUTHENTICATED,
              "refused the token, which is wrong or missing"};
    }
    try {
      grpc::ByteBuffer request;
      if (!reader->Read(&request)) {
        return {grpc::StatusCode::RESOURCE_EXHAUSTED,
                "its message is missing or too large"};
      }
      *reply = ToBuffer(handler_(FromBuffer(request),
                                 [&] { return context->IsCancelled(); }));
      return grpc::Status::OK;
    } catch (const std::bad_alloc&) {
      return {grpc::StatusCode::RESOURCE_EXHAUSTED, "out of memory"};
    }
  }

  const std::string token_;
  const Handler handler_;
  std::atomic<bool> is_open_ = false;
};

std::shared_ptr<grpc::ServerCredentials> CredentialsOf(
    const WorkerOptions& options) {
  if (options.certificate.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions tls;
  tls.pem_key_cert_pairs.push_back(
      {ReadCredential("Worker", options.private_key),
       ReadCredential("Worker", options.certificate)});
  return grpc::SslServerCredentials(tls);
}

class GrpcListener final : public Listener {
 public:
  GrpcListener(Address address, const WorkerOptions& options,
               const Handler& handler)
      : service_(options.token.empty() ? MakeToken() : options.token, handler) {
    grpc::ServerBuilder builder;
    builder.AddListeningPort(address.text(), CredentialsOf(options), &port_);
    builder.RegisterService(&service_);
    builder.SetMaxReceiveMessageSize(
        static_cast<int>(options.max_message_bytes));
    // Without this, a second worker on the port would silently take half of the
    // clients.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    // A compressed message may unpack to any size.
    for (const auto algorithm : {GRPC_COMPRESS_DEFLATE, GRPC_COMPRESS_GZIP})
      builder.SetCompressionAlgorithmSupportStatus(algorithm, false);
    // With gRPC's default of two pollers, most requests would start a thread
    // and end it.
    builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, kMaxPollers);
    constexpr size_t kLeastBufferBytes = size_t{64} << 20;
    builder.SetResourceQuota(
        grpc::ResourceQuota()
            .SetMaxThreads(kMaxServerThreads)
            .Resize(kLeastBufferBytes + 4 * options.max_message_bytes));
    server_ = builder.BuildAndStart();
    if (server_ == nullptr || port_ == 0) {
      FailWith(ErrorCode::kUnavailable, "Worker", "cannot listen on ",
               address.text(), ". It may be in use or not this machine's",
               options.certificate.empty()
                   ? ""
                   : ", or the certificate and key may be invalid");
    }
    // Only now is the port known, and known to be no other worker's.
    address.port = port_;
    if (options.token.empty()) published_.emplace(address, service_.token());
    service_.set_open(true);
  }
  GrpcListener(const GrpcListener&) = delete;
  GrpcListener& operator=(const GrpcListener&) = delete;
  ~GrpcListener() override {
    service_.set_open(false);
    published_.reset();
    server_->Shutdown(GrpcTimeIn({}));
  }

  int port() const override { return port_; }

 private:
  GrpcService service_;
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
  std::optional<PublishedToken> published_;
};

}  // namespace

std::shared_ptr<Channel> Connect(const char* who, const Address& address,
                                 const ClientOptions& options) {
  CheckGrpcProcess(who);
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  // Nothing but the address says where a request goes, or how often.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // A worker that comes back is soon found.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS,
                   static_cast<int>(kLongestBackoff.count()));
  auto credentials = grpc::InsecureChannelCredentials();
  if (!options.trusted_certificates.empty()) {
    grpc::SslCredentialsOptions tls;
    tls.pem_root_certs = ReadCredential(who, options.trusted_certificates);
    credentials = grpc::SslCredentials(tls);
  }
  // With the scheme given, a host called "unix" is still a host.
  return std::make_shared<GrpcChannel>(
      grpc::CreateCustomChannel(Text("dns:///", address.text()), credentials,
                                arguments),
      address, options.token);
}

std::unique_ptr<Listener> Listen(const Address& address,
                                 const WorkerOptions& options,
                                 const Handler& handler) {
  CheckGrpcProcess("Worker");
  return std::make_unique<GrpcListener>(address, options, handler);
}

}  // namespace tapeflow::internal::remote
