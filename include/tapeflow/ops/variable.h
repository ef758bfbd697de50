// State. A variable is a tensor that can be assigned. Its copies are the same
// variable, each op reads a snapshot of it, and a traced function reads it anew
// at each call.

#ifndef TAPEFLOW_OPS_VARIABLE_H_
#define TAPEFLOW_OPS_VARIABLE_H_

#include "absl/types/span.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/core/tensor_tree.h"
#include "tapeflow/ops/operand.h"

namespace tapeflow {
namespace internal {

extern const OpDef kAssign;

Tensor NewVariable(const Tensor& initial);
void AssignAll(absl::Span<const Tensor> variables,
               absl::Span<const Tensor> values);

}  // namespace internal

// A new variable for a tensor, or for each tensor of a tree. Make variables
// outside traced functions.
template <internal::TensorTree Tree>
auto Variable(const Tree& initial) {
  return MapTree(internal::NewVariable, initial);
}

// Stores a value of the variable's shape and dtype, without its derivatives. A
// number fills the variable.
void Assign(const Tensor& variable, const Operand& value);

// Assigns a whole tree, or nothing if any value does not fit.
template <internal::TensorTree Tree>
  requires(!std::is_same_v<Tree, Tensor>)
void Assign(const Tree& variables, const Tree& values) {
  internal::AssignAll(internal::Flatten(variables),
                      internal::FlattenLike("Assign", variables, values));
}

}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_VARIABLE_H_
