#include "src/symbolic/simplify.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <utility>

namespace tapeflow::internal::symbolic {
namespace {

class Simplifier {
 public:
  // At a singular point a product is not finite, which speculation finds. So
  // it needs no guards for those, unless the product folds away.
  Simplifier(const RecordedPath& path, const SimplifyOptions& options,
             bool guards_singular_points)
      : path_(path),
        options_(options),
        guards_singular_points_(guards_singular_points),
        copies_(path.graph.size()),
        is_loose_(path.graph.size()) {
    result_.lanes = options.lanes;
  }

  // Gives nothing if it proves to need the guards that it left out.
  std::optional<SimplifiedPath> Run() && {
    std::vector<Id> roots = path_.outputs;
    std::vector<int32_t> checked;
    for (int32_t i = 0; i < std::ssize(path_.guards); ++i) {
      if (!guards_singular_points_ && path_.guards[i].singular_op != nullptr)
        continue;
      roots.push_back(path_.guards[i].holds);
      checked.push_back(i);
    }
    const bool lacks_guards = checked.size() < path_.guards.size();
    checked.push_back(static_cast<int32_t>(path_.guards.size()));
    const std::vector<char> is_live = FindLive(path_.graph, roots);
    out_.Reserve(static_cast<Id>(std::ranges::count(is_live, 1)));
    // Each guard is counted as soon as it can be, so its bool need not be kept.
    auto next = checked.begin();
    Id all_hold = kNoNode;
    Id count = kNoNode;
    for (Id id = 0; id < path_.graph.size(); ++id) {
      if (is_live[id] == 0) continue;
      copies_[id] = Copy(id);
      // At a constant point, a slope can fold to a zero that is no mask.
      if (lacks_guards && path_.graph[id].op == kWatchOp &&
          out_.IsConstant(copies_[id]))
        return std::nullopt;
      for (; next + 1 != checked.end() && path_.guards[*next].holds <= id;
           ++next) {
        const Id holds = copies_[path_.guards[*next].holds];
        if (count == kNoNode) count = out_.Constant(*next);
        all_hold = all_hold == kNoNode
                       ? holds
                       : out_.Apply<formula::LogicalAnd>(all_hold, holds);
        count = out_.Apply(kWhereOp, all_hold, out_.Constant(next[1]), count);
      }
    }
    for (const Id output : path_.outputs)
      result_.outputs.push_back(copies_[output]);
    result_.outputs.push_back(count == kNoNode ? out_.Constant(*next) : count);
    if (options_.speculates) AddChecks();
    out_.Finish();
    return std::move(result_);
  }

 private:
  Id Copy(Id id) {
    const ScalarNode& node = path_.graph[id];
    out_.fuses = node.may_fuse;
    std::array<Id, 3> x = node.operands;
    for (const Id operand : path_.graph.OperandsOf(id))
      is_loose_[id] = is_loose_[id] || is_loose_[operand];
    for (int i = 0; i < node.arity; ++i) x[i] = copies_[x[i]];
    switch (node.op) {
      case kConstantOp:
        return out_.Constant(node.constant());
      case kInputOp: {
        const int32_t mapped = x[0] - options_.num_shared;
        if (mapped < 0) return out_.Input(x[0]);
        return out_.Input(options_.num_shared + mapped * options_.lanes,
                          options_.lanes);
      }
      case kStackOp: {
        std::vector<Id> elements;
        for (const Id element : path_.graph.OperandsOf(id))
          elements.push_back(copies_[element]);
        return out_.Stack(elements);
      }
      case kExtractOp:
        return out_.Extract(x[0], x[1]);
      case kSumOp:
        return out_.Sum(x[0], x[1]);
      case kStopGradientOp:
        return options_.keeps_stop_gradients ? out_.Apply(node.op, x[0]) : x[0];
      case kWatchOp:
      case kRuleOutputOp:
        return x[0];
      default:
        if (node.is<formula::Pow>() && out_.Equals(x[1], 2))
          return out_.Apply<formula::Mul>(x[0], x[0]);
        return options_.speculates ? Speculate(id, x)
                                   : out_.Apply(node.op, x[0], x[1], x[2]);
    }
  }

