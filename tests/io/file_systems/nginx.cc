#include "tests/io/file_systems/nginx.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utime.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <vector>

#include "absl/strings/str_replace.h"
#include "src/core/fail.h"
#include "tapeflow/io/file_system.h"

namespace tapeflow::testing {
namespace {

using internal::Text;

constexpr const char* kConfiguration = R"(
daemon off;
worker_processes 1;
@USER
pid nginx.pid;
lock_file nginx.lock;
error_log stderr crit;
events {}
http {
  client_body_temp_path temporary;
  proxy_temp_path temporary;
  fastcgi_temp_path temporary;
  scgi_temp_path temporary;
  uwsgi_temp_path temporary;
  log_format sizes $body_bytes_sent;
  access_log access.log sizes;
  server {
    listen @HTTP;
    listen @TLS ssl;
    ssl_certificate certificate.pem;
    ssl_certificate_key key.pem;
    root @ROOT;

    location = /unlogged { access_log off; return 204; }
    location /no-etag/ { alias @ROOT/; etag off; }
    location /no-ranges/ { alias @ROOT/; max_ranges 0; }
    location /no-length/ { alias @ROOT/; ssi on; ssi_types *; }
    location /encoded/ { alias @ROOT/; add_header Content-Encoding gzip; }
    location /private/ {
      alias @ROOT/;
      if ($http_authorization != "Basic dXNlcjpzZWNyZXQ=") { return 401; }
    }
    location = /wrong-range {
      add_header Content-Range "bytes 5-5/100";
      return 206 a;
    }
    location = /broken { return 500; }

    location = /moved { return 302 /file; }
    location = /latest {
      if (-f @ROOT/newer) { return 302 /newer; }
      return 302 /file;
    }
    location = /loop { return 301 /loop; }
    location = /to-private { return 307 /private/file; }
    location = /to-private-elsewhere { return 307 https://@TLS/private/file; }
    location = /to-disk { return 302 file://@ROOT/file; }
    location = /to-http { return 302 http://@HTTP/file; }
    location = /to-https { return 302 https://@TLS/file; }
    location = /up-and-down { return 302 https://@TLS/to-http; }

    location /silent/ { alias @ROOT/; limit_rate 1; }
    location /stalls/ { alias @ROOT/; limit_rate_after 100k; limit_rate 1; }
    location = /hangs-up { return 444; }
    # It gives up on /stalls/, and so closes after 100 KiB of each answer.
    location /drops/ {
      proxy_pass http://@HTTP/stalls/;
      proxy_buffering off;
      proxy_read_timeout 300ms;
    }
  }
}
)";

// nginx inherits the socket, so no other program can take the port first, and
// a request need not wait for it to start.
int Listen(int& port) {
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address = {};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  REQUIRE(bind(listener, generic, size) == 0);
  REQUIRE(listen(listener, 64) == 0);
  REQUIRE(getsockname(listener, generic, &size) == 0);
  REQUIRE(fcntl(listener, F_SETFL, O_NONBLOCK) == 0);
  port = ntohs(address.sin_port);
  return listener;
}

// Runs the program that `variable` names, or else the first word.
pid_t Start(const char* variable, std::vector<std::string> words) {
  if (const char* program = std::getenv(variable)) words[0] = program;
  std::vector<char*> arguments(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  const pid_t process = fork();
  if (process == 0) {
#ifdef __linux__
    prctl(PR_SET_PDEATHSIG, SIGTERM);
#endif
    execvp(arguments[0], arguments.data());
    std::perror(arguments[0]);
    _exit(127);
  }
  REQUIRE(process > 0);
  return process;
}

}  // namespace

Nginx::Nginx() {
  const pid_t openssl = Start(
      "TAPEFLOW_OPENSSL", {"openssl", "req", "-x509", "-nodes", "-newkey", "ec",
                           "-pkeyopt", "ec_paramgen_curve:prime256v1", "-subj",
                           "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1",
                           "-keyout", Path("key.pem"), "-out", certificate()});
  int status = -1;
  waitpid(openssl, &status, 0);
  REQUIRE(status == 0);

  const int http = Listen(http_port_);
  const int https = Listen(https_port_);
  std::ofstream(Path("nginx.conf")) << absl::StrReplaceAll(
      kConfiguration, {{"@USER", geteuid() == 0 ? "user root;" : ""},
                       {"@HTTP", Text("127.0.0.1:", http_port_)},
                       {"@TLS", Text("127.0.0.1:", https_port_)},
                       {"@ROOT", scratch_.folder()}});
  setenv("NGINX", Text(http, ";", https, ";").c_str(), 1);
  process_ = Start("TAPEFLOW_NGINX", {"nginx", "-p", Path(""), "-c",
                                      Path("nginx.conf"), "-e", "stderr"});
  unsetenv("NGINX");
  close(http);
  close(https);
}

Nginx::~Nginx() {
  kill(process_, SIGTERM);
  waitpid(process_, nullptr, 0);
}

std::string Nginx::Path(const std::string& name) const {
  return Text(scratch_.folder(), "/", name);
}

std::string Nginx::Http(const std::string& path, const char* user) const {
  return Text("http://", user, "127.0.0.1:", http_port_, "/", path);
}

std::string Nginx::Https(const std::string& path) const {
  return Text("https://127.0.0.1:", https_port_, "/", path);
}

void Nginx::Put(const std::string& name, const std::string& content,
                int date) const {
  std::ofstream(Path(name), std::ios::binary) << content;
  SetDate(name, date);
}

void Nginx::SetDate(const std::string& name, int date) const {
  constexpr time_t kLongAgo = 1'000'000'000;
  const utimbuf times = {kLongAgo + date, kLongAgo + date};
  REQUIRE(utime(Path(name).c_str(), &times) == 0);
}

Nginx::Traffic Nginx::TakeTraffic() const {
  // The server has one thread, so by its answer it has logged what came before.
  CHECK_THROWS_WITH(ReadFileBytes(Http("unlogged")),
                    Catch::Matchers::ContainsSubstring("status 204"));
  Traffic traffic;
  std::ifstream log(Path("access.log"));
  for (uint64_t bytes = 0; log >> bytes; ++traffic.requests)
    traffic.bytes += bytes;
  std::filesystem::resize_file(Path("access.log"), 0);
  return traffic;
}

}  // namespace tapeflow::testing
