// The elements of one tensor as a file holds them, in any format.

#ifndef TAPEFLOW_SRC_IO_TENSORS_STORED_TENSOR_H_
#define TAPEFLOW_SRC_IO_TENSORS_STORED_TENSOR_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "src/io/byte_stream.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow::internal {

// A type of element in a file.
struct Encoding {
  std::string_view numpy_name;  // Without the byte order. Empty if it has none.
  std::string_view safetensors_name;
  int bits;
  DType dtype;  // The dtype that holds its values.
  // Converts `count` elements. Null if their bytes are already those of
  // `dtype`.
  void (*convert)(const char* from, char* to, int64_t count);

  uint64_t BytesOf(uint64_t count) const {
    return bits == 4 ? (count + 1) / 2 : count * (bits / 8);
  }
};

// Every type of element that can be loaded. Those of the dtypes come first.
absl::Span<const Encoding> Encodings();

struct StoredTensor {
  const Encoding* encoding = nullptr;
  Shape shape;
  bool big_endian = false;
  bool column_major = false;
  std::unique_ptr<ByteStream> bytes = nullptr;

  TensorType type() const { return {encoding->dtype, shape}; }
  uint64_t byte_count() const {
    return encoding->BytesOf(shape.num_elements());
  }
};

// The tensors of a file by name. Calling an entry reads that tensor's header
// but no element. The file must outlive the catalog and what its entries give.
using Catalog = std::map<std::string, std::function<StoredTensor()>>;

// Reads the whole tensor as `dtype`, which must be computed in the same dtype
// as the stored one. It allocates only once the file is known to hold that many
// bytes, and throws if a finite number would be rounded to an infinity.
Tensor ReadElements(const StoredTensor& stored, DType dtype);

// Calls `use` with the row-major bytes of a concrete tensor.
void WithElements(const Tensor& tensor,
                  absl::FunctionRef<void(std::string_view)> use);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_IO_TENSORS_STORED_TENSOR_H_