  Id Speculate(Id id, const std::array<Id, 3>& x) {
    namespace f = formula;
    const ScalarNode& node = path_.graph[id];
    const auto [a, b, c] = x;
    for (int i = 0; i < 2 && node.arity == 2; ++i) {
      if (!out_.Equals(x[i], 0)) continue;
      const Id other = x[1 - i];
      if (node.is<f::Mul>()) must_be_finite_.push_back(other);
      const Id folded = node.is<f::Mul>() || node.is<f::ChainMul>() ? x[i]
                        : node.is<f::Add>()                         ? other
                        : !node.is<f::Sub>()                        ? kNoNode
                        : i == 1                                    ? other
                                 : out_.Apply<f::Neg>(other);
      if (folded == kNoNode) continue;
      is_loose_[id] = true;
      return folded;
    }
    // The zero rule changes only a product that is NaN.
    if (node.is<f::ChainMul>())
      return products_.emplace_back(out_.Apply<f::Mul>(a, b));
    const Id y = out_.Apply(node.op, a, b, c);
    const auto is_loose = [&](int i) { return is_loose_[node.operands[i]]; };
    // These tell -0 from +0: the first by an infinity, the others quietly.
    if ((node.is<f::Div>() && is_loose(1)) ||
        ((node.is<f::Pow>() || node.is<f::Tgamma>() ||
          node.is<f::Polygamma>()) &&
         is_loose(0)))
      must_be_finite_.push_back(y);
    if ((node.is<f::Atan2>() && is_loose_[id]) ||
        (node.is<f::SignBit>() && is_loose(0)))
      must_be_finite_.push_back(out_.Apply<f::Div>(out_.Constant(1), a));
    if (node.is<f::CopySign>() && is_loose(1))
      must_be_finite_.push_back(out_.Apply<f::Div>(out_.Constant(1), b));
    return y;
  }

  // How many of its first operands are finite whenever a node is.
  static size_t NumFiniteOperands(const ScalarNode& node) {
    namespace f = formula;
    if (node.op == kStackOp) return node.lanes;
    if (node.is<f::Add>() || node.is<f::Sub>() || node.is<f::Mul>()) return 2;
    return node.op == kSumOp || node.is<f::Neg>() || node.is<f::Div>() ||
                   node.is<f::Sin>() || node.is<f::Cos>() ||
                   node.is<f::Sqrt>() || node.is<f::Log>() || node.is<f::Abs>()
               ? 1
               : 0;
  }

  // Arithmetic hands an ∞ or a NaN on, so few values need a check of their own.
  void AddChecks() {
    std::vector<Id>& outputs = result_.outputs;
    std::vector<Id> roots = outputs;
    roots.insert(roots.end(), must_be_finite_.begin(), must_be_finite_.end());
    const std::vector<char> is_live = FindLive(out_, roots);
    enum Need : char { kNone, kUnchecked, kChecked };
    std::vector<Need> needs(out_.size());
    for (const Id id : must_be_finite_) needs[id] = kUnchecked;
    for (const Id id : products_) {
      // A negation that was moved out of the product may itself be dead.
      const Id product =
          out_[id].is<formula::Neg>() ? out_[id].operands[0] : id;
      if (is_live[product] != 0 && out_[product].is<formula::Mul>())
        needs[product] = kUnchecked;
      if (out_.IsConstant(product)) needs[product] = kUnchecked;
    }
    for (const Id id : outputs) needs[id] = kChecked;
    // A node with all of its lanes extracted is checked if they all are.
    std::vector<int32_t> checked_lanes(out_.size());
    for (Id id = out_.size(); id-- > 0;) {
      const ScalarNode node = out_[id];
      if (checked_lanes[id] == node.lanes) needs[id] = kChecked;
      if (needs[id] == kNone) continue;
      if (needs[id] == kUnchecked &&
          !(node.op == kConstantOp && std::isfinite(node.constant())))
        outputs.push_back(node.lanes > options_.lanes ? out_.Sum(id, node.lanes)
                                                      : id);
      if (node.op == kExtractOp) ++checked_lanes[node.operands[0]];
      for (const Id operand :
           out_.OperandsOf(id).first(NumFiniteOperands(node)))
        needs[operand] = kChecked;
    }
  }

  const RecordedPath& path_;
  const SimplifyOptions& options_;
  const bool guards_singular_points_;
  SimplifiedPath result_;
  ScalarGraph& out_ = result_.graph;
  // For each node of the path.
  std::vector<Id> copies_;
  std::vector<bool> is_loose_;  // If its copy is zero, the sign may be wrong.
  // Nodes of the result. The products matter only if something reads them.
  std::vector<Id> must_be_finite_;
  std::vector<Id> products_;
};

}  // namespace

SimplifiedPath Simplify(const RecordedPath& path,
                        const SimplifyOptions& options) {
  for (bool guards = !options.speculates;; guards = true) {
    if (auto result = Simplifier(path, options, guards).Run())
      return std::move(*result);
  }
}

}  // namespace tapeflow::internal::symbolic
