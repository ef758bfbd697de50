#include "src/compiler/loops/kernel.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "src/compiler/node_kinds.h"

namespace tapeflow::internal::loops {

uint64_t IdentityOf(const OpDef& op, DType dtype) {
  uint64_t bits = 0;
  if (&op == &DefOf<formula::Add>()) return bits;
  const bool is_least =
      &op == &DefOf<formula::Maximum>() || &op == &DefOf<formula::LogicalOr>();
  VisitDType(dtype, [&]<class T>(T) {
    using Limits = std::numeric_limits<T>;
    T extreme = is_least ? Limits::lowest() : Limits::max();
    if constexpr (Limits::has_infinity)
      extreme = is_least ? -Limits::infinity() : Limits::infinity();
    std::memcpy(&bits, &extreme, sizeof(T));
  });
  return bits;
}

std::optional<DType> OnlyFloatingDType(const Nest& nest) {
  std::optional<DType> found;
  for (const Instruction& each : nest.body) {
    if (each.dtype == DType::kBool) continue;
    const DType dtype = ComputedDTypeOf(each.dtype);
    if (!IsFloating(dtype) || dtype != found.value_or(dtype))
      return std::nullopt;
    found = dtype;
  }
  return found.value_or(DType::kFloat32);
}

bool NeedsZeroRule(const Nest& nest, const Instruction& product) {
  const auto is_ordinary = [&](int32_t id) {
    const Instruction& factor = nest.body[id];
    return factor.opcode == Opcode::kConstant &&
           (IsSinglePrecision(factor.dtype)
                ? std::isnormal(
                      std::bit_cast<float>(static_cast<uint32_t>(factor.bits)))
                : std::isnormal(std::bit_cast<double>(factor.bits)));
  };
  return product.op == &DefOf<formula::ChainMul>() &&
         !is_ordinary(product.operands[0]) && !is_ordinary(product.operands[1]);
}

int CostOf(const OpDef& op) {
  constexpr int kDivision = 6;
  constexpr int kApproximation = 24;
  if (&op == &DefOf<formula::Div>() || &op == &DefOf<formula::Sqrt>() ||
      &op == &DefOf<formula::Rsqrt>())
    return kDivision;
  constexpr int kExact =
      formula::ArithmeticOps::kSize + formula::PiecewiseOps::kSize;
  const int position = FormulaPosition(op);
  constexpr int kSeries = 2000;
  constexpr int kFirstCostly =
      formula::ElementwiseOps::IndexOf<formula::Erfcx>();
  if (position >= kFirstCostly &&
      position < kFirstCostly + formula::CostlyOps::kSize)
    return kSeries;
  const bool is_simple =
      position < kExact ? &op != &DefOf<formula::Pow>()
                        : kElementwiseDefs[position].signature.is_predicate;
  return is_simple ? 1 : kApproximation;
}

}  // namespace tapeflow::internal::loops
