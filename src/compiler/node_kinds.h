// The kinds of node that the passes tell apart.

#ifndef TAPEFLOW_SRC_COMPILER_NODE_KINDS_H_
#define TAPEFLOW_SRC_COMPILER_NODE_KINDS_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "src/core/schema.h"
#include "src/core/variable_handle.h"
#include "src/graph/graph.h"
#include "src/ops/math/elementwise_def.h"
#include "src/ops/nn/convolution.h"
#include "src/ops/nn/pooling.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/matmul.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal {

using Node = Graph::Node;

// The attributes of a new node, from its op's struct.
template <class A>
std::vector<Attribute> NodeAttributes(const A& attributes) {
  const auto list = ToList(attributes);
  return {list.begin(), list.end()};
}

inline bool IsEffect(const Node& node) { return node.op->num_variables > 0; }

// An effect that changes a variable.
inline bool IsWrite(const Node& node) {
  return IsEffect(node) && node.op != &kReadVariable;
}

inline bool IsView(const Node& node) { return node.op->view; }

inline bool IsProduct(const Node& node) {
  return node.op == &kMatMul || node.op == &kChainMatMul;
}
inline bool TransposesA(const Node& product) {
  return AttributesOf<MatMulOptions>(product).transpose_a;
}
inline bool TransposesB(const Node& product) {
  return AttributesOf<MatMulOptions>(product).transpose_b;
}

inline bool IsConvolution(const Node& node) {
  return node.op == &kConvolutionOps[kConvOutput];
}

// As the first node of a fused region it keeps its own kernel, and the region's
// loops are its epilogue.
inline bool MayHeadRegion(const Node& node) {
  return IsProduct(node) || IsConvolution(node);
}

// A convolution, a pooling, or a gradient of either.
inline bool SlidesWindow(const Node& node) {
  const auto is_op = [&](const OpDef& op) { return node.op == &op; };
  return std::ranges::any_of(kConvolutionOps, is_op) ||
         std::ranges::any_of(kPoolingOps, is_op);
}

template <class Formula>
bool Is(const Node& node) {
  return node.op == &DefOf<Formula>();
}

// The op's place in formula::ElementwiseOps, or -1.
inline int FormulaPosition(const OpDef& op) {
  return op.infer == kElementwiseDefs[0].infer
             ? static_cast<const ElementwiseDef&>(op).position
             : -1;
}

// A map is a built-in elementwise op.
inline bool IsMap(const Node& node) {
  return FormulaPosition(*node.op) >= 0 || node.op == &kScaleByPartial ||
         node.op == &kWhere || node.op == &kCast;
}

// A join sets tensors side by side, or one among zeros.
inline bool IsJoin(const Node& node) {
  return node.op == &kConcat ||
         (node.op == &kUnslice && AttributesOf<StridedPlaces>(node).step == 1);
}
inline int64_t JoinedAxis(const Node& join) {
  return join.op == &kConcat ? AttributesOf<ConcatAttributes>(join).axis
                             : AttributesOf<StridedPlaces>(join).axis;
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_COMPILER_NODE_KINDS_H_
