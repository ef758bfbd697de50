#ifndef TAPEFLOW_SRC_IO_FILE_SYSTEMS_FILE_DESCRIPTOR_H_
#define TAPEFLOW_SRC_IO_FILE_SYSTEMS_FILE_DESCRIPTOR_H_

#include <unistd.h>

#include <utility>

namespace tapeflow::internal {

// Owns the result of open(), which is negative if that failed.
class FileDescriptor {
 public:
  explicit FileDescriptor(int number) : number_(number) {}
  FileDescriptor(FileDescriptor&& other) noexcept
      : number_(std::exchange(other.number_, -1)) {}
  ~FileDescriptor() {
    if (is_open()) close(number_);
  }

  int number() const { return number_; }
  bool is_open() const { return number_ >= 0; }

 private:
  int number_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_IO_FILE_SYSTEMS_FILE_DESCRIPTOR_H_
