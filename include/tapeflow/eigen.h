// Eigen matrices and arrays of active scalars, and the transforms on them. It
// needs only Eigen. Include it before any code that uses the two together.

#ifndef TAPEFLOW_EIGEN_H_
#define TAPEFLOW_EIGEN_H_

// IWYU pragma: begin_exports
#include "tapeflow/eigen/blocks.h"
#include "tapeflow/eigen/iterative.h"
#include "tapeflow/eigen/linalg.h"
#include "tapeflow/eigen/num_traits.h"
#include "tapeflow/eigen/products.h"
#include "tapeflow/eigen/sparse.h"
#include "tapeflow/eigen/sparse_qr.h"
#include "tapeflow/eigen/sparse_zeros.h"
#include "tapeflow/scalar.h"
// IWYU pragma: end_exports

#endif  // TAPEFLOW_EIGEN_H_
