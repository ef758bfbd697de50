// The ops that passes know something about.

#ifndef TAPEFLOW_SRC_COMPILER_KNOWN_OPS_H_
#define TAPEFLOW_SRC_COMPILER_KNOWN_OPS_H_

#include <algorithm>

#include "src/graph/graph.h"
#include "src/ops/math/elementwise_def.h"
#include "src/ops/nn/convolution.h"
#include "src/ops/nn/pooling.h"
#include "src/ops/registry.h"

namespace tapeflow::internal {

struct KnownOps {
  using Op = const OpDef*;

  Op assign = &FindOp("Assign");
  Op broadcast_to = &FindOp("BroadcastTo");
  Op cast = &FindOp("Cast");
  Op chain_matmul = &FindOp("ChainMatMul");
  Op concat = &FindOp("Concat");
  Op custom_gradient = &FindOp("CustomGradient");
  Op detach = &FindOp("Detach");
  Op gather = &FindOp("Gather");
  Op log_softmax = &FindOp("LogSoftmax");
  Op log_sum_exp = &FindOp("LogSumExp");
  Op matmul = &FindOp("MatMul");
  Op max = &FindOp("Max");
  Op min = &FindOp("Min");
  Op norm = &FindOp("Norm");
  Op read_variable = &FindOp("ReadVariable");
  Op reshape = &FindOp("Reshape");
  Op scale_by_partial = &FindOp("ScaleByPartial");
  Op scatter_add = &FindOp("ScatterAdd");
  Op slice = &FindOp("Slice");
  Op softmax = &FindOp("Softmax");
  Op split = &FindOp("Split");
  Op stop_gradient = &FindOp("StopGradient");
  Op sum = &FindOp("Sum");
  Op transpose = &FindOp("Transpose");
  Op unslice = &FindOp("Unslice");
  Op where = &FindOp("Where");
};

const KnownOps& Known();

using Node = Graph::Node;

inline bool IsEffect(const Node& node) { return node.op->num_variables > 0; }

// An effect that changes a variable.
inline bool IsWrite(const Node& node) {
  return IsEffect(node) && node.op != Known().read_variable;
}

// Its output may share the memory of its input.
inline bool IsView(const Node& node) {
  const KnownOps& ops = Known();
  return node.op == ops.reshape || node.op == ops.slice ||
         node.op == ops.transpose || node.op == ops.broadcast_to;
}

inline bool IsProduct(const Node& node) {
  return node.op == Known().matmul || node.op == Known().chain_matmul;
}
inline bool TransposesA(const Node& product) {
  return std::get<bool>(product.attributes[0]);
}
inline bool TransposesB(const Node& product) {
  return std::get<bool>(product.attributes[1]);
}

// A convolution, a pooling, or a gradient of either.
inline bool SlidesWindow(const Node& node) {
  const auto is_op = [&](const OpDef& op) { return node.op == &op; };
  return std::ranges::any_of(kConvolutionOps, is_op) ||
         std::ranges::any_of(kPoolingOps, is_op);
}

inline int64_t IntAttribute(const Node& node, size_t i) {
  return std::get<int64_t>(node.attributes[i]);
}

template <class Formula>
bool Is(const Node& node) {
  return node.op == &DefOf<Formula>();
}

// The node's place in formula::ElementwiseOps, or -1.
inline int FormulaPosition(const Node& node) {
  return node.op->infer == kElementwiseDefs[0].infer
             ? static_cast<const ElementwiseDef*>(node.op)->position
             : -1;
}

// ShiftByOne(x, edge = 0) gives each place of the vector x the element before
// it, or the one after it, and `edge` to the place that has none. It exists
// only in fused regions, whose tiles then run in the order that it needs.
extern const OpDef kShiftByOne;

enum class TileOrder : uint8_t { kAny, kAscending, kDescending };

inline TileOrder OrderOf(const Node& node) {
  if (node.op != &kShiftByOne) return TileOrder::kAny;
  return std::get<bool>(node.attributes[0]) ? TileOrder::kDescending
                                            : TileOrder::kAscending;
}

// An elementwise op that has a MapLoop, or a shift.
inline bool IsMap(const Node& node) {
  const KnownOps& ops = Known();
  return FormulaPosition(node) >= 0 || node.op == ops.scale_by_partial ||
         node.op == ops.where || node.op == ops.cast || node.op == &kShiftByOne;
}

// Except for want of memory. False where that is not known.
inline bool CannotFail(const Node& node) {
  return IsMap(node) || IsView(node) || IsProduct(node) ||
         node.op == Known().sum || node.op == Known().concat ||
         node.op == Known().split;
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_COMPILER_KNOWN_OPS_H_
