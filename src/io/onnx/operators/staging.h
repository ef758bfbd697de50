// What If, Loop and Scan share. To stage one is to make it a Cond, a While or a
// Scan, whose functions take and give only tensors of fixed types.

#ifndef TAPEFLOW_SRC_IO_ONNX_OPERATORS_STAGING_H_
#define TAPEFLOW_SRC_IO_ONNX_OPERATORS_STAGING_H_

#include <optional>
#include <string>
#include <typeinfo>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "src/core/level.h"
#include "src/io/onnx/node.h"

namespace tapeflow::internal::onnx {

// Remembers the types of some values while they pass as plain tensors.
class StagedTypes {
 public:
  std::vector<Tensor> Flatten(absl::Span<const Value> values) {
    std::vector<Tensor> tensors;
    std::vector<ElementType> types;
    for (const Value& value : values) {
      if (!value.tensor.defined()) {
        throw Error(ErrorCode::kInvalidArgument,
                    "needs tensors, got a sequence or nothing");
      }
      tensors.push_back(value.tensor);
      types.push_back(value.type);
    }
    if (types_ && *types_ != types) {
      throw Error(ErrorCode::kInvalidArgument,
                  "its values must keep their number and their types");
    }
    types_ = types;
    return tensors;
  }

  // Takes as many of `tensors` as were flattened.
  std::vector<Value> Unflatten(absl::Span<const Tensor> tensors) const {
    std::vector<Value> values;
    for (const ElementType type : *types_)
      values.emplace_back(tensors[values.size()], type);
    return values;
  }

 private:
  std::optional<std::vector<ElementType>> types_;
};

// Calls `stage`, and gives its message if it fails. ONNX lets shapes change
// from step to step and from branch to branch, so there is then another way to
// try.
inline std::optional<std::string> WhyNotStaged(
    absl::FunctionRef<void()> stage) {
  try {
    stage();
    return std::nullopt;
  } catch (const Error& error) {
    if (typeid(error) != typeid(Error)) throw;
    return error.what();
  }
}

// The value of a condition that could not be staged for the reason `why`.
bool KnownCondition(const Tensor& condition, const std::string& why);

inline bool IsTracing() { return thread_state.tracer != nullptr; }

// Counts a step that a trace records by itself, of a loop that could not be
// staged for the reason `why`. It throws if there are too many.
void CountUnrolledStep(Frame& frame, const std::string& why);

void RunLoop(Node& node);

}  // namespace tapeflow::internal::onnx

#endif  // TAPEFLOW_SRC_IO_ONNX_OPERATORS_STAGING_H_
