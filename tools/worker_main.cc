// tapeflow-worker: serves this machine's devices until SIGINT or SIGTERM.

#include <sys/resource.h>

#include <charconv>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "src/core/fail.h"
#include "src/distributed/remote/security.h"
#include "tapeflow/core/threads.h"
#include "tapeflow/remote/worker.h"

namespace {

using tapeflow::internal::Fail;

constexpr const char* kProgram = "tapeflow-worker";
constexpr const char* kUsage = R"(Usage: tapeflow-worker [--OPTION VALUE]...

Serves devices and a coordination service, and prints its address.

  --address HOST:PORT   where to listen (127.0.0.1:0; port 0 takes a free one)
  --devices N           how many CPU devices to offer (1)
  --threads N           how many threads an op may use
  --memory-mib N        the most memory for all tensors together (4096)
  --message-mib N       the largest request or reply (256)
  --lease-seconds S     how long a silent client keeps its tensors (30)
  --token-file FILE     the token that clients must present; without this, the
                        value of TAPEFLOW_TOKEN, or else one that the worker
                        makes, and that only this user's clients can find
  --certificate FILE    a PEM certificate chain, which turns TLS on
  --private-key FILE    its PEM key

Any address but loopback needs TLS and a token.
)";

template <class Number>
Number Parse(const std::string& flag, const std::string& text) {
  Number number = 0;
  const char* const end = text.data() + text.size();
  const auto [last, fault] = std::from_chars(text.data(), end, number);
  if (fault != std::errc() || last != end)
    Fail(flag, "needs a number, got '", text, "'");
  return number;
}

int64_t Mebibytes(const std::string& flag, const std::string& text) {
  return Parse<int32_t>(flag, text) * (int64_t{1} << 20);
}

std::string ReadToken(const std::string& flag, const std::string& path) {
  std::string token =
      tapeflow::internal::remote::ReadCredential(flag.c_str(), path);
  token.erase(token.find_last_not_of(" \t\r\n") + 1);
  if (token.empty()) Fail(flag, "'", path, "' holds no token");
  return token;
}

// Empty if only the usage is wanted.
std::optional<tapeflow::WorkerOptions> ReadCommandLine(
    const std::vector<std::string>& words) {
  tapeflow::WorkerOptions options;
  if (const char* token = std::getenv("TAPEFLOW_TOKEN")) options.token = token;
  for (size_t i = 0; i < words.size(); i += 2) {
    const std::string& flag = words[i];
    if (flag == "--help") return std::nullopt;
    const auto value = [&]() -> const std::string& {
      if (i + 1 == words.size()) Fail(flag, "needs a value");
      return words[i + 1];
    };
    if (flag == "--address") {
      options.address = value();
    } else if (flag == "--devices") {
      options.cpu_devices = Parse<int>(flag, value());
    } else if (flag == "--threads") {
      tapeflow::SetNumThreads(Parse<int>(flag, value()));
    } else if (flag == "--memory-mib") {
      options.memory_limit = Mebibytes(flag, value());
    } else if (flag == "--message-mib") {
      options.max_message_bytes = Mebibytes(flag, value());
    } else if (flag == "--lease-seconds") {
      options.lease_seconds = Parse<double>(flag, value());
    } else if (flag == "--token-file") {
      options.token = ReadToken(flag, value());
    } else if (flag == "--certificate") {
      options.certificate = value();
    } else if (flag == "--private-key") {
      options.private_key = value();
    } else {
      // Not what follows an '=', which may be a secret.
      Fail(flag.substr(0, flag.find('=')), "no such option; see --help");
    }
  }
  return options;
}

// Each client takes a descriptor, and the usual soft limit is just 1024.
void AllowManyConnections() {
  rlimit files = {};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

}  // namespace

int main(int argc, char** argv) try {
  // Before any thread starts, so that each leaves these to sigwait.
  sigset_t stops;
  sigemptyset(&stops);
  sigaddset(&stops, SIGINT);
  sigaddset(&stops, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stops, nullptr);

  const auto options = ReadCommandLine({argv + 1, argv + argc});
  if (!options) {
    std::cout << kUsage;
    return 0;
  }
  AllowManyConnections();
  const tapeflow::Worker worker(*options);
  std::cout << "listening on " << worker.address() << '\n' << std::flush;
  int received = 0;
  sigwait(&stops, &received);
  return 0;
} catch (const std::exception& error) {
  std::cerr << kProgram << ": " << error.what() << '\n';
  return 1;
}
