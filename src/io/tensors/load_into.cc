// LoadInto. Everything is read and checked before anything in the tree changes.

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/escaping.h"
#include "src/core/device.h"
#include "src/core/host.h"
#include "src/core/level.h"
#include "src/core/placement.h"
#include "src/core/variable_handle.h"
#include "src/graph/graph_equality.h"
#include "src/io/file_systems/file_system.h"
#include "src/io/tensors/metadata.h"
#include "src/io/tensors/tensor_reader.h"
#include "tapeflow/io/tensor_file.h"
#include "tapeflow/ops/variable.h"

namespace tapeflow::internal {
namespace {

bool IsVariableLeaf(const NamedTensor& named) {
  return named.tensor.defined() && IsConcreteVariable(named.tensor);
}

// The tensors of `tree` that the file is to fill. An undefined one that the
// file lacks stays undefined, like the bias of a layer without one. But in a
// tree that is yet to be built, the file must list it as undefined.
std::vector<NamedTensor> TensorsToFill(const TensorReader& reader,
                                       const NamedTree& tree) {
  std::vector<NamedTensor> tensors = tree.tensors;
  for (const NamedTensor& named : tree.undefined) {
    if (reader.catalog().contains(named.name)) tensors.push_back(named);
  }
  if (tree.tensors.empty() || tensors.size() > tree.tensors.size()) {
    for (const NamedTensor& named : tree.undefined) {
      if (!reader.metadata().contains(kUndefinedPrefix + named.name))
        reader.CheckHas(named.name);
    }
  }
  return tensors;
}

// After this, nothing can stop a tensor of the right type from going in.
void CheckFillable(const std::vector<NamedTensor>& tensors) {
  for (const NamedTensor& named : tensors) {
    if (named.place == nullptr && !IsVariableLeaf(named)) {
      RefuseTensors(
          "tensor '", named.name,
          "' is not a variable, and a const or temporary tree cannot have it "
          "replaced; pass a tree that can change, or make it with Variable");
    }
  }
}

void CheckTensorNames(const TensorReader& reader,
                      const std::vector<NamedTensor>& tensors,
                      const LoadOptions& options) {
  std::set<std::string_view> names;
  for (const NamedTensor& named : tensors) {
    reader.CheckHas(named.name);
    names.insert(named.name);
  }
  for (const auto& [name, open] : reader.catalog()) {
    if (!options.allow_extra && !names.contains(name)) {
      RefuseTensors("the tree has no place for tensor '", name,
                    "'; pass {.allow_extra = true} to leave such tensors out");
    }
  }
}

// A value for each of `tensors`, on its device.
std::vector<Tensor> ReadTensors(const TensorReader& reader,
                                const std::vector<NamedTensor>& tensors) {
  std::vector<Tensor> values;
  std::map<const AbstractTensorHandle*, size_t> first_use;
  for (const NamedTensor& named : tensors) {
    // Left to Assign, a copy could run out of memory halfway through the tree.
    values.push_back(Compact(reader.Read(
        named.name, named.tensor.defined() ? &named.tensor.type() : nullptr)));
    if (!named.tensor.defined()) continue;
    const Tensor& old = StripTransparent(named.tensor);
    if (IsVariableLeaf(named)) {
      const auto [first, is_new] =
          first_use.try_emplace(&old.handle(), values.size() - 1);
      if (!is_new && !AreSameConstant(values[first->second], values.back())) {
        RefuseTensors("tensors '", tensors[first->second].name, "' and '",
                      named.name,
                      "' differ in the file, but are one variable in the tree; "
                      "give each its own, or load a tree without one of them");
      }
    }
    if (IsPlaced(old))
      values.back() = Transfer("LoadInto", values.back(), DeviceOf(old));
  }
  return values;
}

std::map<std::string, std::string> ValuesIn(const Metadata& metadata) {
  const std::string_view prefix = kValuePrefix;
  std::map<std::string, std::string> values;
  for (const auto& [key, escaped] : metadata) {
    if (key.starts_with(prefix) &&
        !absl::CUnescape(escaped, &values[key.substr(prefix.size())]))
      FailMalformed("its metadata '", key, "' has an invalid escape");
  }
  return values;
}

// The file and the tree must have the same numbers and strings, unless one of
// the two holds only tensors.
std::vector<NamedValue::Store> ReadValues(const TensorReader& reader,
                                          const NamedTree& tree,
                                          const LoadOptions& options) {
  std::map<std::string, std::string> saved = ValuesIn(reader.metadata());
  std::vector<NamedValue::Store> stores;
  if (saved.empty() || !tree.lists_values) return stores;
  constexpr size_t kMostShown = 40;
  for (const NamedValue& named : tree.values) {
    const auto found = saved.extract(named.name);
    if (found.empty()) {
      if (options.allow_missing_values) continue;
      throw Error(
          ErrorCode::kNotFound,
          Text("it has no value '", named.name,
               "'; pass {.allow_missing_values = true} to keep the tree's"));
    }
    if (found.mapped() == named.text) continue;
    stores.push_back(named.parse ? named.parse(found.mapped()) : nullptr);
    if (stores.back()) continue;
    RefuseTensors("value '", named.name, "' is '",
                  found.mapped().substr(0, kMostShown), "' in the file, ",
                  named.parse ? "which its type in the tree cannot hold"
                              : "and a const or temporary tree cannot have it "
                                "replaced; pass a tree that can change");
  }
  if (!saved.empty() && !options.allow_extra) {
    RefuseTensors("the tree has no place for value '", saved.begin()->first,
                  "'; pass {.allow_extra = true} to leave such values out");
  }
  return stores;
}

}  // namespace

void LoadNamed(const std::string& path, const NamedTree& tree,
               const LoadOptions& options) {
  const WithoutDeviceScope no_scope;
  std::vector<NamedTensor> tensors;
  std::vector<NamedValue::Store> stores;
  const std::vector<Tensor> values = NamingFile("LoadInto", path, [&] {
    if (thread_state.tracer != nullptr) {
      throw Error(
          ErrorCode::kFailedPrecondition,
          "a tree cannot be loaded while tracing; load it before the call");
    }
    CheckDistinctNames(tree);
    const TensorReader reader(path);
    tensors = TensorsToFill(reader, tree);
    CheckFillable(tensors);
    CheckTensorNames(reader, tensors, options);
    stores = ReadValues(reader, tree, options);
    return ReadTensors(reader, tensors);
  });
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (IsVariableLeaf(tensors[i])) {
      Assign(StripTransparent(tensors[i].tensor), values[i]);
    } else {
      *tensors[i].place = values[i];
    }
  }
  for (const NamedValue::Store& store : stores) store();
}

}  // namespace tapeflow::internal
