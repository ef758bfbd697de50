// What the tests of the vector kernels share.

#ifndef TAPEFLOW_TESTS_BACKENDS_CPU_SIMD_KERNEL_TESTING_H_
#define TAPEFLOW_TESTS_BACKENDS_CPU_SIMD_KERNEL_TESTING_H_

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <random>
#include <string>
#include <type_traits>
#include <vector>

#include "src/backends/cpu/runtime/isa.h"
#include "src/backends/cpu/simd/vector_kernels.h"
#include "tapeflow/base/elementwise.h"
#include "tapeflow/core/dtype.h"
#include "tests/support/catch.h"

namespace tapeflow::internal::cpu::testing {

template <class T>
inline constexpr int kSlot = static_cast<int>(kDTypeOf<T>);
template <class Op>
inline constexpr int kOpIndex = formula::ElementwiseOps::IndexOf<Op>();
template <class T>
inline constexpr T kInf = std::numeric_limits<T>::infinity();
template <class T>
inline constexpr T kNan = std::numeric_limits<T>::quiet_NaN();

// The loops of a set, leaving the active set as it was.
inline const VectorKernels& KernelsOf(const std::string& isa) {
  const std::string active = Kernels().isa;
  UseIsa(isa);
  const VectorKernels& kernels = Kernels().vector;
  UseIsa(active);
  return kernels;
}

// Runs the rest of a test case once for each supported set, whose loops are
// `k`.
#define TAPEFLOW_FOR_EACH_ISA()                                  \
  const std::string isa = GENERATE(from_range(SupportedIsas())); \
  CAPTURE(isa);                                                  \
  const VectorKernels& k = KernelsOf(isa)

// Runs a loop on one row of dense inputs.
template <class Out, class First, class... Rest>
std::vector<Out> Map(MapLoop loop, const std::vector<First>& first,
                     const std::vector<Rest>&... rest) {
  const MapInput inputs[] = {{first.data(), 0, 1}, {rest.data(), 0, 1}...};
  std::vector<Out> out(first.size());
  loop(1, out.size(), inputs, out.data());
  return out;
}

// The values of an op; those of a predicate are bytes.
template <class Op, class T, class... Rest>
auto Values(const VectorKernels& kernels, const std::vector<T>& first,
            const Rest&... rest) {
  using Out = std::conditional_t<Op::kSignature.is_predicate, uint8_t, T>;
  return Map<Out>(kernels.elementwise[kOpIndex<Op>][kSlot<T>], first, rest...);
}

// Equality in which NaN matches NaN.
template <class T>
bool Same(const std::vector<T>& a, const std::vector<T>& b) {
  if (a.size() != b.size()) return false;
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] != b[i] && !(std::isnan(a[i]) && std::isnan(b[i]))) {
      UNSCOPED_INFO("element " << i << ": " << +a[i] << " and " << +b[i]);
      return false;
    }
  }
  return true;
}

// The error in units in the last place. It is infinite unless NaN, ∞ and the
// sign of zero match.
template <class T>
double Ulps(T got, long double exact) {
  const T rounded = static_cast<T>(exact);
  if (std::isnan(rounded)) return std::isnan(got) ? 0 : kInf<double>;
  if (std::signbit(got) != std::signbit(rounded)) return kInf<double>;
  if (!std::isfinite(rounded) || !std::isfinite(got)) {
    return got == rounded ? 0 : kInf<double>;
  }
  const int exponent =
      std::ilogb(std::fmax(std::fabs(exact), std::numeric_limits<T>::min()));
  return std::ldexp(std::fabs(got - exact),
                    std::numeric_limits<T>::digits - 1 - exponent);
}

template <class T>
std::vector<T> Uniform(size_t n, double low, double high, int seed = 1) {
  std::mt19937_64 engine(seed);
  std::vector<T> values(n);
  for (T& x : values) x = low + (high - low) * (engine() * 0x1p-64);
  return values;
}

template <class T>
std::vector<T> SpecialValues() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values = {kNan<T>};
  for (const T x : std::vector<T>{0,
                                  Limits::denorm_min(),
                                  Limits::min(),
                                  Limits::epsilon(),
                                  0.25,
                                  0.5,
                                  1 - Limits::epsilon() / 2,
                                  1,
                                  1 + Limits::epsilon(),
                                  2,
                                  2.5,
                                  3,
                                  4,
                                  5,
                                  6,
                                  25,
                                  800,
                                  1 / Limits::epsilon() - 0.5F,
                                  1 / Limits::epsilon() + 1,
                                  2 / Limits::epsilon() + 2,
                                  Limits::max(),
                                  kInf<T>}) {
    values.insert(values.end(), {x, -x});
  }
  return values;
}

// Every ordered pair of special values.
template <class T>
struct SpecialPairs {
  SpecialPairs() {
    const std::vector<T> values = SpecialValues<T>();
    for (const T x : values) {
      a.insert(a.end(), values.begin(), values.end());
      b.insert(b.end(), values.size(), x);
    }
  }

  std::vector<T> a;
  std::vector<T> b;
};

}  // namespace tapeflow::internal::cpu::testing

#endif  // TAPEFLOW_TESTS_BACKENDS_CPU_SIMD_KERNEL_TESTING_H_
