// Where in the user's program an op came from. Kept only while CheckNumerics is
// on.

#ifndef TAPEFLOW_SRC_CORE_ORIGIN_H_
#define TAPEFLOW_SRC_CORE_ORIGIN_H_

#include <memory>
#include <string>
#include <vector>

namespace tapeflow::internal {

struct Origin {
  std::vector<void*> stack;  // Return addresses, the innermost first.
  // The op that was called there, if this is a part of its derivative.
  const char* differentiated = nullptr;
};
using SharedOrigin = std::shared_ptr<const Origin>;

// The origin of the innermost ScopedOrigin, or else this thread's stack.
SharedOrigin CurrentOrigin();
// The origin of the ops that differentiate a call of `op` made here.
SharedOrigin DerivativeOrigin(const char* op);

// Credits the ops of a scope, such as a rule or a replay, to an earlier call.
class ScopedOrigin {
 public:
  // `origin` must outlive the scope. A null one changes nothing.
  explicit ScopedOrigin(const SharedOrigin& origin);
  ScopedOrigin(const ScopedOrigin&) = delete;
  ScopedOrigin& operator=(const ScopedOrigin&) = delete;
  ~ScopedOrigin();

 private:
  const SharedOrigin* enclosing_;
};

// "file.cc:12" for the innermost frame outside the libraries, or "" if the
// program has no debug information or the machine no addr2line.
std::string SourceLine(const Origin& origin);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_ORIGIN_H_
