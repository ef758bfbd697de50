#include "src/io/local_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "src/core/fail.h"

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
    throw Error(ErrorCode::kInvalidArgument, "it is not a regular file");
}

const char* SystemPath(const std::string& path) {
  if (path.find('\0') != std::string::npos)
    throw Error(ErrorCode::kInvalidArgument, "the path has a null character");
  return path.c_str();
}

// Renaming onto a symbolic link would replace the link instead of its file.
std::string FollowLinks(const std::string& path) {
  const std::unique_ptr<char, decltype(&std::free)> real(
      realpath(SystemPath(path), nullptr), &std::free);
  return real != nullptr ? real.get() : path;
}

// Sets `path` to a new file in `folder`, and opens it.
int CreateTemporary(const std::string& folder, std::string& path) {
  static std::atomic<uint64_t> serial{0};
  while (true) {
    path = Text(folder, ".tapeflow-", getpid(), "-", serial++, ".tmp");
    const int number =
        open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (number >= 0) return number;
    if (errno != EEXIST) FailWithErrno("cannot create a file in its folder");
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

}  // namespace

FileDescriptor::~FileDescriptor() {
  if (number_ >= 0) close(number_);
}

// Without O_NONBLOCK, opening a pipe would wait for a writer.
InputFile::InputFile(const std::string& path)
    : file_(open(SystemPath(path), O_RDONLY | O_NONBLOCK | O_CLOEXEC)) {
  struct stat status = {};
  if (file_.number() < 0 || fstat(file_.number(), &status) != 0)
    FailWithErrno("cannot open");
  CheckRegular(status);
  size_ = status.st_size;
}

std::string InputFile::Read(uint64_t count) {
  std::string bytes(count, '\0');
  for (uint64_t done = 0; done < count;) {
    const ssize_t got = read(file_.number(), &bytes[done],
                             std::min(count - done, kMaxTransfer));
    if (got < 0 && errno != EINTR) FailWithErrno("cannot read");
    if (got == 0)
      throw Error(ErrorCode::kDataLoss, "it was truncated while being read");
    if (got > 0) done += got;
  }
  return bytes;
}

void WriteAtomically(const std::string& path,
                     std::initializer_list<std::string_view> parts) {
  const std::string target = FollowLinks(path);
  struct stat old = {};
  const bool replaces = stat(target.c_str(), &old) == 0;
  if (replaces) CheckRegular(old);

  const size_t slash = target.rfind('/');
  const std::string folder =
      slash == std::string::npos ? "./" : target.substr(0, slash + 1);
  std::string temporary;
  const FileDescriptor file(CreateTemporary(folder, temporary));
  absl::Cleanup discard = [&] { unlink(temporary.c_str()); };
  // Not every file system has permissions, so this may fail.
  if (replaces) fchmod(file.number(), old.st_mode & 0777);
  for (const std::string_view part : parts) WriteAll(file, part);
  if (fsync(file.number()) != 0) FailWithErrno("cannot write");
  if (std::rename(temporary.c_str(), target.c_str()) != 0)
    FailWithErrno("cannot move the new file into place");
  std::move(discard).Cancel();

  // Makes the rename last, where the file system can sync a folder.
  const FileDescriptor directory(open(folder.c_str(), O_RDONLY | O_CLOEXEC));
  if (directory.number() >= 0) fsync(directory.number());
}

}  // namespace tapeflow::internal
