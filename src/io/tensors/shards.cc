#include "src/io/tensors/shards.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "src/io/file_systems/file_system.h"
#include "src/io/file_systems/folder.h"
#include "src/io/tensors/tensor_formats.h"

namespace tapeflow::internal {
namespace {

constexpr const char* kTotalSizeKey = "total_size";

struct ShardIndex {
  std::map<std::string, std::string> shard_of;  // For each tensor.
  Metadata metadata;                            // The entries that are strings.
};

// Takes the index from nlohmann's parser event by event, because a document of
// a hostile index would need many times its size in memory.
class ShardIndexHandler final : public nlohmann::json::json_sax_t {
 public:
  ShardIndex Finish() && {
    if (!has_map_) {
      RefuseTensors(
          "it is JSON, but has no \"weight_map\" as the index of a "
          "checkpoint's shards does");
    }
    return std::move(index_);
  }

  bool null() override { return Skip(); }
  bool boolean(bool /*value*/) override { return Skip(); }
  bool number_integer(int64_t /*value*/) override { return Skip(); }
  bool number_unsigned(uint64_t /*value*/) override { return Skip(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override {
    return Skip();
  }
  bool binary(nlohmann::json::binary_t& /*value*/) override { return Skip(); }

  bool string(std::string& value) override {
    if (depth_ != kInSection) return Skip();
    if (InMap() && !index_.shard_of.emplace(key_, value).second)
      FailMalformed("its index names tensor '", key_, "' twice");
    if (section_ == "metadata" && key_ != kTotalSizeKey &&
        (key_ == kShardsKey || !key_.starts_with(kMetadataPrefix)))
      index_.metadata[key_] = value;
    return true;
  }

  bool key(std::string& name) override {
    if (depth_ <= kInSection) (depth_ == kInSection ? key_ : section_) = name;
    return true;
  }

  bool start_object(size_t /*size*/) override {
    if (InMap() && (depth_ == kInSection || std::exchange(has_map_, true)))
      Skip();
    return Enter();
  }

  bool start_array(size_t /*size*/) override {
    Skip();
    if (depth_ < kInSection) section_.clear();
    return Enter();
  }

  bool end_object() override { return --depth_ >= 0; }
  bool end_array() override { return --depth_ >= 0; }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    FailMalformed("its index is not valid JSON at byte ", position);
  }

 private:
  static constexpr int kInSection = 2;
  static constexpr int kMostNested = 64;

  bool InMap() const { return section_ == "weight_map"; }

  bool Enter() {
    if (++depth_ > kMostNested)
      FailMalformed("its index is nested more than ", kMostNested, " deep");
    return true;
  }

  // Any value may be skipped, unless it is a part of the map.
  bool Skip() const {
    if (InMap()) {
      FailMalformed(
          "its index must have one \"weight_map\", which gives each "
          "tensor the name of a file");
    }
    return true;
  }

  ShardIndex index_;
  bool has_map_ = false;
  int depth_ = 0;
  std::string section_;
  std::string key_;
};

ShardIndex ReadShardIndex(const ReadableFile& file) {
  CheckLimit("its index", file.size(), kMaxListingBytes);
  ShardIndexHandler handler;
  nlohmann::json::sax_parse(ReadString(file, 0, file.size()), &handler);
  return std::move(handler).Finish();
}

// Throws unless the shard holds `names`, which the index puts in it, and no
// more.
void CheckShardAgrees(const ShardIndex& index, const Listing& shard,
                      const std::set<std::string>& names) {
  for (const std::string& name : names) {
    if (!shard.tensors.contains(name))
      FailMalformed("it lacks tensor '", name, "', which the index puts there");
  }
  for (const auto& [name, open] : shard.tensors) {
    if (names.contains(name)) continue;
    const auto other = index.shard_of.find(name);
    FailMalformed("it holds tensor '", name, "', which the index ",
                  other == index.shard_of.end()
                      ? "does not name"
                      : Text("puts in '", other->second, "'"));
  }
}

// Runs of `tensors`, each as long as `max_bytes` allows. There is at least one.
std::vector<absl::Span<const NamedTensor>> SplitIntoShards(
    absl::Span<const NamedTensor> tensors, int64_t max_bytes) {
  std::vector<absl::Span<const NamedTensor>> shards;
  size_t first = 0;
  int64_t bytes = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const int64_t size =
        tensors[i].tensor.size() * SizeOf(tensors[i].tensor.dtype());
    if (i > first && size > max_bytes - bytes) {
      shards.push_back(tensors.subspan(first, i - first));
      first = i;
      bytes = 0;
    }
    bytes += size;
  }
  shards.push_back(tensors.subspan(first));
  return shards;
}

// The files that the index at `path` names, if there is one that can be read.
std::set<std::string> ShardsInUse(const std::string& path) {
  std::set<std::string> names;
  const auto file = OpenFileIfPresent(path);
  if (file == nullptr) return names;
  try {
    const ShardIndex index = ReadShardIndex(*file);
    for (const auto& [tensor, shard] : index.shard_of) names.insert(shard);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kDataLoss &&
        error.code() != ErrorCode::kInvalidArgument)
      throw;
  }
  return names;
}

// Hugging Face's names, or if any of those is taken, the same with a number
// added.
std::vector<std::string> NewShardNames(
    const std::string& stem, size_t count,
    absl::FunctionRef<bool(const std::string&)> is_taken) {
  for (int attempt = 0;; ++attempt) {
    std::vector<std::string> names;
    for (size_t i = 1; i <= count; ++i) {
      std::string name = absl::StrCat(
          stem, "-", absl::Dec(i, absl::kZeroPad5), "-of-",
          absl::Dec(count, absl::kZeroPad5),
          attempt == 0 ? "" : absl::StrCat(".", attempt), ".safetensors");
      if (is_taken(name)) break;
      names.push_back(std::move(name));
    }
    if (names.size() == count) return names;
  }
}

// Whether NewShardNames could have given `name`. An old index is not trusted to
// say what else may be removed.
bool IsShardName(std::string_view name, const std::string& stem) {
  constexpr std::string_view kExtension = ".safetensors";
  if (!name.starts_with(stem + "-") || !name.ends_with(kExtension))
    return false;
  name.remove_suffix(kExtension.size());
  name.remove_prefix(std::min(name.size(), stem.size() + 1));
  const size_t of = name.find("-of-");
  return of != std::string_view::npos &&
         name.find_first_not_of("0123456789") == of &&
         name.find_first_not_of("0123456789.", of + 4) ==
             std::string_view::npos;
}

// A shard that no index names does no harm, so one that cannot go may stay.
bool TryToRemoveShard(const std::string& path) {
  try {
    RemoveFile(path);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

bool StartsShardIndex(std::string_view start) {
  const size_t first = start.find_first_not_of(" \t\r\n");
  return start.size() > 8 && !StartsSafetensors(start) &&
         first != std::string_view::npos && start[first] == '{';
}

Listing ListShards(const std::string& path, const ReadableFile& index_file,
                   const std::string* only,
                   std::vector<std::unique_ptr<ReadableFile>>& shards) {
  const ShardIndex index = ReadShardIndex(index_file);
  const auto wanted =
      only == nullptr ? index.shard_of.end() : index.shard_of.find(*only);
  std::map<std::string, std::set<std::string>> contents;
  for (const auto& [tensor, shard] : index.shard_of) {
    if (wanted == index.shard_of.end() || shard == wanted->second)
      contents[shard].insert(tensor);
  }
  Listing all = {.tensors = {}, .metadata = index.metadata};
  for (const auto& [name, tensors] : contents) {
    const std::string shard_path = PathBeside(path, name);
    try {
      const ReadableFile& file = *shards.emplace_back(OpenFile(shard_path));
      Listing shard = ListTensors(file, FileStart(file));
      CheckShardAgrees(index, shard, tensors);
      all.tensors.merge(shard.tensors);
      // What the merge leaves behind was there already.
      all.metadata.merge(shard.metadata);
      const auto save = shard.metadata.find(kShardsKey);
      if (save != shard.metadata.end() &&
          save->second != all.metadata[kShardsKey])
        FailMalformed(
            "it is from another save than the index or another shard");
    } catch (const Error& error) {
      throw Error(error.code(), Text("shard '", name, "': ", error.what()));
    }
  }
  return all;
}

void WriteShards(const std::string& path, absl::Span<const NamedTensor> tensors,
                 const Metadata& metadata, int64_t max_bytes) {
  constexpr int64_t kUsualShardBytes = 5'000'000'000;
  if (tensors.empty())
    RefuseTensors("the tree has no tensor to put in a shard");
  const PathParts parts = SplitPath(path);
  const std::string raw_stem =
      parts.name.substr(0, parts.name.size() - kIndexSuffix.size());
  const std::string stem =
      SchemeOf(path) == "file" ? PercentDecoded(raw_stem) : raw_stem;
  if (!IsUtf8(stem)) RefuseTensors("the name of an index must be UTF-8");
  if (OpenFileIfPresent(parts.With(raw_stem + ".safetensors")) != nullptr) {
    throw Error(ErrorCode::kAlreadyExists,
                Text("its folder has '", stem,
                     ".safetensors', which would be "
                     "loaded in place of the shards; remove that first"));
  }
  const auto shards =
      SplitIntoShards(tensors, max_bytes > 0 ? max_bytes : kUsualShardBytes);
  const std::set<std::string> old_names = ShardsInUse(path);
  const auto path_of = [&](const std::string& name) {
    return parts.With(raw_stem + name.substr(stem.size()));
  };
  // A shard that this index does not name may be that of one that was renamed.
  const std::vector<std::string> names =
      NewShardNames(stem, shards.size(), [&](const std::string& name) {
        return old_names.contains(name) ||
               OpenFileIfPresent(path_of(name)) != nullptr;
      });

  Metadata checksums;
  int64_t total_size = 0;
  for (const NamedTensor& named : tensors) {
    checksums[named.name] = ChecksumOf(named.tensor);
    total_size += named.tensor.size() * SizeOf(named.tensor.dtype());
  }
  const std::string save = HeaderChecksum(metadata, checksums);
  nlohmann::json index;
  index["metadata"] = UserEntries(metadata);
  index["metadata"][kTotalSizeKey] = total_size;
  index["metadata"][kShardsKey] = save;
  for (size_t i = 0; i < shards.size(); ++i) {
    for (const NamedTensor& named : shards[i])
      index["weight_map"][named.name] = names[i];
  }
  const std::string text = index.dump(2) + '\n';
  CheckLimit("its index", text.size(), kMaxListingBytes);

  size_t written = 0;
  try {
    for (; written < shards.size(); ++written) {
      Metadata entries = written == 0 ? metadata : UserEntries(metadata);
      entries[kShardsKey] = save;
      for (const NamedTensor& named : shards[written])
        entries[kCrcPrefix + named.name] = checksums[named.name];
      WriteFile(path_of(names[written]), [&](FileWriter& file) {
        WriteSafetensors(file, shards[written], entries);
      });
    }
    WriteFile(path, [&](FileWriter& file) { file.Append(text); });
  } catch (...) {
    for (size_t i = 0; i < written; ++i) TryToRemoveShard(path_of(names[i]));
    throw;
  }
  for (const std::string& name : old_names) {
    if (IsShardName(name, stem)) TryToRemoveShard(path_of(name));
  }
}

}  // namespace tapeflow::internal
