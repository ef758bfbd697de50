// Zip archives, with the 64-bit extension. zlib inflates and checks the data.

#ifndef TAPEFLOW_SRC_IO_TENSORS_ZIP_H_
#define TAPEFLOW_SRC_IO_TENSORS_ZIP_H_

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "src/io/byte_stream.h"
#include "src/io/file_systems/file_system.h"

namespace tapeflow::internal {

struct ZipMember {
  std::string name;
  uint16_t flags = 0;
  uint16_t method = 0;
  uint32_t checksum = 0;
  uint64_t packed_size = 0;
  uint64_t size = 0;
  uint64_t offset = 0;  // Of its local header.
};

struct ZipArchive {
  std::vector<ZipMember> members;
  std::string comment;
};

inline constexpr size_t kMaxZipCommentBytes = 0xFFFF;

// Whether a file that begins so is an archive.
bool StartsZip(std::string_view start);

ZipArchive ListZip(const ReadableFile& file);

// Reading the last byte compares the checksum.
std::unique_ptr<ByteStream> OpenZipMember(const ReadableFile& file,
                                          const ZipMember& member);

// Members are not compressed, and their sizes always take 64 bits.
class ZipWriter {
 public:
  explicit ZipWriter(FileWriter& file) : file_(file) {}

  // `name` is UTF-8, and has fewer than 2¹⁶ bytes. Gives the checksum.
  uint32_t Add(std::string_view name,
               std::initializer_list<std::string_view> parts);
  void Finish(std::string_view comment);

 private:
  FileWriter& file_;
  ByteWriter directory_;
  uint64_t count_ = 0;
  uint64_t offset_ = 0;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_IO_TENSORS_ZIP_H_
