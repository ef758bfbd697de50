// Little-endian numbers and counted text, in and out of a string.

#ifndef TAPEFLOW_SRC_IO_BYTES_H_
#define TAPEFLOW_SRC_IO_BYTES_H_

#include <bit>
#include <cstdint>
#include <cstring>
#include <limits>
#include <string>
#include <string_view>
#include <utility>

#include "src/core/fail.h"

namespace tapeflow::internal {

static_assert(std::endian::native == std::endian::little,
              "numbers are copied to and from files as they lie in memory");

template <class... Parts>
[[noreturn]] void FailMalformed(const Parts&... parts) {
  throw Error(ErrorCode::kDataLoss, Text(parts...));
}

class ByteWriter {
 public:
  template <class T>
  void Number(T value) {
    std::memcpy(Extend(sizeof(T)), &value, sizeof(T));
  }
  void Flag(bool value) { Number<uint8_t>(value ? 1 : 0); }
  // A count or an index.
  void Size(size_t size) {
    if (size > std::numeric_limits<uint32_t>::max()) {
      throw Error(ErrorCode::kResourceExhausted,
                  Text("a list has ", size, " items; the limit is 2^32 - 1"));
    }
    Number(static_cast<uint32_t>(size));
  }
  void String(std::string_view text) {
    Size(text.size());
    Append(text);
  }
  void Append(std::string_view bytes) { bytes_ += bytes; }
  // Room for `count` more bytes.
  char* Extend(size_t count) {
    bytes_.resize(bytes_.size() + count);
    return bytes_.data() + bytes_.size() - count;
  }

  const std::string& bytes() const& { return bytes_; }
  std::string bytes() && { return std::move(bytes_); }

 private:
  std::string bytes_;
};

// Throws rather than pass the end.
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes) : left_(bytes) {}

  std::string_view Take(uint64_t count) {
    if (count > left_.size())
      FailMalformed("an item needs ", count, " bytes of the last ", size());
    const std::string_view taken = left_.substr(0, count);
    left_.remove_prefix(count);
    return taken;
  }
  template <class T>
  T Number() {
    T value;
    const std::string_view bytes = Take(sizeof(T));
    std::memcpy(&value, bytes.data(), bytes.size());
    return value;
  }
  bool Flag() {
    const int value = Number<uint8_t>();
    if (value > 1) FailMalformed("a flag is ", value, "; it must be 0 or 1");
    return value == 1;
  }
  // The length of a list whose items take `least_bytes` or more each.
  size_t Count(size_t least_bytes) {
    const size_t count = Number<uint32_t>();
    if (count > size() / least_bytes)
      FailMalformed(count, " items cannot fit in the last ", size(), " bytes");
    return count;
  }
  // A position among `count` things.
  size_t Index(const char* thing, size_t count) {
    const size_t index = Number<uint32_t>();
    if (index >= count)
      FailMalformed(thing, " ", index, " is used where there are ", count);
    return index;
  }
  std::string_view String() { return Take(Number<uint32_t>()); }

  size_t size() const { return left_.size(); }

 private:
  std::string_view left_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_IO_BYTES_H_
