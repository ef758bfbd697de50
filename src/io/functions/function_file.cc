#include "src/io/functions/function_file.h"

#include <algorithm>

#include "src/io/bytes.h"
#include "src/io/checksum.h"

namespace tapeflow::internal {
namespace {

// A transfer that drops the high bit or rewrites line ends spoils it.
constexpr std::string_view kMagic = "\x89TFLOW\r\n";
constexpr uint64_t kHeaderBytes = 20;
constexpr uint64_t kChecksumBytes = 4;

}  // namespace

void WriteFunctionFile(const std::string& path, std::string_view payload) {
  ByteWriter header;
  header.Append(kMagic);
  header.Number(kFunctionFileVersion);
  header.Number<uint64_t>(payload.size());
  ByteWriter checksum;
  checksum.Number(Crc32(payload, Crc32(header.bytes())));
  WriteFile(path, [&](FileWriter& file) {
    file.Append(header.bytes());
    file.Append(payload);
    file.Append(checksum.bytes());
  });
}

std::string ReadFunctionFile(const std::string& path) {
  const std::unique_ptr<ReadableFile> file = OpenFile(path);
  const std::string header =
      ReadString(*file, 0, std::min(file->size(), kHeaderBytes));
  if (!kMagic.starts_with(header.substr(0, kMagic.size())))
    FailMalformed("it is not a saved function, or its start is corrupt");
  if (file->size() < kHeaderBytes + kChecksumBytes)
    FailMalformed("it is truncated: it has only ", file->size(), " bytes");

  ByteReader fields(header);
  fields.Take(kMagic.size());
  const auto version = fields.Number<uint32_t>();
  const auto length = fields.Number<uint64_t>();
  const uint64_t present = file->size() - kHeaderBytes - kChecksumBytes;
  if (length != present) {
    FailMalformed("it is ", length > present ? "truncated or " : "",
                  "corrupt: its header promises ", length,
                  " bytes of content, and it has ", present);
  }
  std::string payload = ReadString(*file, kHeaderBytes, length);
  const std::string checksum =
      ReadString(*file, kHeaderBytes + length, kChecksumBytes);
  if (ByteReader(checksum).Number<uint32_t>() != Crc32(payload, Crc32(header)))
    FailMalformed("it is corrupt: its checksum does not match");

  // Only now is a higher version known not to be damage.
  if (version > kFunctionFileVersion) {
    throw Error(ErrorCode::kUnimplemented,
                Text("it has format version ", version,
                     ", from a newer tapeflow; this one reads up to version ",
                     kFunctionFileVersion));
  }
  if (version == 0) FailMalformed("it is corrupt: there is no version 0");
  return payload;
}

}  // namespace tapeflow::internal
