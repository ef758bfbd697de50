// The elementwise ops as functions of single doubles, where a bool is 0 or 1.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_SCALAR_FUNCTIONS_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_SCALAR_FUNCTIONS_H_

#include "tapeflow/base/special_families.h"

namespace tapeflow::internal::cpu {

// It ignores the operands past its op's arity.
using ScalarFunction = double (*)(double a, double b, double c);

// For a position in formula::ElementwiseOps. An op that active scalars have
// gives the very value that they get.
ScalarFunction ScalarFunctionOf(int position);

// Any derivative of BetaInc, whether or not it is in that list.
double BetaIncDerivative(formula::BetaIncMember member, double x, double a,
                         double b);

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_SCALAR_FUNCTIONS_H_
