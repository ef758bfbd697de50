// The ops whose `run` only calls other ops, and so takes tensors on any device.

#ifndef TAPEFLOW_SRC_CORE_BODY_OPS_H_
#define TAPEFLOW_SRC_CORE_BODY_OPS_H_

#include <string_view>

#include "src/core/op.h"

namespace tapeflow::internal {

inline bool IsVariadicOp(const OpDef& op, std::string_view name) {
  return op.num_outputs == kVariadic && op.name == name;
}

// It hands back some of its inputs, which must stay where they are.
inline bool IsCustomGradient(const OpDef& op) {
  return IsVariadicOp(op, "CustomGradient");
}

// Whether `op` runs one body once, and all components would choose the same.
inline bool RunsOneBody(const OpDef& op, bool first_input_is_placed) {
  return IsVariadicOp(op, "Checkpoint") ||
         (IsVariadicOp(op, "Cond") && !first_input_is_placed);
}

inline bool HoldsBody(const OpDef& op) {
  return RunsOneBody(op, false) || IsVariadicOp(op, "Scan") ||
         IsVariadicOp(op, "While");
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_BODY_OPS_H_
