// Eigen matrices and arrays of active scalars, and the transforms on them. It
// needs only Eigen. Include it before any code that uses the two together.

#ifndef TAPEFLOW_EIGEN_H_
#define TAPEFLOW_EIGEN_H_

// X11 defines these as macros, and Eigen uses them as names.
#pragma push_macro("Complex")
#pragma push_macro("Status")
#pragma push_macro("Success")
#undef Complex
#undef Status
#undef Success

// IWYU pragma: begin_exports
#include "tapeflow/eigen/angle_axis.h"
#include "tapeflow/eigen/blocks.h"
#include "tapeflow/eigen/complex.h"
#include "tapeflow/eigen/factorizations.h"
#include "tapeflow/eigen/givens.h"
#include "tapeflow/eigen/iterative.h"
#include "tapeflow/eigen/linalg.h"
#include "tapeflow/eigen/matrix_base.h"
#include "tapeflow/eigen/matrix_functions.h"
#include "tapeflow/eigen/num_traits.h"
#include "tapeflow/eigen/products.h"
#include "tapeflow/eigen/quaternion.h"
#include "tapeflow/eigen/schur.h"
#include "tapeflow/eigen/sparse.h"
#include "tapeflow/eigen/sparse_cholesky.h"
#include "tapeflow/eigen/sparse_lu.h"
#include "tapeflow/eigen/sparse_plain_cholesky.h"
#include "tapeflow/eigen/sparse_qr.h"
#include "tapeflow/eigen/sparse_zeros.h"
#include "tapeflow/eigen/svd.h"
#include "tapeflow/eigen/umeyama.h"
#include "tapeflow/scalar.h"
// IWYU pragma: end_exports

#pragma pop_macro("Complex")
#pragma pop_macro("Status")
#pragma pop_macro("Success")

#endif  // TAPEFLOW_EIGEN_H_
