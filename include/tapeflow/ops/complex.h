// Complex tensors from real ones, and back. The gradient of a real loss by z is
// ∂/∂Re + i ∂/∂Im, so `z - rate * gradient` descends.

#ifndef TAPEFLOW_OPS_COMPLEX_H_
#define TAPEFLOW_OPS_COMPLEX_H_

#include "tapeflow/core/tensor.h"
#include "tapeflow/ops/operand.h"

namespace tapeflow {

// re + i im, for floating parts of one dtype, which broadcast.
Tensor MakeComplex(const Operand& re, const Operand& im);
// magnitude · exp(i angle), likewise.
Tensor FromPolar(const Operand& magnitude, const Operand& angle);

// These four also take a real tensor, as numbers whose imaginary part is 0.
Tensor RealPart(const Tensor& z);
Tensor ImagPart(const Tensor& z);
// The complex conjugate.
Tensor Conj(const Tensor& z);
// The argument, from -π to π. Its gradient at 0 is 0.
Tensor Angle(const Tensor& z);

namespace internal {

// Two real tensors of one type as a complex one, and its inverse.
extern const OpDef kMakeComplex, kComplexParts;

}  // namespace internal
}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_COMPLEX_H_
