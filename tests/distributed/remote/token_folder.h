#ifndef TAPEFLOW_TESTS_DISTRIBUTED_REMOTE_TOKEN_FOLDER_H_
#define TAPEFLOW_TESTS_DISTRIBUTED_REMOTE_TOKEN_FOLDER_H_

#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "src/distributed/remote/local_token.h"
#include "tests/support/scratch.h"

namespace tapeflow::testing {

// While it lives, workers and clients keep their tokens in a new folder.
class ScopedTokenFolder {
 public:
  ScopedTokenFolder() { setenv(kVariable, path_.c_str(), 1); }
  ~ScopedTokenFolder() { setenv(kVariable, before_.c_str(), 1); }

  const std::filesystem::path& path() const { return path_; }
  std::vector<std::filesystem::path> files() const {
    return {std::filesystem::directory_iterator(path_), {}};
  }

 private:
  static constexpr const char* kVariable = "TAPEFLOW_TOKEN_DIR";

  const std::string before_ = internal::remote::TokenFolder();
  const Scratch scratch_;
  const std::filesystem::path path_ = scratch_.folder() + "/tokens";
};

}  // namespace tapeflow::testing

#endif  // TAPEFLOW_TESTS_DISTRIBUTED_REMOTE_TOKEN_FOLDER_H_
