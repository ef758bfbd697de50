// Sparse Jacobians of a function of which only products with the Jacobian are
// known, as on tensors, where a tape does not show which elements an op reads.
//
// A tangent of NaN is a marker. By the zero rule it reaches just the outputs
// that depend on it, and unlike a number it never cancels. So a product with a
// direction that is NaN in some columns tells which rows have entries in them.

#ifndef TAPEFLOW_SRC_OPTIM_PROBED_JACOBIAN_H_
#define TAPEFLOW_SRC_OPTIM_PROBED_JACOBIAN_H_

#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tapeflow/optim/flat/jacobian.h"
#include "tapeflow/scalar/sparse/colouring.h"

namespace tapeflow::internal {

class ProbedJacobian {
 public:
  // Gives J v for each of `count` directions v. Both lie one after another.
  using Products = absl::FunctionRef<flat::Vector(
      const flat::Vector& directions, int count)>;

  ProbedJacobian(int num_rows, int num_columns)
      : num_rows_(num_rows), num_columns_(num_columns) {}

  // The Jacobian at a point, or nothing if it is dense there. After a first
  // point that is dense, it no longer looks.
  std::optional<flat::JacobianRows> At(Products products);

 private:
  // Whether direction d is set in column j.
  using Directions = absl::FunctionRef<bool(int d, int j)>;

  void ForEachProduct(Products products, int count, Directions is_set,
                      double value,
                      absl::FunctionRef<void(int d, const double*)> take) const;
  std::optional<scalar::Pattern> FindPattern(Products products) const;
  bool PatternHolds(Products products) const;
  bool UpdatePattern(Products products);

  int num_rows_;
  int num_columns_;
  bool is_dense_ = false;
  // It has every entry that any point so far has had.
  std::shared_ptr<const scalar::Pattern> pattern_;
  scalar::Pattern by_columns_;
  scalar::Colouring colours_{0};
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPTIM_PROBED_JACOBIAN_H_
