#ifndef TAPEFLOW_REMOTE_WORKER_H_
#define TAPEFLOW_REMOTE_WORKER_H_

#include <cstdint>
#include <memory>
#include <string>

namespace tapeflow {

// Where a Worker listens, whom it admits, and how much it gives them.
struct WorkerOptions {
  // "host:port", where port 0 takes a free one. Any host but loopback needs
  // the token, the certificate and the key.
  std::string address = "127.0.0.1:0";
  // CPU:0 up to CPU:n-1, from 1 to 1024 of them.
  int cpu_devices = 1;
  // What clients must present: from 16 to 1024 bytes. If it is empty, the
  // worker makes one, which only clients of the same user can find.
  std::string token = {};
  // PEM files, which turn TLS on.
  std::string certificate = {};
  std::string private_key = {};
  // A request fails rather than take this process's tensors past so many bytes.
  int64_t memory_limit = int64_t{4} << 30;
  // The largest request or tensor that is read, from 64 KiB to 2047 MiB.
  int64_t max_message_bytes = int64_t{256} << 20;
  // A client that is silent for so long loses all that it holds. A living one
  // sends heartbeats by itself.
  double lease_seconds = 30;
};

// What a worker holds for its clients.
struct WorkerUsage {
  int64_t clients = 0;
  int64_t tensors = 0;  // Variables included.
  int64_t functions = 0;
  int64_t requests = 0;  // Those that are running.
};

// Serves devices and a coordination service, on threads of its own, for as long
// as it lives. It runs the built-in ops and those given to RegisterOp.
class Worker {
 public:
  // Throws if an option is bad or unsafe, or if the address cannot be had.
  explicit Worker(const WorkerOptions& options = {});
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  // Cancels the running requests, and waits for them.
  ~Worker();

  // The "host:port" to give to clients, with the port that it got.
  const std::string& address() const;
  // What it holds at this moment.
  WorkerUsage usage() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tapeflow

#endif  // TAPEFLOW_REMOTE_WORKER_H_
