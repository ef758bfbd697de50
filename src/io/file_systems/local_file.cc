// Regular files, which are replaced atomically, and temporary ones.

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <optional>
#include <system_error>
#include <utility>

#include "src/core/fail.h"
#include "src/io/checksum.h"
#include "src/io/file_systems/file_descriptor.h"
#include "src/io/file_systems/file_system.h"
#include "src/io/file_systems/url.h"

namespace tapeflow::internal {
namespace {

// Some systems refuse to move 2 GiB in one call.
constexpr uint64_t kMaxTransfer = uint64_t{1} << 30;

[[noreturn]] void FailWithErrno(const char* what) {
  const int number = errno;
  ErrorCode code = ErrorCode::kFailedPrecondition;
  if (number == ENOENT || number == ENOTDIR) code = ErrorCode::kNotFound;
  if (number == ENOSPC || number == EDQUOT || number == EFBIG)
    code = ErrorCode::kResourceExhausted;
  FailWith(code, what, std::generic_category().message(number));
}

void CheckRegular(const struct stat& status) {
  if (!S_ISREG(status.st_mode))
    throw Error(ErrorCode::kInvalidArgument,
                S_ISDIR(status.st_mode)
                    ? "it is a folder, not a regular file; name a file in it"
                    : "it is not a regular file");
}

// Renaming onto a symbolic link would replace the link instead of its file.
std::string FollowLinks(const std::string& path) {
  const std::unique_ptr<char, decltype(&std::free)> real(
      realpath(path.c_str(), nullptr), &std::free);
  return real != nullptr ? real.get() : path;
}

void ReadAll(const FileDescriptor& file, uint64_t offset,
             absl::Span<char> into) {
  for (uint64_t done = 0; done < into.size();) {
    const ssize_t got = pread(
        file.number(), &into[done],
        std::min<uint64_t>(into.size() - done, kMaxTransfer), offset + done);
    if (got < 0 && errno != EINTR) FailWithErrno("cannot read");
    if (got == 0)
      throw Error(ErrorCode::kDataLoss, "it was truncated while being read");
    if (got > 0) done += got;
  }
}

void WriteAll(const FileDescriptor& file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(file.number(), bytes.data(),
                                std::min<uint64_t>(bytes.size(), kMaxTransfer));
    if (count < 0 && errno != EINTR) FailWithErrno("cannot write");
    if (count > 0) bytes.remove_prefix(count);
  }
}

class LocalFile final : public ReadableFile {
 public:
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  explicit LocalFile(const std::string& path)
      : file_(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)) {
    struct stat status = {};
    if (!file_.is_open() || fstat(file_.number(), &status) != 0)
      FailWithErrno("cannot open");
    CheckRegular(status);
    size_ = status.st_size;
  }

  uint64_t size() const override { return size_; }

  void Read(uint64_t offset, absl::Span<char> into) const override {
    ReadAll(file_, offset, into);
  }

 private:
  FileDescriptor file_;
  uint64_t size_ = 0;
};

class LocalWriter final : public FileWriter {
 public:
  explicit LocalWriter(const FileDescriptor& file) : file_(file) {}

  void Append(std::string_view bytes) override { WriteAll(file_, bytes); }

 private:
  const FileDescriptor& file_;
};

class UnlinkedFile final : public TemporaryFile {
 public:
  explicit UnlinkedFile(std::string pattern)
      : file_(mkostemp(pattern.data(), O_CLOEXEC)) {
    if (!file_.is_open()) FailWithErrno("cannot create a temporary file");
    unlink(pattern.c_str());
  }

  uint64_t size() const override { return size_; }

  void Read(uint64_t offset, absl::Span<char> into) const override {
    ReadAll(file_, offset, into);
  }

  void Append(std::string_view bytes) override {
    WriteAll(file_, bytes);
    size_ += bytes.size();
  }

 private:
  FileDescriptor file_;
  uint64_t size_ = 0;
};

// Whether `path` leads to the open file.
bool IsNameOf(const std::string& path, const FileDescriptor& file) {
  struct stat named = {};
  struct stat opened = {};
  return lstat(path.c_str(), &named) == 0 &&
         fstat(file.number(), &opened) == 0 && named.st_dev == opened.st_dev &&
         named.st_ino == opened.st_ino;
}

