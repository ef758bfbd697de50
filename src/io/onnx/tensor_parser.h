// Reads a TensorProto, whose elements may be in another file.

#ifndef TAPEFLOW_SRC_IO_ONNX_TENSOR_PARSER_H_
#define TAPEFLOW_SRC_IO_ONNX_TENSOR_PARSER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "src/io/onnx/proto.h"
#include "src/io/onnx/wire.h"
#include "tapeflow/io/file_system.h"

namespace tapeflow::internal::onnx {

class TensorParser {
 public:
  // External data is beside the file at `model_path`.
  explicit TensorParser(std::string model_path)
      : model_path_(std::move(model_path)) {}

  // `message` must lie in writable memory from the heap. Its elements are given
  // back to the system as they are read, so that no weight is held twice.
  TensorProto Parse(Message message);

 private:
  struct Fields;

  // What has been read of a file. Tensors may share a range but not overlap, or
  // a small file could fill any amount of memory.
  struct ExternalFile {
    uint64_t bytes_read = 0;
    std::map<uint64_t, Value> tensors;  // By offset.
  };

  Tensor ReadExternal(const Fields& fields, ElementType type,
                      const Shape& shape);

  std::string model_path_;
  std::map<std::string, ExternalFile> external_files_;
  // Only the latest is kept open, since there may be a file for each tensor.
  std::string file_path_;
  std::unique_ptr<ReadableFile> file_;
};

}  // namespace tapeflow::internal::onnx

#endif  // TAPEFLOW_SRC_IO_ONNX_TENSOR_PARSER_H_
