// Which linear map a Fourier transform is, and how a call's options choose it.

#ifndef TAPEFLOW_FFT_TRANSFORM_H_
#define TAPEFLOW_FFT_TRANSFORM_H_

#include <cmath>
#include <cstdint>

#include "tapeflow/base/error.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/fft/options.h"

namespace tapeflow::internal::fft {

// No memory holds a longer signal, and arithmetic on lengths cannot overflow.
inline constexpr int64_t kMaxLength = int64_t{1} << 48;

// With ω = exp(-2πi / n) and weights c:
enum class Kind : uint8_t {
  kForward,   // y[k] = c Σ x[j] ωʲᵏ
  kInverse,   // x[j] = c Σ y[k] ω⁻ʲᵏ
  kFromReal,  // y[k] = c[k] Σ x[j] ωʲᵏ for real x, and k up to n / 2
  kToReal,    // x[j] = Re Σ c[k] y[k] ω⁻ʲᵏ, over those k
};

struct Transform {
  bool is_real() const {
    return kind == Kind::kFromReal || kind == Kind::kToReal;
  }
  bool is_inverse() const {
    return kind == Kind::kInverse || kind == Kind::kToReal;
  }
  // Whether the real signal is transformed as half as many complex numbers.
  bool is_packed() const { return is_real() && length % 2 == 0; }
  // The length of the complex transform that does the work.
  int64_t complex_length() const { return is_packed() ? length / 2 : length; }

  // The numbers of elements on each side, and of real numbers in an element.
  int64_t input_size() const {
    return kind == Kind::kToReal ? length / 2 + 1 : length;
  }
  int64_t output_size() const { return Adjoint().input_size(); }
  int input_parts() const { return kind == Kind::kFromReal ? 1 : 2; }
  int output_parts() const { return Adjoint().input_parts(); }

  // The conjugate transpose, which is the gradient rule.
  Transform Adjoint() const {
    const Kind of_real = is_inverse() ? Kind::kFromReal : Kind::kToReal;
    const Kind of_complex = is_inverse() ? Kind::kForward : Kind::kInverse;
    return {is_real() ? of_real : of_complex, length, scale, pair_scale};
  }

  Kind kind;
  int64_t length;
  // c. In a real transform it weighs only frequencies 0 and n / 2, each of
  // which is its own mirror image, and `pair_scale` weighs the others.
  double scale = 1;
  double pair_scale = scale;
};

// Throws in the name of `who` unless a transform can have this length.
inline int64_t CheckedLength(const char* who, int64_t length) {
  if (length > kMaxLength) {
    ThrowError(ErrorCode::kResourceExhausted, who, "the length is ", length,
               ", and can be at most 2^48");
  }
  return CheckAtLeast(who, "the length", length, 1);
}

// The transform that `options` ask for, of an input with `size` elements.
inline Transform ChooseTransform(const char* who, Kind kind, int64_t size,
                                 const FftOptions& options) {
  const bool is_half = kind == Kind::kToReal;
  if (!options.length && size < (is_half ? 2 : 1)) {
    ThrowError(ErrorCode::kInvalidArgument, who, "an axis of size ", size,
               " makes a signal of no elements; give a length");
  }
  const int64_t length = options.length.value_or(is_half ? 2 * size - 2 : size);
  Transform transform = {kind, CheckedLength(who, length)};
  if (options.norm == FftNorm::kOrtho) {
    transform.scale = 1 / std::sqrt(static_cast<double>(length));
  } else if (transform.is_inverse() == (options.norm == FftNorm::kBackward)) {
    transform.scale = 1 / static_cast<double>(length);
  }
  // In half a spectrum, a frequency stands for its mirror image too.
  transform.pair_scale = (is_half ? 2 : 1) * transform.scale;
  return transform;
}

// The options of a call that gives the length as an argument.
inline FftOptions WithLength(const char* who, FftOptions options, int64_t n) {
  if (options.length.value_or(n) != n) {
    ThrowError(ErrorCode::kInvalidArgument, who, "got two lengths, ", n,
               " and ", *options.length);
  }
  options.length = n;
  return options;
}

}  // namespace tapeflow::internal::fft

#endif  // TAPEFLOW_FFT_TRANSFORM_H_
