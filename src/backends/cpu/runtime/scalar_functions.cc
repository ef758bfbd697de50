#include "src/backends/cpu/runtime/scalar_functions.h"

#include <array>
#include <cstdint>

#include "src/backends/cpu/runtime/isa.h"
#include "tapeflow/base/elementwise.h"
#include "tapeflow/scalar/evaluate.h"
#include "tapeflow/scalar/evaluate_elementwise.h"
#include "tapeflow/scalar/evaluate_families.h"

namespace tapeflow::internal::cpu {
namespace {

double EvaluateByLoop(int position, const formula::Signature& signature,
                      const std::array<double, 3>& numbers) {
  const bool takes_bools = signature.domain == formula::Domain::kBool;
  std::array<uint8_t, 3> truths = {};
  std::array<MapInput, 3> inputs = {};
  for (int i = 0; i < 3; ++i) {
    truths[i] = numbers[i] != 0 ? 1 : 0;
    inputs[i] = {
        takes_bools ? static_cast<const void*>(&truths[i]) : &numbers[i], 0, 1};
  }
  double number = 0;
  uint8_t truth = 0;
  Kernels().vector.elementwise[position][static_cast<int>(
      takes_bools ? DType::kBool : DType::kFloat64)](
      1, 1, inputs.data(),
      signature.is_predicate ? static_cast<void*>(&truth) : &number);
  return signature.is_predicate ? truth : number;
}

template <class Op>
double EvaluateScalars(double a, double b, double c) {
  constexpr int kArity = Op::kSignature.arity;
  using scalar::Evaluate;
  if constexpr (kArity == 1 && requires { Evaluate(Op{}, a); }) {
    return Evaluate(Op{}, a);
  } else if constexpr (kArity == 2 && requires { Evaluate(Op{}, a, b); }) {
    return Evaluate(Op{}, a, b);
  } else if constexpr (kArity == 3 && formula::IsCostly<Op>) {
    return Evaluate(Op{}, a, b, c);
  } else {
    return EvaluateByLoop(formula::ElementwiseOps::IndexOf<Op>(),
                          Op::kSignature, {a, b, c});
  }
}

template <class... Ops>
constexpr std::array<ScalarFunction, sizeof...(Ops)> ScalarFunctionsOf(
    formula::OpList<Ops...> /*ops*/) {
  return {EvaluateScalars<Ops>...};
}

}  // namespace

ScalarFunction ScalarFunctionOf(int position) {
  static constexpr auto kFunctions =
      ScalarFunctionsOf(formula::ElementwiseOps{});
  return kFunctions[position];
}

double BetaIncDerivative(formula::BetaIncMember member, double x, double a,
                         double b) {
  return special::BetaMember(member, x, a, b);
}

}  // namespace tapeflow::internal::cpu
