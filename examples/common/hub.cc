#include "examples/common/hub.h"

#include <tapeflow/base/error.h>
#include <tapeflow/io/file_system.h>

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <stdexcept>

#include "examples/common/progress_bar.h"

namespace examples {
namespace {

std::string FromEnvironment(const char* name, const std::string& otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

// Whether `path` means the same in a URL and on disk, and stays in its folder.
bool IsPlainRelativePath(const std::string& path) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.' || c == '/';
  };
  const std::string parts = "/" + path + "/";
  return std::ranges::all_of(path, is_plain) &&
         parts.find("/.") == std::string::npos &&
         parts.find("//") == std::string::npos;
}

void Download(const std::string& url, const std::filesystem::path& path) {
  std::filesystem::create_directories(path.parent_path());
  std::optional<ProgressBar> bar;
  tapeflow::CopyFileBytes(url, path, [&](uint64_t copied, uint64_t total) {
    if (!bar) bar.emplace(static_cast<int64_t>(total));
    bar->MoveTo(static_cast<int64_t>(copied), "of " + path.filename().string());
  });
}

}  // namespace

ModelFiles::ModelFiles(const std::string& folder_or_name)
    : name_(folder_or_name), folder_(folder_or_name) {
  if (std::filesystem::is_directory(folder_)) return;
  if (!IsPlainRelativePath(name_) || std::ranges::count(name_, '/') > 1 ||
      name_.find("--") != std::string::npos) {
    throw std::runtime_error("'" + name_ +
                             "' is neither a folder nor a model's name, such "
                             "as distilbert/distilgpt2");
  }
  // With "org--name", which is no model's name, no folder is within another's.
  if (const size_t slash = folder_.find('/'); slash != std::string::npos)
    folder_.replace(slash, 1, "--");
  folder_ = FromEnvironment("XDG_CACHE_HOME",
                            FromEnvironment("HOME", ".") + "/.cache") +
            "/tapeflow/models/" + folder_;
  url_ = FromEnvironment("HF_ENDPOINT", "https://huggingface.co");
  if (!url_.ends_with('/')) url_ += '/';
  url_ += name_ + "/resolve/main/";
}

bool ModelFiles::Holds(const std::string& file) const {
  return std::filesystem::is_regular_file(folder_ + "/" + file);
}

bool ModelFiles::TryFetch(const std::string& file) const {
  if (url_.empty()) return Holds(file);
  // The name of a shard comes from the server.
  if (!IsPlainRelativePath(file))
    throw std::runtime_error("will not download a file named '" + file + "'");
  if (Holds(file)) return true;
  try {
    Download(url_ + file, folder_ + "/" + file);
    return true;
  } catch (const tapeflow::Error& error) {
    if (error.code() == tapeflow::ErrorCode::kNotFound) return false;
    throw std::runtime_error(
        "cannot download " + name_ +
        ". If this machine is offline, or the model is not public, give a "
        "folder with its files instead.\n" +
        error.what());
  }
}

std::string ModelFiles::Fetch(const std::string& file) const {
  if (TryFetch(file)) return folder_ + "/" + file;
  throw std::runtime_error(url_.empty()
                               ? "the folder " + folder_ + " has no " + file
                               : name_ + " is no folder, and the hub has no " +
                                     file + " for a model of that name");
}

}  // namespace examples
