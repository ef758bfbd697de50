// What optim::Covariance gives.

#ifndef TAPEFLOW_OPTIM_COVARIANCE_H_
#define TAPEFLOW_OPTIM_COVARIANCE_H_

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

namespace tapeflow {

namespace internal {

class CovarianceSource {
 public:
  virtual ~CovarianceSource() = default;

  virtual int64_t size() const = 0;
  // One row after another.
  virtual std::vector<double> Block(int64_t row, int64_t column, int64_t rows,
                                    int64_t columns) const = 0;
};

// Specialised for each type of leaf, with static Lbfgs, LevenbergMarquardt,
// Covariance and AsMatrix.
template <class Leaf>
struct MinimizerImpl;

}  // namespace internal

namespace optim {

// The covariance of the unknowns of a fit. They are numbered in the order of
// their tree, and a manifold counts as its tangent space. Entries are computed
// when they are asked for, and several threads may ask at once.
//
// A block is a std::vector of rows where Leaf is double, and a float64 Tensor
// where it is Tensor.
template <class Leaf>
class CovarianceMatrix {
 public:
  explicit CovarianceMatrix(
      std::shared_ptr<const internal::CovarianceSource> source)
      : source_(std::move(source)) {}

  int64_t size() const { return source_->size(); }

  double operator()(int64_t row, int64_t column) const {
    return source_->Block(row, column, 1, 1)[0];
  }

  // The block of this size whose first entry is at (row, column).
  auto Block(int64_t row, int64_t column, int64_t rows, int64_t columns) const {
    return internal::MinimizerImpl<Leaf>::AsMatrix(
        source_->Block(row, column, rows, columns), rows, columns);
  }

  // The covariance of `count` unknowns from `first` on.
  auto Block(int64_t first, int64_t count) const {
    return Block(first, first, count, count);
  }

  auto Dense() const { return Block(0, size()); }

 private:
  std::shared_ptr<const internal::CovarianceSource> source_;
};

}  // namespace optim

}  // namespace tapeflow

#endif  // TAPEFLOW_OPTIM_COVARIANCE_H_
