#ifndef TAPEFLOW_SRC_IO_FILE_SYSTEMS_LOCAL_FILE_H_
#define TAPEFLOW_SRC_IO_FILE_SYSTEMS_LOCAL_FILE_H_

#include <memory>

#include "tapeflow/io/file_system.h"

namespace tapeflow::internal {

// Regular files on this machine, named by a plain path or a file:// URL.
// Whenever the process or the machine stops in a write, the path has either
// all of the new content or what it had before.
std::unique_ptr<FileSystem> MakeLocalFileSystem();

// A file without a name in the temporary folder, which goes with this object.
// It grows by Append.
class TemporaryFile : public ReadableFile, public FileWriter {};

std::unique_ptr<TemporaryFile> MakeTemporaryFile();

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_IO_FILE_SYSTEMS_LOCAL_FILE_H_
