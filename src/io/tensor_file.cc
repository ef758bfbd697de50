#include "tapeflow/io/tensor_file.h"

#include <memory>
#include <set>
#include <string_view>
#include <utility>

#include "src/core/device.h"
#include "src/core/host.h"
#include "src/core/level.h"
#include "src/core/placement.h"
#include "src/core/read.h"
#include "src/core/variable_handle.h"
#include "src/io/file_system.h"
#include "src/io/npy.h"
#include "src/io/safetensors.h"
#include "src/io/tensor_formats.h"
#include "tapeflow/ops/variable.h"

namespace tapeflow {
namespace internal {
namespace {

// A zip archive counts the bytes of a name, with its ".npy", in 16 bits.
constexpr size_t kMaxNameBytes = 65'000;

template <class... Parts>
[[noreturn]] void RefuseTensors(const Parts&... parts) {
  throw Error(ErrorCode::kInvalidArgument, Text(parts...));
}

// Puts the tensor's name in front of the errors of `work`.
Tensor NamingTensor(const std::string& name, absl::FunctionRef<Tensor()> work) {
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
      : file_(OpenFile(path)), catalog_(ListTensors(*file_)) {}

  const Catalog& catalog() const { return catalog_; }

  // Such as "2 tensors: 'a', 'b'".
  std::string Contents() const {
    constexpr int kMostShown = 8;
    std::string text =
        Text(catalog_.size(), catalog_.size() == 1 ? " tensor" : " tensors");
    int shown = 0;
    for (const auto& [name, open] : catalog_) {
      if (shown == kMostShown) return text.append(", ...");
      text += Text(shown++ == 0 ? ": '" : ", '", name, "'");
    }
    return text;
  }

  void CheckHas(const std::string& name) const {
    if (catalog_.contains(name)) return;
    throw Error(ErrorCode::kNotFound,
                Text("it has no tensor '", name, "'; it holds ", Contents()));
  }

  Tensor Read(const std::string& name,
              const TensorType* wanted = nullptr) const {
    CheckHas(name);
    return NamingTensor(name, [&] {
      const StoredTensor stored = catalog_.at(name)();
      if (wanted != nullptr && stored.type() != *wanted)
        RefuseTensors("it is ", stored.type(), " in the file, but ", *wanted,
                      " in the tree");
      return ReadElements(stored);
    });
  }

 private:
  std::unique_ptr<ReadableFile> file_;
  Catalog catalog_;
};

std::set<std::string_view> DistinctNames(
    const std::vector<NamedTensor>& tensors) {
  std::set<std::string_view> names;
  for (const NamedTensor& named : tensors) {
    if (!names.insert(named.name).second) {
      RefuseTensors("two tensors of the tree are named '", named.name,
                    "'; give them different keys");
    }
  }
  return names;
}

void CheckName(const std::string& name) {
  CheckLimit("its name", name.size(), kMaxNameBytes);
  if (!IsUtf8(name) || name.find('\0') != std::string::npos)
    RefuseTensors("its name must be UTF-8 without a null character");
}

void Write(const std::string& path, TensorFormat format,
           std::vector<NamedTensor> tensors) {
  DistinctNames(tensors);
  if (format == TensorFormat::kNpy &&
      (tensors.size() != 1 || tensors[0].name != kLoneName)) {
    RefuseTensors(
        "a .npy file holds one tensor and no name; save a tree as .npz or "
        ".safetensors");
  }
  for (NamedTensor& named : tensors) {
    named.tensor = NamingTensor(named.name, [&] {
      CheckName(named.name);
      return HostValue(named.tensor, "its value is needed");
    });
  }
  WriteFile(path, [&](FileWriter& file) {
    switch (format) {
      case TensorFormat::kNpy:
        return WriteNpy(file, tensors[0].tensor);
      case TensorFormat::kNpz:
        return WriteNpz(file, tensors);
      case TensorFormat::kSafetensors:
        return WriteSafetensors(file, tensors);
    }
  });
}

// After this, nothing can stop a tensor of the right type from going in.
void CheckFillable(const std::vector<NamedTensor>& tensors) {
  if (thread_state.tracer != nullptr) {
    throw Error(
        ErrorCode::kFailedPrecondition,
        "a tree cannot be loaded while tracing; load it before the call");
  }
  for (const NamedTensor& named : tensors) {
    if (named.place == nullptr && !IsConcreteVariable(named.tensor)) {
      RefuseTensors(
          "tensor '", named.name,
          "' is not a variable, and a const or temporary tree cannot have it "
          "replaced; pass a tree that can change, or make it with Variable");
    }
  }
}

// A value for each of `tensors`, on its device.
std::vector<Tensor> ReadMatching(const std::string& path,
                                 const std::vector<NamedTensor>& tensors,
                                 const LoadOptions& options) {
  const std::set<std::string_view> names = DistinctNames(tensors);
  const TensorReader reader(path);
  for (const NamedTensor& named : tensors) reader.CheckHas(named.name);
  for (const auto& [name, open] : reader.catalog()) {
    if (!options.allow_extra && !names.contains(name)) {
      RefuseTensors("the tree has no place for tensor '", name,
                    "'; pass {.allow_extra = true} to leave such tensors out");
    }
  }
  std::vector<Tensor> values;
  values.reserve(tensors.size());
  for (const NamedTensor& named : tensors) {
    const Tensor value = reader.Read(named.name, &named.tensor.type());
    // Left to Assign, a copy could run out of memory halfway through the tree.
    values.push_back(Compact(value));
    if (const Tensor& old = StripTransparent(named.tensor); IsPlaced(old))
      values.back() = Transfer("LoadInto", values.back(), DeviceOf(old));
  }
  return values;
}

}  // namespace

void SaveNamed(const std::string& path, std::vector<NamedTensor> tensors) {
  NamingFile("SaveAll", path, [&] {
    Write(path, FormatToWrite(path, TensorFormat::kSafetensors),
          std::move(tensors));
  });
}

void LoadNamed(const std::string& path, const std::vector<NamedTensor>& tensors,
               const LoadOptions& options) {
  const WithoutDeviceScope no_scope;
  const std::vector<Tensor> values = NamingFile("LoadInto", path, [&] {
    CheckFillable(tensors);
    return ReadMatching(path, tensors, options);
  });
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (IsConcreteVariable(tensors[i].tensor)) {
      Assign(StripTransparent(tensors[i].tensor), values[i]);
    } else {
      *tensors[i].place = values[i];
    }
  }
}

}  // namespace internal

using internal::NamingFile;
using internal::TensorReader;

Tensor Load(const std::string& path) {
  return NamingFile("Load", path, [&] {
    const TensorReader reader(path);
    if (reader.catalog().size() != 1) {
      internal::RefuseTensors("it holds ", reader.Contents(),
                              "; use Load(path, name) or LoadAll(path)");
    }
    return reader.Read(reader.catalog().begin()->first);
  });
}

Tensor Load(const std::string& path, const std::string& name) {
  return NamingFile("Load", path,
                    [&] { return TensorReader(path).Read(name); });
}

std::map<std::string, Tensor> LoadAll(const std::string& path) {
  return NamingFile("LoadAll", path, [&] {
    const TensorReader reader(path);
    std::map<std::string, Tensor> tensors;
    for (const auto& [name, open] : reader.catalog())
      tensors.emplace(name, reader.Read(name));
    return tensors;
  });
}

void Save(const std::string& path, const Tensor& tensor) {
  NamingFile("Save", path, [&] {
    internal::Write(path,
                    internal::FormatToWrite(path, internal::TensorFormat::kNpy),
                    {{internal::kLoneName, tensor}});
  });
}

}  // namespace tapeflow
