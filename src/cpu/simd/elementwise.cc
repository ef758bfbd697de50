// Generates the loops of the elementwise ops and of their derivatives.

#include "tapeflow/base/elementwise.h"

#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "src/cpu/simd/evaluate.h"
#include "src/cpu/simd/map.h"
#include "src/cpu/simd/vec.h"
#include "src/cpu/simd/vector_table.h"
#include "src/cpu/simd/wrapping.h"
#include "src/cpu/vector_kernels.h"
#include "tapeflow/base/formula.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

namespace {

using formula::Domain;

template <class T, size_t>
using Repeat = T;

template <class Op, class... V>
auto VectorValue(V... operands) {
  return Evaluate(Op{}, operands...);
}

template <class Op, class... T>
auto IntegerValue(T... operands) {
  const auto y = Evaluate(Op{}, Wrapping<T>(operands)...);
  if constexpr (Op::kSignature.is_predicate) {
    return y;
  } else {
    return y.value;
  }
}

template <class Op, class T, size_t... kOperand>
constexpr MapLoop ValueLoop(std::index_sequence<kOperand...> /*operands*/) {
  if constexpr (std::is_floating_point_v<T>) {
    return VectorMap<&VectorValue<Op, Repeat<Vec<T>, kOperand>...>>::Loop;
  } else {
    return ScalarMap<&IntegerValue<Op, Repeat<T, kOperand>...>>::Loop;
  }
}

// `saved` holds those of a, b, c and y that the partial reads.
template <class Op, int I, class V, class... Saved>
V ScaleByPartial(V g, Saved... saved) {
  constexpr auto kPosition = [](unsigned member) {
    return std::popcount(Op::kSignature.reads[I] & (member - 1));
  };
  constexpr int kB = kPosition(formula::kB);
  constexpr int kC = kPosition(formula::kC);
  constexpr int kY = kPosition(formula::kY);
  // A member that is not read refers to a later value, or to the g at the end.
  const V values[] = {saved..., g};
  const formula::Point<V> point = {values[0], values[kB], values[kC],
                                   values[kY]};
  return formula::ChainProduct<V>(g, Op::template Partial<I>(point));
}

template <class Op, int I, class V, size_t... kSaved>
constexpr MapLoop PartialLoop(std::index_sequence<kSaved...> /*saved*/) {
  return VectorMap<&ScaleByPartial<Op, I, V, Repeat<V, kSaved>...>>::Loop;
}

template <class Op, int I = 0>
void FillPartials(MapLoop (&loops)[3][kNumDTypes]) {
  if constexpr (!formula::HasUnitSlope<Op, I, 1> &&
                !formula::HasUnitSlope<Op, I, -1>) {
    constexpr std::make_index_sequence<std::popcount(Op::kSignature.reads[I])>
        kSaved;
    loops[I][kSlot<float>] = PartialLoop<Op, I, Vec<float>>(kSaved);
    loops[I][kSlot<double>] = PartialLoop<Op, I, Vec<double>>(kSaved);
  }
  if constexpr (I + 1 < Op::kSignature.arity) FillPartials<Op, I + 1>(loops);
}

template <class Op>
void FillValues(MapLoop (&loops)[kNumDTypes]) {
  constexpr Domain kDomain = Op::kSignature.domain;
  constexpr std::make_index_sequence<Op::kSignature.arity> kOperands;
  if constexpr (kDomain != Domain::kBool) {
    loops[kSlot<float>] = ValueLoop<Op, float>(kOperands);
    loops[kSlot<double>] = ValueLoop<Op, double>(kOperands);
  }
  if constexpr (kDomain == Domain::kNumeric || kDomain == Domain::kAny) {
    loops[kSlot<uint8_t>] = ValueLoop<Op, uint8_t>(kOperands);
    loops[kSlot<int32_t>] = ValueLoop<Op, int32_t>(kOperands);
    loops[kSlot<int64_t>] = ValueLoop<Op, int64_t>(kOperands);
  }
  if constexpr (kDomain == Domain::kBool || kDomain == Domain::kAny) {
    loops[kSlot<bool>] = ValueLoop<Op, uint8_t>(kOperands);
  }
}

template <class Condition, class V>
V Where(Condition condition, V if_true, V if_false) {
  if constexpr (std::is_integral_v<V>) {
    return condition ? if_true : if_false;
  } else {
    return Select(condition, if_true, if_false);
  }
}

template <class T>
constexpr MapLoop WhereLoop() {
  if constexpr (std::is_integral_v<T>) {
    return ScalarMap<&Where<uint8_t, T>>::Loop;
  } else {
    return VectorMap<&Where<Mask<T>, Vec<T>>>::Loop;
  }
}

}  // namespace

void FillElementwiseKernels(VectorKernels& kernels) {
  formula::ElementwiseOps::ForEach([&]<class Op>(Op /*op*/) {
    constexpr int kIndex = formula::ElementwiseOps::IndexOf<Op>();
    FillValues<Op>(kernels.elementwise[kIndex]);
    if constexpr (formula::HasPartials<Op>) {
      FillPartials<Op>(kernels.scale_by_partial[kIndex]);
    }
  });
  kernels.where[kSlot<bool>] = WhereLoop<uint8_t>();
  kernels.where[kSlot<uint8_t>] = WhereLoop<uint8_t>();
  kernels.where[kSlot<int32_t>] = WhereLoop<int32_t>();
  kernels.where[kSlot<int64_t>] = WhereLoop<int64_t>();
  kernels.where[kSlot<float>] = WhereLoop<float>();
  kernels.where[kSlot<double>] = WhereLoop<double>();
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE
