#ifndef TAPEFLOW_SRC_IO_FILE_SYSTEMS_HTTP_FILE_H_
#define TAPEFLOW_SRC_IO_FILE_SYSTEMS_HTTP_FILE_H_

#include <memory>

#include "tapeflow/io/file_system.h"

namespace tapeflow::internal {

// Reads http:// and https:// by range requests. Without libcurl it only says
// that it cannot.
std::unique_ptr<FileSystem> MakeHttpFileSystem();

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_IO_FILE_SYSTEMS_HTTP_FILE_H_
