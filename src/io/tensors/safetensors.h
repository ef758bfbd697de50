// The safetensors format: the length of a header, that header in JSON, and the
// elements of each tensor with no gaps.

#ifndef TAPEFLOW_SRC_IO_TENSORS_SAFETENSORS_H_
#define TAPEFLOW_SRC_IO_TENSORS_SAFETENSORS_H_

#include <string>
#include <string_view>

#include "absl/types/span.h"
#include "src/io/file_systems/file_system.h"
#include "src/io/tensors/metadata.h"
#include "src/io/tensors/stored_tensor.h"
#include "tapeflow/io/tensor_file.h"

namespace tapeflow::internal {

// Whether a file that begins with `start` is in this format. It has no magic
// number, so this looks for a plausible length and an opening brace.
bool StartsSafetensors(std::string_view start);

Listing ListSafetensors(const ReadableFile& file);

// Whether JSON can hold `text`.
bool IsUtf8(const std::string& text);

// The tensors are concrete, and their names UTF-8.
void WriteSafetensors(FileWriter& file, absl::Span<const NamedTensor> tensors,
                      Metadata metadata);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_IO_TENSORS_SAFETENSORS_H_
