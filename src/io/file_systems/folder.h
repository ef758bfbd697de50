// Paths and URLs of the files in a folder.

#ifndef TAPEFLOW_SRC_IO_FILE_SYSTEMS_FOLDER_H_
#define TAPEFLOW_SRC_IO_FILE_SYSTEMS_FOLDER_H_

#include <memory>
#include <string>
#include <string_view>

#include "tapeflow/io/file_system.h"

namespace tapeflow::internal {

// A path or URL in its three parts.
struct PathParts {
  std::string folder;  // Empty, or it ends in '/'.
  std::string name;
  std::string query;  // Of a remote URL, with its '?'. It may hold a token.

  // The path of `other` in the same folder. That name is trusted.
  std::string With(std::string_view other) const;
};

PathParts SplitPath(const std::string& path_or_url);

// Whether this is a folder on this machine, or a URL whose path ends in '/'.
bool IsFolder(const std::string& path_or_url);

// As OpenFile, but it gives null if the folder has no such file.
std::unique_ptr<ReadableFile> OpenFileIfPresent(const std::string& path_or_url);

// What to open for `name`, which `file` gives as the path of another file from
// its own folder, as an index gives a shard. The name is not trusted: this
// throws kInvalidArgument if it leads out of that folder, by its text or by a
// symbolic link. The one way out is from a snapshot in Hugging Face's cache to
// the blobs of that cache.
std::string PathBeside(const std::string& file, std::string_view name);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_IO_FILE_SYSTEMS_FOLDER_H_
