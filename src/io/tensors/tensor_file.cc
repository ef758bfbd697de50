#include "tapeflow/io/tensor_file.h"

#include <set>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "src/core/read.h"
#include "src/io/file_systems/file_system.h"
#include "src/io/file_systems/url.h"
#include "src/io/tensors/metadata.h"
#include "src/io/tensors/tensor_formats.h"
#include "src/io/tensors/tensor_reader.h"

namespace tapeflow {
namespace internal {
namespace {

// A zip archive counts the bytes of a name, with its ".npy", in 16 bits.
constexpr size_t kMaxNameBytes = 65'000;

enum class TensorFormat { kNpy, kNpz, kSafetensors };

// Tells the format by the extension, in either case. With none it is `usual`.
TensorFormat FormatToWrite(const std::string& path_or_url, TensorFormat usual) {
  // A URL's query is no part of the name, and may hold a token.
  const std::string path = WithoutSecrets(path_or_url) == path_or_url
                               ? path_or_url
                               : path_or_url.substr(0, path_or_url.find('?'));
  const size_t dot = path.find_last_of("./");
  if (dot == std::string::npos || path[dot] == '/') return usual;
  const std::string extension = absl::AsciiStrToLower(path.substr(dot));
  if (extension == ".npy") return TensorFormat::kNpy;
  if (extension == ".npz") return TensorFormat::kNpz;
  if (extension == ".safetensors") return TensorFormat::kSafetensors;
  RefuseTensors("the extension '", path.substr(dot),
                "' names no format; use .npy, .npz or .safetensors");
}

void CheckName(const std::string& name) {
  CheckLimit("its name", name.size(), kMaxNameBytes);
  if (!IsUtf8(name) || name.find('\0') != std::string::npos)
    RefuseTensors("its name must be UTF-8 without a null character");
}

Metadata MetadataOf(const NamedTree& tree) {
  Metadata metadata;
  for (const NamedValue& named : tree.values) {
    CheckName(named.name);
    // JSON takes only UTF-8, and a string may hold any bytes.
    metadata[kValuePrefix + named.name] = absl::CEscape(named.text);
  }
  for (const NamedTensor& named : tree.undefined) {
    CheckName(named.name);
    metadata[kUndefinedPrefix + named.name] = "";
  }
  return metadata;
}

void Write(const std::string& path, TensorFormat usual, NamedTree tree) {
  const TensorFormat format = FormatToWrite(path, usual);
  std::vector<NamedTensor>& tensors = tree.tensors;
  CheckDistinctNames(tree);
  if (tensors.empty() && !tree.undefined.empty()) {
    RefuseTensors(
        "every tensor of the tree is undefined: it was default-constructed or "
        "moved from");
  }
  if (format == TensorFormat::kNpy &&
      (tensors.size() != 1 || tensors[0].name != kLoneName ||
       !tree.values.empty())) {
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
        return WriteNpz(file, tensors, MetadataOf(tree));
      case TensorFormat::kSafetensors:
        return WriteSafetensors(file, tensors, MetadataOf(tree));
    }
  });
}

}  // namespace

void CheckDistinctNames(const NamedTree& tree) {
  std::set<std::string_view> names;
  const auto add = [&](const char* things, const std::string& name) {
    if (names.insert(name).second) return;
    RefuseTensors("two ", things, " of the tree are named '", name,
                  "'; give them different keys");
  };
  for (const NamedTensor& named : tree.tensors) add("tensors", named.name);
  for (const NamedTensor& named : tree.undefined) add("tensors", named.name);
  names.clear();
  for (const NamedValue& named : tree.values) add("values", named.name);
}

void SaveNamed(const std::string& path, NamedTree tree) {
  NamingFile("SaveAll", path,
             [&] { Write(path, TensorFormat::kSafetensors, std::move(tree)); });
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
    internal::Write(path, internal::TensorFormat::kNpy,
                    {.tensors = {{internal::kLoneName, tensor}}});
  });
}

}  // namespace tapeflow
