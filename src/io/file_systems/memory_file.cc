#include <map>
#include <mutex>
#include <utility>

#include "src/core/fork.h"
#include "src/io/file_systems/file_system.h"
#include "src/io/file_systems/url.h"
#include "tapeflow/base/error.h"

namespace tapeflow::internal {
namespace {

// Shared, so that an open file outlives its replacement or removal.
using Content = std::shared_ptr<const std::string>;

class MemoryFile final : public ReadableFile {
 public:
  explicit MemoryFile(Content content) : content_(std::move(content)) {}

  uint64_t size() const override { return content_->size(); }

  void Read(uint64_t offset, absl::Span<char> into) const override {
    content_->copy(into.data(), into.size(), offset);
  }

 private:
  Content content_;
};

struct StringWriter final : FileWriter {
  void Append(std::string_view bytes) override { written += bytes; }

  std::string written;
};

class MemoryFileSystem final : public FileSystem {
 public:
  std::unique_ptr<ReadableFile> Open(const std::string& url) override {
    const std::lock_guard lock(mutex_);
    return std::make_unique<MemoryFile>(Find(url)->second);
  }

  void Write(const std::string& url,
             absl::FunctionRef<void(FileWriter&)> write) override {
    StringWriter writer;
    write(writer);
    Content content = std::make_shared<std::string>(std::move(writer.written));
    const std::lock_guard lock(mutex_);
    files_[std::string(AfterScheme(url))].swap(content);
  }

  void Remove(const std::string& url) override {
    const std::lock_guard lock(mutex_);
    files_.erase(Find(url));
  }

 private:
  using Files = std::map<std::string, Content, std::less<>>;

  Files::iterator Find(const std::string& url) {
    const auto found = files_.find(AfterScheme(url));
    if (found == files_.end())
      throw Error(ErrorCode::kNotFound, "there is no such file in memory");
    return found;
  }

  Mutex mutex_;
  Files files_;
};

}  // namespace

std::unique_ptr<FileSystem> MakeMemoryFileSystem() {
  return std::make_unique<MemoryFileSystem>();
}

}  // namespace tapeflow::internal
