#include "src/io/checksum.h"

#include <zlib.h>

#include <utility>

namespace tapeflow::internal {
namespace {

class CheckedStream final : public ByteStream {
 public:
  CheckedStream(std::unique_ptr<ByteStream> source, uint32_t expected)
      : ByteStream(source->left()),
        source_(std::move(source)),
        expected_(expected) {}

 private:
  void Fill(absl::Span<char> into) override {
    source_->Read("the data", into);
    checksum_ = Crc32({into.data(), into.size()}, checksum_);
    if (left() == 0 && checksum_ != expected_)
      FailMalformed("it is damaged: its checksum does not match");
  }

  std::unique_ptr<ByteStream> source_;
  uint32_t expected_;
  uint32_t checksum_ = 0;
};

}  // namespace

uint32_t Crc32(std::string_view bytes, uint32_t before) {
  if (bytes.empty()) return before;  // zlib restarts at a null pointer.
  return static_cast<uint32_t>(crc32_z(
      before, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

std::unique_ptr<ByteStream> WithChecksum(std::unique_ptr<ByteStream> source,
                                         uint32_t expected) {
  return std::make_unique<CheckedStream>(std::move(source), expected);
}

}  // namespace tapeflow::internal