// A writer locks its file, and the lock ends with its process.
bool RemoveIfAbandoned(const std::string& path) {
  // NFS locks only a file that is open for writing, which its mode may forbid.
  const int mode = access(path.c_str(), W_OK) == 0 ? O_WRONLY : O_RDONLY;
  const FileDescriptor file(
      open(path.c_str(), mode | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  return file.is_open() && flock(file.number(), LOCK_EX | LOCK_NB) == 0 &&
         IsNameOf(path, file) && unlink(path.c_str()) == 0;
}

// The new content of a file, until it is complete.
//
// Where the system allows, it has no name while it is written, and so goes with
// a process that is killed. Otherwise, and for a moment at the end, it has a
// name made from the target's, by which the next save finds it and removes it.
class PendingFile {
 public:
  PendingFile(const std::string& folder, std::string_view name)
      : stem_(Text(folder, ".tapeflow-", Crc32(name), "-")) {
#ifdef O_TMPFILE
    file_.emplace(open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666));
    if (file_->is_open() && access(ProcessPath().c_str(), F_OK) == 0) {
      Lock();
      return;
    }
#endif
    TakeName([&](const std::string& path) {
      file_.emplace(
          open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
      if (!file_->is_open()) return false;
      // Until it is locked, another save may take it for abandoned.
      if (Lock() && (IsNameOf(path, *file_) || !IsRemoved())) return true;
      errno = EEXIST;
      return false;
    });
  }
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile() {
    if (!path_.empty()) unlink(path_.c_str());
  }

  const FileDescriptor& file() const { return *file_; }

  void MoveTo(const std::string& target) {
    if (fsync(file_->number()) != 0) FailWithErrno("cannot write");
    if (path_.empty()) {
      TakeName([&](const std::string& path) {
        return linkat(AT_FDCWD, ProcessPath().c_str(), AT_FDCWD, path.c_str(),
                      AT_SYMLINK_FOLLOW) == 0;
      });
    }
    if (!IsNameOf(path_, *file_)) {
      path_.clear();
      throw Error(ErrorCode::kFailedPrecondition,
                  "another process removed the new file; save it again");
    }
    if (std::rename(path_.c_str(), target.c_str()) != 0)
      FailWithErrno("cannot move the new file into place");
    path_.clear();
  }

 private:
  std::string ProcessPath() const {
    return Text("/proc/self/fd/", file_->number());
  }
  std::string Name(int slot) const { return Text(stem_, slot, ".tmp"); }

  // False if another has the lock. A file system without locks gives true, and
  // there no file ever counts as abandoned.
  bool Lock() const {
    return flock(file_->number(), LOCK_EX | LOCK_NB) == 0 ||
           errno != EWOULDBLOCK;
  }

  bool IsRemoved() const {
    struct stat status = {};
    return fstat(file_->number(), &status) == 0 && status.st_nlink == 0;
  }

  // Saves to one path at one time take the slots 0, 1, 2 and so on.
  void TakeName(absl::FunctionRef<bool(const std::string&)> create) {
    int slot = 0;
    for (std::string path = Name(slot); path_.empty(); path = Name(++slot)) {
      RemoveIfAbandoned(path);
      if (create(path)) {
        path_ = std::move(path);
      } else if (errno != EEXIST) {
        FailWithErrno("cannot create a file in its folder");
      }
    }
    while (RemoveIfAbandoned(Name(slot))) ++slot;
  }

  std::string stem_;
  std::string path_;  // Empty while the file has no name.
  std::optional<FileDescriptor> file_;
};

void WriteAtomically(const std::string& path,
                     absl::FunctionRef<void(FileWriter&)> write) {
  const std::string target = FollowLinks(path);
  struct stat old = {};
  const bool replaces = stat(target.c_str(), &old) == 0;
  if (replaces) CheckRegular(old);

  const size_t slash = target.rfind('/');
  const std::string folder =
      slash == std::string::npos ? "./" : target.substr(0, slash + 1);
  PendingFile pending(folder, target.substr(slash + 1));
  // Not every file system has permissions, so this may fail.
  if (replaces) fchmod(pending.file().number(), old.st_mode & 0777);
  LocalWriter writer(pending.file());
  write(writer);
  pending.MoveTo(target);

  // Makes the rename last, where the file system can sync a folder.
  const FileDescriptor directory(open(folder.c_str(), O_RDONLY | O_CLOEXEC));
  if (directory.is_open()) fsync(directory.number());
}

class LocalFileSystem final : public FileSystem {
 public:
  std::unique_ptr<ReadableFile> Open(const std::string& url) override {
    return std::make_unique<LocalFile>(SystemPath(url));
  }

  void Write(const std::string& url,
             absl::FunctionRef<void(FileWriter&)> write) override {
    WriteAtomically(SystemPath(url), write);
  }

  void Remove(const std::string& url) override {
    const std::string path = SystemPath(url);
    if (unlink(path.c_str()) != 0) FailWithErrno("cannot remove");
  }
};

}  // namespace

std::string SystemPath(const std::string& path_or_url) {
  if (SchemeOf(path_or_url).empty()) return path_or_url;
  std::string_view rest = AfterScheme(path_or_url);
  if (rest.starts_with("localhost/")) rest.remove_prefix(rest.find('/'));
  if (!rest.starts_with('/')) {
    throw Error(ErrorCode::kInvalidArgument,
                "a file URL has an absolute path, as in file:///folder/name");
  }
  std::string path = PercentDecoded(rest);
  if (path.find('\0') != std::string::npos)
    throw Error(ErrorCode::kInvalidArgument, "the path has a null character");
  return path;
}

std::unique_ptr<FileSystem> MakeLocalFileSystem() {
  return std::make_unique<LocalFileSystem>();
}

std::unique_ptr<TemporaryFile> MakeTemporaryFile() {
  const char* folder = std::getenv("TMPDIR");
  if (folder == nullptr || *folder == '\0') folder = "/tmp";
  return std::make_unique<UnlinkedFile>(Text(folder, "/tapeflow-XXXXXX"));
}

}  // namespace tapeflow::internal
