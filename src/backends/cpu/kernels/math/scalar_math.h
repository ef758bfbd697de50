// Arithmetic on single elements, for the kernels that are plain loops.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_MATH_SCALAR_MATH_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_MATH_SCALAR_MATH_H_

#include <type_traits>

namespace tapeflow::internal::cpu {

// The type to compute in: unsigned for an integer, so that overflow wraps.
template <class T>
using Wrapping =
    typename std::conditional_t<std::is_integral_v<T> && std::is_signed_v<T>,
                                std::make_unsigned<T>,
                                std::type_identity<T>>::type;

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_MATH_SCALAR_MATH_H_
