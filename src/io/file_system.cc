#include "src/io/file_system.h"

#include <map>
#include <mutex>
#include <utility>

#include "src/io/local_file.h"
#include "src/io/memory_file.h"

namespace tapeflow {
namespace internal {
namespace {

class Registry {
 public:
  // Never destroyed, so that a destructor may save a file at exit.
  static Registry& Global() {
    static auto* const registry = new Registry;
    return *registry;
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
    systems_["mem"] = MakeMemoryFileSystem();
  }

  std::mutex mutex_;
  std::map<std::string, std::unique_ptr<FileSystem>> systems_;
};

void CheckRange(uint64_t size, uint64_t offset, uint64_t count) {
  if (offset <= size && count <= size - offset) return;
  throw Error(ErrorCode::kDataLoss,
              Text("it is truncated: it has ", size, " bytes, and ", count,
                   " are needed at offset ", offset));
}

// Keeps empty reads and those past the end from a file system.
class CheckedFile final : public ReadableFile {
 public:
  explicit CheckedFile(std::unique_ptr<ReadableFile> file)
      : file_(std::move(file)), size_(file_->size()) {}

  uint64_t size() const override { return size_; }

  void Read(uint64_t offset, absl::Span<char> into) const override {
    CheckRange(size_, offset, into.size());
    if (!into.empty()) file_->Read(offset, into);
  }

 private:
  std::unique_ptr<ReadableFile> file_;
  uint64_t size_;
};

[[noreturn]] void FailReadOnly() {
  throw Error(ErrorCode::kUnimplemented, "its file system is read-only");
}

}  // namespace

std::unique_ptr<ReadableFile> OpenFile(const std::string& path_or_url) {
  std::unique_ptr<ReadableFile> file =
      Registry::Global().For(path_or_url).Open(path_or_url);
  if (file == nullptr)
    throw Error(ErrorCode::kNotFound, "its file system gave no file");
  return std::make_unique<CheckedFile>(std::move(file));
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
  internal::FailReadOnly();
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

void RemoveFile(const std::string& path_or_url) {
  internal::NamingFile("RemoveFile", path_or_url, [&] {
    internal::Registry::Global().For(path_or_url).Remove(path_or_url);
  });
}

}  // namespace tapeflow
