// Tensors in .npy, .npz and safetensors files. A file is known by its content
// when it is read, and by its extension when it is written. A path may be a
// URL.

#ifndef TAPEFLOW_IO_TENSOR_FILE_H_
#define TAPEFLOW_IO_TENSOR_FILE_H_

#include <map>
#include <string>
#include <type_traits>
#include <vector>

#include "tapeflow/core/tensor.h"
#include "tapeflow/core/tensor_tree.h"
#include "tapeflow/io/listed_values.h"

namespace tapeflow {

// The only tensor of a file. A type that tapeflow lacks is widened, as float16
// to float32. Pickles are refused.
Tensor Load(const std::string& path);
// One tensor of a file, without reading the others.
Tensor Load(const std::string& path, const std::string& name);
// Every tensor of a file. That of a .npy file is named "tensor".
std::map<std::string, Tensor> LoadAll(const std::string& path);

// Writes a .npy, .npz or .safetensors file; with no extension, a .npy file.
// Whatever goes wrong, the path keeps what it had or gets the whole new file.
void Save(const std::string& path, const Tensor& tensor);

// How LoadInto matches a file to a tree.
struct LoadOptions {
  // Whether the file may hold tensors and values that the tree has no place
  // for.
  bool allow_extra = false;
  // Whether a value of the tree that the file lacks, such as a counter that was
  // added since, may stay as it is.
  bool allow_missing_values = false;
};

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

void SaveNamed(const std::string& path, NamedTree tree);
void LoadNamed(const std::string& path, const NamedTree& tree,
               const LoadOptions& options);

}  // namespace internal

// Writes each tensor of a tree under its path, such as "layers.0.weights", to a
// .npz or .safetensors file; with no extension, safetensors. The tree's numbers
// and strings go in the file's metadata. Atomic, like Save.
template <internal::TensorTree Tree>
void SaveAll(const std::string& path, const Tree& tree) {
  internal::SaveNamed(path, internal::NamedTree::Of(tree));
}

// Fills a tree from what is named as SaveAll names it. Variables are assigned,
// and plain or undefined tensors, numbers and strings replaced. Unless every
// name, shape and dtype matches and the file is whole, this throws and changes
// nothing.
template <internal::TensorTree Tree>
void LoadInto(const std::string& path, Tree& tree,
              const LoadOptions& options = {}) {
  internal::LoadNamed(path, internal::NamedTree::Of(tree), options);
}

// The same for a const or temporary tree. Its tensors must be variables, and
// its other values those of the file.
template <internal::TensorTree Tree>
void LoadInto(const std::string& path, const Tree& tree,
              const LoadOptions& options = {}) {
  internal::LoadNamed(path, internal::NamedTree::Of(tree), options);
}

}  // namespace tapeflow

#endif  // TAPEFLOW_IO_TENSOR_FILE_H_
