// The special functions, and every elementwise op of tensors, on doubles and
// active scalars. It needs no library and no other package.
//
// It makes overloads of names such as Tanh, which can then no longer be passed
// as a function, as in Grad(Tanh). So <tapeflow/tapeflow.h> and the headers
// that it includes must not include it. They can use
// internal::scalar::Elementwise instead.

#ifndef TAPEFLOW_SPECIAL_H_
#define TAPEFLOW_SPECIAL_H_

// IWYU pragma: begin_exports
#include "tapeflow/scalar.h"
#include "tapeflow/scalar/complex_parts.h"
#include "tapeflow/scalar/elementwise.h"
#include "tapeflow/scalar/special.h"
// IWYU pragma: end_exports

#endif  // TAPEFLOW_SPECIAL_H_
