#include "src/io/tensors/metadata.h"

#include <charconv>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "src/io/bytes.h"
#include "src/io/checksum.h"

namespace tapeflow::internal {
namespace {

constexpr const char* kVersionKey = "tapeflow.version";
constexpr const char* kChecksumKey = "tapeflow.checksum";
constexpr std::string_view kMetadataVersion = "1";

[[noreturn]] void FailDamagedHeader() {
  FailMalformed(
      "it is damaged: the checksum of its header does not match. A tool that "
      "changes its tensors must drop the metadata named 'tapeflow.*'");
}

}  // namespace

Metadata OwnEntries(Metadata metadata) {
  std::erase_if(metadata, [](const auto& entry) {
    return !entry.first.starts_with(kMetadataPrefix);
  });
  return metadata;
}

Metadata UserEntries(Metadata metadata) {
  std::erase_if(metadata, [](const auto& entry) {
    return entry.first.starts_with(kMetadataPrefix);
  });
  return metadata;
}

std::string CrcToText(uint32_t crc) {
  return absl::StrCat(absl::Hex(crc, absl::kZeroPad8));
}

uint32_t CrcFromText(std::string_view text) {
  uint32_t crc = 0;
  std::from_chars(text.data(), text.data() + text.size(), crc, 16);
  if (CrcToText(crc) != text) FailDamagedHeader();
  return crc;
}

std::string HeaderChecksum(const Metadata& metadata,
                           const Descriptions& tensors) {
  uint32_t crc = 0;
  for (const Metadata* pairs : {&metadata, &tensors}) {
    for (const auto& [key, value] : *pairs) {
      crc = Crc32({key.c_str(), key.size() + 1}, crc);
      crc = Crc32({value.c_str(), value.size() + 1}, crc);
    }
  }
  return CrcToText(crc);
}

void AddHeaderChecksum(Metadata& metadata, const Descriptions& tensors) {
  metadata[kVersionKey] = kMetadataVersion;
  metadata.emplace(kChecksumKey, HeaderChecksum(metadata, tensors));
}

void CheckHeaderChecksum(Metadata metadata, const Descriptions& tensors) {
  if (metadata.empty()) return;
  const auto checksum = metadata.extract(kChecksumKey);
  if (checksum.empty() ||
      checksum.mapped() != HeaderChecksum(metadata, tensors))
    FailDamagedHeader();
  if (metadata[kVersionKey] != kMetadataVersion) {
    throw Error(ErrorCode::kUnimplemented,
                Text("its metadata is in version ", metadata[kVersionKey],
                     ", from a newer tapeflow; this one reads version ",
                     kMetadataVersion));
  }
}

std::string MetadataToJson(const Metadata& metadata) {
  return nlohmann::json(metadata).dump();
}

Metadata MetadataFromJson(std::string_view text) {
  using Event = nlohmann::json::parse_event_t;
  Metadata metadata;
  std::string key;
  // Nothing nested is let in, so a hostile text takes little memory.
  const auto take = [&](int depth, Event event, nlohmann::json& item) {
    if (depth == 0) return event != Event::array_start;
    if (!item.is_string()) FailDamagedHeader();
    (event == Event::key ? key : metadata[key]) = item.get<std::string>();
    return true;
  };
  if (!nlohmann::json::parse(text, take, /*allow_exceptions=*/false)
           .is_object())
    FailDamagedHeader();
  return metadata;
}

}  // namespace tapeflow::internal
