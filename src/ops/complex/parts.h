// Complex ops as real ones. An op on a complex tensor takes it apart, computes
// with real ops, and puts the results together. The derivatives of those ops
// are then the complex derivatives, in every mode and order, and the compiler
// fuses them like any others.

#ifndef TAPEFLOW_SRC_OPS_COMPLEX_PARTS_H_
#define TAPEFLOW_SRC_OPS_COMPLEX_PARTS_H_

#include <utility>

#include "absl/functional/function_ref.h"
#include "src/core/host.h"
#include "src/core/op.h"
#include "tapeflow/ops/complex.h"

namespace tapeflow::internal {

Parts PartsOf(const Tensor& z);
inline Tensor FromParts(const Parts& z) { return MakeComplex(z.re, z.im); }

// The real parts of `inputs`, and their imaginary parts. One that is not
// complex is in both lists.
std::pair<TensorList, TensorList> PartsOfEach(Inputs inputs);

// `f` of each part of `x`, or of `x` itself if that is real.
Tensor MapParts(const Tensor& x, absl::FunctionRef<Tensor(const Tensor&)> f);

// The two parts along a new last axis.
Tensor StackedParts(const Tensor& z);

// What Apply does with complex inputs. See OpDef::expand_complex.
void ExpandComplex(const OpCall& call);

// Some expansions: of an op that is linear and has real coefficients, of one
// that is bilinear, and of one that has no complex form.
void ApplyToEachPart(const OpCall& call);
void MultiplyParts(const OpCall& call);
[[noreturn]] void RefuseComplex(const OpCall& call);
// That of each elementwise formula.
void ExpandComplexFormula(const OpCall& call);

Tensor CastFromComplex(const Tensor& z, DType dtype);
Tensor ComplexPower(const Tensor& z, double exponent);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_COMPLEX_PARTS_H_
