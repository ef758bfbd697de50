#include "src/distributed/remote/service.h"

#include <algorithm>
#include <random>
#include <utility>
#include <vector>

#include "src/core/cancellation.h"
#include "src/core/pool.h"
#include "src/device/backend_device.h"
#include "src/distributed/remote/client_resources.h"

namespace tapeflow::internal::remote {
namespace {

void CheckWorkerOption(const char* name, int64_t value, int64_t least,
                       int64_t most) {
  if (value >= least && value <= most) return;
  Fail("Worker", name, " must be from ", least, " to ", most, ", got ", value);
}

}  // namespace

struct Service::Client {
  Client(const WorkerOptions& options, std::string_view name)
      : member(name),
        resources(options),
        expiry(After(options.lease_seconds)) {}

  const std::string member;  // Empty unless it is a Coordinator.
  ClientResources resources;
  // These two are under the service's mutex.
  Clock::time_point expiry;
  bool ended = false;
};

// Lists a request, for as long as this lives, among those that Watch may
// cancel.
class Service::Running {
 public:
  Running(Service& service, const Client& client, const Abandoned& abandoned)
      : service_(service), client_(client), abandoned_(abandoned) {
    const std::lock_guard lock(service_.mutex_);
    place_ = service_.running_.insert(service_.running_.end(), this);
  }
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;
  ~Running() {
    const std::lock_guard lock(service_.mutex_);
    service_.running_.erase(place_);
  }

  void CancelIfUnwanted() {
    if (client_.ended || abandoned_()) cancellation_.Cancel();
  }

 private:
  Service& service_;
  const Client& client_;
  const Abandoned& abandoned_;
  Cancellation cancellation_;
  Cancellation::Scope scope_{cancellation_};
  std::list<Running*>::iterator place_;
};

// Counts a message for as long as it lives. Messages have a limit apart from
// the tensors', so that a full worker can still be read.
class Service::InTransit {
 public:
  InTransit(Service& service, int64_t bytes)
      : total_(service.bytes_in_transit_), bytes_(bytes) {
    // Heartbeats and releases must always get through.
    constexpr int64_t kAlwaysAdmitted = 64 << 10;
    const int64_t limit = std::max(service.options_.memory_limit,
                                   2 * service.options_.max_message_bytes);
    const int64_t total = total_ += bytes_;
    if (total <= limit || bytes_ <= kAlwaysAdmitted) return;
    total_ -= bytes_;
    FailWith(ErrorCode::kResourceExhausted, "Worker",
             "the messages of its running requests would pass ", limit,
             " bytes");
  }
  InTransit(const InTransit&) = delete;
  InTransit& operator=(const InTransit&) = delete;
  ~InTransit() { total_ -= bytes_; }

 private:
  std::atomic<int64_t>& total_;
  const int64_t bytes_;
};

Service::Service(const WorkerOptions& options) : options_(options) {
  CheckWorkerOption("cpu_devices", options.cpu_devices, 1, kMaxCpuDevices);
  CheckWorkerOption("memory_limit", options.memory_limit, int64_t{1} << 20,
                    int64_t{1} << 60);
  CheckWorkerOption("max_message_bytes", options.max_message_bytes,
                    int64_t{64} << 10, int64_t{2047} << 20);
  CheckSeconds("Worker", "lease_seconds", options.lease_seconds, 0.1);
  watcher_ = std::thread([this] { Watch(); });
}

Service::~Service() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  stop_.notify_all();
  watcher_.join();
}

std::string Service::Handle(std::string_view bytes,
                            const Abandoned& abandoned) {
  try {
    const InTransit message(*this, std::ssize(bytes));
    const pool::Ceiling ceiling(options_.memory_limit);
    return EncodeAnswer(Answer(DecodeRequest(bytes), abandoned));
  } catch (const Error& error) {
    return EncodeError(error);
  } catch (const std::bad_alloc&) {
    return EncodeError({ErrorCode::kResourceExhausted, "out of memory"});
  } catch (const std::exception& error) {
    return EncodeError({ErrorCode::kInternal, error.what()});
  } catch (...) {
    return EncodeError({ErrorCode::kInternal, "a kernel threw"});
  }
}

