// One integer with the vocabulary of Vec, so that an op on all numeric dtypes
// is written once. Arithmetic wraps, as in NumPy. A bool is a uint8_t here.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_WRAPPING_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_WRAPPING_H_

#include <compare>
#include <type_traits>

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

template <class T>
struct Wrapping {
  using Element = T;
  using Unsigned = std::make_unsigned_t<T>;

  // Implicit, so that a number may stand for an operand.
  // NOLINTNEXTLINE(google-explicit-constructor)
  Wrapping(Unsigned bits) : value(static_cast<T>(bits)) {}

  Unsigned bits() const { return static_cast<Unsigned>(value); }

  friend Wrapping operator+(Wrapping a, Wrapping b) {
    return a.bits() + b.bits();
  }
  friend Wrapping operator-(Wrapping a, Wrapping b) {
    return a.bits() - b.bits();
  }
  friend Wrapping operator*(Wrapping a, Wrapping b) {
    return a.bits() * b.bits();
  }
  friend Wrapping operator-(Wrapping a) { return 0 - a; }
  friend auto operator<=>(Wrapping a, Wrapping b) = default;

  friend Wrapping abs(Wrapping x) { return x.value < 0 ? -x : x; }
  friend Wrapping sign(Wrapping x) { return (x.value > 0) - (x.value < 0); }
  friend Wrapping maximum(Wrapping a, Wrapping b) {
    return a.value < b.value ? b : a;
  }
  friend Wrapping minimum(Wrapping a, Wrapping b) {
    return b.value < a.value ? b : a;
  }

  T value;
};

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_WRAPPING_H_
