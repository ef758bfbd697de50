// Fourier transforms of plain arrays, for T of float or double.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_FFT_FFT_ENGINE_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_FFT_FFT_ENGINE_H_

#include <cstdint>

#include "tapeflow/fft/transform.h"

namespace tapeflow::internal::cpu {

// Transforms the dense [outer, input_size, inner] array `in` along its middle
// axis, into `out`, which does not overlap it. A complex number is two Ts. The
// result does not depend on the number of threads. `who` is named if memory
// runs out.
template <class T>
void FftAlongAxis(const char* who, const fft::Transform& transform,
                  int64_t outer, int64_t inner, const T* in, T* out);

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_FFT_FFT_ENGINE_H_
