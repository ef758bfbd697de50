#include "src/io/tensors/tensor_reader.h"

#include <utility>

#include "src/io/file_systems/folder.h"
#include "src/io/tensors/shards.h"

namespace tapeflow::internal {
namespace {

// What transformers, PEFT and diffusers call their files, in the order in which
// they seek them.
constexpr const char* kNamesInFolder[] = {
    "model.safetensors",
    "model.safetensors.index.json",
    "adapter_model.safetensors",
    "diffusion_pytorch_model.safetensors.index.json",
    "diffusion_pytorch_model.safetensors",
};

// A URL that ends in '/' may itself give a tensor file. Otherwise this is null.
std::unique_ptr<ReadableFile> OpenIfTensorFile(const std::string& path) {
  try {
    std::unique_ptr<ReadableFile> file = OpenFile(path);
    ListTensors(*file, FileStart(*file));
    return file;
  } catch (const Error&) {
    return nullptr;
  }
}

// Opens the checkpoint in the folder `path`, which becomes that of the file.
std::unique_ptr<ReadableFile> OpenInFolder(std::string& path) {
  PathParts parts = SplitPath(path);
  if (!parts.name.empty()) parts.folder += parts.name + '/';
  for (const char* name : kNamesInFolder) {
    if (auto file = OpenFileIfPresent(parts.With(name))) {
      path = parts.With(name);
      return file;
    }
  }
  if (auto file = OpenIfTensorFile(path)) return file;
  for (const char* name :
       {"pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    if (OpenFileIfPresent(parts.With(name)) != nullptr) {
      RefuseTensors(
          "its '", name,
          "' is for PyTorch's pickles; save the model as safetensors");
    }
  }
  throw Error(ErrorCode::kNotFound,
              Text("the folder has neither '", kNamesInFolder[0], "' nor '",
                   kNamesInFolder[1], "'; give the path of a file"));
}

}  // namespace

TensorReader::TensorReader(const std::string& path, const std::string* only) {
  std::string file_path = path;
  std::unique_ptr<ReadableFile> file =
      IsFolder(path) ? OpenInFolder(file_path) : OpenFile(path);
  const std::string start = FileStart(*file);
  if (StartsShardIndex(start)) {
    listing_ = ListShards(file_path, *file, only, files_);
  } else {
    listing_ = ListTensors(*file, start);
    files_.push_back(std::move(file));
  }
  FindTies();
}

// For each name that it leaves out, safetensors' save_model adds an entry whose
// value is the name that it kept. We also write the checksum of each tied name,
// so in our own files a user's entry is never taken for one.
void TensorReader::FindTies() {
  const auto own = metadata().lower_bound(kMetadataPrefix);
  const bool is_ours =
      own != metadata().end() && own->first.starts_with(kMetadataPrefix);
  for (const auto& [tied, kept] : metadata()) {
    if (!CanBeTied(tied) || catalog().contains(tied) ||
        !catalog().contains(kept))
      continue;
    if (is_ours) {
      const auto checksum = metadata().find(kCrcPrefix + tied);
      if (checksum == metadata().end()) continue;
      const auto other = metadata().find(kCrcPrefix + kept);
      if (other == metadata().end() || other->second != checksum->second) {
        FailMalformed("it is damaged: '", tied, "' is tied to '", kept,
                      "', whose checksum differs");
      }
    }
    ties_.emplace(tied, kept);
  }
}

std::string TensorReader::Contents() const {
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

const std::string* TensorReader::Find(const std::string& name) const {
  const auto tie = ties_.find(name);
  const auto found = catalog().find(tie == ties_.end() ? name : tie->second);
  return found == catalog().end() ? nullptr : &found->first;
}

Tensor TensorReader::Read(const std::string& name, bool keep_dtype) const {
  const std::string* stored_name = Find(name);
  if (stored_name == nullptr) {
    throw Error(ErrorCode::kNotFound,
                Text("it has no tensor '", name, "'; it holds ", Contents()));
  }
  return NamingTensor(name, [&] {
    const StoredTensor stored = catalog().at(*stored_name)();
    return ReadElements(stored, LoadedDType(stored, keep_dtype));
  });
}

}  // namespace tapeflow::internal
