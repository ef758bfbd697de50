#ifndef TAPEFLOW_TESTS_DISTRIBUTED_REMOTE_WORKER_PROCESS_H_
#define TAPEFLOW_TESTS_DISTRIBUTED_REMOTE_WORKER_PROCESS_H_

#include <sys/types.h>

#include <string>
#include <vector>

#include "tests/support/scratch.h"

namespace tapeflow::testing {

// Runs a program to its end, and gives its exit status.
int RunProgram(std::vector<std::string> words);

// The program that TAPEFLOW_WORKER names, from when it listens.
class WorkerProcess {
 public:
  // `launcher` goes before the program on the command line.
  explicit WorkerProcess(const std::vector<std::string>& flags = {},
                         std::vector<std::string> launcher = {});
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess();

  const std::string& address() const { return address_; }
  pid_t id() const { return id_; }

  // Returns once it has stopped.
  void Freeze() const;
  // Gives the status as waitpid does.
  int End(int signal);

 private:
  pid_t id_ = 0;
  std::string address_;
};

// A token, and a new certificate for one IP address.
struct Secrets {
  explicit Secrets(const std::string& host);

  std::vector<std::string> Flags(const std::string& address) const;

  Scratch scratch;
  std::string token = "a token of some length";
  std::string token_file = scratch.folder() + "/token";
  std::string certificate = scratch.folder() + "/certificate.pem";
  std::string private_key = scratch.folder() + "/key.pem";
};

}  // namespace tapeflow::testing

#endif  // TAPEFLOW_TESTS_DISTRIBUTED_REMOTE_WORKER_PROCESS_H_