WorkerUsage Service::usage() const {
  const std::lock_guard lock(mutex_);
  WorkerUsage usage = {.clients = std::ssize(clients_),
                       .requests = std::ssize(running_)};
  for (const auto& [session, client] : clients_) client->resources.AddTo(usage);
  return usage;
}

std::string Service::Answer(const Request& request,
                            const Abandoned& abandoned) {
  if (request.verb == Verb::kPing) return {};
  if (request.verb == Verb::kOpen) return Open(request.name);
  const std::shared_ptr<Client> client = Find(request.session);
  client->resources.Release(request.released);
  Running running(*this, *client, abandoned);
  return AnswerFor(*client, request);
}

std::string Service::AnswerFor(Client& client, const Request& request) {
  switch (request.verb) {
    case Verb::kPing:
    case Verb::kOpen:
    case Verb::kHeartbeat:
      break;
    case Verb::kClose: {
      const std::lock_guard lock(mutex_);
      if (!client.ended) End(request.session);
      break;
    }
    case Verb::kStore:
    case Verb::kNewVariable:
      client.resources.Store(request);
      break;
    case Verb::kRead: {
      const Tensor tensor = client.resources.Read(request);
      const InTransit reply(
          *this, static_cast<int64_t>(tensor.size() * SizeOf(tensor.dtype())));
      return EncodeTensor(tensor);
    }
    case Verb::kExecute:
      client.resources.Execute(request);
      break;
    case Verb::kDefine:
      client.resources.Define(request);
      break;
    case Verb::kCall:
      client.resources.Call(request);
      break;
    case Verb::kSet:
      coordination_.Set(request.name, request.data);
      break;
    case Verb::kErase:
      coordination_.Erase(request.name);
      break;
    case Verb::kGet:
      return coordination_.Get(request.name, request.seconds);
    case Verb::kBarrier:
      coordination_.Barrier(request.name, client.member, request.members,
                            request.seconds);
      break;
    case Verb::kMembers:
      return EncodeNames(coordination_.Members());
  }
  return {};
}

std::string Service::Open(std::string_view member) {
  Welcome welcome = {.cpu_devices = options_.cpu_devices,
                     .max_message_bytes = options_.max_message_bytes,
                     .lease_seconds = options_.lease_seconds};
  std::random_device entropy("/dev/urandom");
  for (uint32_t& word : welcome.session) word = entropy();
  const std::lock_guard lock(mutex_);
  if (clients_.size() >= kMaxSessions) {
    FailWith(ErrorCode::kResourceExhausted, "Worker", "serves at most ",
             kMaxSessions, " clients at once");
  }
  if (!member.empty()) coordination_.Join(member);
  clients_.emplace(welcome.session, std::make_shared<Client>(options_, member));
  return EncodeWelcome(welcome);
}

std::shared_ptr<Service::Client> Service::Find(const SessionId& session) {
  const std::lock_guard lock(mutex_);
  const auto found = clients_.find(session);
  if (found == clients_.end())
    throw SessionLost("the worker has restarted, or this client's lease ended");
  found->second->expiry = After(options_.lease_seconds);
  return found->second;
}

std::shared_ptr<Service::Client> Service::End(SessionId session) {
  std::shared_ptr<Client> client =
      std::move(clients_.extract(session).mapped());
  client->ended = true;
  coordination_.Leave(client->member);
  return client;
}

void Service::Watch() {
  for (;;) {
    // This is declared before the lock, so that the tensors of these clients
    // are freed after the lock is released.
    std::vector<std::shared_ptr<Client>> ended;
    std::unique_lock lock(mutex_);
    if (stop_.wait_for(lock, kPollPeriod, [&] { return stopping_; })) return;
    const Clock::time_point now = Clock::now();
    for (auto next = clients_.begin(); next != clients_.end();) {
      const auto& [session, client] = *next++;
      if (client->expiry < now) ended.push_back(End(session));
    }
    for (Running* running : running_) running->CancelIfUnwanted();
  }
}

}  // namespace tapeflow::internal::remote
