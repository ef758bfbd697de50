// Reads and writes a path or a URL. Errors give the cause, and the caller adds
// the path with NamingFile.

#ifndef TAPEFLOW_SRC_IO_FILE_SYSTEMS_FILE_SYSTEM_H_
#define TAPEFLOW_SRC_IO_FILE_SYSTEMS_FILE_SYSTEM_H_

#include <memory>
#include <new>
#include <string>

#include "absl/functional/function_ref.h"
#include "src/core/fail.h"
#include "src/io/file_systems/url.h"
#include "tapeflow/io/file_system.h"

namespace tapeflow::internal {

// Regular files on this machine, named by a plain path or a file:// URL.
// Whenever the process or the machine stops in a write, the path has either
// all of the new content or what it had before.
std::unique_ptr<FileSystem> MakeLocalFileSystem();

// What the operating system calls a plain path or a file:// URL.
std::string SystemPath(const std::string& path_or_url);

// Files in this process's memory, named by all that follows "mem://".
std::unique_ptr<FileSystem> MakeMemoryFileSystem();

// Reads http:// and https:// by range requests. Without libcurl it throws.
std::unique_ptr<FileSystem> MakeHttpFileSystem();

// A file without a name in the temporary folder, which goes with this object.
// It grows by Append.
class TemporaryFile : public ReadableFile, public FileWriter {};

std::unique_ptr<TemporaryFile> MakeTemporaryFile();

// Opens a file for reading. Open it once for each load: all that one
// ReadableFile gives is from one version. Reading past the end throws.
std::unique_ptr<ReadableFile> OpenFile(const std::string& path_or_url);

// Makes what `write` appends the content of the file. Whenever it throws, or
// the process or the machine stops, the file has all of it or what it had
// before. Appends are not buffered.
void WriteFile(const std::string& path_or_url,
               absl::FunctionRef<void(FileWriter&)> write);

// `count` bytes from `offset` on. Checks the range before it allocates.
std::string ReadString(const ReadableFile& file, uint64_t offset,
                       uint64_t count);

// Gives `work()`, and puts `who` and the path in front of its errors.
template <class Work>
auto NamingFile(const char* who, const std::string& path, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    FailWith(error.code(), who, "'", WithoutSecrets(path), "': ", error.what());
  } catch (const std::bad_alloc&) {
    FailWith(ErrorCode::kResourceExhausted, who, "'", WithoutSecrets(path),
             "': out of memory");
  }
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_IO_FILE_SYSTEMS_FILE_SYSTEM_H_
