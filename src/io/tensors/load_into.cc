// LoadInto. Everything is read and checked before anything in the tree changes.

#include <algorithm>
#include <cstring>
#include <map>
#include <ostream>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "src/backends/cpu/runtime/host_tensor.h"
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

namespace tapeflow {
namespace internal {
namespace {

bool IsVariableLeaf(const NamedTensor& named) {
  return named.tensor.defined() && IsConcreteVariable(named.tensor);
}

const AbstractTensorHandle* HandleOfLeaf(const NamedTensor& named) {
  return &StripTransparent(named.tensor).handle();
}

// A tensor of the tree, and what the file has for it.
struct TensorMatch {
  NamedTensor* leaf;
  std::string name;  // The one that is sought in the file.
  const std::string* stored =
      nullptr;  // Its name in the catalog, if it has one.
  Tensor value = {};
};

[[noreturn]] void FailToFind(const TensorReader& reader,
                             const TensorMatch& match,
                             std::string_view advice) {
  const std::string& path = match.leaf->name;
  throw Error(ErrorCode::kNotFound,
              Text("it has no tensor '", match.name, "'",
                   match.name == path ? "" : Text(" for '", path, "'"),
                   "; it holds ", reader.Contents(), ". ", advice));
}

// The tensors of `tree` that the file is to fill. An undefined one that the
// file lacks stays undefined, like the bias of a layer without one. But in a
// tree that is yet to be built, the file must list it as undefined.
std::vector<TensorMatch> TensorsToFill(const TensorReader& reader,
                                       NamedTree& tree,
                                       const LoadOptions& options,
                                       LoadReport& report) {
  std::vector<TensorMatch> matches;
  std::set<const AbstractTensorHandle*> filled_variables;
  bool is_being_built = tree.tensors.empty();
  for (auto* list : {&tree.tensors, &tree.undefined}) {
    for (NamedTensor& leaf : *list) {
      TensorMatch match = {
          &leaf, options.rename ? options.rename(leaf.name) : leaf.name};
      if (!options.rename || !match.name.empty())
        match.stored = reader.Find(match.name);
      if (match.stored != nullptr) {
        is_being_built |= !leaf.tensor.defined();
        if (IsVariableLeaf(leaf)) filled_variables.insert(HandleOfLeaf(leaf));
      }
      matches.push_back(std::move(match));
    }
  }
  const TensorMatch* first_missing = nullptr;
  for (const TensorMatch& match : matches) {
    const NamedTensor& leaf = *match.leaf;
    // Transformers writes tied weights once, and does not say so in the file.
    if (match.stored != nullptr ||
        (IsVariableLeaf(leaf) &&
         filled_variables.contains(HandleOfLeaf(leaf)))) {
      report.loaded.push_back(leaf.name);
    } else if (leaf.tensor.defined() ||
               (is_being_built &&
                !reader.metadata().contains(kUndefinedPrefix + match.name))) {
      report.missing.push_back(leaf.name);
      if (options.rename && match.name.empty()) continue;
      if (first_missing == nullptr) first_missing = &match;
    }
  }
  if (first_missing != nullptr && !options.allow_missing_tensors) {
    FailToFind(reader, *first_missing,
               "See the options rename and allow_missing_tensors");
  }
  if (first_missing != nullptr && report.loaded.empty()) {
    FailToFind(
        reader, *first_missing,
        "It has no other tensor of the tree either; see the option rename");
  }
  std::erase_if(matches, [](const TensorMatch& match) {
    return match.stored == nullptr;
  });
  return matches;
}

// After this, nothing can stop a tensor of the right type from going in.
void CheckFillable(const std::vector<TensorMatch>& matches) {
  for (const TensorMatch& match : matches) {
    if (match.leaf->place == nullptr && !IsVariableLeaf(*match.leaf)) {
      RefuseTensors(
          "tensor '", match.leaf->name,
          "' is not a variable, and a const or temporary tree cannot have it "
          "replaced; pass a tree that can change, or make it with Variable");
    }
  }
}

void FindExtraTensors(const TensorReader& reader,
                      const std::vector<TensorMatch>& matches,
                      const LoadOptions& options, LoadReport& report) {
  std::set<std::string_view> used;
  for (const TensorMatch& match : matches) used.insert(*match.stored);
  for (const auto& [name, open] : reader.catalog()) {
    if (used.contains(name)) continue;
    if (!options.allow_extra) {
      RefuseTensors("the tree has no place for tensor '", name,
                    "'; pass {.allow_extra = true} to leave such tensors out");
    }
    report.extra.push_back(name);
  }
}

// `dims` with its last two the other way round.
Dims WithLastTwoSwapped(Dims dims) {
  std::swap(dims[dims.size() - 2], dims[dims.size() - 1]);
  return dims;
}

// The type that `stored` takes in the place of `old`, which may be undefined.
TensorType TypeInTree(const StoredTensor& stored, const Tensor& old,
                      bool transposes, bool keep_dtype) {
  TensorType type = {LoadedDType(stored, keep_dtype), stored.shape};
  if (transposes) {
    if (type.shape.size() < 2)
      RefuseTensors("it is ", stored.type(),
                    ", and has no two axes to transpose");
    type.shape =
        Shape(WithLastTwoSwapped(Dims(type.shape.begin(), type.shape.end())),
              "its header");
  }
  if (!old.defined()) return type;
  if (type.shape != old.shape() ||
      ComputedDTypeOf(type.dtype) != ComputedDTypeOf(old.dtype())) {
    RefuseTensors("it is ", stored.type(), " in the file",
                  transposes ? Text(", or ", type.shape, " transposed") : "",
                  ", but ", old.type(), " in the tree");
  }
  return old.type();
}

// A large tensor of one repeated element, as Zeros makes, only holds a place.
// An equal view of that element can do so too, and frees the memory for what is
// read.
void ShrinkPlaceholder(NamedTensor& leaf) {
  constexpr int64_t kLeastElements = 1024;
  const Tensor& old = leaf.tensor;
  if (!old.defined() || old.handle().kind() != HandleKind::kBuffer ||
      old.size() < kLeastElements)
    return;
  const char* const data = cpu::Host(old).data();
  const int64_t step = SizeOf(old.dtype());
  if (std::memcmp(data, data + step, (old.size() - 1) * step) != 0) return;
  const Tensor element = cpu::Clone(
      "LoadInto", cpu::View(old, {old.dtype(), Shape()}, 0, nullptr));
  leaf.tensor = cpu::View(element, old.type(), 0, Dims(old.rank()).data());
  *leaf.place = leaf.tensor;
}

// Gives each match its value. Those that take the same from the file share it.
void ReadTensors(const TensorReader& reader, std::vector<TensorMatch>& matches,
                 const LoadOptions& options, LoadReport& report) {
  std::map<std::tuple<const std::string*, DType, bool>, Tensor> values;
  for (TensorMatch& match : matches) {
    const std::string& path = match.leaf->name;
    const bool transposes = options.transpose && options.transpose(path);
    match.value = NamingTensor(match.name, [&] {
      const StoredTensor stored = reader.catalog().at(*match.stored)();
      const TensorType type = TypeInTree(stored, match.leaf->tensor, transposes,
                                         options.keep_dtype);
      const bool is_widened = stored.encoding->bits != 8 * SizeOf(type.dtype);
      if (is_widened || type.dtype != stored.encoding->dtype)
        report.converted.push_back(path);
      if (transposes) report.transposed.push_back(path);
      Tensor& value = values[{match.stored, type.dtype, transposes}];
      if (value.defined()) return value;
      ShrinkPlaceholder(*match.leaf);
      value = ReadElements(stored, type.dtype);
      if (transposes) {
        value = cpu::View(value, type, 0,
                          WithLastTwoSwapped(cpu::StridesOf(value)).data());
      }
      // Left to Assign, a copy could run out of memory halfway through the
      // tree.
      value = Compact(value);
      return value;
    });
  }
}

void CheckSharedVariables(const std::vector<TensorMatch>& matches) {
  std::map<const AbstractTensorHandle*, const TensorMatch*> first_use;
  for (const TensorMatch& match : matches) {
    if (!IsVariableLeaf(*match.leaf)) continue;
    const TensorMatch& first =
        *first_use.try_emplace(HandleOfLeaf(*match.leaf), &match).first->second;
    if (&first.value.handle() != &match.value.handle() &&
        !AreSameConstant(first.value, match.value)) {
      RefuseTensors("tensors '", first.name, "' and '", match.name,
                    "' differ in the file, but are one variable in the tree; "
                    "give each its own, or load a tree without one of them");
    }
  }
}

void MoveToDevices(std::vector<TensorMatch>& matches) {
  for (TensorMatch& match : matches) {
    if (!match.leaf->tensor.defined()) continue;
    const Tensor& old = StripTransparent(match.leaf->tensor);
    if (IsPlaced(old))
      match.value = Transfer("LoadInto", match.value, DeviceOf(old));
  }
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
                                          const LoadOptions& options,
                                          LoadReport& report) {
  std::map<std::string, std::string> saved = ValuesIn(reader.metadata());
  std::vector<NamedValue::Store> stores;
  if (saved.empty() || !tree.lists_values) return stores;
  constexpr size_t kMostShown = 40;
  for (const NamedValue& named : tree.values) {
    const auto found = saved.extract(named.name);
    if (found.empty()) {
      report.missing.push_back(named.name);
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
  for (const auto& [name, text] : saved) report.extra.push_back(name);
  return stores;
}

}  // namespace

LoadReport LoadNamed(const std::string& path, NamedTree tree,
                     const LoadOptions& options) {
  const WithoutDeviceScope no_scope;
  LoadReport report;
  std::vector<TensorMatch> matches;
  std::vector<NamedValue::Store> stores;
  NamingFile("LoadInto", path, [&] {
    if (thread_state.tracer != nullptr) {
      throw Error(
          ErrorCode::kFailedPrecondition,
          "a tree cannot be loaded while tracing; load it before the call");
    }
    CheckDistinctNames(tree);
    const TensorReader reader(path);
    matches = TensorsToFill(reader, tree, options, report);
    CheckFillable(matches);
    FindExtraTensors(reader, matches, options, report);
    stores = ReadValues(reader, tree, options, report);
    report.metadata = UserEntries(reader.metadata());
    ReadTensors(reader, matches, options, report);
    CheckSharedVariables(matches);
    MoveToDevices(matches);
  });
  for (const TensorMatch& match : matches) {
    if (IsVariableLeaf(*match.leaf)) {
      Assign(StripTransparent(match.leaf->tensor), match.value);
    } else {
      *match.leaf->place = match.value;
    }
  }
  for (const NamedValue::Store& store : stores) store();
  return report;
}

}  // namespace internal

std::ostream& operator<<(std::ostream& out, const LoadReport& report) {
  constexpr size_t kMostShown = 4;
  out << "loaded " << report.loaded.size()
      << (report.loaded.size() == 1 ? " tensor" : " tensors");
  if (!report.converted.empty())
    out << "; " << report.converted.size() << " converted";
  if (!report.transposed.empty())
    out << "; " << report.transposed.size() << " transposed";
  for (const auto& [what, names] : {std::pair(" missing", &report.missing),
                                    std::pair(" extra", &report.extra)}) {
    if (names->empty()) continue;
    out << "; " << names->size() << what;
    for (size_t i = 0; i < std::min(names->size(), kMostShown); ++i)
      out << (i == 0 ? ": '" : ", '") << (*names)[i] << "'";
    if (names->size() > kMostShown) out << ", ...";
  }
  return out;
}

}  // namespace tapeflow
