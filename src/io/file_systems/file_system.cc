#include "src/io/file_systems/file_system.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <utility>

#include "src/core/fork.h"
#include "src/io/file_systems/block_cache.h"

namespace tapeflow {
namespace internal {
namespace {

class Registry {
 public:
  // Never destroyed, so that a destructor may save a file at exit.
  static Registry& Global() {
    return Singleton([] { return Registry(); });
  }

  bool Add(const std::string& scheme, std::unique_ptr<FileSystem> system) {
    const std::lock_guard lock(mutex_);
    return systems_.try_emplace(scheme, std::move(system)).second;
  }

  FileSystem& For(const std::string& path_or_url) {
    if (path_or_url.find('\0') != std::string::npos)
      throw Error(ErrorCode::kInvalidArgument, "the path has a null character");
    const std::string scheme = SchemeOf(path_or_url);
    const std::lock_guard lock(mutex_);
    const auto found = systems_.find(scheme.empty() ? "file" : scheme);
    if (found != systems_.end()) return *found->second;
    std::string known;
    for (const auto& [name, system] : systems_)
      known += Text(known.empty() ? "" : ", ", name);
    throw Error(ErrorCode::kUnimplemented,
                Text("no file system has the scheme '", scheme, "'; there are ",
                     known));
  }

 private:
  Registry() {
    systems_["file"] = MakeLocalFileSystem();
    systems_["http"] = MakeHttpFileSystem();
    systems_["https"] = MakeHttpFileSystem();
    systems_["mem"] = MakeMemoryFileSystem();
  }

  Mutex mutex_;
  std::map<std::string, std::unique_ptr<FileSystem>> systems_;
};

void CheckRange(uint64_t size, uint64_t offset, uint64_t count) {
  if (offset <= size && count <= size - offset) return;
  throw Error(ErrorCode::kDataLoss,
              Text("it is truncated: it has ", size, " bytes, and ", count,
                   " are needed at offset ", offset));
}

struct RemoteState {
  static RemoteState& Global() {
    return Singleton([] { return RemoteState(); });
  }

  Mutex mutex;  // Guards the options.
  RemoteOptions options;
  BlockCache cache{options.cache_bytes, options.max_age_seconds};
};

// Wraps a file system's file. It keeps empty reads and reads past the end from
// reaching that, and caches a file that has a version.
class OpenedFile final : public ReadableFile {
 public:
  OpenedFile(const std::string& url, std::unique_ptr<ReadableFile> file)
      : file_(std::move(file)), size_(file_->size()) {
    const std::string version = file_->version();
    if (!version.empty()) cache_id_ = Text(url, '\0', size_, '\0', version);
  }

  uint64_t size() const override { return size_; }

  void Read(uint64_t offset, absl::Span<char> into) const override {
    CheckRange(size_, offset, into.size());
    if (into.empty()) return;
    if (cache_id_.empty()) return file_->Read(offset, into);
    // Read-ahead: a sequential reader gets ever larger fetches, but at most an
    // eighth more than it has read. A race here only spoils that guess.
    if (run_end_.exchange(offset + into.size()) != offset) run_start_ = offset;
    const uint64_t run = offset - std::min(offset, run_start_.load());
    RemoteState::Global().cache.Read(cache_id_, *file_, offset, into, run / 8);
  }

