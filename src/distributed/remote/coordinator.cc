#include "tapeflow/remote/coordinator.h"

#include "src/core/fork.h"
#include "src/distributed/remote/session.h"

namespace tapeflow {
namespace internal::remote {
namespace {

std::string AskCoordinator(Task& task, const Request& request,
                           std::optional<double> seconds = {}) {
  return task.WithSession([&](const std::shared_ptr<Session>& session) {
    return session->Ask(request, seconds);
  });
}

// The service ends the wait itself, since it can say who is missing. Only if it
// has gone does the request's own deadline pass, a little later.
std::string WaitAtCoordinator(const char* who, Task& task,
                              const Request& request) {
  constexpr double kSecondsToHearBack = 2;
  CheckSeconds(who, "the timeout", request.seconds);
  return AskCoordinator(task, request, request.seconds + kSecondsToHearBack);
}

}  // namespace
}  // namespace internal::remote

namespace remote = internal::remote;

Coordinator::Coordinator(const std::string& address, const std::string& member,
                         const ClientOptions& options) {
  if (member.empty()) internal::Fail("Coordinator", "a member needs a name");
  task_ = std::make_shared<remote::Task>(
      internal::MakeProcessLocal<remote::Session>(
          remote::MakeLink("Coordinator", "the coordinator", address, options),
          member),
      member);
}

void Coordinator::Set(std::string_view key, std::string_view value) const {
  remote::AskCoordinator(
      *task_, {.verb = remote::Verb::kSet, .name = key, .data = value});
}

void Coordinator::Erase(std::string_view key) const {
  remote::AskCoordinator(*task_, {.verb = remote::Verb::kErase, .name = key});
}

std::string Coordinator::Get(std::string_view key,
                             double timeout_seconds) const {
  return remote::WaitAtCoordinator(
      "Get", *task_,
      {.verb = remote::Verb::kGet, .name = key, .seconds = timeout_seconds});
}

void Coordinator::Barrier(std::string_view name,
                          const std::vector<std::string>& members,
                          double timeout_seconds) const {
  remote::WaitAtCoordinator("Barrier", *task_,
                            {.verb = remote::Verb::kBarrier,
                             .name = name,
                             .members = {members.begin(), members.end()},
                             .seconds = timeout_seconds});
}

std::vector<std::string> Coordinator::LiveMembers() const {
  return remote::DecodeNames(
      remote::AskCoordinator(*task_, {.verb = remote::Verb::kMembers}));
}

}  // namespace tapeflow
