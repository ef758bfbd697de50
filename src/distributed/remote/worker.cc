#include "tapeflow/remote/worker.h"

#include <functional>
#include <tuple>

#include "src/core/fork.h"
#include "src/distributed/remote/service.h"

namespace tapeflow {

namespace remote = internal::remote;

struct Worker::State {
  State(remote::Address where, const WorkerOptions& options)
      : service(options),
        listener(remote::Listen(
            where, options,
            std::bind_front(&remote::Service::Handle, &service))) {
    where.port = listener->port();
    address = where.text();
    CheckProcess();
  }

  void CheckProcess() { process.Check("Worker", "this worker"); }

  remote::Service service;
  std::unique_ptr<remote::Listener> listener;
  std::string address;
  internal::ProcessAffinity process;
};

Worker::Worker(const WorkerOptions& options)
    : state_(std::make_unique<State>(remote::CheckedListeningAddress(options),
                                     options)) {}

Worker::~Worker() {
  // A forked child has none of its threads, and must leave it to the parent.
  if (state_->process.is_inherited()) std::ignore = state_.release();
}

const std::string& Worker::address() const { return state_->address; }

WorkerUsage Worker::usage() const {
  state_->CheckProcess();
  return state_->service.usage();
}

}  // namespace tapeflow
