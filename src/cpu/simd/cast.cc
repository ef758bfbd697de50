// Conversions between dtypes, as loops that the compiler can vectorise.

#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "src/cpu/simd/vector_table.h"
#include "src/cpu/vector_kernels.h"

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

// A block of fixed length that is read before it is written vectorises with no
// test for overlap. The scalar loop has a stride, which keeps it small.
template <class From, class To>
void Cast(int64_t rows, int64_t columns, const MapInput* inputs, void* out) {
  constexpr int kBlock = 32;
  const MapInput input = inputs[0];
  for (int64_t r = 0; r < rows; ++r) {
    const From* from =
        static_cast<const From*>(input.data) + r * input.row_stride;
    To* to = static_cast<To*>(out) + r * columns;
    int64_t c = 0;
    if constexpr (!kSaturates<From, To>) {
      for (; input.step == 1 && c + kBlock <= columns; c += kBlock) {
        To block[kBlock];
        for (int i = 0; i < kBlock; ++i) {
          block[i] = Convert<From, To>(from[c + i]);
        }
        std::memcpy(to + c, block, sizeof(block));
      }
    }
    for (; c < columns; ++c) to[c] = Convert<From, To>(from[c & -input.step]);
  }
}

template <class From>
void FillCastsFrom(MapLoop (&loops)[kNumDTypes]) {
  loops[kSlot<bool>] = Cast<From, bool>;
  loops[kSlot<uint8_t>] = Cast<From, uint8_t>;
  loops[kSlot<int32_t>] = Cast<From, int32_t>;
  loops[kSlot<int64_t>] = Cast<From, int64_t>;
  loops[kSlot<float>] = Cast<From, float>;
  loops[kSlot<double>] = Cast<From, double>;
}

}  // namespace

void FillCastKernels(VectorKernels& kernels) {
  FillCastsFrom<uint8_t>(kernels.cast[kSlot<bool>]);
  FillCastsFrom<uint8_t>(kernels.cast[kSlot<uint8_t>]);
  FillCastsFrom<int32_t>(kernels.cast[kSlot<int32_t>]);
  FillCastsFrom<int64_t>(kernels.cast[kSlot<int64_t>]);
  FillCastsFrom<float>(kernels.cast[kSlot<float>]);
  FillCastsFrom<double>(kernels.cast[kSlot<double>]);
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE
