// The CPU's kernels for the ops that run compiled bodies, and what a step of a
// loop and a block of rows both work with.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_CONTROL_FLOW_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_CONTROL_FLOW_H_

#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "src/core/op.h"

namespace tapeflow::internal {

// For an op whose bodies are CompiledBodies, such as a Scan in an optimised
// graph, a twin that runs their programs. Under a transform the twin expands to
// `op`. Any other op is given back.
const OpDef* WithCompiledBodies(const OpDef* op);

// The kernel for a Scan whose body is a LoopProgram, or a Program that pins its
// small values.
void RunCompiledScan(const OpCall& call);

// The CPU's kernel for kRowBlocks, which gives different blocks to different
// threads.
void RunRowBlocks(const OpCall& call);

// Lists that stay off the heap for all but the widest bodies.
using BodyTensors = absl::InlinedVector<Tensor, 48>;
using BodyInputs = absl::InlinedVector<const Tensor*, 48>;

// `count` entries of the first axis of the host tensor `x` as a view. With
// `drop_axis` there is one, and the view has no such axis.
Tensor RowsOf(const Tensor& x, int64_t first, int64_t count,
              bool drop_axis = false);
// Copies `rows` into the dense `whole`, from entry `first` of its first axis
// on.
void StoreRows(const Tensor& rows, const Tensor& whole, int64_t first);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_CONTROL_FLOW_H_
