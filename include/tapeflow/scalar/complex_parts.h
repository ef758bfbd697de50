// The functions of <tapeflow/ops/complex.h>, and Abs, on std::complex of
// doubles and of active scalars. As on tensors, a real number counts as one
// whose imaginary part is 0.

#ifndef TAPEFLOW_SCALAR_COMPLEX_PARTS_H_
#define TAPEFLOW_SCALAR_COMPLEX_PARTS_H_

#include <complex>

#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/complex.h"
#include "tapeflow/scalar/elementwise.h"
#include "tapeflow/scalar/overloads.h"

namespace tapeflow {

TAPEFLOW_OF_TWO_SCALARS(MakeComplex, std::complex<Deepest<X, Y>>(a, b))
TAPEFLOW_OF_TWO_SCALARS(FromPolar, MakeComplexOfScalars(a* CosOfScalars(b),
                                                        a* SinOfScalars(b)))

TAPEFLOW_OF_ONE_SCALAR(RealPart, a)
TAPEFLOW_OF_ONE_SCALAR(ImagPart, (void)a, X(0))
TAPEFLOW_OF_ONE_SCALAR(Conj, a)
TAPEFLOW_OF_ONE_SCALAR(Angle, Atan2OfScalars(0.0, a))

// A function of the parts of z. The empty pack makes it a worse match than a
// user's own template of that name.
#define TAPEFLOW_OF_PARTS(Name, ...)                                   \
  template <class Z, class... Empty>                                   \
    requires(internal::scalar::kIsComplex<Z> && sizeof...(Empty) == 0) \
  auto Name(const Z& z, Empty... /*empty*/) {                          \
    using Part = internal::scalar::Deepest<typename Z::value_type>;    \
    [[maybe_unused]] const auto re = static_cast<Part>(z.real());      \
    [[maybe_unused]] const auto im = static_cast<Part>(z.imag());      \
    return __VA_ARGS__;                                                \
  }
TAPEFLOW_OF_PARTS(RealPart, re)
TAPEFLOW_OF_PARTS(ImagPart, im)
TAPEFLOW_OF_PARTS(Conj, MakeComplex(re, -im))
TAPEFLOW_OF_PARTS(Angle, Atan2(im, re))
TAPEFLOW_OF_PARTS(Abs, Hypot(re, im))
#undef TAPEFLOW_OF_PARTS

}  // namespace tapeflow

#endif  // TAPEFLOW_SCALAR_COMPLEX_PARTS_H_
