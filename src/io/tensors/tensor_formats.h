// The formats of tensor files.

#ifndef TAPEFLOW_SRC_IO_TENSORS_TENSOR_FORMATS_H_
#define TAPEFLOW_SRC_IO_TENSORS_TENSOR_FORMATS_H_

#include <memory>
#include <string>
#include <string_view>

#include "absl/types/span.h"
#include "src/core/fail.h"
#include "src/io/tensors/metadata.h"
#include "tapeflow/io/file_system.h"
#include "tapeflow/io/tensor_file.h"

namespace tapeflow::internal {

template <class... Parts>
[[noreturn]] void RefuseTensors(const Parts&... parts) {
  throw Error(ErrorCode::kInvalidArgument, Text(parts...));
}

// The first bytes of a file, which are enough to tell its format.
std::string FileStart(const ReadableFile& file);

// Tells the format by that `start`, and trusts nothing in the file.
Listing ListTensors(const ReadableFile& file, std::string_view start);

// NumPy's formats are .npy, and .npz, which is a zip archive of .npy files.
inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// Reads the header, and leaves `bytes` at the first element.
StoredTensor OpenNpy(std::unique_ptr<ByteStream> bytes);
Listing ListNpz(const ReadableFile& file);

// The tensors are concrete.
void WriteNpy(FileWriter& file, const Tensor& tensor);
void WriteNpz(FileWriter& file, absl::Span<const NamedTensor> tensors,
              Metadata metadata);

// A safetensors file is the length of a header, that header in JSON, and the
// elements of each tensor with no gaps.

// Whether a file that begins with `start` is safetensors. There is no magic
// number, so this looks for a plausible length and an opening brace.
bool StartsSafetensors(std::string_view start);

Listing ListSafetensors(const ReadableFile& file);

// The entry of the metadata that names the framework.
inline constexpr const char* kFormatKey = "format";

// That of a concrete tensor's bytes, as the metadata has it.
std::string ChecksumOf(const Tensor& tensor);

// Whether JSON can hold `text`.
bool IsUtf8(const std::string& text);

// The tensors are concrete, and their names UTF-8.
void WriteSafetensors(FileWriter& file, absl::Span<const NamedTensor> tensors,
                      Metadata metadata);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_IO_TENSORS_TENSOR_FORMATS_H_
