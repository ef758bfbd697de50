#include "src/io/file_systems/folder.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <memory>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "src/core/fail.h"
#include "src/io/file_systems/file_system.h"
#include "src/io/file_systems/url.h"

namespace tapeflow::internal {
namespace {

bool IsLocalPath(const std::string& path_or_url) {
  const std::string scheme = SchemeOf(path_or_url);
  return scheme.empty() || scheme == "file";
}

[[noreturn]] void RefuseFileName(ErrorCode code, std::string_view name,
                                 std::string_view reason) {
  constexpr size_t kMostShown = 200;
  throw Error(code,
              Text("it names the file '",
                   absl::Utf8SafeCHexEscape(std::string(name, 0, kMostShown)),
                   "', ", reason));
}

// Some servers take '\' for '/', decode an escape twice, drop what follows ';',
// or drop spaces from the end of a part.
bool StaysInFolder(std::string_view name, bool is_url) {
  if (name.empty() || name.starts_with('/') ||
      name.find_first_of(is_url ? "\\:%?#;" : "\\") != std::string_view::npos ||
      !SchemeOf(name).empty() || std::ranges::any_of(name, absl::ascii_iscntrl))
    return false;
  while (!name.empty()) {
    const std::string_view part = name.substr(0, name.find('/'));
    if (part.starts_with("..") &&
        part.find_first_not_of(". ") == std::string_view::npos)
      return false;
    name.remove_prefix(std::min(part.size() + 1, name.size()));
  }
  return true;
}

// `path` with no links in it. An error speaks of `name`.
std::string ResolvedPath(const std::string& path, std::string_view name) {
  const std::unique_ptr<char, decltype(&std::free)> real(
      realpath(path.c_str(), nullptr), &std::free);
  if (real != nullptr) return real.get();
  const int number = errno;
  RefuseFileName(number == ENOENT || number == ENOTDIR
                     ? ErrorCode::kNotFound
                     : ErrorCode::kFailedPrecondition,
                 name,
                 Text("which cannot be opened: ",
                      std::generic_category().message(number)));
}

// The files of CACHE/models--ORG--NAME/snapshots/REVISION/ are links into
// CACHE/models--ORG--NAME/blobs/. Those may be links in turn into CACHE/blobs/,
// which repositories share and the cache marks as its own. Both arguments are
// resolved, so a "blobs" that is itself a link to somewhere else matches
// neither.
bool IsBlobOfSnapshot(const std::string& folder, const std::string& target) {
  const size_t end = folder.rfind("/snapshots/");
  if (end == std::string::npos || end == 0) return false;
  const std::string repository = folder.substr(0, end);
  const std::string cache = repository.substr(0, repository.rfind('/'));
  if (repository.find("s--", cache.size()) == std::string::npos) return false;
  return target.starts_with(repository + "/blobs/") ||
         (target.starts_with(cache + "/blobs/") &&
          access((cache + "/blobs/.huggingface-shared-blobs").c_str(), F_OK) ==
              0);
}

}  // namespace

std::string PathParts::With(std::string_view other) const {
  return Text(folder, other, query);
}

PathParts SplitPath(const std::string& path_or_url) {
  const std::string scheme = SchemeOf(path_or_url);
  std::string path = path_or_url;
  std::string query;
  if (!IsLocalPath(path) && scheme != "mem") {
    query = path.substr(std::min(path.find('?'), path.size()));
    path.resize(path.size() - query.size());
  }
  // A host is no file's name, and must never be replaced by one.
  if ((scheme == "http" || scheme == "https") &&
      AfterScheme(path).find('/') == std::string_view::npos)
    path += '/';
  const size_t name = path.rfind('/') + 1;
  return {path.substr(0, name), path.substr(name), query};
}

bool IsFolder(const std::string& path_or_url) {
  if (!IsLocalPath(path_or_url)) return SplitPath(path_or_url).name.empty();
  struct stat status = {};
  return stat(SystemPath(path_or_url).c_str(), &status) == 0 &&
         S_ISDIR(status.st_mode);
}

std::unique_ptr<ReadableFile> OpenFileIfPresent(
    const std::string& path_or_url) {
  try {
    return OpenFile(path_or_url);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kNotFound) throw;
    return nullptr;
  }
}

std::string PathBeside(const std::string& file, std::string_view name) {
  const bool is_local = IsLocalPath(file);
  if (!StaysInFolder(name, !is_local)) {
    RefuseFileName(ErrorCode::kInvalidArgument, name,
                   "which is not a plain path within its folder");
  }
  if (!is_local) {
    const PathParts parts = SplitPath(file);
    // In "scheme://name" the name may be a host or a bucket.
    if (parts.folder.ends_with("://") && SchemeOf(file) != "mem") {
      RefuseFileName(ErrorCode::kInvalidArgument, name,
                     "but its own URL has no folder");
    }
    return parts.With(name);
  }
  std::string folder =
      ResolvedPath(SplitPath(SystemPath(file)).folder + ".", name);
  if (!folder.ends_with('/')) folder += '/';
  std::string target = ResolvedPath(Text(folder, name), name);
  if (!Text(target, '/').starts_with(folder) &&
      !IsBlobOfSnapshot(folder, target)) {
    RefuseFileName(ErrorCode::kInvalidArgument, name,
                   "which a symbolic link puts outside its folder");
  }
  return target;
}

}  // namespace tapeflow::internal
