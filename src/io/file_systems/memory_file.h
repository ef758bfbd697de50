#ifndef TAPEFLOW_SRC_IO_FILE_SYSTEMS_MEMORY_FILE_H_
#define TAPEFLOW_SRC_IO_FILE_SYSTEMS_MEMORY_FILE_H_

#include <memory>

#include "tapeflow/io/file_system.h"

namespace tapeflow::internal {

// Files in this process's memory, named by all that follows "mem://".
std::unique_ptr<FileSystem> MakeMemoryFileSystem();

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_IO_FILE_SYSTEMS_MEMORY_FILE_H_
