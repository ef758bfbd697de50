// Which format a file is in.

#ifndef TAPEFLOW_SRC_IO_TENSORS_TENSOR_FORMATS_H_
#define TAPEFLOW_SRC_IO_TENSORS_TENSOR_FORMATS_H_

#include <string>

#include "src/io/file_systems/file_system.h"
#include "src/io/tensors/metadata.h"

namespace tapeflow::internal {

// Tells the format by the content, and trusts nothing in it.
Listing ListTensors(const ReadableFile& file);

enum class TensorFormat { kNpy, kNpz, kSafetensors };

// Tells the format by the extension, in either case. With none it is `usual`.
TensorFormat FormatToWrite(const std::string& path_or_url, TensorFormat usual);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_IO_TENSORS_TENSOR_FORMATS_H_
