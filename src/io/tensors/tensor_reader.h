// A tensor file, or all the shards of a checkpoint, open for reading.

#ifndef TAPEFLOW_SRC_IO_TENSORS_TENSOR_READER_H_
#define TAPEFLOW_SRC_IO_TENSORS_TENSOR_READER_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "src/core/fail.h"
#include "src/io/file_systems/file_system.h"
#include "src/io/tensors/metadata.h"
#include "src/io/tensors/tensor_formats.h"
#include "tapeflow/io/tensor_file.h"

namespace tapeflow::internal {

// Puts the tensor's name in front of the errors of `work`.
inline Tensor NamingTensor(const std::string& name,
                           absl::FunctionRef<Tensor()> work) {
  try {
    return work();
  } catch (const Error& error) {
    if (name == kLoneName) throw;
    throw Error(error.code(), Text("tensor '", name, "': ", error.what()));
  }
}

// Whether an entry of the metadata with this key may tie it to a tensor.
inline bool CanBeTied(const std::string& name) {
  return name != kFormatKey && !name.starts_with(kMetadataPrefix);
}

class TensorReader {
 public:
  // `path` is that of a file, an index or a folder. If an index names the
  // tensor `only`, just its shard is opened.
  explicit TensorReader(const std::string& path,
                        const std::string* only = nullptr);

  // The tensors whose elements are stored.
  const Catalog& catalog() const { return listing_.tensors; }
  const Metadata& metadata() const { return listing_.metadata; }
  // The other names of some of them, each with its name in the catalog.
  const std::map<std::string, std::string>& ties() const { return ties_; }

  // Such as "2 tensors: 'a', 'b'".
  std::string Contents() const;

  // The catalog's name for a tensor, or null if there is none.
  const std::string* Find(const std::string& name) const;

  Tensor Read(const std::string& name, bool keep_dtype) const;

 private:
  void FindTies();

  std::vector<std::unique_ptr<ReadableFile>> files_;
  Listing listing_;
  std::map<std::string, std::string> ties_;
};

// What a tensor loads as, unless a tree says otherwise.
inline DType LoadedDType(const StoredTensor& stored, bool keep_dtype) {
  const DType dtype = stored.encoding->dtype;
  return keep_dtype ? dtype : ComputedDTypeOf(dtype);
}

// Throws if two tensors or two values of `tree` have one name.
void CheckDistinctNames(const NamedTree& tree);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_IO_TENSORS_TENSOR_READER_H_
