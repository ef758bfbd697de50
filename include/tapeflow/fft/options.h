// The options of a Fourier transform, on tensors and on vectors alike.

#ifndef TAPEFLOW_FFT_OPTIONS_H_
#define TAPEFLOW_FFT_OPTIONS_H_

#include <cstdint>
#include <optional>

namespace tapeflow {

// Where the division by the length n goes. The names are NumPy's.
enum class FftNorm : uint8_t {
  kBackward,  // The inverse divides by n.
  kOrtho,     // Both directions divide by √n, which keeps the 2-norm.
  kForward,   // The forward transform divides by n.
};

// For example Fft(x, {.length = 1024, .axis = 0, .norm = FftNorm::kOrtho}).
struct FftOptions {
  // The length n of the signal. The input is cut, or padded with zeros, at its
  // end to suit it.
  std::optional<int64_t> length = {};
  int64_t axis = -1;
  FftNorm norm = FftNorm::kBackward;
};

}  // namespace tapeflow

#endif  // TAPEFLOW_FFT_OPTIONS_H_
