// Wherever tapeflow takes a path it takes a URL, whose scheme chooses a file
// system. docs/file-systems.md describes those that are built in.

#ifndef TAPEFLOW_IO_FILE_SYSTEM_H_
#define TAPEFLOW_IO_FILE_SYSTEM_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"

namespace tapeflow {

// One version of a file, open for reading.
class ReadableFile {
 public:
  virtual ~ReadableFile() = default;

  // The number of bytes that it had when it was opened.
  virtual uint64_t size() const = 0;

  // Fills `into` with the bytes from `offset` on, or throws an Error. It is
  // asked only for bytes within size(), perhaps by several threads at once.
  // If the file has been replaced, give the old bytes or throw.
  virtual void Read(uint64_t offset, absl::Span<char> into) const = 0;

  // Text that changes whenever the content does, such as an ETag. Unless it is
  // empty, reads go through the block cache.
  virtual std::string version() const { return {}; }
};

// Takes the bytes of a file in order.
class FileWriter {
 public:
  virtual ~FileWriter() = default;

  // Adds `bytes` to the end, or throws an Error.
  virtual void Append(std::string_view bytes) = 0;
};

// The files of one URL scheme. Each function gets the whole URL, may be called
// by several threads at once, and fails by throwing an Error that gives the
// cause; tapeflow adds the URL.
class FileSystem {
 public:
  virtual ~FileSystem() = default;

  // Throws with ErrorCode::kNotFound if there is no such file.
  virtual std::unique_ptr<ReadableFile> Open(const std::string& url) = 0;

  // Calls `write` once, and makes what it appends the content of `url`. If
  // anything throws, `url` must keep what it had. By default it refuses.
  virtual void Write(const std::string& url,
                     absl::FunctionRef<void(FileWriter&)> write);

  // Deletes the file. By default it refuses.
  virtual void Remove(const std::string& url);
};

// Sends every "scheme://..." to `file_system` until the process ends. Case does
// not matter in a scheme. Throws if the scheme is taken.
void RegisterFileSystem(std::string_view scheme,
                        std::unique_ptr<FileSystem> file_system);

// How remote files are read, in the whole process.
struct RemoteOptions {
  // The size of the block cache. 0 turns it off and empties it.
  uint64_t cache_bytes = uint64_t{64} << 20;
  // A block that was fetched this long ago is fetched again.
  double max_age_seconds = 300;
  // An HTTP request fails when less than 1 KiB arrives in this time. The waits
  // between its retries add up to no more than this.
  double stall_seconds = 30;
  // The largest file to take from a server that ignores ranges, or gives no
  // strong ETag or date. Such a file is downloaded whole, to the temporary
  // folder.
  uint64_t max_download_bytes = uint64_t{64} << 30;
  // A PEM file of the only certificate authorities to trust for https. Empty
  // means the system's.
  std::string ca_file = {};
};

// The cache's limits hold at once, and the rest for files opened later.
void SetRemoteOptions(const RemoteOptions& options);
// The options in force. Change a field, and pass it to SetRemoteOptions.
RemoteOptions GetRemoteOptions();

// The whole content of a file.
std::string ReadFileBytes(const std::string& path_or_url);

// Makes `bytes` the content of a file, which keeps what it had on failure.
void WriteFileBytes(const std::string& path_or_url, std::string_view bytes);

// Copies a file of any size, a few megabytes at a time, and reports the count
// after each. `to` keeps what it had on failure, or if `on_progress` throws.
void CopyFileBytes(
    const std::string& from, const std::string& to,
    absl::FunctionRef<void(uint64_t copied, uint64_t total)> on_progress =
        [](uint64_t, uint64_t) {});

// Deletes a file. This is how one in mem:// gives back its memory.
void RemoveFile(const std::string& path_or_url);

}  // namespace tapeflow

#endif  // TAPEFLOW_IO_FILE_SYSTEM_H_
