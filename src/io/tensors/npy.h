// NumPy's formats: .npy, and .npz, which is a zip archive of .npy files.

#ifndef TAPEFLOW_SRC_IO_TENSORS_NPY_H_
#define TAPEFLOW_SRC_IO_TENSORS_NPY_H_

#include <memory>
#include <string_view>

#include "absl/types/span.h"
#include "src/io/file_systems/file_system.h"
#include "src/io/tensors/metadata.h"
#include "src/io/tensors/stored_tensor.h"
#include "tapeflow/io/tensor_file.h"

namespace tapeflow::internal {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// Reads the header, and leaves `bytes` at the first element.
StoredTensor OpenNpy(std::unique_ptr<ByteStream> bytes);
Listing ListNpz(const ReadableFile& file);

// The tensors are concrete.
void WriteNpy(FileWriter& file, const Tensor& tensor);
void WriteNpz(FileWriter& file, absl::Span<const NamedTensor> tensors,
              Metadata metadata);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_IO_TENSORS_NPY_H_
