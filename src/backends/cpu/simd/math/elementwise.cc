// The loops that map elements: those of Where, of conversions between dtypes,
// and of the elementwise ops and their derivatives, which are generated from
// their signatures and their overloads of Evaluate.

#include "tapeflow/base/elementwise.h"

#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

#include "src/backends/cpu/simd/math/evaluate.h"
#include "src/backends/cpu/simd/math/evaluate_costly.h"
#include "src/backends/cpu/simd/math/evaluate_elementary.h"
#include "src/backends/cpu/simd/math/evaluate_rounding.h"
#include "src/backends/cpu/simd/math/evaluate_special.h"
#include "src/backends/cpu/simd/math/map.h"
#include "src/backends/cpu/simd/math/narrow_loops.h"
#include "src/backends/cpu/simd/math/wrapping.h"
#include "src/backends/cpu/simd/vec.h"
#include "src/backends/cpu/simd/vector_kernels.h"
#include "src/backends/cpu/simd/vector_table.h"
#include "tapeflow/base/formula.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

// The common ops come first in the list. Each has loops of its own, into which
// its arithmetic is inlined, and the others share loops that call theirs.
template <class Op>
inline constexpr bool kIsCommon =
    formula::ElementwiseOps::IndexOf<Op>() <
    formula::BasicOps::kSize + formula::NetworkOps::kSize;

template <class Op, auto kFunction>
using FloatingMap = std::conditional_t<kIsCommon<Op>, VectorMap<kFunction>,
                                       CompactMap<kFunction>>;

template <class T, size_t>
using Repeat = T;

template <class Op, class... V>
[[gnu::flatten]] auto VectorValue(V... operands) {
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
    return FloatingMap<Op, &VectorValue<Op, Repeat<Vec<T>, kOperand>...>>::Loop;
  } else {
    return ScalarMap<&IntegerValue<Op, Repeat<T, kOperand>...>>::Loop;
  }
}

// `saved` holds those of a, b, c and y that the partial reads.
template <class Op, int I, class V, class... Saved>
[[gnu::flatten]] V ScaleByPartial(V g, Saved... saved) {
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
  return FloatingMap<Op, &ScaleByPartial<Op, I, V, Repeat<V, kSaved>...>>::Loop;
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
  using formula::Domain;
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

template <class Op>
void FillLoops(VectorKernels& kernels) {
  constexpr int kIndex = formula::ElementwiseOps::IndexOf<Op>();
  FillValues<Op>(kernels.elementwise[kIndex]);
  if constexpr (formula::HasPartials<Op>) {
    FillPartials<Op>(kernels.scale_by_partial[kIndex]);
  }
}

namespace {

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

template <class From, class To>
constexpr bool kSaturates = std::is_floating_point_v<From> &&
                            std::is_integral_v<To> && !std::is_same_v<To, bool>;

template <class From, class To>
To Convert(From x) {
  if constexpr (kSaturates<From, To>) {
    constexpr To kLowest = std::numeric_limits<To>::min();
    constexpr To kHighest = std::numeric_limits<To>::max();
    // kHighest may round up to a power of two, which is out of range too.
    if (x >= static_cast<From>(kHighest)) return kHighest;
    if (x > static_cast<From>(kLowest)) return static_cast<To>(x);
    return x < 0 ? kLowest : 0;
  } else {
    return static_cast<To>(x);
  }
}

template <class To>
using CastOfFloat = ScalarMap<&Convert<float, To>>;

template <class Narrow>
void FillNarrow(VectorKernels& kernels) {
  FillNarrowLoops<Narrow, CastOfFloat, bool, uint8_t, int32_t, int64_t, double>(
      kernels);
}

template <class From>
void FillCastsFrom(MapLoop (&loops)[kNumDTypes]) {
  loops[kSlot<bool>] = ScalarMap<&Convert<From, bool>>::Loop;
  loops[kSlot<uint8_t>] = ScalarMap<&Convert<From, uint8_t>>::Loop;
  loops[kSlot<int32_t>] = ScalarMap<&Convert<From, int32_t>>::Loop;
  loops[kSlot<int64_t>] = ScalarMap<&Convert<From, int64_t>>::Loop;
  loops[kSlot<float>] = ScalarMap<&Convert<From, float>>::Loop;
  loops[kSlot<double>] = ScalarMap<&Convert<From, double>>::Loop;
}

}  // namespace

[[gnu::cold]] void FillElementwiseKernels(VectorKernels& kernels) {
  formula::ElementwiseOps::ForEach(
      [&]<class Op>(Op /*op*/) { FillLoops<Op>(kernels); });
  kernels.where[kSlot<bool>] = WhereLoop<uint8_t>();
  kernels.where[kSlot<uint8_t>] = WhereLoop<uint8_t>();
  kernels.where[kSlot<int32_t>] = WhereLoop<int32_t>();
  kernels.where[kSlot<int64_t>] = WhereLoop<int64_t>();
  kernels.where[kSlot<float>] = WhereLoop<float>();
  kernels.where[kSlot<double>] = WhereLoop<double>();

  FillCastsFrom<uint8_t>(kernels.cast[kSlot<bool>]);
  FillCastsFrom<uint8_t>(kernels.cast[kSlot<uint8_t>]);
  FillCastsFrom<int32_t>(kernels.cast[kSlot<int32_t>]);
  FillCastsFrom<int64_t>(kernels.cast[kSlot<int64_t>]);
  FillCastsFrom<float>(kernels.cast[kSlot<float>]);
  FillCastsFrom<double>(kernels.cast[kSlot<double>]);
  FillNarrow<Float16Element>(kernels);
  FillNarrow<BFloat16Element>(kernels);
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE
