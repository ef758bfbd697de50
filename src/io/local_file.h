// Files on this machine. Errors give the cause, and the caller adds the path.

#ifndef TAPEFLOW_SRC_IO_LOCAL_FILE_H_
#define TAPEFLOW_SRC_IO_LOCAL_FILE_H_

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

namespace tapeflow::internal {

class FileDescriptor {
 public:
  explicit FileDescriptor(int number) : number_(number) {}
  FileDescriptor(const FileDescriptor&) = delete;
  FileDescriptor& operator=(const FileDescriptor&) = delete;
  ~FileDescriptor();

  // Negative if opening failed.
  int number() const { return number_; }

 private:
  int number_;
};

// A regular file that is open for reading.
class InputFile {
 public:
  explicit InputFile(const std::string& path);

  uint64_t size() const { return size_; }
  // The next `count` bytes.
  std::string Read(uint64_t count);

 private:
  FileDescriptor file_;
  uint64_t size_ = 0;
};

// Makes `parts` the content of `path`. Whenever the process or the machine
// stops, the path has either all of them or what it had before.
void WriteAtomically(const std::string& path,
                     std::initializer_list<std::string_view> parts);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_IO_LOCAL_FILE_H_
