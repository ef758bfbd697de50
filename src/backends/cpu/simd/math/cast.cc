// Conversions between dtypes.

#include <cstdint>
#include <limits>
#include <type_traits>

#include "src/backends/cpu/simd/math/map.h"
#include "src/backends/cpu/simd/vector_kernels.h"
#include "src/backends/cpu/simd/vector_table.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

namespace {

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

[[gnu::cold]] void FillCastKernels(VectorKernels& kernels) {
  FillCastsFrom<uint8_t>(kernels.cast[kSlot<bool>]);
  FillCastsFrom<uint8_t>(kernels.cast[kSlot<uint8_t>]);
  FillCastsFrom<int32_t>(kernels.cast[kSlot<int32_t>]);
  FillCastsFrom<int64_t>(kernels.cast[kSlot<int64_t>]);
  FillCastsFrom<float>(kernels.cast[kSlot<float>]);
  FillCastsFrom<double>(kernels.cast[kSlot<double>]);
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE
