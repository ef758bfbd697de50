// Zip archives on tapeflow's file systems, read and laid out by libzip.

#ifndef TAPEFLOW_SRC_IO_TENSORS_ZIP_ARCHIVE_H_
#define TAPEFLOW_SRC_IO_TENSORS_ZIP_ARCHIVE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "src/io/byte_stream.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/io/file_system.h"

namespace tapeflow::internal {

inline constexpr size_t kMaxZipCommentBytes = 0xFFFF;

struct ZipMember {
  std::string name;
  uint32_t checksum;
  // Gives the content. Reading its last byte compares the checksum.
  std::function<std::unique_ptr<ByteStream>()> open;
};

struct ZipArchive {
  std::vector<ZipMember> members;
  std::string comment;
};

// Whether a file with these first bytes is an archive.
bool StartsZip(std::string_view start);

// The file must outlive the members, which one thread at a time may read.
ZipArchive ListZip(const ReadableFile& file);

// A member to write. Its content is `head`, and then any `elements`.
struct NewZipMember {
  std::string name;  // UTF-8.
  std::string head;
  Tensor elements = {};
};

// An uncompressed archive of `members`, which must outlive this.
//
// libzip goes back to each header once it knows the checksum, but a FileWriter
// only appends. So libzip first writes to memory, where only its records are
// kept, and Write then puts the members' content between them.
class ZipWriter {
 public:
  explicit ZipWriter(absl::Span<const NewZipMember> members);

  uint32_t checksum(size_t member) const;
  void Write(FileWriter& file, std::string_view comment) const;

 private:
  absl::Span<const NewZipMember> members_;
  // Each member's header, and then the directory with the end record.
  std::vector<std::string> records_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_IO_TENSORS_ZIP_ARCHIVE_H_
