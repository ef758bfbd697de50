// What the tests of workers share. None of it needs gRPC.

#ifndef TAPEFLOW_TESTS_DISTRIBUTED_REMOTE_REMOTE_TESTING_H_
#define TAPEFLOW_TESTS_DISTRIBUTED_REMOTE_REMOTE_TESTING_H_

#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "src/core/fork.h"
#include "src/distributed/remote/remote_device.h"
#include "src/distributed/remote/service.h"
#include "tapeflow/tapeflow.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing {

namespace remote = internal::remote;

// Whether `holds` comes true, in a time that no loaded machine needs.
template <class Predicate>
bool Eventually(const Predicate& holds) {
  const auto deadline = remote::After(30);
  while (!holds()) {
    if (remote::Clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

// What `body` throws. Unlike Catch2's macros, it serves any thread.
template <class Body>
Error ErrorOf(const Body& body) {
  try {
    body();
  } catch (const Error& error) {
    return error;
  }
  return {ErrorCode{}, "nothing was thrown"};
}

inline FaultMatcher<Error> IsError(ErrorCode code,
                                   std::vector<std::string> parts) {
  return FaultMatcher<Error>([code,
                              parts = std::move(parts)](const Error& error) {
    if (error.code() == code && ErrorSays(parts).match(error))
      return std::string();
    return internal::Text("is not as expected: code ",
                          static_cast<int>(error.code()), ", ", error.what());
  });
}

// Never ends by itself.
inline Tensor SpinFrom(const Tensor& start) {
  return Trace([](const Tensor& x) {
    return While([](const Tensor& c) { return c >= 0; },
                 [](const Tensor& c) { return c + 1; }, x);
  })(start);
}

// A worker whose transport is a call on the client's own thread.
class DirectWorker final : public remote::Channel,
                           public std::enable_shared_from_this<DirectWorker> {
 public:
  explicit DirectWorker(WorkerOptions options = {})
      : options_(std::move(options)) {
    Restart();
  }

  void Restart() {
    auto fresh = std::make_shared<remote::Service>(options_);
    const std::lock_guard lock(mutex_);
    service_.swap(fresh);
  }

  std::string Exchange(std::string_view request,
                       remote::Clock::time_point deadline) override {
    return service()->Handle(request,
                             [=] { return remote::Clock::now() > deadline; });
  }

  // As a client without heartbeats.
  std::string Ask(const remote::Request& request) {
    return link().Ask(remote::EncodeRequest(request), remote::After(60));
  }
  remote::SessionId Open(std::string_view member = {}) {
    return remote::DecodeWelcome(
               Ask({.verb = remote::Verb::kOpen, .name = member}))
        .session;
  }

  remote::Link link(double timeout_seconds = 60) {
    return {"the task", shared_from_this(), timeout_seconds};
  }
  // Each is another client.
  Device NewDevice(double timeout_seconds = 60) {
    return Device(remote::MakeRemoteDevice(
        "/job:worker/replica:0/task:0/device:CPU:0",
        std::make_shared<remote::Task>(
            internal::MakeProcessLocal<remote::Session>(link(timeout_seconds),
                                                        "")),
        nullptr));
  }

  WorkerUsage usage() { return service()->usage(); }

 private:
  std::shared_ptr<remote::Service> service() {
    const std::lock_guard lock(mutex_);
    return service_;
  }

  const WorkerOptions options_;
  std::mutex mutex_;
  std::shared_ptr<remote::Service> service_;
};

inline std::shared_ptr<DirectWorker> StartDirect(WorkerOptions options = {}) {
  return std::make_shared<DirectWorker>(std::move(options));
}

}  // namespace tapeflow::testing

#endif  // TAPEFLOW_TESTS_DISTRIBUTED_REMOTE_REMOTE_TESTING_H_