 private:
  std::unique_ptr<ReadableFile> file_;
  uint64_t size_;
  std::string cache_id_;
  // The range that the latest reads have covered without a gap.
  mutable std::atomic<uint64_t> run_start_ = 0;
  mutable std::atomic<uint64_t> run_end_ = 0;
};

}  // namespace

std::unique_ptr<ReadableFile> OpenFile(const std::string& path_or_url) {
  std::unique_ptr<ReadableFile> file =
      Registry::Global().For(path_or_url).Open(path_or_url);
  if (file == nullptr)
    throw Error(ErrorCode::kNotFound, "its file system gave no file");
  return std::make_unique<OpenedFile>(path_or_url, std::move(file));
}

void WriteFile(const std::string& path_or_url,
               absl::FunctionRef<void(FileWriter&)> write) {
  Registry::Global().For(path_or_url).Write(path_or_url, write);
}

std::string ReadString(const ReadableFile& file, uint64_t offset,
                       uint64_t count) {
  CheckRange(file.size(), offset, count);
  std::string bytes;
  if (count > bytes.max_size()) throw std::bad_alloc();
  bytes.resize(count);
  file.Read(offset, absl::MakeSpan(bytes));
  return bytes;
}

}  // namespace internal

void FileSystem::Write(const std::string& /*url*/,
                       absl::FunctionRef<void(FileWriter&)> /*write*/) {
  throw Error(ErrorCode::kUnimplemented, "its file system is read-only");
}

void FileSystem::Remove(const std::string& /*url*/) {
  throw Error(ErrorCode::kUnimplemented, "its file system cannot remove files");
}

void RegisterFileSystem(std::string_view scheme,
                        std::unique_ptr<FileSystem> file_system) {
  constexpr const char* kWho = "RegisterFileSystem";
  const std::string name = internal::SchemeOf(internal::Text(scheme, "://"));
  if (name.empty() || name.size() != scheme.size()) {
    internal::Fail(kWho, "got the scheme '", scheme,
                   "'; a scheme is a letter and then letters, digits, '+', "
                   "'-' or '.'");
  }
  if (file_system == nullptr) internal::Fail(kWho, "the file system is null");
  if (!internal::Registry::Global().Add(name, std::move(file_system))) {
    internal::FailWith(ErrorCode::kAlreadyExists, kWho, "the scheme '", name,
                       "' is taken");
  }
}

void SetRemoteOptions(const RemoteOptions& options) {
  constexpr const char* kWho = "SetRemoteOptions";
  if (!(options.max_age_seconds >= 0)) {
    internal::Fail(kWho, "max_age_seconds is ", options.max_age_seconds,
                   "; it must be at least 0");
  }
  if (!(options.stall_seconds > 0)) {
    internal::Fail(kWho, "stall_seconds is ", options.stall_seconds,
                   "; it must be above 0");
  }
  internal::RemoteState& state = internal::RemoteState::Global();
  const std::lock_guard lock(state.mutex);
  state.options = options;
  state.cache.SetLimits(options.cache_bytes, options.max_age_seconds);
}

RemoteOptions GetRemoteOptions() {
  internal::RemoteState& state = internal::RemoteState::Global();
  const std::lock_guard lock(state.mutex);
  return state.options;
}

std::string ReadFileBytes(const std::string& path_or_url) {
  return internal::NamingFile("ReadFileBytes", path_or_url, [&] {
    const std::unique_ptr<ReadableFile> file = internal::OpenFile(path_or_url);
    return internal::ReadString(*file, 0, file->size());
  });
}

void WriteFileBytes(const std::string& path_or_url, std::string_view bytes) {
  internal::NamingFile("WriteFileBytes", path_or_url, [&] {
    internal::WriteFile(path_or_url,
                        [&](FileWriter& writer) { writer.Append(bytes); });
  });
}

void CopyFileBytes(const std::string& from, const std::string& to,
                   absl::FunctionRef<void(uint64_t, uint64_t)> on_progress) {
  constexpr const char* kWho = "CopyFileBytes";
  constexpr uint64_t kPiece = uint64_t{8} << 20;
  // An error names the file that was at fault.
  const std::string* at_fault = &from;
  try {
    const std::unique_ptr<ReadableFile> file = internal::OpenFile(from);
    at_fault = &to;
    internal::WriteFile(to, [&](FileWriter& writer) {
      for (uint64_t copied = 0; copied < file->size();) {
        at_fault = &from;
        const std::string piece = internal::ReadString(
            *file, copied, std::min(kPiece, file->size() - copied));
        at_fault = &to;
        writer.Append(piece);
        copied += piece.size();
        on_progress(copied, file->size());
      }
    });
  } catch (...) {
    internal::NamingFile(kWho, *at_fault, [] { throw; });
  }
}

void RemoveFile(const std::string& path_or_url) {
  internal::NamingFile("RemoveFile", path_or_url, [&] {
    internal::Registry::Global().For(path_or_url).Remove(path_or_url);
  });
}

}  // namespace tapeflow
