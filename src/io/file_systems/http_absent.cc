// Stands in for http_file.cc where there is no libcurl.

#include "src/io/file_systems/file_system.h"
#include "tapeflow/base/error.h"

namespace tapeflow::internal {
namespace {

class AbsentHttp final : public FileSystem {
 public:
  std::unique_ptr<ReadableFile> Open(const std::string& /*url*/) override {
    throw Error(ErrorCode::kUnimplemented,
                "this tapeflow was built without libcurl, which http and https "
                "need. Install it, and configure with -Dcurl=enabled");
  }
};

}  // namespace

std::unique_ptr<FileSystem> MakeHttpFileSystem() {
  return std::make_unique<AbsentHttp>();
}

}  // namespace tapeflow::internal
