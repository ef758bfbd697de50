// The ops beneath the Fourier transforms: one for each fft::Kind. They neither
// cut nor pad their input.

#ifndef TAPEFLOW_SRC_OPS_FFT_FFT_OPS_H_
#define TAPEFLOW_SRC_OPS_FFT_FFT_OPS_H_

#include <cstdint>

#include "src/core/schema.h"
#include "tapeflow/fft/transform.h"

namespace tapeflow::internal {

// But for the axis, these are the members of an fft::Transform.
struct FftAttributes {
  int64_t axis;
  int64_t length;
  double scale;
};
struct RealFftAttributes {
  FftAttributes common;
  double pair_scale;
};
extern const Schema<FftAttributes> kFft, kIfft;
extern const Schema<RealFftAttributes> kRfft, kIrfft;

// What a call of one of those computes, and the call that computes that.
fft::Transform FftOf(const OpDef& op, Attributes attributes);
Tensor ApplyFft(const fft::Transform& transform, const Tensor& x, int64_t axis);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_FFT_FFT_OPS_H_
