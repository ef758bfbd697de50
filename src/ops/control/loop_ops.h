// The attributes of Scan and While, and what their rules share.

#ifndef TAPEFLOW_SRC_OPS_CONTROL_LOOP_OPS_H_
#define TAPEFLOW_SRC_OPS_CONTROL_LOOP_OPS_H_

#include <cstddef>

#include "src/core/schema.h"
#include "src/graph/subgraph.h"
#include "src/transforms/flat.h"

namespace tapeflow::internal {

// A count is kept as an integer. The shape rule checks its range.
template <>
struct AttributeType<size_t> : AttributeType<int64_t> {};

// Scan(captures..., carry..., xs...) gives (carry..., ys...). Its body maps the
// same lists for one step.
struct ScanAttributes {
  // The parts of a list that is laid out like the inputs, or like the outputs.
  Leaves Captures(Leaves inputs) const { return inputs.first(num_captures); }
  Leaves Carry(Leaves inputs) const {
    return inputs.subspan(num_captures, num_carried);
  }
  Leaves Xs(Leaves inputs) const {
    return inputs.subspan(num_captures + num_carried);
  }
  Leaves NextCarry(Leaves outputs) const { return outputs.first(num_carried); }
  Leaves Ys(Leaves outputs) const { return outputs.subspan(num_carried); }

  const Subgraph* body;
  size_t num_captures;
  size_t num_carried;
  bool reverse = false;
};
extern const Schema<ScanAttributes> kScan, kScanWithEffects;

// While(captures..., carry...) gives the last carry. Its body maps the inputs
// to the next carry, and the last output of its condition is the predicate.
struct WhileAttributes {
  size_t num_captures() const {
    return body->graph().inputs.size() - body->num_outputs();
  }
  bool is_bounded() const { return max_iterations >= 0; }
  WhileOptions options() const {
    return is_bounded() ? WhileOptions{max_iterations} : WhileOptions();
  }

  Leaves Captures(Leaves inputs) const { return inputs.first(num_captures()); }
  Leaves Carry(Leaves inputs) const { return inputs.subspan(num_captures()); }
  Tensor Holds(Leaves captures, Leaves carry) const {
    return (*condition)(Join({captures, carry})).back();
  }

  const Subgraph* condition;
  const Subgraph* body;
  int64_t max_iterations = -1;  // -1 for no limit.
};
extern const Schema<WhileAttributes> kWhile, kWhileWithEffects;

// With effects or without, and compiled or not: all share one shape rule.
inline bool IsScan(const OpDef& op) { return op.infer == kScan.infer; }
inline bool IsWhile(const OpDef& op) { return op.infer == kWhile.infer; }

// FlatScan as one op even in eager code, so that a tape keeps only its inputs.
Tensors StagedScan(FlatBody body, Leaves carry, Leaves xs, ScanOptions options);

// The last carry of a While on `inputs`, by a scan of max_iterations steps, of
// which the last do nothing. It does not check that the loop has ended.
Tensors WhileAsScan(const WhileAttributes& parts, Leaves inputs);

// The error of a While whose condition holds after max_iterations steps.
[[noreturn]] void ThrowUnfinishedLoop();
// The error of a gradient that needs max_iterations.
[[noreturn]] void ThrowUnboundedLoop();

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_CONTROL_LOOP_OPS_H_
