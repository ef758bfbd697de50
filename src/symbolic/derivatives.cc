// The library's side of the transforms on Symbols, but for Jacobians.

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "src/core/fail.h"
#include "src/symbolic/linearization.h"
#include "src/symbolic/recorder.h"
#include "tapeflow/symbolic/transforms.h"

namespace tapeflow::internal::symbolic {
namespace {

Linearization Linearize(Recorder& recorder, SymbolSpan x, SymbolSpan y) {
  return {recorder, recorder.NodesOf(x), recorder.NodesOf(y)};
}

Symbols ApplyToDense(Sweep sweep, SymbolSpan x, SymbolSpan y,
                     SymbolSpan seeds) {
  Recorder& recorder = Recorder::Current();
  Linearization::Entries entries;
  for (const Symbol& seed : seeds)
    entries.push_back(
        {static_cast<int32_t>(entries.size()), recorder.NodeOf(seed)});
  Symbols result(sweep == Sweep::kReverse ? x.size() : y.size());
  for (const auto [index, value] :
       Linearize(recorder, x, y).Apply(sweep, entries))
    result[index] = recorder.SymbolOf(value);
  return result;
}

}  // namespace

// In a batch each example has a derivative of its own, even by what all share.
Symbols Watch(SymbolSpan x) {
  Recorder& recorder = Recorder::Current();
  std::vector<Id> ids = recorder.NodesOf(x);
  for (Id& id : ids) {
    id = recorder.graph().AddFresh({.op = kWatchOp,
                                    .arity = 1,
                                    .lanes = recorder.lanes,
                                    .operands = {id, kNoNode, kNoNode}});
  }
  return recorder.SymbolsOf(ids);
}

void CheckAllUsed(const char* who, SymbolSpan x, SymbolSpan y) {
  const Linearization map = Linearize(Recorder::Current(), x, y);
  for (int32_t input = 0; input < map.num_inputs(); ++input) {
    if (map.IsUsed(input)) continue;
    Fail(who, "the output does not depend on scalar ", input,
         " of the argument, and `strict` is set");
  }
}

Symbols Pull(SymbolSpan x, SymbolSpan y, SymbolSpan dy) {
  return ApplyToDense(Sweep::kReverse, x, y, dy);
}

Symbols Push(SymbolSpan x, SymbolSpan y, SymbolSpan dx) {
  return ApplyToDense(Sweep::kForward, x, y, dx);
}

Symbols WithPullback(SymbolSpan x, SymbolSpan y, Pullback pullback) {
  Recorder& recorder = Recorder::Current();
  ScalarGraph& graph = recorder.graph();
  ScalarRule rule = {.arguments = recorder.NodesOf(x),
                     .outputs = recorder.NodesOf(y),
                     .captures = {},
                     .pullback = std::move(pullback)};
  if (x.empty()) return {y.begin(), y.end()};
  // What the body recorded comes after its arguments.
  const Id first = rule.arguments.front();
  const Id body = rule.arguments.back() + 1;
  std::vector<char> is_read(graph.size() - body);
  const auto read = [&](Id id) {
    if (id < first) rule.captures.push_back(id);
    if (id >= body) is_read[id - body] = 1;
  };
  std::ranges::for_each(rule.outputs, read);
  for (Id id = graph.size(); id-- > body;) {
    if (is_read[id - body] != 0 && graph[id].op != kStopGradientOp)
      std::ranges::for_each(graph.OperandsOf(id), read);
  }
  const Id whole = graph.AddFresh(
      {.op = kRuleOp,
       .operands = {static_cast<int32_t>(recorder.rules.size()), 0, 0}});
  for (int32_t i = 0; i < std::ssize(rule.outputs); ++i) {
    rule.outputs[i] = graph.AddFresh({.op = kRuleOutputOp,
                                      .arity = 1,
                                      .lanes = recorder.lanes,
                                      .operands = {rule.outputs[i], whole, i}});
  }
  return recorder.SymbolsOf(
      recorder.rules.emplace_back(std::move(rule)).outputs);
}

}  // namespace tapeflow::internal::symbolic
