#include "src/symbolic/simplify.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

namespace tapeflow::internal::symbolic {
namespace {

class Simplifier {
 public:
  Simplifier(const RecordedPath& path, const SimplifyOptions& options)
      : path_(path),
        options_(options),
        copies_(path.graph.size()),
        is_loose_(path.graph.size()) {
    result_.lanes = options.lanes;
  }

  SimplifiedPath Run() && {
    std::vector<Id> roots = path_.outputs;
    for (const PathGuard& guard : path_.guards) roots.push_back(guard.holds);
    const std::vector<char> is_live = FindLive(path_.graph, roots);
    out_.Reserve(static_cast<Id>(std::ranges::count(is_live, 1)));
    // Each guard is counted as soon as it can be, so its bool need not be kept.
    size_t num_counted = 0;
    Id all_hold = kNoNode;
    Id count = kNoNode;
    for (Id id = 0; id < path_.graph.size(); ++id) {
      if (is_live[id] == 0) continue;
      copies_[id] = Copy(id);
      for (; num_counted < path_.guards.size() &&
             path_.guards[num_counted].holds <= id;
           ++num_counted)
        Count(copies_[path_.guards[num_counted].holds], all_hold, count);
    }
    for (const Id output : path_.outputs)
      result_.outputs.push_back(copies_[output]);
    result_.outputs.push_back(count == kNoNode ? out_.Constant(0) : count);
    if (options_.speculates) AddChecks();
    out_.Finish();
    return std::move(result_);
  }

 private:
  void Count(Id holds, Id& all_hold, Id& count) {
    all_hold = all_hold == kNoNode
                   ? holds
                   : out_.Apply<formula::LogicalAnd>(all_hold, holds);
    const Id one =
        out_.Apply(kWhereOp, all_hold, out_.Constant(1), out_.Constant(0));
    count = count == kNoNode ? one : out_.Apply<formula::Add>(count, one);
  }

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
  return Simplifier(path, options).Run();
}

}  // namespace tapeflow::internal::symbolic
