#include "src/symbolic/linearization.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>
#include <utility>

#include "src/core/scoped_value.h"
#include "src/ops/math/elementwise_def.h"
#include "src/symbolic/slopes.h"

namespace tapeflow::internal::symbolic {

Linearization::Linearization(Recorder& recorder, std::span<const Id> x,
                             std::vector<Id> y)
    : recorder_(recorder),
      graph_(recorder.graph()),
      outputs_(std::move(y)),
      first_(x.empty() ? graph_.size() : x[0]),
      num_inputs_(static_cast<Id>(x.size())),
      end_(first_ + num_inputs_),
      zero_(graph_.Constant(0)) {
  recorder.StopIfAbandoned();
  for (const Id output : outputs_) end_ = std::max(end_, output + 1);
  states_.resize(end_ - first_);
  FindNeeded();
  AssumeRegular();
}

std::span<const Id> Linearization::SourcesOf(Id id) const {
  const ScalarNode& node = graph_[id];
  const std::span<const Id> operands = graph_.OperandsOf(id);
  if (IsInput(id) || node.op == kStopGradientOp) return {};
  if (node.op == kWhereOp) return operands.subspan(1);
  if (node.op == kRuleOutputOp) return {&node.operands[1], 1};
  if (node.op == kRuleOp) return recorder_.rules[node.operands[0]].arguments;
  if (!node.is_formula()) return operands;
  return HasSlopes(node) ? operands : std::span<const Id>();
}

void Linearization::FindNeeded() {
  // At first the flags say what depends on an input.
  is_needed_.resize(end_ - first_);
  const auto depends = [this](Id id) { return IsNeeded(id); };
  for (Id id = first_; id < end_; ++id) {
    is_needed_[id - first_] =
        IsInput(id) || std::ranges::any_of(SourcesOf(id), depends) ? 1 : 0;
    if (graph_[id].op == kRuleOp &&
        std::ranges::any_of(recorder_.rules[graph_[id].operands[0]].captures,
                            depends))
      recorder_.Abandon("a custom gradient captures a differentiated value");
  }
  std::vector<char> is_reached(is_needed_.size());
  for (const Id output : outputs_) {
    if (depends(output)) is_reached[output - first_] = 1;
  }
  for (Id id = end_; id-- > first_;) {
    if (is_reached[id - first_] == 0) continue;
    const ScalarNode& node = graph_[id];
    is_plain_ = is_plain_ && !node.varies() && node.op != kRuleOp;
    if (recorder_.lanes > 1 && (node.op == kExtractOp || node.op == kSumOp))
      recorder_.Abandon(
          "a Vmap calls the pullback of another Vmap or of a large product");
    for (const Id source : SourcesOf(id)) {
      if (depends(source)) is_reached[source - first_] = 1;
    }
  }
  is_needed_ = std::move(is_reached);
}

// The sweeps let any zero absorb an infinite slope. At a singular point only a
// mask may, so there a guard sends the call to the tape. It passes if a mask is
// seen to hide the op from the outputs, or the inputs from the op.
void Linearization::AssumeRegular() {
  namespace f = formula;
  const auto may_be_singular = [this](Id id) {
    return IsNeeded(id) && graph_[id].is_formula() &&
           kElementwiseDefs[graph_[id].op].signature.singular !=
               f::Singular::kNowhere;
  };
  Id lowest = first_;
  while (lowest < end_ && !may_be_singular(lowest)) ++lowest;
  if (lowest == end_) return;
  // Whether the outputs reach each node, past the untaken sides of Where.
  std::vector<Id> reached(end_ - lowest, zero_);
  const Id always = graph_.Constant(1);
  const auto reach = [&](Id id, Id condition) {
    if (id < lowest || !IsNeeded(id)) return;
    Id& old = reached[id - lowest];
    old = condition == always || graph_[condition].lanes > graph_[id].lanes
              ? always
              : graph_.Apply<f::LogicalOr>(old, condition);
  };
  for (const Id output : outputs_) reach(output, always);
  for (Id id = end_; id-- > lowest;) {
    if (!IsNeeded(id)) continue;
    const Id mine = reached[id - lowest];
    if (const ScalarNode node = graph_[id]; node.op == kWhereOp) {
      const auto [condition, a, b] = node.operands;
      const Id otherwise = graph_.Apply<f::LogicalNot>(condition);
      reach(a, graph_.Apply<f::LogicalAnd>(mine, condition));
      reach(b, graph_.Apply<f::LogicalAnd>(mine, otherwise));
    } else {
      for (size_t i = 0; i < SourcesOf(id).size(); ++i)
        reach(SourcesOf(id)[i], mine);
    }
    if (!may_be_singular(id)) continue;
    // A sweep that comes after another may be differentiating that one.
    const bool is_first = recorder_.differentiated.insert(id).second;
    const bool has_slopes_of_zero = is_first && graph_[id].is<f::Hypot>();
    int budget = 24;
    const Id is_flat =
        has_slopes_of_zero ? always : IsFlat(id, is_first, budget);
    const Id is_singular =
        SingularityOf(graph_, id, IsNeeded(graph_[id].operands[1]));
    const Id is_exposed =
        graph_.Apply<f::LogicalAnd>(mine, graph_.Apply<f::LogicalNot>(is_flat));
    recorder_.Assume(graph_.Apply<f::LogicalNot>(
                         graph_.Apply<f::LogicalAnd>(is_singular, is_exposed)),
                     kElementwiseDefs[graph_[id].op].name);
  }
}

// A bool that holds only where the node is constant near the inputs, as
// max(v, 0) dt is for v < 0. If `to_first_order`, it is enough that its
// gradient is zero, as that of x² + y² is at the origin. It looks at `budget`
// nodes.
Id Linearization::IsFlat(Id id, bool to_first_order, int& budget) {
  namespace f = formula;
  if (!IsNeeded(id)) return graph_.Constant(1);
  const ScalarNode node = graph_[id];
  if (--budget < 0 || node.op > kWhereOp) return zero_;
  const auto both = [&](Id a, Id b) {
    return graph_.Apply<f::LogicalAnd>(a, b);
  };
  const auto either = [&](Id a, Id b) {
    return graph_.Apply<f::LogicalOr>(a, b);
  };
  const auto [a, b, c] = node.operands;
  if (to_first_order && ((node.is<f::Mul>() && a == b) ||
                         (node.is<f::Pow>() && graph_.Equals(b, 2))))
    return graph_.Apply<f::Equal>(a, zero_);
  const bool has_mask = node.op == kWhereOp || node.is<f::Mul>() ||
                        node.is<f::Div>() || node.is<f::Fmax>() ||
                        node.is<f::Fmin>();
  std::array<Id, 3> flat = {};
  Id all = graph_.Constant(1);
  // The last operand comes first, since a long sum has its terms there.
  for (int i = node.arity; i-- > 0 && (has_mask || all != zero_);)
    all = both(all, flat[i] = IsFlat(node.operands[i], to_first_order, budget));
  if (node.op == kWhereOp)
    return either(both(a, flat[1]),
                  both(graph_.Apply<f::LogicalNot>(a), flat[2]));
  // An operand that is constant nearby may settle the result by itself.
  for (int i = 0; i < 2 && has_mask; ++i) {
    if (flat[i] == zero_) continue;
    const Id mine = node.operands[i];
    const Id other = node.operands[1 - i];
    if (node.is<f::Mul>() || (node.is<f::Div>() && i == 0))
      all = either(all, both(flat[i], graph_.Apply<f::Equal>(mine, zero_)));
    if (node.is<f::Fmax>())
      all = either(all, both(flat[i], graph_.Apply<f::Less>(other, mine)));
    if (node.is<f::Fmin>())
      all = either(all, both(flat[i], graph_.Apply<f::Less>(mine, other)));
  }
  return all;
}

void Linearization::FindUsers() {
  const auto for_each_use = [this](const auto& use) {
    for (Id id = first_; id < end_; ++id) {
      if (!IsNeeded(id)) continue;
      for (const Id source : SourcesOf(id)) {
        if (IsNeeded(source)) use(source - first_, id);
      }
    }
    for (Id j = 0; j < num_outputs(); ++j) {
      if (IsNeeded(outputs_[j])) use(outputs_[j] - first_, -1 - j);
    }
  };
  user_starts_.resize(end_ - first_ + 1);
  for_each_use([this](Id i, Id /*user*/) { ++user_starts_[i]; });
  std::partial_sum(user_starts_.begin(), user_starts_.end(),
                   user_starts_.begin());
  users_.resize(user_starts_.back());
  for_each_use([this](Id i, Id user) { users_[--user_starts_[i]] = user; });
}

// In any order. Those of a forward sweep have the outputs among them.
std::vector<Id> Linearization::Reached(Sweep sweep, const Entries& seeds) {
  if (sweep == Sweep::kForward && user_starts_.empty()) FindUsers();
  ++num_visits_;
  std::vector<Id> found;
  const auto visit = [&](Id id) {
    if (id < 0 || (IsNeeded(id) && std::exchange(StateOf(id).last_visit,
                                                 num_visits_) != num_visits_))
      found.push_back(id);
  };
  for (const Entry& seed : seeds)
    visit(sweep == Sweep::kForward ? first_ + seed.index
                                   : outputs_[seed.index]);
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows.
  for (size_t next = 0; next < found.size(); ++next) {
    const Id id = found[next];
    if (sweep == Sweep::kReverse) {
      for (const Id source : SourcesOf(id)) visit(source);
    } else if (id >= 0) {
      for (int32_t i = user_starts_[id - first_];
           i < user_starts_[id - first_ + 1]; ++i)
        visit(users_[i]);
    }
  }
  return found;
}

int64_t Linearization::CostOf(Sweep sweep, const Entries& seeds) {
  constexpr int64_t kLanesInVector = 4;
  int64_t cost = 1;
  for (const Id id : Reached(sweep, seeds))
    cost += id < 0 ? 0 : 1 + graph_[id].lanes / kLanesInVector;
  return cost;
}

Linearization::Entries Linearization::Apply(Sweep sweep, const Entries& seeds) {
  const ScopedValue fusing(graph_.fuses, true);
  std::vector<Id> order = Reached(sweep, seeds);
  std::ranges::sort(order);
  Entries result;
  if (sweep == Sweep::kReverse) {
    for (const auto [index, value] : seeds)
      AddAdjoint(outputs_[index], value, 1);
    for (const Id id : std::views::reverse(order)) {
      if (graph_[id].op == kRuleOp) {
        PullThroughRule(id);
      } else if (IsInput(id)) {
        result.push_back({id - first_, TakeAdjoint(id)});
      } else {
        PullThrough(id, TakeAdjoint(id));
      }
    }
    return result;
  }
  for (const auto [index, value] : seeds) {
    if (IsUsed(index)) StateOf(first_ + index).derivative = value;
  }
  for (const Id id : order) {
    if (id >= 0 && !IsInput(id)) StateOf(id).derivative = PushThrough(id);
  }
  for (const Id id : order) {
    if (id < 0) {
      result.push_back({-1 - id, TangentOf(outputs_[-1 - id])});
    } else {
      StateOf(id).derivative = kNoNode;
    }
  }
  return result;
}

// A derivative's zero has no sign, so these fold more than Apply may.
Id Linearization::Plus(Id sum, Id term) {
  if (sum == kNoNode || graph_.Equals(sum, 0)) return term;
  if (graph_.Equals(term, 0)) return sum;
  if (graph_[sum].is<formula::Neg>() && graph_[term].is<formula::Neg>()) {
    return graph_.Apply<formula::Neg>(
        Plus(graph_[sum].operands[0], graph_[term].operands[0]));
  }
  return graph_.Apply<formula::Add>(sum, term);
}

Id Linearization::Scaled(Id id, int operand, Id derivative) {
  if (graph_.Equals(derivative, 0)) return zero_;
  return graph_.Apply<formula::ChainMul>(SlopeOf(graph_, id, operand),
                                         derivative);
}

// `lanes` are those of the user that the term comes from.
void Linearization::AddAdjoint(Id id, Id term, int32_t lanes) {
  if (!IsNeeded(id)) return;
  State& state = StateOf(id);
  if (lanes <= graph_[id].lanes) {
    state.derivative = Plus(state.derivative, term);
    return;
  }
  if (state.by_lane != kNoNode && state.lanes != lanes)
    state.derivative = TakeAdjoint(id);
  state.by_lane = Plus(state.by_lane, term);
  state.lanes = lanes;
}

Id Linearization::TakeAdjoint(Id id) {
  State& state = StateOf(id);
  Id adjoint = std::exchange(state.derivative, kNoNode);
  if (state.by_lane != kNoNode) {
    adjoint = Plus(adjoint, graph_.Sum(std::exchange(state.by_lane, kNoNode),
                                       state.lanes));
  }
  if (graph_[id].varies()) {
    if (const auto lanes = parts_.extract(id))
      adjoint = Plus(adjoint, graph_.Stack(lanes.mapped()));
  }
  return adjoint == kNoNode ? zero_ : adjoint;
}

void Linearization::PullThrough(Id id, Id adjoint) {
  if (graph_.Equals(adjoint, 0)) return;
  const ScalarNode node = graph_[id];
  const auto [a, b, c] = node.operands;
  const auto add_part = [&](Id whole, size_t count, int32_t position) {
    Id& part = parts_.try_emplace(whole, count, zero_).first->second[position];
    part = Plus(part, adjoint);
  };
  switch (node.op) {
    case kWhereOp:
      if (IsNeeded(b))
        AddAdjoint(b, graph_.Apply(kWhereOp, a, adjoint, zero_), node.lanes);
      if (IsNeeded(c))
        AddAdjoint(c, graph_.Apply(kWhereOp, a, zero_, adjoint), node.lanes);
      return;
    case kStackOp:
      for (int32_t lane = 0; lane < node.lanes; ++lane) {
        const Id element = graph_.OperandsOf(id)[lane];
        if (IsNeeded(element))
          AddAdjoint(element, graph_.Extract(adjoint, lane), 1);
      }
      return;
    case kExtractOp:
      return add_part(a, graph_[a].lanes, b);
    case kRuleOutputOp:
      return add_part(b, recorder_.rules[graph_[b].operands[0]].outputs.size(),
                      c);
    case kSumOp:
    case kWatchOp:
      return AddAdjoint(a, adjoint, node.lanes);
    default:
      for (int i = 0; i < node.arity; ++i) {
        if (IsNeeded(node.operands[i]))
          AddAdjoint(node.operands[i], Scaled(id, i, adjoint), node.lanes);
      }
  }
}

// Only the tape can tell whether a mask hides a result that is not finite.
std::vector<Id> Linearization::CallPullback(const ScalarRule& rule,
                                            const std::vector<Id>& dy) {
  const ScopedValue lanes(
      recorder_.lanes,
      std::max(recorder_.lanes, graph_[rule.outputs[0]].lanes));
  std::vector<Id> dx = recorder_.NodesOf(rule.pullback(
      recorder_.SymbolsOf(dy), recorder_.SymbolsOf(rule.outputs)));
  recorder_.StopIfAbandoned();
  Id are_finite = graph_.Constant(1);
  for (size_t i = 0; i < dx.size(); ++i) {
    if (!IsNeeded(rule.arguments[i])) continue;
    are_finite = graph_.Apply<formula::LogicalAnd>(
        are_finite, graph_.Apply<formula::IsFinite>(dx[i]));
  }
  recorder_.Assume(are_finite, "a custom gradient");
  return dx;
}

void Linearization::PullThroughRule(Id id) {
  const auto dy = parts_.extract(id);
  if (!dy) return;
  const ScalarRule& rule = recorder_.rules[graph_[id].operands[0]];
  const std::vector<Id> dx = CallPullback(rule, dy.mapped());
  for (size_t i = 0; i < dx.size(); ++i)
    AddAdjoint(rule.arguments[i], dx[i], 1);
}

Id Linearization::TangentOf(Id id) {
  return IsNeeded(id) && StateOf(id).derivative != kNoNode
             ? StateOf(id).derivative
             : zero_;
}

Id Linearization::PushThrough(Id id) {
  const ScalarNode node = graph_[id];
  const auto [a, b, c] = node.operands;
  switch (node.op) {
    case kWhereOp:
      return graph_.Apply(kWhereOp, a, TangentOf(b), TangentOf(c));
    case kStackOp: {
      std::vector<Id> tangents;
      for (const Id element : graph_.OperandsOf(id))
        tangents.push_back(TangentOf(element));
      return graph_.Stack(tangents);
    }
    case kExtractOp:
      return graph_.Extract(TangentOf(a), b);
    case kSumOp:
      return graph_.Sum(TangentOf(a), b);
    case kWatchOp:
      return TangentOf(a);
    case kRuleOp:
      return zero_;
    case kRuleOutputOp:
      return PushThroughRule(id);
    default: {
      Id sum = zero_;
      for (int i = 0; i < node.arity; ++i)
        sum = Plus(sum, Scaled(id, i, TangentOf(node.operands[i])));
      return sum;
    }
  }
}

// An output's slopes are the pullback of a 1 in its place, if that is linear.
Id Linearization::PushThroughRule(Id id) {
  const auto [value, whole, position] = graph_[id].operands;
  const ScalarRule& rule = recorder_.rules[graph_[whole].operands[0]];
  std::vector<Id>& row = rows_[id];
  if (row.empty()) {
    constexpr double kFactor = -2;
    std::vector<Id> dy(rule.outputs.size(), zero_);
    dy[position] = graph_.Constant(1);
    row = CallPullback(rule, dy);
    dy[position] = graph_.Constant(kFactor);
    const std::vector<Id> scaled = CallPullback(rule, dy);
    for (size_t i = 0; i < row.size(); ++i) {
      const Id expected = graph_.Apply<formula::Mul>(dy[position], row[i]);
      if (expected == scaled[i]) continue;
      const double wanted = recorder_.ValueOf(expected);
      if (std::fabs(recorder_.ValueOf(scaled[i]) - wanted) >
          1e-6 * std::fabs(wanted))
        recorder_.Abandon("forward mode meets a pullback that is not linear");
    }
  }
  Id sum = zero_;
  for (size_t i = 0; i < row.size(); ++i) {
    sum = Plus(sum, graph_.Apply<formula::ChainMul>(
                        row[i], TangentOf(rule.arguments[i])));
  }
  return sum;
}

}  // namespace tapeflow::internal::symbolic
