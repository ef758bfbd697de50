#include "tests/io/file_systems/scripted_server.h"

#include <arpa/inet.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <utility>

#include "src/core/fail.h"
#include "tests/support/catch.h"

namespace tapeflow::testing {
namespace {

// Empty if `before` is absent.
std::string Between(const std::string& text, std::string_view before,
                    char after) {
  const size_t found = text.find(before);
  if (found == std::string::npos) return "";
  const size_t begin = found + before.size();
  return text.substr(begin, text.find(after, begin) - begin);
}

}  // namespace

ScriptedServer::ScriptedServer(Script script)
    : script_(std::move(script)), listener_(socket(AF_INET, SOCK_STREAM, 0)) {
  sockaddr_in address = {};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  REQUIRE(bind(listener_, generic, size) == 0);
  REQUIRE(listen(listener_, 8) == 0);
  REQUIRE(getsockname(listener_, generic, &size) == 0);
  port_ = ntohs(address.sin_port);
  thread_ = std::thread([this] {
    while (!is_ending_) {
      pollfd waiting = {listener_, POLLIN, 0};
      if (poll(&waiting, 1, 10) <= 0) continue;
      const int connection = accept(listener_, nullptr, nullptr);
      Serve(connection);
      close(connection);
    }
  });
}

ScriptedServer::~ScriptedServer() {
  is_ending_ = true;
  thread_.join();
  close(listener_);
}

std::string ScriptedServer::Url(const std::string& path) const {
  return internal::Text("http://127.0.0.1:", port_, "/", path);
}

void ScriptedServer::Serve(int connection) {
  std::string head;
  for (char byte = 0; !head.ends_with("\r\n\r\n"); head += byte) {
    if (recv(connection, &byte, 1, 0) != 1) return;
  }
  const std::string answer = script_({requests_++, Between(head, "GET /", ' '),
                                      Between(head, "Range: bytes=", '\r')});
  send(connection, answer.data(), answer.size(), MSG_NOSIGNAL);
}

std::string ScriptedServer::Answer(int status, const std::string& headers,
                                   const std::string& body) {
  return internal::Text("HTTP/1.1 ", status, " -\r\nConnection: close\r\n",
                        headers, "Content-Length: ", body.size(), "\r\n\r\n",
                        body);
}

std::string ScriptedServer::Part(const Request& request,
                                 const std::string& content,
                                 const std::string& headers, bool tells_size) {
  if (request.range.empty()) return Answer(200, headers, content);
  const size_t dash = request.range.find('-');
  const size_t number = std::stoul(request.range.substr(dash + 1));
  const size_t size = content.size();
  const size_t first = dash == 0 ? size - number : std::stoul(request.range);
  const size_t last = dash == 0 ? size - 1 : std::min(number, size - 1);
  return Answer(
      206,
      internal::Text(headers, "Content-Range: bytes ", first, "-", last, "/",
                     tells_size ? std::to_string(size) : "*", "\r\n"),
      content.substr(first, last - first + 1));
}

}  // namespace tapeflow::testing
