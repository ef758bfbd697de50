#ifndef TAPEFLOW_TESTS_SUPPORT_CHILD_PROCESS_H_
#define TAPEFLOW_TESTS_SUPPORT_CHILD_PROCESS_H_

#include <sys/wait.h>
#include <unistd.h>

#include <functional>
#include <string_view>

#include "tapeflow/base/error.h"

namespace tapeflow::testing {

// Whether `holds` gives true in a forked child, and does not throw or hang.
// Tag its tests [fork], since ThreadSanitizer and qemu cannot run them.
inline bool TrueInChild(const std::function<bool()>& holds) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    try {
      _exit(holds() ? 0 : 1);
    } catch (...) {
      _exit(2);
    }
  }
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

// Whether `use` throws an Error that blames a fork.
inline bool BlamesFork(const std::function<void()>& use) {
  try {
    use();
  } catch (const Error& error) {
    return std::string_view(error.what()).find("was forked") !=
           std::string_view::npos;
  }
  return false;
}

}  // namespace tapeflow::testing

#endif  // TAPEFLOW_TESTS_SUPPORT_CHILD_PROCESS_H_
