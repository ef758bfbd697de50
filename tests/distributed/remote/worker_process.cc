#include "tests/distributed/remote/worker_process.h"

#include <sys/wait.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

#include <csignal>
#include <fstream>
#include <string_view>
#include <utility>

namespace tapeflow::testing {
namespace {

pid_t StartProgram(std::vector<std::string> words, int output) {
  std::vector<char*> arguments(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  const pid_t process = fork();
  if (process == 0) {
#ifdef __linux__
    prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
    dup2(output, STDOUT_FILENO);
    execvp(arguments[0], arguments.data());
    _exit(127);
  }
  REQUIRE(process > 0);
  return process;
}

}  // namespace

int RunProgram(std::vector<std::string> words) {
  int status = -1;
  waitpid(StartProgram(std::move(words), STDOUT_FILENO), &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

WorkerProcess::WorkerProcess(const std::vector<std::string>& flags,
                             std::vector<std::string> launcher) {
  const char* const program = std::getenv("TAPEFLOW_WORKER");
  REQUIRE(program != nullptr);
  launcher.insert(launcher.end(), {program, "--threads", "1"});
  launcher.insert(launcher.end(), flags.begin(), flags.end());
  int ends[2];
  REQUIRE(pipe(ends) == 0);
  id_ = StartProgram(std::move(launcher), ends[1]);
  close(ends[1]);
  std::string line;
  for (char c = 0; read(ends[0], &c, 1) == 1 && c != '\n';) line += c;
  close(ends[0]);
  constexpr std::string_view kGreeting = "listening on ";
  REQUIRE(line.starts_with(kGreeting));
  address_ = line.substr(kGreeting.size());
}

WorkerProcess::~WorkerProcess() {
  if (id_ != 0) End(SIGKILL);
}

void WorkerProcess::Freeze() const {
  kill(id_, SIGSTOP);
  waitpid(id_, nullptr, WUNTRACED);
}

int WorkerProcess::End(int signal) {
  int status = -1;
  if (id_ == 0) return status;
  kill(id_, signal);
  waitpid(std::exchange(id_, 0), &status, 0);
  return status;
}

Secrets::Secrets(const std::string& host) {
  std::ofstream(token_file) << token << '\n';
  REQUIRE(RunProgram({"openssl", "req", "-x509", "-nodes", "-newkey", "ec",
                      "-pkeyopt", "ec_paramgen_curve:prime256v1", "-subj",
                      "/CN=test", "-addext", "subjectAltName=IP:" + host,
                      "-keyout", private_key, "-out", certificate}) == 0);
}

std::vector<std::string> Secrets::Flags(const std::string& address) const {
  return {"--address",     address,     "--token-file",  token_file,
          "--certificate", certificate, "--private-key", private_key};
}

}  // namespace tapeflow::testing
