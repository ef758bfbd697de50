#include "src/distributed/remote/local_token.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <iterator>
#include <random>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "src/core/fail.h"
#include "src/io/file_systems/file_descriptor.h"

namespace tapeflow::internal::remote {
namespace {

constexpr size_t kLocalTokenBytes = 64;
constexpr std::string_view kTokenFilePrefix = "tapeflow-token-";

FileDescriptor OpenAt(int folder, const std::string& name, int flags) {
  return FileDescriptor(openat(folder, name.c_str(),
                               flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK,
                               S_IRUSR | S_IWUSR));
}

// Every check is made on what was opened, and not on a path that another user
// could change meanwhile.
bool IsOwn(const FileDescriptor& file, mode_t type, mode_t forbidden) {
  struct stat status = {};
  return fstat(file.number(), &status) == 0 && status.st_uid == geteuid() &&
         (status.st_mode & (S_IFMT | forbidden)) == type;
}

bool IsOwnFolder(const FileDescriptor& file) {
  return IsOwn(file, S_IFDIR, S_IWGRP | S_IWOTH);
}

bool IsOwnSecret(const FileDescriptor& file) {
  return IsOwn(file, S_IFREG, S_IRWXG | S_IRWXO);
}

bool Flock(const FileDescriptor& file, int operation) {
  while (flock(file.number(), operation) != 0) {
    if (errno != EINTR) return false;
  }
  return true;
}

bool IsLockedElsewhere(const FileDescriptor& file) {
  if (!Flock(file, LOCK_SH | LOCK_NB)) return errno == EWOULDBLOCK;
  Flock(file, LOCK_UN);
  return false;
}

// IPv6 has one loopback address, however it is spelt.
std::string TokenFileName(const Address& address) {
  return Text(kTokenFilePrefix,
              address.host.starts_with('[') ? "[::1]" : address.host, ":",
              address.port);
}

FileDescriptor OpenTokenFolder(const std::string& path) {
  return OpenAt(AT_FDCWD, path, O_RDONLY | O_DIRECTORY);
}

void RemoveDeadTokens(const FileDescriptor& folder, const std::string& path) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(path, ignored)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(kTokenFilePrefix)) continue;
    const FileDescriptor file = OpenAt(folder.number(), name, O_RDONLY);
    if (IsOwnSecret(file) && !IsLockedElsewhere(file))
      unlinkat(folder.number(), name.c_str(), 0);
  }
}

[[noreturn]] void FailToPublish(const std::string& path,
                                const std::string& why) {
  FailWith(ErrorCode::kFailedPrecondition, "Worker",
           "cannot keep its token in '", path, "': ", why,
           ". Set TAPEFLOW_TOKEN_DIR to a folder of your own, for the clients "
           "too, or give the worker a token");
}

}  // namespace

struct PublishedToken::Files {
  FileDescriptor folder;
  FileDescriptor file;
  std::string name;
};

// XDG_RUNTIME_DIR and TMPDIR would differ between one user's sessions.
std::string TokenFolder() {
  const char* chosen = std::getenv("TAPEFLOW_TOKEN_DIR");
  return chosen != nullptr && *chosen != '\0'
             ? chosen
             : Text("/tmp/tapeflow-", geteuid());
}

std::string MakeToken() {
  std::random_device entropy("/dev/urandom");
  std::string token;
  while (token.size() < kLocalTokenBytes)
    absl::StrAppend(&token, absl::Hex(entropy(), absl::kZeroPad8));
  return token;
}

PublishedToken::PublishedToken(const Address& address,
                               const std::string& token) {
  const std::string path = TokenFolder();
  if (mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST)
    FailToPublish(path, std::generic_category().message(errno));
  FileDescriptor folder = OpenTokenFolder(path);
  if (!IsOwnFolder(folder))
    FailToPublish(path, "that is not a folder to which only you can write");
  std::string name = TokenFileName(address);
  FileDescriptor file = [&] {
    // Keeps workers that start at once from removing each other's new files.
    Flock(folder, LOCK_EX);
    const absl::Cleanup unlock = [&] { Flock(folder, LOCK_UN); };
    RemoveDeadTokens(folder, path);
    unlinkat(folder.number(), name.c_str(), 0);
    FileDescriptor fresh =
        OpenAt(folder.number(), name, O_WRONLY | O_CREAT | O_EXCL);
    if (!fresh.is_open() || !Flock(fresh, LOCK_EX) ||
        write(fresh.number(), token.data(), token.size()) != std::ssize(token))
      FailToPublish(path, std::generic_category().message(errno));
    if (!IsOwnSecret(fresh)) {
      unlinkat(folder.number(), name.c_str(), 0);
      FailToPublish(path, "its file system cannot keep a file from others");
    }
    return fresh;
  }();
  files_ = std::make_unique<const Files>(
      Files{std::move(folder), std::move(file), std::move(name)});
}

PublishedToken::~PublishedToken() {
  // If the file has been removed or replaced, the name is no longer this one's.
  struct stat status = {};
  if (fstat(files_->file.number(), &status) == 0 && status.st_nlink > 0)
    unlinkat(files_->folder.number(), files_->name.c_str(), 0);
}

std::string FindLocalToken(const Address& address) {
  if (!address.is_loopback) return "";
  const FileDescriptor folder = OpenTokenFolder(TokenFolder());
  if (!IsOwnFolder(folder)) return "";
  const FileDescriptor file =
      OpenAt(folder.number(), TokenFileName(address), O_RDONLY);
  std::string token(kLocalTokenBytes, '\0');
  const bool is_good =
      IsOwnSecret(file) && IsLockedElsewhere(file) &&
      read(file.number(), token.data(), token.size()) == std::ssize(token);
  return is_good ? token : "";
}

}  // namespace tapeflow::internal::remote
