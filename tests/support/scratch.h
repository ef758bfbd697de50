// A place for a test to write files.

#ifndef TAPEFLOW_TESTS_SUPPORT_SCRATCH_H_
#define TAPEFLOW_TESTS_SUPPORT_SCRATCH_H_

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <string>
#include <system_error>

#include "tests/support/catch.h"

namespace tapeflow::testing {

// A new folder, which goes with all that it holds.
class Scratch {
 public:
  Scratch() {
    folder_ = std::filesystem::temp_directory_path() / "tapeflow-XXXXXX";
    REQUIRE(mkdtemp(folder_.data()) != nullptr);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  const std::string& folder() const { return folder_; }
  std::string file() const { return folder_ + "/the function é"; }

 private:
  std::string folder_;
};

}  // namespace tapeflow::testing

#endif  // TAPEFLOW_TESTS_SUPPORT_SCRATCH_H_
