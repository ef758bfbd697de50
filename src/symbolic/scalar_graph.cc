#include "src/symbolic/scalar_graph.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "src/backends/cpu/runtime/scalar_functions.h"
#include "src/core/fail.h"
#include "src/core/float_mode.h"
#include "src/ops/math/elementwise_def.h"

namespace tapeflow::internal::symbolic {

void FailTooLong() {
  FailWith(ErrorCode::kResourceExhausted, "Trace",
           "the function and its derivatives take more than ", kMaxOperations,
           " operations, which is the limit. Use Vmap for a loop over paths "
           "or observations, trace one step of a long loop, or call the "
           "function without Trace");
}

Id ScalarGraph::AddFresh(const ScalarNode& node) {
  if (size() - num_inputs_ >= kMaxOperations) FailTooLong();
  nodes_.push_back(node);
  users_.push_back({kNoNode, kNoNode, kNoNode});
  return size() - 1;
}

void ScalarGraph::Reserve(Id count) {
  nodes_.reserve(count);
  users_.reserve(count);
}

void ScalarGraph::Finish() {
  users_ = decltype(users_)();
  slots_ = decltype(slots_)();
}

void ScalarGraph::Rehash(size_t count) {
  std::vector<Slot> old(std::bit_ceil(std::max<size_t>(2 * count, 256)));
  std::swap(old, slots_);
  const size_t mask = slots_.size() - 1;
  for (const Slot slot : old) {
    size_t place = slot.hash & mask;
    while (slot.id != kNoNode && slots_[place].id != kNoNode)
      place = (place + 1) & mask;
    if (slot.id != kNoNode) slots_[place] = slot;
  }
}

Id ScalarGraph::Share(const ScalarNode& node) {
  const Id youngest = *std::max_element(node.operands.begin(),
                                        node.operands.begin() + node.arity);
  for (Id& user : users_[youngest]) {
    if (user == kNoNode) {
      const ptrdiff_t place = &user - users_[youngest].data();
      const Id id = AddFresh(node);
      return users_[youngest][place] = id;
    }
    if (nodes_[user] == node) return user;
  }
  return ShareByHash(node);
}

Id ScalarGraph::ShareByHash(const ScalarNode& node) {
  if (2 * num_shared_ >= slots_.size()) Rehash(2 * num_shared_);
  const auto word = [](int32_t high, int32_t low) {
    return uint64_t{static_cast<uint32_t>(high)} << 32 |
           static_cast<uint32_t>(low);
  };
  const auto [a, b, c] = node.operands;
  const auto hash =
      static_cast<uint32_t>(Mix(Mix(0, word(a, b)), word(c, node.op)));
  for (size_t place = hash;; ++place) {
    Slot& slot = slots_[place & (slots_.size() - 1)];
    if (slot.id == kNoNode) {
      slot = {hash, AddFresh(node)};
      ++num_shared_;
      return slot.id;
    }
    if (slot.hash == hash && nodes_[slot.id] == node) return slot.id;
  }
}

Id ScalarGraph::Input(int32_t position, int32_t lanes) {
  ++num_inputs_;
  return AddFresh({.op = kInputOp,
                   .lanes = lanes,
                   .operands = {position, kNoNode, kNoNode}});
}

Id ScalarGraph::Constant(double number) {
  const auto [low, high] = std::bit_cast<std::array<int32_t, 2>>(number);
  return ShareByHash({.operands = {low, high, kNoNode}});
}

Id ScalarGraph::Apply(int op, Id a, Id b, Id c) {
  ScalarNode node = {.op = static_cast<uint8_t>(op),
                     .arity = static_cast<uint8_t>(op == kWhereOp ? 3 : 1)};
  if (node.is_formula()) {
    const formula::Signature& signature = kElementwiseDefs[op].signature;
    node.arity = static_cast<uint8_t>(signature.arity);
    node.is_bool = signature.is_predicate;
    node.may_fuse =
        fuses && (node.is<formula::Add>() || node.is<formula::Sub>());
  }
  // With a constant first, or else the older one, a + b and b + a are equal.
  if (node.commutes() && (IsConstant(b) || (b < a && !IsConstant(a))))
    std::swap(a, b);
  const std::array<Id, 3> operands = {a, b, c};
  std::array<double, 3> numbers = {};
  bool are_constant = true;
  for (int i = 0; i < node.arity; ++i) {
    const ScalarNode& operand = nodes_[node.operands[i] = operands[i]];
    node.lanes = std::max(node.lanes, operand.lanes);
    are_constant = are_constant && operand.op == kConstantOp;
    numbers[i] = operand.constant();
  }
  if (are_constant && node.is_formula()) {
    const DefaultFloatMode mode;
    return Constant(
        cpu::ScalarFunctionOf(op)(numbers[0], numbers[1], numbers[2]));
  }
  const Id folded = Fold(op, a, b, c);
  return folded != kNoNode ? folded : Share(node);
}

// Negations move outward, to where a sum takes them in at no cost. Adding +0 is
// not exact, since it turns -0 into +0.
Id ScalarGraph::Fold(int op, Id a, Id b, Id c) {
  namespace f = formula;
  const auto is_negation = [&](Id id) { return nodes_[id].is<f::Neg>(); };
  const auto inside = [&](Id id) { return nodes_[id].operands[0]; };
  switch (op) {
    case kOpOf<f::Neg>:
      return is_negation(a) ? inside(a) : kNoNode;
    case kOpOf<f::Add>:
      if (is_negation(b)) return Apply<f::Sub>(a, inside(b));
      return is_negation(a) ? Apply<f::Sub>(b, inside(a)) : kNoNode;
    case kOpOf<f::Sub>:
      if (Equals(b, 0) && !std::signbit(nodes_[b].constant())) return a;
      return is_negation(b) ? Apply<f::Add>(a, inside(b)) : kNoNode;
    case kOpOf<f::Mul>:
    case kOpOf<f::ChainMul>:
    case kOpOf<f::Div>:
      return FoldProduct(op, a, b);
    case kOpOf<f::Pow>:
      return Equals(b, 1) ? a : Equals(b, 0) ? Constant(1) : kNoNode;
    case kOpOf<f::LogicalAnd>:
      return a == b || Equals(a, 0) ? a : Equals(a, 1) ? b : kNoNode;
    case kOpOf<f::LogicalOr>:
      return a == b || Equals(a, 1) ? a : Equals(a, 0) ? b : kNoNode;
    case kOpOf<f::LogicalNot>:
      return nodes_[a].is<f::LogicalNot>() ? inside(a) : kNoNode;
    case kWhereOp:
      return b == c || Equals(a, 1) ? b : Equals(a, 0) ? c : kNoNode;
    case kStopGradientOp:
      return IsConstant(a) ? a : kNoNode;
    default:
      return kNoNode;
  }
}

Id ScalarGraph::FoldProduct(int op, Id a, Id b) {
  namespace f = formula;
  if (nodes_[a].is<f::Neg>())
    return Apply<f::Neg>(Apply(op, nodes_[a].operands[0], b));
  if (nodes_[b].is<f::Neg>())
    return Apply<f::Neg>(Apply(op, a, nodes_[b].operands[0]));
  if (op == kOpOf<f::Div>) {
    // The reciprocal of a power of two is exact.
    int exponent = 0;
    if (!IsConstant(b)) return kNoNode;
    const double divisor = nodes_[b].constant();
    return std::fabs(std::frexp(divisor, &exponent)) == 0.5 &&
                   std::isnormal(1 / divisor)
               ? Apply<f::Mul>(Constant(1 / divisor), a)
               : kNoNode;
  }
  if (!IsConstant(a)) return kNoNode;
  const double factor = nodes_[a].constant();
  if (std::fabs(factor) == 1) return factor > 0 ? b : Apply<f::Neg>(b);
  if (op == kOpOf<f::Mul> || !std::isfinite(factor)) return kNoNode;
  return factor == 0 ? Constant(0) : Apply<f::Mul>(a, b);
}

Id ScalarGraph::Stack(std::span<const Id> elements) {
  if (std::ranges::count(elements, elements[0]) == std::ssize(elements))
    return elements[0];
  const auto start = static_cast<int32_t>(lists_.size());
  lists_.insert(lists_.end(), elements.begin(), elements.end());
  return AddFresh({.op = kStackOp,
                   .lanes = static_cast<int32_t>(elements.size()),
                   .operands = {start, kNoNode, kNoNode}});
}

Id ScalarGraph::Extract(Id id, int32_t lane) {
  if (!nodes_[id].varies()) return id;
  if (nodes_[id].op == kStackOp) return OperandsOf(id)[lane];
  return Share({.op = kExtractOp, .arity = 1, .operands = {id, lane, kNoNode}});
}

Id ScalarGraph::Sum(Id id, int32_t lanes) {
  if (!nodes_[id].varies()) return Apply<formula::Mul>(Constant(lanes), id);
  return Share({.op = kSumOp, .arity = 1, .operands = {id, lanes, kNoNode}});
}

std::vector<char> FindLive(const ScalarGraph& graph,
                           std::span<const Id> roots) {
  std::vector<char> is_live(graph.size());
  for (const Id root : roots) is_live[root] = 1;
  for (Id id = graph.size(); id-- > 0;) {
    if (is_live[id] == 0) continue;
    for (const Id operand : graph.OperandsOf(id)) is_live[operand] = 1;
  }
  return is_live;
}

}  // namespace tapeflow::internal::symbolic
