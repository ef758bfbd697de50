// Fourier transforms of a std::vector, with NumPy's conventions. The elements
// are doubles or active scalars, or std::complex of either. A transform is one
// step of the tape. It needs no library.

#ifndef TAPEFLOW_FFT_H_
#define TAPEFLOW_FFT_H_

#include <algorithm>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "tapeflow/base/error.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/fft/options.h"  // IWYU pragma: export
#include "tapeflow/fft/step.h"
#include "tapeflow/fft/transform.h"
#include "tapeflow/scalar.h"  // IWYU pragma: export
#include "tapeflow/scalar/complex.h"

namespace tapeflow {
namespace internal::fft {

template <class X>
struct PartTraits {
  using Type = X;
};
template <class T>
struct PartTraits<std::complex<T>> {
  using Type = T;
};

// The real type of X, which may be complex.
template <class X>
using Part = typename PartTraits<X>::Type;
template <class X>
concept RealOrComplex = scalar::ScalarType<Part<X>>;

template <class X>
Transform ChooseFor(const char* who, Kind kind, const std::vector<X>& x,
                    const FftOptions& options) {
  if (options.axis != 0 && options.axis != -1) {
    ThrowError(ErrorCode::kInvalidArgument, who, "axis ", options.axis,
               " is out of range for a vector");
  }
  return ChooseTransform(who, kind, std::ssize(x), options);
}

// The real numbers of the transform of `x`, which is cut or padded to fit.
template <class X>
std::vector<Part<X>> TransformParts(const Transform& transform,
                                    const std::vector<X>& x) {
  const size_t size = transform.input_size();
  std::vector<Part<X>> parts;
  parts.reserve(WorkSize(transform));
  parts.resize(size * transform.input_parts());
  for (size_t j = 0; j < std::min(size, x.size()); ++j) {
    if constexpr (scalar::kIsComplex<X>) {
      parts[2 * j] = x[j].real();
      parts[2 * j + 1] = x[j].imag();
    } else {
      parts[j * transform.input_parts()] = x[j];
    }
  }
  return LinearMap(transform)(std::move(parts));
}

template <class T>
std::vector<std::complex<T>> Paired(const std::vector<T>& parts) {
  std::vector<std::complex<T>> z(parts.size() / 2);
  for (size_t k = 0; k < z.size(); ++k) z[k] = {parts[2 * k], parts[2 * k + 1]};
  return z;
}

// Fft or Ifft. Those of a real signal are conjugates, and in each the second
// half mirrors the first.
template <class X>
std::vector<std::complex<Part<X>>> WholeSpectrum(Transform transform,
                                                 const std::vector<X>& x) {
  if constexpr (scalar::kIsComplex<X>) {
    return Paired(TransformParts(transform, x));
  } else {
    const bool inverse = transform.is_inverse();
    transform.kind = Kind::kFromReal;
    std::vector<std::complex<X>> z = Paired(TransformParts(transform, x));
    z.resize(transform.length);
    for (size_t k = 1; 2 * k < z.size(); ++k) {
      z[z.size() - k] = {z[k].real(), -z[k].imag()};
      if (inverse) std::swap(z[k], z[z.size() - k]);
    }
    return z;
  }
}

}  // namespace internal::fft

// y[k] = Σ x[j] exp(-2πi j k / n), for any length n.
template <internal::fft::RealOrComplex X>
std::vector<std::complex<internal::fft::Part<X>>> Fft(
    const std::vector<X>& x, const FftOptions& options = {}) {
  namespace fft = internal::fft;
  return fft::WholeSpectrum(
      fft::ChooseFor("Fft", fft::Kind::kForward, x, options), x);
}

// Its inverse, x[j] = Σ z[k] exp(2πi j k / n) / n.
template <internal::fft::RealOrComplex X>
std::vector<std::complex<internal::fft::Part<X>>> Ifft(
    const std::vector<X>& z, const FftOptions& options = {}) {
  namespace fft = internal::fft;
  return fft::WholeSpectrum(
      fft::ChooseFor("Ifft", fft::Kind::kInverse, z, options), z);
}

// Frequencies 0 to n / 2 of a real signal. The others are their conjugates.
template <internal::scalar::ScalarType T>
std::vector<std::complex<T>> Rfft(const std::vector<T>& x,
                                  const FftOptions& options = {}) {
  namespace fft = internal::fft;
  return fft::Paired(fft::TransformParts(
      fft::ChooseFor("Rfft", fft::Kind::kFromReal, x, options), x));
}

// The real signal of length n whose Rfft is `z`. It ignores the imaginary parts
// at frequency 0 and, if n is even, at n / 2. By default n is 2 (size - 1).
template <internal::fft::RealOrComplex X>
std::vector<internal::fft::Part<X>> Irfft(const std::vector<X>& z,
                                          const FftOptions& options = {}) {
  namespace fft = internal::fft;
  return fft::TransformParts(
      fft::ChooseFor("Irfft", fft::Kind::kToReal, z, options), z);
}
template <internal::fft::RealOrComplex X>
std::vector<internal::fft::Part<X>> Irfft(const std::vector<X>& z, int64_t n,
                                          const FftOptions& options = {}) {
  return Irfft(z, internal::fft::WithLength("Irfft", options, n));
}

}  // namespace tapeflow

#endif  // TAPEFLOW_FFT_H_
