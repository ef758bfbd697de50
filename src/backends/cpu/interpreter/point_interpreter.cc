#include "src/backends/cpu/interpreter/point_interpreter.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "src/backends/cpu/runtime/scalar_functions.h"
#include "src/compiler/node_kinds.h"
#include "tapeflow/base/zero_rule.h"

namespace tapeflow::internal {

PointInterpreter::PointInterpreter(const loops::Nest& nest) {
  steps_.reserve(nest.body.size());
  for (const loops::Instruction& each : nest.body)
    steps_.push_back(StepOf(nest, each));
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
            {static_cast<int32_t>(access.offset), a}};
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
  for (const Step& step : steps_) {
    const auto& [a, b, c] = step.operands;
    switch (step.kind) {
      case Kind::kConstant:
        *y = std::bit_cast<double>(std::array{a, b});
        break;
      case Kind::kLoad:
        *y = reinterpret_cast<const double*>(buffers[step.detail])[a];
        break;
      case Kind::kStore:
        reinterpret_cast<double*>(buffers[step.detail])[a] = x[b];
        break;
      case Kind::kAdd:
        *y = x[a] + x[b];
        break;
      case Kind::kSub:
        *y = x[a] - x[b];
        break;
      case Kind::kMul:
        *y = x[a] * x[b];
        break;
      case Kind::kDiv:
        *y = x[a] / x[b];
        break;
      case Kind::kNeg:
        *y = -x[a];
        break;
      case Kind::kChainMul:
        *y = ChainProduct(x[a], x[b]);
        break;
      case Kind::kLess:
        *y = x[a] < x[b] ? 1 : 0;
        break;
      case Kind::kWhere:
        *y = x[x[a] != 0 ? b : c];
        break;
      case Kind::kCast:
        *y = x[a];
        break;
      case Kind::kOther:
        *y = cpu::ScalarFunctionOf(step.detail)(x[a], x[b], x[c]);
        break;
    }
    ++y;
  }
}

}  // namespace tapeflow::internal
