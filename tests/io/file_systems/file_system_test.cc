#include "src/io/file_systems/file_system.h"

#include <cmath>
#include <filesystem>
#include <memory>
#include <string>
#include <typeinfo>
#include <vector>

#include "tests/support/catch.h"
#include "tests/support/scratch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::file_system_test {
namespace {

using internal::OpenFile;
using internal::ReadString;

TEST_CASE("A file is replaced whole or not at all", "[file_systems]") {
  const Scratch scratch;
  const std::string url =
      GENERATE(as<std::string>(), "", "file://", "FILE://localhost", "mem://") +
      scratch.file();
  CHECK_THROWS_MATCHES(ReadFileBytes(url), Error,
                       ErrorSays({url, "such file"}));
  WriteFileBytes(url, "old content");
  const auto old = OpenFile(url);
  CHECK(ReadString(*old, 4, 3) == "con");
  CHECK_THROWS_MATCHES(ReadString(*old, 4, 8), Error, ErrorSays({"11 bytes"}));
  char byte = 0;
  CHECK_THROWS_AS(old->Read(UINT64_MAX, {&byte, 1}), Error);

  const auto fail_midway = [](FileWriter& file) {
    file.Append("half");
    throw Error(ErrorCode::kInternal, "midway");
  };
  CHECK_THROWS_AS(internal::WriteFile(url, fail_midway), Error);
  CHECK(ReadFileBytes(url) == "old content");

  WriteFileBytes(url, "");
  CHECK(ReadFileBytes(url).empty());
  RemoveFile(url);
  CHECK(ReadString(*old, 0, 3) == "old");
  CHECK_THROWS_AS(ReadFileBytes(url), Error);
  CHECK_THROWS_AS(RemoveFile(url), Error);
  CHECK(std::filesystem::is_empty(scratch.folder()));
}

TEST_CASE("A copy tells its progress, and is whole or absent",
          "[file_systems]") {
  const Scratch scratch;
  const std::string from = scratch.folder() + "/from";
  const std::string to = scratch.folder() + "/to";
  CHECK_REFUSED(CopyFileBytes(from, to), "CopyFileBytes", from);
  const std::string content = std::string(9 << 20, 'a') + "end";
  WriteFileBytes(from, content);
  CHECK_REFUSED(CopyFileBytes(from, to + "/within"), to + "/within");
  CHECK_THROWS_AS(
      CopyFileBytes(from, to,
                    [](uint64_t, uint64_t) { throw std::bad_cast(); }),
      std::bad_cast);
  CHECK(!std::filesystem::exists(to));
  std::vector<uint64_t> left;
  CopyFileBytes(from, to, [&](uint64_t copied, uint64_t total) {
    left.push_back(total - copied);
  });
  CHECK(left == std::vector<uint64_t>{(1 << 20) + 3, 0});
  CHECK((ReadFileBytes(to) == content));
}

TEST_CASE("Only a file URL has escapes", "[file_systems]") {
  const Scratch scratch;
  const std::string path = scratch.folder() + "/a%20b 5%";
  const std::string url = internal::Text("file://", path);
  WriteFileBytes(path, "literal");
  WriteFileBytes(url, "decoded");
  CHECK(ReadFileBytes(path) == "literal");
  CHECK(ReadFileBytes(scratch.folder() + "/a b 5%") == "decoded");
  CHECK_THROWS_MATCHES(ReadFileBytes(url + "%00"), Error,
                       ErrorSays({"null character"}));
  CHECK_THROWS_MATCHES(ReadFileBytes("file://folder/name"), Error,
                       ErrorSays({"absolute path"}));
}

TEST_CASE("Messages hide the secrets of a URL", "[file_systems]") {
  using internal::WithoutSecrets;
  CHECK(WithoutSecrets("s3://host/a") == "s3://host/a");
  CHECK(WithoutSecrets("s3://me:p@s/s@host/a?key=1") == "s3://***@host/a?***");
  CHECK(WithoutSecrets("s3://host/a?me=a@b&key=1") == "s3://***");
  CHECK(WithoutSecrets("/a@b/c://d?e") == "/a@b/c://d?e");
  CHECK_THROWS_MATCHES(
      ReadFileBytes("nothing://me:secret@host/a"), Error,
      ErrorSays({"'nothing://***@host/a'", "scheme 'nothing'", "http, https"}));
}

struct Remote {
  std::string content;
  std::string version;
  int reads = 0;
  uint64_t bytes = 0;
};

struct RemoteFile final : ReadableFile {
  explicit RemoteFile(Remote& remote) : remote(remote) {}

  uint64_t size() const override { return remote.content.size(); }
  std::string version() const override { return remote.version; }
  void Read(uint64_t offset, absl::Span<char> into) const override {
    ++remote.reads;
    remote.bytes += remote.content.copy(into.data(), into.size(), offset);
  }

  Remote& remote;
};

struct RemoteFileSystem final : FileSystem {
  std::unique_ptr<ReadableFile> Open(const std::string& /*url*/) override {
    return std::make_unique<RemoteFile>(remote);
  }

  Remote remote;
};

Remote& Register(const char* scheme) {
  auto system = std::make_unique<RemoteFileSystem>();
  Remote& remote = system->remote;
  RegisterFileSystem(scheme, std::move(system));
  return remote;
}

TEST_CASE("A registered file system is cached by version", "[file_systems]") {
  Remote& remote = Register("My+Store");
  remote = {"first", "1"};
  CHECK(ReadFileBytes("my+store://a") == "first");
  CHECK(ReadFileBytes("my+store://a") == "first");
  CHECK(remote.reads == 1);
  remote = {"other", "2"};
  CHECK(ReadFileBytes("my+store://a") == "other");
  remote = {"third", ""};
  CHECK(ReadFileBytes("my+store://a") == "third");
  CHECK(ReadFileBytes("my+store://a") == "third");
  CHECK(remote.reads == 2);
  CHECK_THROWS_MATCHES(WriteFileBytes("my+store://a", "b"), Error,
                       ErrorSays({"my+store://a", "read-only"}));
}

TEST_CASE("Reading in order fetches ever larger pieces", "[file_systems]") {
  constexpr uint64_t kPiece = 1 << 16;
  Remote& remote = Register("in-order");
  remote = {std::string(600 * kPiece, 'a'), "1"};
  const auto file = OpenFile("in-order://a");
  for (int i = 0; i < 400; ++i) ReadString(*file, 5 + i * kPiece, kPiece);
  CHECK(remote.reads < 50);
  CHECK(remote.bytes <= 452 * kPiece);
}

TEST_CASE("Bad file systems and options are refused", "[file_systems]") {
  CHECK_THROWS_MATCHES(Register("MEM"), Error, ErrorSays({"'mem' is taken"}));
  for (const char* scheme : {"", "3d", "a b", "s3://"})
    CHECK_THROWS_MATCHES(Register(scheme), Error, ErrorSays({"a letter"}));
  CHECK_THROWS_MATCHES(RegisterFileSystem("null", nullptr), Error,
                       ErrorSays({"is null"}));
  CHECK_THROWS_MATCHES(SetRemoteOptions({.max_age_seconds = NAN}), Error,
                       ErrorSays({"max_age_seconds"}));
  CHECK_THROWS_MATCHES(SetRemoteOptions({.cache_bytes = 1, .stall_seconds = 0}),
                       Error, ErrorSays({"stall_seconds"}));
  CHECK(GetRemoteOptions().cache_bytes == RemoteOptions().cache_bytes);
}

}  // namespace
}  // namespace tapeflow::testing::file_system_test
