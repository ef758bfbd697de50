// The boundary between pooling's driver and its loops in simd/.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_NN_POOLING_KERNELS_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_NN_POOLING_KERNELS_H_

#include <array>
#include <cstdint>

namespace tapeflow::internal::cpu {

// Some windows side by side, all of which have the same places inside the
// image. Strides count elements.
struct WindowRun {
  int64_t count;
  int64_t channels;
  // The places inside the image, at least one.
  int64_t rows;
  int64_t columns;
  // The number of the first of them, and the width of the whole window.
  int64_t first_choice;
  int64_t window_width;

  void* image;  // Points to the first of those places.
  int64_t row_stride;
  int64_t window_stride;
  // From a place to one that is worth fetching for later windows. The rows of
  // a window interleave, which the CPU does not foresee.
  int64_t lookahead;
  void* pooled;  // These two have a pixel for each window.
  const void* choices;
  int64_t choices_lookahead;
  bool accumulate;  // A loop that writes the image adds to it.
};

using PoolLoop = void (*)(const WindowRun& run);

// By float32 and float64, and then in the order of the ops of
// src/ops/nn/pooling.h, which says what each does.
struct PoolingKernels {
  std::array<PoolLoop, 6> loops[2];
};

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_NN_POOLING_KERNELS_H_
