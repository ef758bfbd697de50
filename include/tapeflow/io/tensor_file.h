// Tensors in .npy, .npz and safetensors files. A file is known by its content
// when it is read, and by its extension when it is written. A path may be a
// URL. It may also be the index of a checkpoint's shards, or for reading, a
// folder as Hugging Face lays one out.

#ifndef TAPEFLOW_IO_TENSOR_FILE_H_
#define TAPEFLOW_IO_TENSOR_FILE_H_

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <map>
#include <string>
#include <type_traits>
#include <vector>

#include "tapeflow/core/tensor.h"
#include "tapeflow/core/tensor_tree.h"
#include "tapeflow/io/listed_values.h"

namespace tapeflow {

// How Load and LoadAll give tensors.
struct TensorReadOptions {
  // Whether float16 and bfloat16 stay so, in half the memory of float32.
  bool keep_dtype = false;
};

// The only tensor of a file. A float of 16 bits or fewer is widened to float32,
// and an integer type that tapeflow lacks to one that it has. Pickles are
// refused.
Tensor Load(const std::string& path, const TensorReadOptions& options = {});
// One tensor of a file, without reading the others.
Tensor Load(const std::string& path, const std::string& name,
            const TensorReadOptions& options = {});
// Every tensor of a file. That of a .npy file is named "tensor". Tied names
// share one tensor.
std::map<std::string, Tensor> LoadAll(const std::string& path,
                                      const TensorReadOptions& options = {});

// The metadata of a file, other than tapeflow's own. It reads no tensor.
std::map<std::string, std::string> LoadMetadata(const std::string& path);

// Writes a .npy, .npz or .safetensors file; with no extension, a .npy file.
// Whatever goes wrong, the path keeps what it had or gets the whole new file.
void Save(const std::string& path, const Tensor& tensor);

// What SaveAll writes beside the tensors, and how it lays them out.
struct SaveAllOptions {
  // Text for LoadMetadata and other tools. No key may start with "tapeflow.".
  std::map<std::string, std::string> metadata = {};
  // Whether safetensors holds a tensor that is in several places of the tree
  // only once, and ties its other names to the first in the metadata.
  bool tie_shared = false;
  // For a path that ends in ".safetensors.index.json", the most bytes of
  // elements in a shard; 0 means 5 GB. A larger tensor has a shard to itself.
  int64_t max_shard_bytes = 0;
};

// How LoadInto matches a file to a tree.
struct LoadOptions {
  // Whether the file may hold tensors and values that the tree has no place
  // for.
  bool allow_extra = false;
  // Whether a value of the tree that the file lacks, such as a counter that was
  // added since, may stay as it is.
  bool allow_missing_values = false;
  // The same for a tensor, such as a new head or adapter.
  bool allow_missing_tensors = false;
  // Whether an undefined tensor takes float16 or bfloat16 from the file, rather
  // than float32. A defined one always keeps the dtype that it has.
  bool keep_dtype = false;
  // Given a tensor's path in the tree, its name in the file. Several paths may
  // have one name. An empty name leaves that tensor as it is.
  std::function<std::string(const std::string& path)> rename = nullptr;
  // Given a tensor's path in the tree, whether the file has its last two axes
  // the other way round, as PyTorch's Linear has those of nn::Dense.
  std::function<bool(const std::string& path)> transpose = nullptr;
};

// What LoadInto did.
struct LoadReport {
  // The paths of the tensors that it filled.
  std::vector<std::string> loaded = {};
  // Those of them that have another dtype in the file.
  std::vector<std::string> converted = {};
  // Those of them that it transposed.
  std::vector<std::string> transposed = {};
  // The paths of the tensors and values that the file lacks, which it left.
  std::vector<std::string> missing = {};
  // The names of the file's tensors and values that it had no place for.
  std::vector<std::string> extra = {};
  // As LoadMetadata gives it.
  std::map<std::string, std::string> metadata = {};
};

// Prints one line, such as "loaded 76 tensors; 1 missing: 'head.bias'".
std::ostream& operator<<(std::ostream& out, const LoadReport& report);

namespace internal {

// What a tensor that is not part of a tree is called in a file.
inline constexpr const char* kLoneName = "tensor";

struct NamedTensor {
  std::string name;
  Tensor tensor;
  Tensor* place = nullptr;  // Where it is in its tree, unless that is const.
};

// A tree, without its C++ type.
struct NamedTree {
  template <class Tree>
  static NamedTree Of(Tree& tree) {
    NamedTree named = {.values = NameValues(tree),
                       .lists_values = Holds<ListedValue, Tree>()};
    VisitLeaves<Tensor>(
        "",
        [&]<class Leaf>(const TreePath* path, Leaf& leaf) {
          auto& list = leaf.defined() ? named.tensors : named.undefined;
          list.push_back({path == nullptr ? kLoneName : ToString(path), leaf});
          if constexpr (!std::is_const_v<Leaf>) list.back().place = &leaf;
        },
        tree);
    return named;
  }

  std::vector<NamedTensor> tensors = {};
  std::vector<NamedTensor> undefined = {};
  std::vector<NamedValue> values = {};
  bool lists_values = false;  // Even if all of its containers are empty.
};

void SaveNamed(const std::string& path, NamedTree tree,
               const SaveAllOptions& options);
LoadReport LoadNamed(const std::string& path, NamedTree tree,
                     const LoadOptions& options);

}  // namespace internal

// Writes each tensor of a tree under its path, such as "layers.0.weights", to a
// .npz or .safetensors file; with no extension, safetensors. A path that ends
// in ".safetensors.index.json" gets an index, with shards beside it. The tree's
// numbers and strings go in the file's metadata. Atomic, like Save.
template <internal::TensorTree Tree>
void SaveAll(const std::string& path, const Tree& tree,
             const SaveAllOptions& options = {}) {
  internal::SaveNamed(path, internal::NamedTree::Of(tree), options);
}

// Fills a tree from what is named as SaveAll names it. Variables are assigned,
// and plain or undefined tensors, numbers and strings replaced. A tensor keeps
// its dtype: float32, float16 and bfloat16 are converted to one another. Unless
// every name, shape and other dtype matches and the file is whole, this throws
// and changes nothing.
template <internal::TensorTree Tree>
LoadReport LoadInto(const std::string& path, Tree& tree,
                    const LoadOptions& options = {}) {
  return internal::LoadNamed(path, internal::NamedTree::Of(tree), options);
}

// The same for a const or temporary tree. Its tensors must be variables, and
// its other values those of the file.
template <internal::TensorTree Tree>
LoadReport LoadInto(const std::string& path, const Tree& tree,
                    const LoadOptions& options = {}) {
  return internal::LoadNamed(path, internal::NamedTree::Of(tree), options);
}

}  // namespace tapeflow

#endif  // TAPEFLOW_IO_TENSOR_FILE_H_
