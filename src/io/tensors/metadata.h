// What tapeflow adds to a safetensors or .npz file, where other readers ignore
// it. docs/files.md lays it out, and every later release must read it.

#ifndef TAPEFLOW_SRC_IO_TENSORS_METADATA_H_
#define TAPEFLOW_SRC_IO_TENSORS_METADATA_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "src/io/tensors/stored_tensor.h"

namespace tapeflow::internal {

// Our own keys start with kMetadataPrefix, and a file from elsewhere has none
// of those. The others are the user's.
using Metadata = std::map<std::string, std::string>;

inline constexpr const char* kMetadataPrefix = "tapeflow.";
// Each of these is followed by a path in the tree.
inline constexpr const char* kValuePrefix = "tapeflow.value.";
inline constexpr const char* kUndefinedPrefix = "tapeflow.undefined.";
inline constexpr const char* kCrcPrefix = "tapeflow.crc32.";
// It is the same in the index and all the shards of one save.
inline constexpr const char* kShardsKey = "tapeflow.shards";

// The entries that are tapeflow's, and those that are not.
Metadata OwnEntries(Metadata metadata);
Metadata UserEntries(Metadata metadata);

struct Listing {
  Catalog tensors;
  Metadata metadata = {};
};

// For each tensor's name, what the file's header says of it.
using Descriptions = std::map<std::string, std::string>;

// Eight hexadecimal digits, and back.
std::string CrcToText(uint32_t crc);
uint32_t CrcFromText(std::string_view text);

// It covers the content and not the JSON, so another tool may write the same
// header in another order.
std::string HeaderChecksum(const Metadata& metadata,
                           const Descriptions& tensors);
// Adds the version, and a checksum of all the rest.
void AddHeaderChecksum(Metadata& metadata, const Descriptions& tensors);
// Throws unless `metadata` is empty or has that checksum.
void CheckHeaderChecksum(Metadata metadata, const Descriptions& tensors);

// As one JSON object.
std::string MetadataToJson(const Metadata& metadata);
Metadata MetadataFromJson(std::string_view text);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_IO_TENSORS_METADATA_H_
