// A checkpoint in several safetensors files, as Hugging Face saves one. Its
// index is JSON, and names the file of each tensor:
//
//   {"metadata": {"total_size": 24},
//    "weight_map": {"bias": "model-00001-of-00002.safetensors", ...}}

#ifndef TAPEFLOW_SRC_IO_TENSORS_SHARDS_H_
#define TAPEFLOW_SRC_IO_TENSORS_SHARDS_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "src/io/tensors/metadata.h"
#include "tapeflow/io/file_system.h"
#include "tapeflow/io/tensor_file.h"

namespace tapeflow::internal {

inline constexpr std::string_view kIndexSuffix = ".safetensors.index.json";

// Whether a file that begins with `start` is JSON, and so may be an index.
bool StartsShardIndex(std::string_view start);

// The tensors and the metadata of all the shards of the index at `path`.
// If it names the tensor `only`, they are those of that one's shard. The files
// that this opens go to `shards`, which must outlive the listing.
Listing ListShards(const std::string& path, const ReadableFile& index_file,
                   const std::string* only,
                   std::vector<std::unique_ptr<ReadableFile>>& shards);

// Writes concrete tensors in shards, and then their index at `path`, which ends
// in kIndexSuffix. Until then, any checkpoint that was there stays whole.
// `max_bytes` is that of SaveAllOptions.
void WriteShards(const std::string& path, absl::Span<const NamedTensor> tensors,
                 const Metadata& metadata, int64_t max_bytes);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_IO_TENSORS_SHARDS_H_
