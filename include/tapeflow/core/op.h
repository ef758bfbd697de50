// Lets a family's header name its ops, beneath the functions that apply them.
// Kernels, gradients and passes refer to an op by that name. Users need not.

#ifndef TAPEFLOW_CORE_OP_H_
#define TAPEFLOW_CORE_OP_H_

namespace tapeflow::internal {

// An op without attributes, or any op.
struct OpDef;

// An op whose attributes are the members of the struct A.
template <class A>
struct Schema;

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_CORE_OP_H_
