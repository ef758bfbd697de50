// A tensor file that is open for reading.

#ifndef TAPEFLOW_SRC_IO_TENSORS_TENSOR_READER_H_
#define TAPEFLOW_SRC_IO_TENSORS_TENSOR_READER_H_

#include <memory>
#include <string>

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

class TensorReader {
 public:
  explicit TensorReader(const std::string& path)
      : file_(OpenFile(path)), listing_(ListTensors(*file_)) {}

  const Catalog& catalog() const { return listing_.tensors; }
  const Metadata& metadata() const { return listing_.metadata; }

  // Such as "2 tensors: 'a', 'b'".
  std::string Contents() const {
    constexpr int kMostShown = 8;
    std::string text =
        Text(catalog().size(), catalog().size() == 1 ? " tensor" : " tensors");
    int shown = 0;
    for (const auto& [name, open] : catalog()) {
      if (shown == kMostShown) return text.append(", ...");
      text += Text(shown++ == 0 ? ": '" : ", '", name, "'");
    }
    return text;
  }

  void CheckHas(const std::string& name) const {
    if (catalog().contains(name)) return;
    throw Error(ErrorCode::kNotFound,
                Text("it has no tensor '", name, "'; it holds ", Contents()));
  }

  Tensor Read(const std::string& name,
              const TensorType* wanted = nullptr) const {
    CheckHas(name);
    return NamingTensor(name, [&] {
      const StoredTensor stored = catalog().at(name)();
      if (wanted != nullptr && stored.type() != *wanted)
        RefuseTensors("it is ", stored.type(), " in the file, but ", *wanted,
                      " in the tree");
      return ReadElements(stored);
    });
  }

 private:
  std::unique_ptr<ReadableFile> file_;
  Listing listing_;
};

// Throws if two tensors or two values of `tree` have one name.
void CheckDistinctNames(const NamedTree& tree);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_IO_TENSORS_TENSOR_READER_H_
