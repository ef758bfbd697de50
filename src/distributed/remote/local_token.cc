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

#include "absl/strings/str_cat.h"
#include "src/core/fail.h"

namespace tapeflow::internal::remote {
namespace {

constexpr size_t kLocalTokenBytes = 64;
constexpr std::string_view kTokenFilePrefix = "tapeflow-token-";

}  // namespace

// Every check is made on what was opened, and not on a path that another user
// could change meanwhile.
class FileDescriptor {
 public:
  FileDescriptor(int folder, const std::string& name, int flags)
      : descriptor_(openat(folder, name.c_str(),
                           flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK,
                           S_IRUSR | S_IWUSR)) {}
  FileDescriptor(FileDescriptor&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)) {}
  ~FileDescriptor() {
    if (is_open()) close(descriptor_);
  }

  int descriptor() const { return descriptor_; }
  bool is_open() const { return descriptor_ >= 0; }

  bool IsOwnFolder() const { return IsOwn(S_IFDIR, S_IWGRP | S_IWOTH); }
  bool IsOwnSecret() const { return IsOwn(S_IFREG, S_IRWXG | S_IRWXO); }

  bool Lock(int operation) const {
    while (flock(descriptor_, operation) != 0) {
      if (errno != EINTR) return false;
    }
    return true;
  }
  bool IsLockedElsewhere() const {
    if (!Lock(LOCK_SH | LOCK_NB)) return errno == EWOULDBLOCK;
    Lock(LOCK_UN);
    return false;
  }

  // False once it has been removed or replaced.
  bool HasName() const {
    struct stat status = {};
    return fstat(descriptor_, &status) == 0 && status.st_nlink > 0;
  }

 private:
  bool IsOwn(mode_t type, mode_t forbidden) const {
    struct stat status = {};
    return fstat(descriptor_, &status) == 0 && status.st_uid == geteuid() &&
           (status.st_mode & (S_IFMT | forbidden)) == type;
  }

  int descriptor_;
};

namespace {

// Keeps workers that start at once from removing each other's new files.
class FolderLock {
 public:
  explicit FolderLock(const FileDescriptor& folder) : folder_(folder) {
    folder_.Lock(LOCK_EX);
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() { folder_.Lock(LOCK_UN); }

 private:
  const FileDescriptor& folder_;
};

// IPv6 has one loopback address, however it is spelt.
std::string TokenFileName(const Address& address) {
  return Text(kTokenFilePrefix,
              address.host.starts_with('[') ? "[::1]" : address.host, ":",
              address.port);
}

FileDescriptor OpenTokenFolder(const std::string& path) {
  return {AT_FDCWD, path, O_RDONLY | O_DIRECTORY};
}

void RemoveDeadTokens(const FileDescriptor& folder, const std::string& path) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(path, ignored)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(kTokenFilePrefix)) continue;
    const FileDescriptor file(folder.descriptor(), name, O_RDONLY);
    if (file.IsOwnSecret() && !file.IsLockedElsewhere())
      unlinkat(folder.descriptor(), name.c_str(), 0);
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
  if (!folder.IsOwnFolder())
    FailToPublish(path, "that is not a folder to which only you can write");
  std::string name = TokenFileName(address);
  FileDescriptor file = [&] {
    const FolderLock lock(folder);
    RemoveDeadTokens(folder, path);
    unlinkat(folder.descriptor(), name.c_str(), 0);
    FileDescriptor fresh(folder.descriptor(), name,
                         O_WRONLY | O_CREAT | O_EXCL);
    if (!fresh.is_open() || !fresh.Lock(LOCK_EX) ||
        write(fresh.descriptor(), token.data(), token.size()) !=
            std::ssize(token))
      FailToPublish(path, std::generic_category().message(errno));
    if (!fresh.IsOwnSecret()) {
      unlinkat(folder.descriptor(), name.c_str(), 0);
      FailToPublish(path, "its file system cannot keep a file from others");
    }
    return fresh;
  }();
  files_ = std::make_unique<const Files>(
      Files{std::move(folder), std::move(file), std::move(name)});
}

PublishedToken::~PublishedToken() {
  if (files_->file.HasName())
    unlinkat(files_->folder.descriptor(), files_->name.c_str(), 0);
}

std::string FindLocalToken(const Address& address) {
  if (!address.is_loopback) return "";
  const FileDescriptor folder = OpenTokenFolder(TokenFolder());
  if (!folder.IsOwnFolder()) return "";
  const FileDescriptor file(folder.descriptor(), TokenFileName(address),
                            O_RDONLY);
  std::string token(kLocalTokenBytes, '\0');
  const bool is_good =
      file.IsOwnSecret() && file.IsLockedElsewhere() &&
      read(file.descriptor(), token.data(), token.size()) == std::ssize(token);
  return is_good ? token : "";
}

}  // namespace tapeflow::internal::remote
