#include "examples/fashion_mnist/idx.h"

#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <limits>
#include <memory>
#include <stdexcept>
#include <string>
#include <system_error>

namespace fashion_mnist {
namespace {

constexpr uint8_t kUnsignedByteType = 0x08;

// The bytes of a file, decompressed if it is gzipped.
class ByteReader {
 public:
  explicit ByteReader(const std::filesystem::path& path)
      : path_(path.string()), file_(gzopen(path_.c_str(), "rb"), gzclose) {
    if (!file_) Fail("cannot open: " + std::generic_category().message(errno));
  }

  [[noreturn]] void Fail(const std::string& problem) const {
    throw std::runtime_error(path_ + ": " + problem);
  }

  // Memory grows with what is read, so a false `count` cannot exhaust it.
  std::vector<uint8_t> Read(int64_t count, const std::string& part) {
    constexpr int64_t kChunkBytes = 1 << 20;
    std::vector<uint8_t> bytes;
    while (std::ssize(bytes) < count) {
      const int64_t start = std::ssize(bytes);
      const int wanted = static_cast<int>(std::min(count - start, kChunkBytes));
      bytes.resize(start + wanted);
      const int got = ReadSome(&bytes[start], wanted);
      if (got < wanted) {
        Fail("truncated: found " + std::to_string(start + got) + " of the " +
             std::to_string(count) + " bytes of its " + part);
      }
    }
    return bytes;
  }

  // Reading up to the end also has zlib verify the checksum.
  void ExpectEnd() {
    uint8_t extra = 0;
    if (ReadSome(&extra, 1) != 0) Fail("has more data than its header states");
    if (stream_is_cut_) Fail("truncated: the gzip stream has no end");
  }

 private:
  int status() const {
    int code = Z_OK;
    gzerror(file_.get(), &code);
    return code;
  }

  int ReadSome(uint8_t* destination, int count) {
    const int got = gzread(file_.get(), destination, count);
    if (status() == Z_ERRNO) {
      Fail("cannot read: " + std::generic_category().message(errno));
    }
    if (got < 0 || status() == Z_DATA_ERROR) Fail("corrupt gzip data");
    // Some versions of zlib forget this at the next read.
    if (status() == Z_BUF_ERROR) stream_is_cut_ = true;
    return got;
  }

  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
  bool stream_is_cut_ = false;
};

}  // namespace

IdxArray ReadIdx(const std::filesystem::path& path) {
  ByteReader reader(path);
  const std::vector<uint8_t> magic = reader.Read(4, "header");
  if (magic[0] != 0 || magic[1] != 0) {
    reader.Fail("not an IDX file, which starts with two zero bytes");
  }
  if (magic[2] != kUnsignedByteType) {
    reader.Fail("has IDX element type " + std::to_string(magic[2]) +
                "; only type 8, unsigned bytes, is supported");
  }

  IdxArray array;
  int64_t count = 1;
  for (int axis = 0; axis < magic[3]; ++axis) {
    int64_t size = 0;
    for (const uint8_t byte : reader.Read(4, "next size")) {
      size = size * 256 + byte;
    }
    if (size > 0 && count > std::numeric_limits<int64_t>::max() / size) {
      reader.Fail("the product of the sizes in its header overflows");
    }
    count *= size;
    array.shape.push_back(size);
  }
  array.values = reader.Read(count, "data");
  reader.ExpectEnd();
  return array;
}

}  // namespace fashion_mnist
