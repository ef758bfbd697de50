#include "src/io/checksum.h"

#include <zlib.h>

namespace tapeflow::internal {

uint32_t Crc32(std::string_view bytes, uint32_t before) {
  if (bytes.empty()) return before;  // zlib restarts at a null pointer.
  return static_cast<uint32_t>(crc32_z(
      before, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

}  // namespace tapeflow::internal
