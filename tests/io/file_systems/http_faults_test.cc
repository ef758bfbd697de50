// Servers that change, fail for a while, or say less than they could.

#include <cstdint>
#include <map>
#include <string>

#include "src/core/fail.h"
#include "src/io/file_systems/file_system.h"
#include "tests/io/file_systems/content.h"
#include "tests/io/file_systems/scripted_server.h"
#include "tests/support/catch.h"

namespace tapeflow::testing::http_faults_test {
namespace {

using Catch::Matchers::ContainsSubstring;
using internal::Text;
using Server = ScriptedServer;
using Request = Server::Request;

constexpr uint64_t kPiece = 20000;

// No cache, so that each read is a request.
struct Uncached {
  Uncached() { SetRemoteOptions({.cache_bytes = 0}); }

  static std::string InPieces(const Server& server) {
    const auto file = internal::OpenFile(server.Url());
    std::string bytes;
    while (bytes.size() < file->size())
      bytes += internal::ReadString(*file, bytes.size(), kPiece);
    return bytes;
  }

  // Not a comparison in CHECK, which would print the file.
  bool Gives(const Server& server) const { return InPieces(server) == content; }

  const std::string content = Content(5 * kPiece);
  const std::string newer = Content(5 * kPiece, 2);
};

TEST_CASE_METHOD(Uncached, "Without a strong validator a file comes whole",
                 "[scripted]") {
  const std::string now = "Date: Sun, 09 Sep 2001 01:46:40 GMT\r\n";
  const std::string fresh = "Last-Modified: Sun, 09 Sep 2001 01:46:40 GMT\r\n";
  const std::string old = "Last-Modified: Sat, 08 Sep 2001 01:46:40 GMT\r\n";
  const std::string weak = "ETag: W/\"1\"\r\n";
  for (const std::string& headers :
       {std::string(), weak, Text(weak, now, old), Text(now, fresh), old,
        Text("ETag: \"1\"\r\n", now, fresh),
        Text(now, "Last-Modified: ?\r\n")}) {
    CAPTURE(headers);
    const Server server([&](const Request& request) {
      return Server::Part(request, request.number % 2 == 1 ? content : newer,
                          headers);
    });
    CHECK(Gives(server));
    CHECK(server.requests() == 2);
  }
}

TEST_CASE_METHOD(Uncached, "A whole download that drops starts again",
                 "[scripted]") {
  const Server server([&](const Request& request) {
    if (request.number > 1) return Server::Part(request, content, "");
    return Server::Part(request, newer, "").substr(0, kPiece);
  });
  CHECK(Gives(server));
}

TEST_CASE_METHOD(Uncached, "A redirect that expires is followed again",
                 "[scripted]") {
  // Each signature serves two requests, and all but the first lead to `etag`.
  const auto signing = [&](const std::string& etag) {
    return [this, etag, uses = std::map<std::string, int>()](
               const Request& request) mutable {
      if (request.path == "file")
        return Server::Answer(302,
                              Text("Location: /?", request.number, "\r\n"));
      if (++uses[request.path] > 2) return Server::Answer(403);
      return Server::Part(
          request, content,
          Text("ETag: \"", request.path == "?0" ? "1" : etag, "\"\r\n"));
    };
  };
  CHECK(Gives(Server(signing("1"))));
  CHECK_THROWS_WITH(InPieces(Server(signing("2"))),
                    ContainsSubstring("changed on the server"));

  const Server revoked([&](const Request& request) {
    if (request.path == "file") return Server::Answer(302, "Location: /a\r\n");
    return request.number < 3 ? Server::Part(request, content)
                              : Server::Answer(403);
  });
  CHECK_THROWS_WITH(InPieces(revoked), ContainsSubstring("status 403"));
}

TEST_CASE_METHOD(Uncached, "A busy server is asked again", "[scripted]") {
  for (const int status : {429, 502, 503, 504}) {
    const Server server([&](const Request& request) {
      return request.number == status % 2 * 3
                 ? Server::Answer(status, "Retry-After: 0\r\n")
                 : Server::Part(request, content);
    });
    CHECK(Gives(server));
  }
}

TEST_CASE_METHOD(Uncached, "Retries are bounded", "[scripted]") {
  for (const std::string wait : {"3600", "Sun, 09 Sep 2001 02:46:40 GMT"}) {
    const Server server([&](const Request& /*request*/) {
      return Server::Answer(
          429, Text("Date: Sun, 09 Sep 2001 01:46:40 GMT\r\nRetry-After: ",
                    wait, "\r\n"));
    });
    CHECK_THROWS_WITH(InPieces(server), ContainsSubstring("a wait of 3600 s"));
    CHECK(server.requests() == 1);
  }
  SetRemoteOptions({.stall_seconds = 3});
  const Server down(
      [](const Request& /*request*/) { return Server::Answer(503); });
  CHECK_THROWS_WITH(InPieces(down), ContainsSubstring("status 503, at try 5"));
}

TEST_CASE_METHOD(Uncached, "A connection may drop often if bytes arrive",
                 "[scripted]") {
  const Server server([&](const Request& request) {
    const bool is_silent = request.number == 0 || request.number == 4;
    return Server::Part(request, content).substr(0, is_silent ? 0 : 2000);
  });
  CHECK(Gives(server));
}

TEST_CASE_METHOD(Uncached, "Ranges need not give the size", "[scripted]") {
  for (const bool has_last_byte : {true, false}) {
    const Server server([&](const Request& request) {
      if (!has_last_byte && request.range == "-1") return Server::Answer(416);
      return Server::Part(request, content, "ETag: \"1\"\r\n",
                          /*tells_size=*/false);
    });
    CHECK(Gives(server));
    CHECK(server.requests() == (has_last_byte ? 7 : 3));
  }
}

TEST_CASE_METHOD(Uncached, "A refused range is not taken for an empty file",
                 "[scripted]") {
  const Server server([](const Request& /*request*/) {
    return Server::Answer(416, "Content-Range: bytes */5\r\n");
  });
  CHECK_THROWS_WITH(InPieces(server), ContainsSubstring("does not match"));
}

}  // namespace
}  // namespace tapeflow::testing::http_faults_test
