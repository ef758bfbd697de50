// The loops over plain memory other than the matrix product. An entry for a
// dtype that its op does not accept is null. Sizes and strides count elements.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_VECTOR_KERNELS_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_VECTOR_KERNELS_H_

#include <cstdint>

#include "tapeflow/base/elementwise.h"
#include "tapeflow/core/dtype.h"

namespace tapeflow::internal::cpu {

// An input of a map: element (r, c) is data[r * row_stride + c * step].
struct MapInput {
  const void* data;
  int64_t row_stride;
  int64_t step;  // 1, or 0 to repeat one element along the row.
};

// Fills the dense rows x columns matrix `out`, which may be a dense input too.
using MapLoop = void (*)(int64_t rows, int64_t columns, const MapInput* inputs,
                         void* out);

// Reduces the middle axis of a dense [outer, n, inner] array, for n >= 1.
using ReduceLoop = void (*)(int64_t outer, int64_t n, int64_t inner,
                            const void* in, void* out);

// Works on each row of a dense [rows, n] array, for n >= 1.
using RowLoop = void (*)(int64_t rows, int64_t n, const void* in, void* out);

// Writes elements [first, first + n) of the stream that `key` names. An element
// depends only on the key and its position.
using RandomLoop = void (*)(const int64_t key[2], int64_t first, int64_t n,
                            void* out);

// m = beta1 m + (1 - beta1) g;  v = beta2 v + (1 - beta2) g²;
// w = decay w - step_size m / (sqrt(v) v_scale + epsilon).
struct AdamCoefficients {
  double beta1, beta2, decay, step_size, v_scale, epsilon;
};

// u = momentum u + g;  w = w - rate u, or w - rate (momentum u + g) if
// nesterov. With no velocity u, w = w - rate g.
struct SgdCoefficients {
  double rate, momentum;
  bool nesterov;
};

// Kernels index these tables by dtype, and call what they find unchecked. No
// complex tensor reaches them: see OpDef::expand_complex.
static_assert(kNumDTypes == 10,
              "give the new dtype its loops, or have kernels convert it first");

struct VectorKernels {
  static constexpr int kNumOps = formula::ElementwiseOps::kSize;

  // By position in ElementwiseOps, then by the dtype of the operands.
  MapLoop elementwise[kNumOps][kNumDTypes] = {};
  // ChainProduct(g, Partial<I>(point)) in one pass, by op, I and dtype. The
  // inputs are g and then those of a, b, c, y that the partial reads. Null for
  // a unit slope.
  MapLoop scale_by_partial[kNumOps][3][kNumDTypes] = {};
  // Inputs: a bool condition and the two branches.
  MapLoop where[kNumDTypes] = {};
  // By source and then target. Floating to integer truncates and saturates,
  // with NaN going to 0; between integers it wraps; to bool it is x != 0.
  MapLoop cast[kNumDTypes][kNumDTypes] = {};

  // Sum and product take int64 and floating dtypes, max and min every dtype.
  ReduceLoop sum[kNumDTypes] = {};
  ReduceLoop product[kNumDTypes] = {};
  ReduceLoop max[kNumDTypes] = {};
  ReduceLoop min[kNumDTypes] = {};

  RowLoop softmax[kNumDTypes] = {};
  RowLoop log_softmax[kNumDTypes] = {};
  RowLoop log_sum_exp[kNumDTypes] = {};  // One output for each row.
  // For one row: an entry of its log-softmax, and its softmax times a factor,
  // under the zero rule unless that is 0. `out` may be `in`.
  double (*log_softmax_at[kNumDTypes])(int64_t n, const void* in,
                                       int64_t place) = {};
  void (*scaled_softmax[kNumDTypes])(int64_t n, const void* in, double factor,
                                     void* out) = {};

  RandomLoop uniform[kNumDTypes] = {};  // In [0, 1).
  RandomLoop normal[kNumDTypes] = {};

  bool (*has_nan[kNumDTypes])(int64_t n, const void* in) = {};
  // out[r * out_stride + c] = in[c * in_stride + r].
  void (*transpose[kNumDTypes])(int64_t rows, int64_t columns, const void* in,
                                int64_t in_stride, void* out,
                                int64_t out_stride) = {};
  // Σ |x|, which is at least the largest |x|, and is not finite if one is not.
  double (*magnitude[kNumDTypes])(int64_t n, const void* in) = {};
  // These give that sum for the new state. The velocity `u` may be null.
  double (*sgd[kNumDTypes])(int64_t n, const SgdCoefficients& coefficients,
                            const void* g, void* w, void* u) = {};
  double (*adam[kNumDTypes])(int64_t n, const AdamCoefficients& coefficients,
                             const void* g, void* w, void* m, void* v) = {};
};

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_VECTOR_KERNELS_H_
