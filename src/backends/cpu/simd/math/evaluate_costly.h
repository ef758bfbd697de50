// The values of the ops in base/special_families.h. Their algorithms are long
// and branch on each element, so they are compiled once, for no instruction
// set.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_EVALUATE_COSTLY_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_EVALUATE_COSTLY_H_

#include <array>
#include <bit>
#include <cstdint>

#include "src/backends/cpu/runtime/scalar_functions.h"
#include "src/backends/cpu/simd/math/approximation.h"
#include "src/backends/cpu/simd/vec.h"
#include "tapeflow/base/elementwise.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

// A single number fills a vector with copies, so a lane that repeats the one
// before it takes that result.
template <class T>
[[gnu::noinline]] Vec<T> CallByLane(ScalarFunction function, Vec<T> a,
                                    Vec<T> b = 0, Vec<T> c = 0) {
  std::array<uint64_t, 3> last = {};
  double y = 0;
  bool is_first = true;
  return LaneByLane(
      [&](double p, double q, double r) {
        const auto bits =
            std::bit_cast<std::array<uint64_t, 3>>(std::array{p, q, r});
        if (is_first || bits != last) y = function(p, q, r);
        is_first = false;
        last = bits;
        return y;
      },
      a, b, c);
}

template <formula::IsCostly Op, class T, class... Rest>
Vec<T> Evaluate(Op /*op*/, Vec<T> a, Rest... rest) {
  constexpr int kPosition = formula::ElementwiseOps::IndexOf<Op>();
  if constexpr (kPosition < formula::ElementwiseOps::kSize) {
    return CallByLane<T>(ScalarFunctionOf(kPosition), a, rest...);
  } else {
    const ScalarFunction function = [](double x, double p, double q) {
      return BetaIncDerivative(Op::kMember, x, p, q);
    };
    return CallByLane<T>(function, a, rest...);
  }
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_EVALUATE_COSTLY_H_
