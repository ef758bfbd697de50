// The special functions that are families of ops. The operands of such an op
// start with x, and may end with the number of a derivative.

#include "src/ops/math/special.h"

#include <utility>

#include "src/core/fail.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/math/elementwise_def.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/special.h"

namespace tapeflow {
namespace internal {
namespace {

TensorType InferBetaIncDerivative(const OpCall& call, int /*output*/) {
  const auto attributes = AttributesOf<BetaIncAttributes>(call);
  for (const int64_t order :
       {attributes.by_x, attributes.by_a, attributes.by_b}) {
    if (order < 0 || order >= formula::kOrderBase) {
      Fail(call.op.name, "an order must be from 0 to ", formula::kOrderBase - 1,
           ", got ", order);
    }
  }
  CheckFloating(call.op.name, call.input(0));
  for (const Tensor* input : call.inputs)
    CheckSameDType(call.op.name, call.input(0), *input);
  return {call.input(0).dtype(), BroadcastInputs(call)};
}

}  // namespace

constinit const Schema<BetaIncAttributes> kBetaIncDerivative({
    .name = "BetaIncDerivative",
    .num_inputs = 3,
    .infer = InferBetaIncDerivative,
    .batch = BatchElementwise,
    .elementwise = true,
    .may_fail = false,
});

Tensor ApplyBetaIncDerivative(formula::BetaIncMember member, const Tensor& x,
                              const Tensor& a, const Tensor& b) {
  return Apply(kBetaIncDerivative, {&x, &a, &b},
               {member.is_log, member.by_x, member.by_a, member.by_b});
}

// C gets the functions, whose arguments are not in the order of the ops'.
void AddSpecialOps(OpRegistry& ops) {
  ops.Add({&kBetaIncDerivative});
  using OfOne = Tensor (*)(const Tensor&);
  using OfTwo = Tensor (*)(const Operand&, const Operand&);
  using OfThree = Tensor (*)(const Operand&, const Operand&, const Operand&);
  const std::pair<const char*, OfTwo> functions[] = {
      {"Lbeta", Lbeta},
      {"GammaP", GammaP},
      {"GammaQ", GammaQ},
      {"LogGammaP", LogGammaP},
      {"LogGammaQ", LogGammaQ},
      {"BesselJ", BesselJ},
      {"BesselY", BesselY},
      {"BesselI", BesselI},
      {"BesselK", BesselK},
      {"ScaledBesselI", ScaledBesselI},
      {"ScaledBesselK", ScaledBesselK},
      {"LogBesselI", LogBesselI},
      {"LogBesselK", LogBesselK},
  };
  for (const auto& [name, function] : functions)
    ops.AddFunction(name, function);
  ops.AddFunction("Erfcx", static_cast<OfOne>(Erfcx));
  ops.AddFunction("BetaInc", static_cast<OfThree>(BetaInc));
  ops.AddFunction("LogBetaInc", static_cast<OfThree>(LogBetaInc));
}

}  // namespace internal

namespace formula = internal::formula;
using internal::Map;

Tensor Erfcx(const Tensor& x) { return Map<formula::Erfcx>(x, 0); }

Tensor Lbeta(const Operand& a, const Operand& b) {
  return Map<formula::Lbeta>(a, b, 0);
}

Tensor BetaInc(const Operand& a, const Operand& b, const Operand& x) {
  return Map<formula::BetaInc<false>>(x, a, b);
}
Tensor LogBetaInc(const Operand& a, const Operand& b, const Operand& x) {
  return Map<formula::BetaInc<true>>(x, a, b);
}

Tensor GammaP(const Operand& a, const Operand& x) {
  return Map<formula::GammaP>(x, a, 0);
}
Tensor GammaQ(const Operand& a, const Operand& x) {
  return Map<formula::GammaQ>(x, a, 0);
}
Tensor LogGammaP(const Operand& a, const Operand& x) {
  return Map<formula::LogGammaP>(x, a, 0);
}
Tensor LogGammaQ(const Operand& a, const Operand& x) {
  return Map<formula::LogGammaQ>(x, a, 0);
}
Tensor BesselJ(const Operand& order, const Operand& x) {
  return Map<formula::BesselJ>(x, order, 0);
}
Tensor BesselY(const Operand& order, const Operand& x) {
  return Map<formula::BesselY>(x, order, 0);
}
Tensor BesselI(const Operand& order, const Operand& x) {
  return Map<formula::BesselI>(x, order, 0);
}
Tensor BesselK(const Operand& order, const Operand& x) {
  return Map<formula::BesselK>(x, order, 0);
}
Tensor ScaledBesselI(const Operand& order, const Operand& x) {
  return Map<formula::ScaledBesselI>(x, order, 0);
}
Tensor ScaledBesselK(const Operand& order, const Operand& x) {
  return Map<formula::ScaledBesselK>(x, order, 0);
}
Tensor LogBesselI(const Operand& order, const Operand& x) {
  return Map<formula::LogBesselI>(x, order, 0);
}
Tensor LogBesselK(const Operand& order, const Operand& x) {
  return Map<formula::LogBesselK>(x, order, 0);
}

}  // namespace tapeflow
