#include "src/backends/cpu/interpreter/point_interpreter.h"

#include <algorithm>
#include <bit>
#include <tuple>
#include <utility>

#include "src/backends/cpu/runtime/scalar_functions.h"
#include "src/compiler/node_kinds.h"
#include "tapeflow/base/zero_rule.h"

namespace tapeflow::internal {

// Steps of one depth do not depend on each other, so they are sorted by kind.
PointInterpreter::PointInterpreter(const loops::Nest& nest) {
  const auto size = static_cast<int32_t>(nest.body.size());
  std::vector<int32_t> depths(size);
  std::vector<std::tuple<int32_t, Kind, int32_t>> order;
  for (int32_t id = 0; id < size; ++id) {
    const loops::Instruction& each = nest.body[id];
    for (int i = 0; i < each.arity(); ++i)
      depths[id] = std::max(depths[id], depths[each.operands[i]] + 1);
    order.emplace_back(depths[id], StepOf(nest, each).kind, id);
  }
  std::ranges::sort(order);
  std::vector<int32_t> places(size);
  for (const auto& [depth, kind, id] : order) {
    loops::Instruction each = nest.body[id];
    for (int i = 0; i < each.arity(); ++i)
      each.operands[i] = places[each.operands[i]];
    places[id] = static_cast<int32_t>(steps_.size());
    steps_.push_back(StepOf(nest, each));
    if (series_.empty() || series_.back().kind != kind)
      series_.push_back({kind, 0});
    ++series_.back().count;
  }
}

PointInterpreter::Step PointInterpreter::StepOf(
    const loops::Nest& nest, const loops::Instruction& each) {
  const auto [a, b, c] = each.operands;
  if (each.opcode == loops::Opcode::kConstant) {
    const auto [low, high] = std::bit_cast<std::array<int32_t, 2>>(each.bits);
    return {Kind::kConstant, 0, {low, high}};
  }
  if (each.access >= 0) {
    const loops::Access& access = nest.accesses[each.access];
    return {each.writes() ? Kind::kStore : Kind::kLoad,
            static_cast<uint8_t>(access.buffer),
            {a, static_cast<int32_t>(access.offset)}};
  }
  const std::pair<const OpDef*, Kind> kinds[] = {
      {&DefOf<formula::Add>(), Kind::kAdd},
      {&DefOf<formula::Sub>(), Kind::kSub},
      {&DefOf<formula::Mul>(), Kind::kMul},
      {&DefOf<formula::Div>(), Kind::kDiv},
      {&DefOf<formula::Neg>(), Kind::kNeg},
      {&DefOf<formula::ChainMul>(), Kind::kChainMul},
      {&DefOf<formula::Less>(), Kind::kLess},
      {&kWhere, Kind::kWhere},
      {&kCast, Kind::kCast}};
  for (const auto& [op, kind] : kinds) {
    if (op == each.op) return {kind, 0, each.operands};
  }
  return {Kind::kOther,
          static_cast<uint8_t>(FormulaPosition(*each.op)),
          {a, std::max(b, 0), std::max(c, 0)}};
}

void PointInterpreter::Run(char* const* buffers, char* frame) const {
  auto* const x = reinterpret_cast<double*>(frame);
  double* y = x;
  const Step* step = steps_.data();
  const auto buffer = [&] {
    return reinterpret_cast<double*>(buffers[step->detail]);
  };
  const auto operand = [&](int i) { return x[step->operands[i]]; };
  for (const Series series : series_) {
    const auto repeat = [&](auto compute) {
      for (const Step* end = step + series.count; step != end; ++step)
        *y++ = compute();
    };
    switch (series.kind) {
      case Kind::kConstant:
        repeat([&] {
          return std::bit_cast<double>(
              std::array{step->operands[0], step->operands[1]});
        });
        break;
      case Kind::kLoad:
        repeat([&] { return buffer()[step->operands[1]]; });
        break;
      case Kind::kStore:
        repeat([&] { return buffer()[step->operands[1]] = operand(0); });
        break;
      case Kind::kAdd:
        repeat([&] { return operand(0) + operand(1); });
        break;
      case Kind::kSub:
        repeat([&] { return operand(0) - operand(1); });
        break;
      case Kind::kMul:
        repeat([&] { return operand(0) * operand(1); });
        break;
      case Kind::kDiv:
        repeat([&] { return operand(0) / operand(1); });
        break;
      case Kind::kNeg:
        repeat([&] { return -operand(0); });
        break;
      case Kind::kChainMul:
        repeat([&] { return ChainProduct(operand(0), operand(1)); });
        break;
      case Kind::kLess:
        repeat([&] { return operand(0) < operand(1) ? 1.0 : 0.0; });
        break;
      case Kind::kWhere:
        repeat([&] { return operand(operand(0) != 0 ? 1 : 2); });
        break;
      case Kind::kCast:
        repeat([&] { return operand(0); });
        break;
      case Kind::kOther:
        repeat([&] {
          return cpu::ScalarFunctionOf(step->detail)(operand(0), operand(1),
                                                     operand(2));
        });
        break;
    }
  }
}

}  // namespace tapeflow::internal
