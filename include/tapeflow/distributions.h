// Probability distributions: their log densities and log tails on numbers,
// active scalars and tensors, and reparameterised draws of scalars. Scalars
// need no library. For tensors also include <tapeflow/tapeflow.h>, and for
// Eigen's types <tapeflow/eigen.h>.

#ifndef TAPEFLOW_DISTRIBUTIONS_H_
#define TAPEFLOW_DISTRIBUTIONS_H_

// IWYU pragma: begin_exports
#include "tapeflow/distributions/draws.h"
#include "tapeflow/distributions/multivariate.h"
#include "tapeflow/distributions/univariate.h"
#include "tapeflow/scalar.h"
#include "tapeflow/special.h"
// IWYU pragma: end_exports

#endif  // TAPEFLOW_DISTRIBUTIONS_H_
