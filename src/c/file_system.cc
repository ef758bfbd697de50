#include "tapeflow/c/file_system.h"

#include <memory>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "src/c/status.h"
#include "tapeflow/io/file_system.h"

namespace tapeflow::internal::c {
namespace {

class CallbackFile final : public ReadableFile {
 public:
  CallbackFile(const tapeflow_file_system& system, const std::string& url)
      : system_(system) {
    CallBack("open_file", [&](tapeflow_status* status) {
      system_.open_file(system_.user_data, url.c_str(), &file_, status);
    });
  }
  CallbackFile(const CallbackFile&) = delete;
  CallbackFile& operator=(const CallbackFile&) = delete;
  ~CallbackFile() override {
    if (system_.close_file != nullptr)
      system_.close_file(system_.user_data, file_.handle);
  }

  uint64_t size() const override { return file_.size; }

  std::string version() const override {
    return file_.version != nullptr ? file_.version : "";
  }

  void Read(uint64_t offset, absl::Span<char> into) const override {
    CallBack("read_file", [&](tapeflow_status* status) {
      system_.read_file(system_.user_data, file_.handle, offset, into.data(),
                        into.size(), status);
    });
  }

 private:
  const tapeflow_file_system& system_;
  tapeflow_file file_ = {};
};

class CallbackWriter final : public FileWriter {
 public:
  CallbackWriter(const tapeflow_file_system& system, void* handle)
      : system_(system), handle_(handle) {}

  void Append(std::string_view bytes) override {
    if (bytes.empty()) return;
    CallBack("append", [&](tapeflow_status* status) {
      system_.append(system_.user_data, handle_, bytes.data(), bytes.size(),
                     status);
    });
  }

 private:
  const tapeflow_file_system& system_;
  void* handle_;
};

class CallbackFileSystem final : public FileSystem {
 public:
  explicit CallbackFileSystem(const tapeflow_file_system& system)
      : system_(system) {}

  std::unique_ptr<ReadableFile> Open(const std::string& url) override {
    return std::make_unique<CallbackFile>(system_, url);
  }

  void Write(const std::string& url,
             absl::FunctionRef<void(FileWriter&)> write) override {
    if (system_.begin_write == nullptr) return FileSystem::Write(url, write);
    void* handle = nullptr;
    CallBack("begin_write", [&](tapeflow_status* status) {
      handle = system_.begin_write(system_.user_data, url.c_str(), status);
    });
    absl::Cleanup discard = [&] { system_.discard(system_.user_data, handle); };
    CallbackWriter writer(system_, handle);
    write(writer);
    std::move(discard).Cancel();
    CallBack("commit", [&](tapeflow_status* status) {
      system_.commit(system_.user_data, handle, status);
    });
  }

  void Remove(const std::string& url) override {
    if (system_.remove_file == nullptr) return FileSystem::Remove(url);
    CallBack("remove_file", [&](tapeflow_status* status) {
      system_.remove_file(system_.user_data, url.c_str(), status);
    });
  }

 private:
  tapeflow_file_system system_;
};

std::unique_ptr<FileSystem> FileSystemFromC(
    const Arguments& args, const tapeflow_file_system& system) {
  args.NotNull(system.open_file, "open_file");
  args.NotNull(system.read_file, "read_file");
  if (system.begin_write != nullptr || system.append != nullptr ||
      system.commit != nullptr || system.discard != nullptr) {
    args.NotNull(system.begin_write, "begin_write");
    args.NotNull(system.append, "append");
    args.NotNull(system.commit, "commit");
    args.NotNull(system.discard, "discard");
  }
  return std::make_unique<CallbackFileSystem>(system);
}

}  // namespace
}  // namespace tapeflow::internal::c

namespace c = tapeflow::internal::c;

tapeflow_code tapeflow_register_file_system(
    const char* scheme, const tapeflow_file_system* file_system,
    tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    args.NotNull(scheme, "scheme");
    const tapeflow_file_system system = args.Versioned(
        file_system, "file_system", &tapeflow_file_system::remove_file);
    tapeflow::RegisterFileSystem(scheme, c::FileSystemFromC(args, system));
  });
}

tapeflow_code tapeflow_set_block_cache(uint64_t max_bytes,
                                       double max_age_seconds,
                                       tapeflow_status* status) {
  return c::Guard(status, [&] {
    tapeflow::RemoteOptions options = tapeflow::GetRemoteOptions();
    options.cache_bytes = max_bytes;
    options.max_age_seconds = max_age_seconds;
    tapeflow::SetRemoteOptions(options);
  });
}

tapeflow_code tapeflow_remove_file(const char* path_or_url,
                                   tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    tapeflow::RemoveFile(args.NotNull(path_or_url, "path_or_url"));
  });
}
