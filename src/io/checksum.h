#ifndef TAPEFLOW_SRC_IO_CHECKSUM_H_
#define TAPEFLOW_SRC_IO_CHECKSUM_H_

#include <cstdint>
#include <string_view>

namespace tapeflow::internal {

// The CRC-32 of zip and zlib. `before` is that of the bytes before these.
uint32_t Crc32(std::string_view bytes, uint32_t before = 0);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_IO_CHECKSUM_H_
