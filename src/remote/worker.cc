#include "tapeflow/remote/worker.h"

#include <functional>

#include "src/remote/service.h"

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
  }

  remote::Service service;
  std::unique_ptr<remote::Listener> listener;
  std::string address;
};

Worker::Worker(const WorkerOptions& options)
    : state_(std::make_unique<State>(remote::CheckedListeningAddress(options),
                                     options)) {}

Worker::~Worker() = default;

const std::string& Worker::address() const { return state_->address; }

WorkerUsage Worker::usage() const { return state_->service.usage(); }

}  // namespace tapeflow
