// Discrete Fourier transforms of any length, with NumPy's conventions. They
// take floating or complex tensors, and keep their precision.

#ifndef TAPEFLOW_OPS_FFT_H_
#define TAPEFLOW_OPS_FFT_H_

#include <cstdint>

#include "absl/types/span.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/fft/options.h"  // IWYU pragma: export
#include "tapeflow/ops/reduction.h"

namespace tapeflow {

// y[k] = Σ x[j] exp(-2πi j k / n), along the last axis unless another is named.
Tensor Fft(const Tensor& x, const FftOptions& options = {});
// Its inverse, x[j] = Σ z[k] exp(2πi j k / n) / n.
Tensor Ifft(const Tensor& z, const FftOptions& options = {});

// Frequencies 0 to n / 2 of a real signal. The others are their conjugates.
Tensor Rfft(const Tensor& x, const FftOptions& options = {});
// The real signal of length n whose Rfft is `z`. It ignores the imaginary parts
// at frequency 0 and, if n is even, at n / 2. By default n is 2 (size - 1).
Tensor Irfft(const Tensor& z, int64_t n, const FftOptions& options = {});
Tensor Irfft(const Tensor& z, const FftOptions& options = {});

// For example Irfftn(z, {0, 1}, {.lengths = {5, 7}}).
struct FftnOptions {
  // FftOptions::length for each of the axes, or for none.
  Dims lengths = {};
  FftNorm norm = FftNorm::kBackward;
};

// The same along several axes. In Rfftn and Irfftn, the last one that is listed
// has half a spectrum.
Tensor Fftn(const Tensor& x, absl::Span<const int64_t> axes = kAllAxes,
            const FftnOptions& options = {});
Tensor Ifftn(const Tensor& z, absl::Span<const int64_t> axes = kAllAxes,
             const FftnOptions& options = {});
Tensor Rfftn(const Tensor& x, absl::Span<const int64_t> axes = kAllAxes,
             const FftnOptions& options = {});
Tensor Irfftn(const Tensor& z, absl::Span<const int64_t> axes = kAllAxes,
              const FftnOptions& options = {});

// The frequency of each element of an Fft, or of an Rfft, of n samples that are
// `spacing` apart. For n = 4 they are [0, 1, -2, -1] and [0, 1, 2], over
// n × spacing.
Tensor FftFrequencies(int64_t n, double spacing = 1,
                      DType dtype = DType::kFloat32);
Tensor RfftFrequencies(int64_t n, double spacing = 1,
                       DType dtype = DType::kFloat32);

// Moves frequency 0 to the middle of each axis, and back again.
Tensor FftShift(const Tensor& x, absl::Span<const int64_t> axes = kAllAxes);
Tensor IfftShift(const Tensor& x, absl::Span<const int64_t> axes = kAllAxes);

}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_FFT_H_
