// Traced scalar code: operations on doubles and bools, each after its operands.
//
// A node inside a Vmap has a lane for each example, and takes a node with one
// lane as that value in all of them. Stack, Extract and Sum cross between the
// two.

#ifndef TAPEFLOW_SRC_SYMBOLIC_SCALAR_GRAPH_H_
#define TAPEFLOW_SRC_SYMBOLIC_SCALAR_GRAPH_H_

#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "tapeflow/symbolic/symbol.h"

namespace tapeflow::internal::symbolic {

// The position of a node.
using Id = int32_t;
inline constexpr Id kNoNode = -1;

// The most nodes that a graph holds beside its inputs.
inline constexpr int64_t kMaxOperations = 8'000'000;
[[noreturn]] void FailTooLong();

// What `operands` holds past a node's arity is in brackets.
enum InternalOp : uint8_t {
  kConstantOp = kFirstInternalOp,  // [The halves of its bits.]
  kInputOp,                        // [The position of its first lane.]
  kStackOp,                        // [Where its list of elements starts.]
  kExtractOp,                      // [The lane.]
  kSumOp,                          // [The number of lanes.]
  // Each has the value of its operand, and only derivatives tell them apart.
  kWatchOp,
  kRuleOutputOp,  // [The kRuleOp, and the position among its outputs.]
  // It has no value, and stands for a custom gradient. [The number of that.]
  kRuleOp,
};

struct ScalarNode {
  bool operator==(const ScalarNode&) const = default;

  template <class Formula>
  bool is() const {
    return op == kOpOf<Formula>;
  }
  bool is_formula() const { return op < kWhereOp; }
  bool commutes() const {
    return is<formula::Add>() || is<formula::Mul>() ||
           is<formula::ChainMul>() || is<formula::LogicalAnd>() ||
           is<formula::LogicalOr>();
  }
  bool varies() const { return lanes > 1; }
  double constant() const {
    return std::bit_cast<double>(std::array{operands[0], operands[1]});
  }

  uint8_t op = kConstantOp;
  uint8_t arity = 0;
  bool is_bool = false;   // A constant never is: true is the number 1.
  bool may_fuse = false;  // A sum that may round once with a product in it.
  int32_t lanes = 1;
  std::array<int32_t, 3> operands = {kNoNode, kNoNode, kNoNode};
};

// A function that adds a node may give an older one with the same value: equal
// nodes are shared, and what is exact for every operand is folded.
class ScalarGraph {
 public:
  Id size() const { return static_cast<Id>(nodes_.size()); }
  const ScalarNode& operator[](Id id) const { return nodes_[id]; }

  bool IsConstant(Id id) const { return nodes_[id].op == kConstantOp; }
  bool Equals(Id id, double number) const {
    return IsConstant(id) && nodes_[id].constant() == number;
  }

  // The operands, or the elements of a Stack. Adding a node invalidates them.
  std::span<const Id> OperandsOf(Id id) const {
    const ScalarNode& node = nodes_[id];
    if (node.op != kStackOp) return {node.operands.data(), node.arity};
    return {&lists_[node.operands[0]], static_cast<size_t>(node.lanes)};
  }

  // Inputs come before any other node.
  Id Input(int32_t position, int32_t lanes = 1);
  Id Constant(double number);
  // A formula, kWhereOp or kStopGradientOp.
  Id Apply(int op, Id a, Id b = kNoNode, Id c = kNoNode);
  template <class Formula>
  Id Apply(Id a, Id b = kNoNode) {
    return Apply(kOpOf<Formula>, a, b);
  }
  Id Stack(std::span<const Id> elements);
  Id Extract(Id id, int32_t lane);
  Id Sum(Id id, int32_t lanes);
  // Adds the node as it is, and shares it with no other.
  Id AddFresh(const ScalarNode& node);

  void Reserve(Id count);
  // Frees what only adding nodes needs.
  void Finish();

  // Whether new sums may fuse. Only those of derivatives do, so that values,
  // and the branches on them, are rounded as the C++ rounds them.
  bool fuses = false;

 private:
  struct Slot {
    uint32_t hash = 0;
    Id id = kNoNode;
  };

  Id Fold(int op, Id a, Id b, Id c);
  Id FoldProduct(int op, Id a, Id b);
  Id Share(const ScalarNode& node);
  Id ShareByHash(const ScalarNode& node);
  void Rehash(size_t count);

  std::vector<ScalarNode> nodes_;
  std::vector<Id> lists_;
  Id num_inputs_ = 0;
  // For each node, the first shared ones whose youngest operand it is. Most are
  // found here, in memory that was just used.
  std::vector<std::array<Id, 3>> users_;
  // A hash table of the other shared nodes, by linear probing. It is a power of
  // two, and at most half full.
  std::vector<Slot> slots_;
  size_t num_shared_ = 0;
};

// For each node, whether the value of a root is computed from it.
std::vector<char> FindLive(const ScalarGraph& graph, std::span<const Id> roots);

// Stirs `word` into a hash.
constexpr uint64_t Mix(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 29;
}

}  // namespace tapeflow::internal::symbolic

#endif  // TAPEFLOW_SRC_SYMBOLIC_SCALAR_GRAPH_H_
