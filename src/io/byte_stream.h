// Part of a file, read once from front to back.

#ifndef TAPEFLOW_SRC_IO_BYTE_STREAM_H_
#define TAPEFLOW_SRC_IO_BYTE_STREAM_H_

#include <cstdint>
#include <string>

#include "absl/types/span.h"
#include "src/io/bytes.h"
#include "src/io/file_systems/file_system.h"

namespace tapeflow::internal {

// The most bytes that a file may spend on listing its tensors.
inline constexpr uint64_t kMaxListingBytes = 100'000'000;

inline void CheckRoom(const char* what, uint64_t needed, uint64_t left) {
  if (needed > left) {
    FailMalformed("it is truncated: ", what, " needs ", needed, " bytes, but ",
                  left, " are left");
  }
}

inline void CheckLimit(const char* what, uint64_t bytes, uint64_t limit) {
  if (bytes > limit) {
    throw Error(ErrorCode::kResourceExhausted,
                Text(what, " has ", bytes, " bytes; the limit is ", limit));
  }
}

class ByteStream {
 public:
  virtual ~ByteStream() = default;

  uint64_t left() const { return left_; }

  // Fills `into`, or throws. `what` is named if too little is left.
  void Read(const char* what, absl::Span<char> into) {
    CheckRoom(what, into.size(), left_);
    if (into.empty()) return;
    left_ -= into.size();
    Fill(into);
  }

  std::string Take(const char* what, uint64_t count) {
    CheckRoom(what, count, left_);
    std::string bytes(count, '\0');
    Read(what, absl::MakeSpan(bytes.data(), bytes.size()));
    return bytes;
  }

  template <class T>
  T Number(const char* what) {
    return ByteReader(Take(what, sizeof(T))).Number<T>();
  }

 protected:
  explicit ByteStream(uint64_t size) : left_(size) {}

 private:
  // left() already excludes these bytes.
  virtual void Fill(absl::Span<char> into) = 0;

  uint64_t left_;
};

class FileRange final : public ByteStream {
 public:
  FileRange(const ReadableFile& file, uint64_t offset, uint64_t size)
      : ByteStream(size), file_(file), offset_(offset) {
    if (offset > file.size() || size > file.size() - offset) {
      FailMalformed("it is truncated: ", size, " bytes are needed at offset ",
                    offset, ", but the file has ", file.size());
    }
  }
  // As far as the end of the file.
  FileRange(const ReadableFile& file, uint64_t offset)
      : FileRange(file, offset,
                  offset < file.size() ? file.size() - offset : 0) {}

  uint64_t offset() const { return offset_; }

 private:
  void Fill(absl::Span<char> into) override {
    file_.Read(offset_, into);
    offset_ += into.size();
  }

  const ReadableFile& file_;
  uint64_t offset_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_IO_BYTE_STREAM_H_
