#ifndef TAPEFLOW_SRC_IO_CHECKSUM_H_
#define TAPEFLOW_SRC_IO_CHECKSUM_H_

#include <cstdint>
#include <memory>
#include <string_view>

#include "src/io/byte_stream.h"

namespace tapeflow::internal {

// The CRC-32 of zip and zlib. `before` is that of the bytes before these.
uint32_t Crc32(std::string_view bytes, uint32_t before = 0);

// The bytes of `source`. Reading the last throws unless their CRC is
// `expected`.
std::unique_ptr<ByteStream> WithChecksum(std::unique_ptr<ByteStream> source,
                                         uint32_t expected);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_IO_CHECKSUM_H_
