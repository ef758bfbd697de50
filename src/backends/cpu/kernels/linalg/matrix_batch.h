// Runs a function of matrices on each element of an op's batch.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_LINALG_MATRIX_BATCH_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_LINALG_MATRIX_BATCH_H_

#include <cstdint>
#include <optional>
#include <type_traits>

#include "absl/container/inlined_vector.h"
#include "src/backends/cpu/kernels/linalg/matrix.h"
#include "src/core/op.h"

namespace tapeflow::internal::cpu {

enum class MatrixOutcome : uint8_t {
  kDone,
  kNan,           // Every output is to be NaN.
  kNeedsFloat64,  // Rounding to float32 could have decided what happened.
};

// One element of an op's batch. All its matrices are dense, a vector is a row,
// and a number is 1 x 1. The inputs must not be written.
template <class T>
struct MatrixCall {
  static constexpr bool kIsFloat32 = std::is_same_v<T, float>;

  // Throws "op: the matrix at batch element [i, j] `problem`". In float32 it
  // leaves the verdict to float64.
  MatrixOutcome Refuse(const char* op, const char* problem) const;

  const OpCall& call;
  int64_t index;
  absl::InlinedVector<Block<T>, 3> inputs = {};
  absl::InlinedVector<Block<T>, 3> outputs = {};
};

template <class T>
using MatrixFunction = MatrixOutcome (*)(const MatrixCall<T>& element);

struct MatrixMethods {
  // If null, float32 is computed in float64.
  MatrixFunction<float> float32 = nullptr;
  MatrixFunction<double> float64 = nullptr;
  // The form that runs across the lanes. It gives the first output.
  std::optional<TinyOp> tiny = std::nullopt;
};

// Allocates the outputs, and computes each element of the batch unless they are
// all empty.
void ForEachMatrix(const OpCall& call, const MatrixMethods& methods);

template <MatrixFunction<float> kFloat32, MatrixFunction<double> kFloat64,
          TinyOp... kTiny>
void MatrixKernel(const OpCall& call) {
  ForEachMatrix(call, {kFloat32, kFloat64, kTiny...});
}

// Whether any input but the last is zero.
bool HasZeroDirection(const MatrixCall<double>& element);

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_LINALG_MATRIX_BATCH_H_
