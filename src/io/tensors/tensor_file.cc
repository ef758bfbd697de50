#include "tapeflow/io/tensor_file.h"

#include <map>
#include <set>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "src/core/level.h"
#include "src/core/read.h"
#include "src/io/file_systems/file_system.h"
#include "src/io/file_systems/folder.h"
#include "src/io/tensors/metadata.h"
#include "src/io/tensors/shards.h"
#include "src/io/tensors/tensor_formats.h"
#include "src/io/tensors/tensor_reader.h"

namespace tapeflow {
namespace internal {
namespace {

// A zip archive counts the bytes of a name, with its ".npy", in 16 bits.
constexpr size_t kMaxNameBytes = 65'000;

enum class TensorFormat { kNpy, kNpz, kSafetensors, kShards };

// Tells the format by the extension, in either case. With none it is `usual`.
TensorFormat FormatToWrite(const std::string& path_or_url, TensorFormat usual) {
  const std::string name = SplitPath(path_or_url).name;
  if (name.ends_with(kIndexSuffix)) return TensorFormat::kShards;
  const size_t dot = name.rfind('.');
  if (dot == std::string::npos) return usual;
  const std::string extension = absl::AsciiStrToLower(name.substr(dot));
  if (extension == ".npy") return TensorFormat::kNpy;
  if (extension == ".npz") return TensorFormat::kNpz;
  if (extension == ".safetensors") return TensorFormat::kSafetensors;
  RefuseTensors("the extension '", name.substr(dot),
                "' names no format; use .npy, .npz or .safetensors, or ",
                kIndexSuffix, " for shards");
}

void CheckName(const std::string& name) {
  CheckLimit("its name", name.size(), kMaxNameBytes);
  if (!IsUtf8(name) || name.find('\0') != std::string::npos)
    RefuseTensors("its name must be UTF-8 without a null character");
}

Metadata MetadataOf(const NamedTree& tree, Metadata metadata) {
  for (const auto& [key, value] : metadata) {
    if (!IsUtf8(key) || !IsUtf8(value))
      RefuseTensors("the metadata '", absl::CEscape(key), "' must be UTF-8");
    if (key.starts_with(kMetadataPrefix)) {
      RefuseTensors("the metadata '", key, "' cannot be written: keys that ",
                    "start with '", kMetadataPrefix, "' are reserved");
    }
  }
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

// For each name that need not be written, the name under which its tensor is.
// The user's metadata may ask for such a tie, as that of a loaded file does.
std::map<std::string, std::string> TiesToWrite(
    const std::vector<NamedTensor>& tensors, const SaveAllOptions& options) {
  const Metadata& given = options.metadata;
  if (given.empty() && !options.tie_shared) return {};
  // Of the names of one tensor, the first that the metadata does not tie is
  // kept.
  std::map<const AbstractTensorHandle*, std::string> kept;
  for (const NamedTensor& named : tensors) {
    if (!given.contains(named.name))
      kept.emplace(&StripTransparent(named.tensor).handle(), named.name);
  }
  std::map<std::string, std::string> ties;
  for (const NamedTensor& named : tensors) {
    const auto first = kept.find(&StripTransparent(named.tensor).handle());
    if (first == kept.end() || first->second == named.name ||
        !CanBeTied(named.name))
      continue;
    const auto asked = given.find(named.name);
    if (asked == given.end() ? options.tie_shared
                             : asked->second == first->second)
      ties[named.name] = first->second;
  }
  return ties;
}

void CheckLayout(TensorFormat format, const SaveAllOptions& options) {
  if (options.max_shard_bytes < 0)
    RefuseTensors("max_shard_bytes is ", options.max_shard_bytes,
                  "; it must be at least 0");
  if (options.max_shard_bytes > 0 && format != TensorFormat::kShards) {
    RefuseTensors("max_shard_bytes needs the path of an index, such as 'model",
                  kIndexSuffix, "'");
  }
  if (options.tie_shared && format == TensorFormat::kNpz)
    RefuseTensors("tie_shared needs safetensors; NumPy knows no tied names");
  if (!options.metadata.empty() && format == TensorFormat::kNpy)
    RefuseTensors("a .npy file holds no metadata; use .npz or .safetensors");
}

void Write(const std::string& path, TensorFormat usual, NamedTree tree,
           const SaveAllOptions& options) {
  const TensorFormat format = FormatToWrite(path, usual);
  CheckLayout(format, options);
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
  Metadata metadata = MetadataOf(tree, options.metadata);
  std::map<std::string, std::string> ties;
  if (format == TensorFormat::kSafetensors || format == TensorFormat::kShards)
    ties = TiesToWrite(tensors, options);
  std::vector<NamedTensor> written;
  for (const NamedTensor& named : tensors) {
    const Tensor value = NamingTensor(named.name, [&] {
      CheckName(named.name);
      return HostValue(named.tensor, "its value is needed");
    });
    if (const auto tie = ties.find(named.name); tie != ties.end()) {
      metadata.insert(*tie);
      metadata[kCrcPrefix + named.name] = ChecksumOf(value);
    } else {
      written.push_back({named.name, value});
    }
  }
  switch (format) {
    case TensorFormat::kNpy:
      return WriteFile(
          path, [&](FileWriter& file) { WriteNpy(file, written[0].tensor); });
    case TensorFormat::kNpz:
      return WriteFile(
          path, [&](FileWriter& file) { WriteNpz(file, written, metadata); });
    case TensorFormat::kSafetensors:
      return WriteFile(path, [&](FileWriter& file) {
        WriteSafetensors(file, written, metadata);
      });
    case TensorFormat::kShards:
      return WriteShards(path, written, metadata, options.max_shard_bytes);
  }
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

void SaveNamed(const std::string& path, NamedTree tree,
               const SaveAllOptions& options) {
  NamingFile("SaveAll", path, [&] {
    Write(path, TensorFormat::kSafetensors, std::move(tree), options);
  });
}

}  // namespace internal

using internal::NamingFile;
using internal::TensorReader;

Tensor Load(const std::string& path, const TensorReadOptions& options) {
  return NamingFile("Load", path, [&] {
    const TensorReader reader(path);
    if (reader.catalog().size() != 1) {
      internal::RefuseTensors("it holds ", reader.Contents(),
                              "; use Load(path, name) or LoadAll(path)");
    }
    return reader.Read(reader.catalog().begin()->first, options.keep_dtype);
  });
}

Tensor Load(const std::string& path, const std::string& name,
            const TensorReadOptions& options) {
  return NamingFile("Load", path, [&] {
    return TensorReader(path, &name).Read(name, options.keep_dtype);
  });
}

std::map<std::string, Tensor> LoadAll(const std::string& path,
                                      const TensorReadOptions& options) {
  return NamingFile("LoadAll", path, [&] {
    const TensorReader reader(path);
    std::map<std::string, Tensor> tensors;
    for (const auto& [name, open] : reader.catalog())
      tensors.emplace(name, reader.Read(name, options.keep_dtype));
    for (const auto& [tied, kept] : reader.ties())
      tensors.emplace(tied, tensors.at(kept));
    return tensors;
  });
}

std::map<std::string, std::string> LoadMetadata(const std::string& path) {
  return NamingFile("LoadMetadata", path, [&] {
    return internal::UserEntries(TensorReader(path).metadata());
  });
}

void Save(const std::string& path, const Tensor& tensor) {
  NamingFile("Save", path, [&] {
    internal::Write(path, internal::TensorFormat::kNpy,
                    {.tensors = {{internal::kLoneName, tensor}}}, {});
  });
}

}  // namespace tapeflow
