#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <ctime>
#include <string>
#include <thread>

#include "src/io/file_systems/file_system.h"
#include "tests/io/file_systems/content.h"
#include "tests/io/file_systems/nginx.h"
#include "tests/support/catch.h"

namespace tapeflow::testing::http_test {
namespace {

using Catch::Matchers::ContainsSubstring;
using internal::OpenFile;
using internal::ReadString;

constexpr uint64_t kBlock = 1 << 16;

// A new server with one file, and an empty cache.
struct Served {
  Served() {
    SetRemoteOptions({.cache_bytes = 0});
    SetRemoteOptions({.ca_file = server.certificate()});
    server.Put("file", content);
  }

  // Not a comparison in CHECK, which would print a megabyte.
  bool Gives(const std::string& url) const {
    return ReadFileBytes(url) == content;
  }

  std::string Get(const std::string& path) const {
    return ReadFileBytes(server.Http(path));
  }

  const Nginx server;
  const std::string content = Content(16 * kBlock + 3);
};

TEST_CASE_METHOD(Served, "A range is fetched once, in one request") {
  const auto read = [&] {
    return ReadString(*OpenFile(server.Http("file")), kBlock + 9, 5 * kBlock) ==
           content.substr(kBlock + 9, 5 * kBlock);
  };
  CHECK(read());
  Nginx::Traffic traffic = server.TakeTraffic();
  CHECK(traffic.requests == 2);
  CHECK(traffic.bytes == 1 + 6 * kBlock);
  CHECK(read());
  CHECK(server.TakeTraffic().bytes == 1);

  SetRemoteOptions({.cache_bytes = 4 * kBlock});
  CHECK(Gives(server.Http("file")));
  traffic = server.TakeTraffic();
  CHECK(traffic.requests == 2);
  CHECK(traffic.bytes == 1 + content.size());
}

TEST_CASE_METHOD(Served, "Files of any name and size are read") {
  server.Put("empty", "");
  server.Put("one é", "1");
  for (const std::string folder : {"", "no-ranges/", "no-length/"}) {
    CHECK(Get(folder + "empty").empty());
    CHECK(Get(folder + "one é") == "1");
    CHECK(Get(folder + "one%20%C3%A9") == "1");
  }
}

TEST_CASE_METHOD(Served, "A file that changes is noticed, and never mixed") {
  const std::string url = server.Http(GENERATE("file", "no-etag/file"));
  const auto opened = OpenFile(url);
  CHECK(ReadString(*opened, 0, 9) == content.substr(0, 9));

  // Another date with the same size, and the reverse.
  const bool same_size = GENERATE(true, false);
  const std::string newer = Content(content.size() + (same_size ? 0 : 1), 2);
  server.Put("file", newer, same_size ? 1 : 0);
  CHECK((ReadFileBytes(url) == newer));
  CHECK(ReadString(*opened, 9, 9) == content.substr(9, 9));
  CHECK_THROWS_WITH(ReadString(*opened, 3 * kBlock, 9),
                    ContainsSubstring("changed on the server"));
}

TEST_CASE_METHOD(Served, "A date that is not yet past is not trusted") {
  const int soon = static_cast<int>(std::time(nullptr) - 1'000'000'000 + 3600);
  server.Put("fresh", "one", soon);
  CHECK(Get("fresh") == "one");
  server.Put("fresh", "two", soon);
  CHECK(Get("fresh") == "two");
}

TEST_CASE_METHOD(Served, "A server that ignores ranges sends the file once") {
  const std::string url =
      server.Http(GENERATE("no-ranges/file", "no-length/file"));
  const auto opened = OpenFile(url);
  CHECK(opened->size() == content.size());
  for (const uint64_t at : {9 * kBlock, kBlock, 14 * kBlock, 3 * kBlock})
    CHECK(ReadString(*opened, at, 20) == content.substr(at, 20));
  CHECK(server.TakeTraffic().requests <= 2);

  SetRemoteOptions(
      {.cache_bytes = 0, .max_download_bytes = content.size() - 1});
  CHECK_THROWS_WITH(ReadFileBytes(url),
                    ContainsSubstring("max_download_bytes"));
}

TEST_CASE_METHOD(Served, "Redirects are followed where that is safe") {
  CHECK(Gives(server.Http("moved")));
  CHECK(Gives(server.Http("to-https")));
  CHECK_THROWS_WITH(ReadFileBytes(server.Https("to-http")),
                    ContainsSubstring("from https to http"));
  CHECK_THROWS_WITH(Get("up-and-down"),
                    ContainsSubstring("from https to http"));
  CHECK_THROWS_WITH(Get("to-disk"), ContainsSubstring("not http or https"));
  CHECK_THROWS_WITH(Get("loop"), ContainsSubstring("more than 10 times"));
}

TEST_CASE_METHOD(Served, "An open file stays where its redirect led") {
  const auto opened = OpenFile(server.Http("latest"));
  // The same size and date, and so the same ETag.
  const std::string newer = Content(content.size(), 2);
  server.Put("newer", newer);
  CHECK(ReadString(*opened, 0, 20) == content.substr(0, 20));
  CHECK((Get("latest") == newer));
}

TEST_CASE_METHOD(Served, "Credentials reach their server and nothing else") {
  CHECK(Gives(server.Http("private/file", "user:secret@")));
  CHECK(Gives(server.Http("to-private", "user:secret@")));
  CHECK_THROWS_WITH(Get("private/file"), ContainsSubstring("status 401"));
  CHECK_THROWS_WITH(
      ReadFileBytes(server.Http("to-private-elsewhere", "user:secret@")),
      ContainsSubstring("status 401"));
  SetRemoteOptions({.stall_seconds = 0.5});  // It bounds the retries.
  for (const std::string path : {"absent", "loop", "hangs-up", "bad\n"}) {
    CHECK_THROWS_WITH(
        ReadFileBytes(server.Http(path + "?key=secret", "user:secret@")),
        ContainsSubstring(path) && !ContainsSubstring("secret"));
  }
}

TEST_CASE_METHOD(Served, "A certificate is checked") {
  CHECK(Gives(server.Https("file")));
  const Nginx other;
  for (const std::string& ca_file : {std::string(), other.certificate()}) {
    SetRemoteOptions({.ca_file = ca_file});
    CHECK_THROWS_WITH(ReadFileBytes(server.Https("file")),
                      ContainsSubstring("certificate"));
  }
}

TEST_CASE_METHOD(Served, "Loopback is reached without a proxy") {
  const Nginx proxy;
  setenv("http_proxy", proxy.Http("").c_str(), 1);
  unsetenv("no_proxy");
  unsetenv("NO_PROXY");
  CHECK(Gives(server.Http("file")));
  unsetenv("http_proxy");
  CHECK(proxy.TakeTraffic().requests == 0);
}

TEST_CASE_METHOD(Served, "A stall times out") {
  SetRemoteOptions({.stall_seconds = 0.5});
  CHECK_THROWS_WITH(Get("silent/file"), ContainsSubstring("stalled for 0.5 s"));
  CHECK_THROWS_WITH(Get("stalls/file"), ContainsSubstring("stalled for 0.5 s"));
}

TEST_CASE_METHOD(Served, "A dropped connection is resumed, but not for ever") {
  const auto opened = OpenFile(server.Http("drops/file"));
  CHECK((ReadString(*opened, 0, 3 * kBlock) == content.substr(0, 3 * kBlock)));
  SetRemoteOptions({.stall_seconds = 0.5});
  CHECK_THROWS_WITH(Get("hangs-up"),
                    ContainsSubstring("dropped the connection"));
}

TEST_CASE_METHOD(Served, "Other answers are errors that give the cause") {
  CHECK_THROWS_WITH(Get("absent"), ContainsSubstring("status 404"));
  CHECK_THROWS_WITH(Get("broken"), ContainsSubstring("status 500"));
  CHECK_THROWS_WITH(Get("wrong-range"), ContainsSubstring("does not match"));
  CHECK_THROWS_WITH(Get("encoded/file"), ContainsSubstring("Content-Encoding"));
  CHECK_THROWS_WITH(WriteFileBytes(server.Http("file"), "a"),
                    ContainsSubstring("read-only"));
}

TEST_CASE_METHOD(Served, "A child and its parent read one open file",
                 "[fork]") {
  SetRemoteOptions({.cache_bytes = 0});
  const auto file = OpenFile(server.Http("file"));
  const auto reads_right = [&](uint64_t offset) {
    bool is_right = true;
    for (int i = 0; i < 20; ++i)
      is_right &= ReadString(*file, offset, 99) == content.substr(offset, 99);
    return is_right;
  };
  CHECK(reads_right(0));
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(reads_right(3 * kBlock) ? 0 : 1);
  }
  CHECK(reads_right(9 * kBlock));
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
}

TEST_CASE_METHOD(Served, "Threads share a remote file", "[threads]") {
  SetRemoteOptions({.cache_bytes = 4 * kBlock});
  const auto opened = OpenFile(server.Http("file"));
  std::atomic<int> right = 0;
  const auto read = [&](uint64_t step) {
    for (uint64_t i = 0; i < 50; ++i) {
      const uint64_t at = i * step % (15 * kBlock);
      if (ReadString(*opened, at, 999) == content.substr(at, 999)) ++right;
    }
  };
  std::thread other(read, 77'777);
  read(123'456);
  other.join();
  CHECK(right == 100);
}

}  // namespace
}  // namespace tapeflow::testing::http_test
