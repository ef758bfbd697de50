// The parts of shape rules. Those that take an `op` throw in its name.

#ifndef TAPEFLOW_SRC_OPS_CHECKS_H_
#define TAPEFLOW_SRC_OPS_CHECKS_H_

#include <cstdint>

#include "absl/types/span.h"
#include "src/core/fail.h"
#include "src/core/op.h"

namespace tapeflow::internal {

inline Dims DimsOf(absl::Span<const int64_t> shape) {
  return {shape.begin(), shape.end()};
}

// Whether two sizes could be equal, when either may be unknown.
inline bool MayEqual(int64_t a, int64_t b) {
  return a == b || a == kUnknownDim || b == kUnknownDim;
}
bool MayEqual(absl::Span<const int64_t> a, absl::Span<const int64_t> b);

// A shape that a user asked for, in which no size is negative.
Shape RequestedShape(const char* op, absl::Span<const int64_t> dims);

// The index of element `position`, in row-major order, for a message.
Dims IndexAt(const Shape& shape, int64_t position);

// 0, 1, ..., rank - 1.
Dims AllAxes(int64_t rank);

// `axis` of `shape` counted from the front.
int64_t NormalizeAxis(const char* op, int64_t axis, const Shape& shape);
// The same for distinct axes, which come back sorted, or for kAllAxes.
Dims NormalizeAxes(const char* op, absl::Span<const int64_t> axes,
                   const Shape& shape);

// `axis`, if it is one of input 0 and counts from the front.
int64_t CheckedAxis(const OpCall& call, int64_t axis);

void CheckFloating(const char* op, const Tensor& x);
void CheckFloatingOrComplex(const char* op, const Tensor& x);
// Any dtype but bool.
inline void CheckNumeric(const char* op, const Tensor& x) {
  if (x.dtype() == DType::kBool)
    Fail(op, "needs numbers, got ", x.type(), "; Cast it first");
}
void CheckSameDType(const char* op, const Tensor& a, const Tensor& b);
void CheckIndices(const char* op, const Tensor& indices);

Shape BroadcastShapes(const char* op, const Shape& a, const Shape& b);
// The common shape of all the inputs.
Shape BroadcastInputs(const OpCall& call);

// The shape rule of an op whose output is like its first input.
TensorType LikeFirstInput(const OpCall& call, int output);
// That of an op that reduces the last axis of a floating tensor.
TensorType InferRowReduction(const OpCall& call, int output);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_CHECKS_H_
