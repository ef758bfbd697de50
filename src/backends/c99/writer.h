// Collects the statements of the exported function, and what they refer to.

#ifndef TAPEFLOW_SRC_BACKENDS_C99_WRITER_H_
#define TAPEFLOW_SRC_BACKENDS_C99_WRITER_H_

#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "src/backends/c99/view.h"
#include "src/backends/c99/workspace.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow::internal::c99 {

class Writer {
 public:
  using LoopBody = absl::FunctionRef<void(const Index&)>;
  using Expressions = std::vector<std::string>;

  // Every name at file scope starts with `name`.
  explicit Writer(std::string name) : name_(std::move(name)) {}

  template <class... Parts>
  void Line(const Parts&... parts) {
    statements_.append(2 * depth_, ' ');
    absl::StrAppend(&statements_, parts..., "\n");
  }
  // Writes `head {`, the body, and `}`.
  void Block(const std::string& head, absl::FunctionRef<void()> body);
  // Loops over `shape`. The body is not written at all if that is empty.
  void ForEach(absl::Span<const int64_t> shape, LoopBody body);
  // The same for a body that declares variables.
  void ForEachInScope(absl::Span<const int64_t> shape, LoopBody body);
  // Makes the function return the status `name`_`status`.
  void ReturnIf(const std::string& condition, const char* status);

  // Sets each element of `to` from those of `from`, which broadcast to it.
  void Map(const View& to, const Views& from,
           absl::FunctionRef<std::string(const Expressions&)> expression);
  // Converts between floating dtypes if need be.
  void Copy(const View& to, const View& from);
  // Copies as if all were read before any is written.
  void CopyAll(const Views& to, Views from);

  View Allocate(const TensorType& type) { return workspace_.Allocate(type); }
  // A dense copy in the workspace.
  View Clone(const View& view);
  View Constant(const Tensor& tensor);
  // A call of a helper from helpers.h.
  std::string Call(const std::string& helper, DType dtype,
                   const Expressions& arguments);

  void NoteUnsupported(const char* op) { unsupported_.insert(op); }
  const std::set<std::string>& unsupported() const { return unsupported_; }

  const Workspace& workspace() const { return workspace_; }
  // The constants and helpers that the statements use.
  std::string Definitions() const;
  // Those written since the last call.
  std::string TakeStatements() { return std::exchange(statements_, {}); }

 private:
  // Gives the helper's name in C.
  std::string Define(const std::string& helper, DType dtype);
  std::string Instantiate(const std::string& text, DType dtype);

  std::string name_;
  Workspace workspace_;
  std::string statements_;
  int depth_ = 1;
  int loop_depth_ = 0;
  std::vector<std::pair<std::shared_ptr<Storage>, std::string>> constants_;
  std::set<std::string> helper_names_;
  std::string helpers_;
  std::set<std::string> unsupported_;
};

}  // namespace tapeflow::internal::c99

#endif  // TAPEFLOW_SRC_BACKENDS_C99_WRITER_H_
