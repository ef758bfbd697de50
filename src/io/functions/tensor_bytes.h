// Types and tensors as saved functions and requests to workers hold them.

#ifndef TAPEFLOW_SRC_IO_FUNCTIONS_TENSOR_BYTES_H_
#define TAPEFLOW_SRC_IO_FUNCTIONS_TENSOR_BYTES_H_

#include "src/io/bytes.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow::internal {

void WriteDType(ByteWriter& out, DType dtype);
void WriteDims(ByteWriter& out, absl::Span<const int64_t> dims);
void WriteType(ByteWriter& out, const TensorType& type);
// Its type, and then its elements.
void WriteValue(ByteWriter& out, const Tensor& on_host);

// These trust nothing that they read.
DType ReadDType(ByteReader& in);
Dims ReadDims(ByteReader& in);
TensorType ReadType(ByteReader& in);
Tensor ReadValue(ByteReader& in);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_IO_FUNCTIONS_TENSOR_BYTES_H_
