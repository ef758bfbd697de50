// The factors of a square sparse matrix, always in float64, and what all the
// matrices of one pattern share. Threads may use both at once.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_SPARSE_FACTORS_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_SPARSE_FACTORS_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "src/backends/cpu/kernels/sparse/compressed_rows.h"
#include "src/core/fork.h"

namespace tapeflow::internal::cpu {

// The orderings and elimination trees of a pattern. Each method's are found
// when a matrix first needs them.
class SparseAnalysis {
 public:
  // Throws unless the columns of each row ascend.
  explicit SparseAnalysis(const CompressedRows& pattern);

  bool IsOf(const CompressedRows& pattern) const {
    return pattern.starts() == starts_ && pattern.columns() == columns_;
  }
  int64_t num_rows() const { return std::ssize(starts_) - 1; }
  int64_t num_entries() const { return std::ssize(columns_); }

 private:
  friend class SparseFactors;
  struct ForCholesky;
  struct ForLu;

  std::vector<int32_t> starts_;
  std::vector<int32_t> columns_;
  // The entry that mirrors each, if the pattern is symmetric.
  std::vector<int32_t> mirrors_;

  mutable Mutex mutex_;  // For the members below.
  mutable std::shared_ptr<const ForCholesky> cholesky_;
  mutable std::shared_ptr<const ForLu> lu_;
};

class SparseFactors {
 public:
  enum class Kind : uint8_t { kCholesky, kLu, kSingular, kNotFinite };

  SparseFactors(std::shared_ptr<const SparseAnalysis> analysis,
                std::vector<double> values);
  ~SparseFactors();

  Kind kind() const { return kind_; }
  const SparseAnalysis& analysis() const { return *analysis_; }
  const std::vector<double>& values() const { return values_; }

  // Replaces x by a⁻¹ x or a⁻ᵀ x, or by NaN if there are no factors.
  void SolveInPlace(std::vector<double>& x, bool transpose) const;

 private:
  class Cholesky;
  class Lu;

  Kind Factorize();
  bool MayBeDefinite() const;
  bool IsNearlySingular() const;
  bool HasNullVector() const;
  // SolveInPlace without its refinement.
  void Substitute(std::vector<double>& x, bool transpose) const;
  double BackwardError(const std::vector<double>& x,
                       const std::vector<double>& b, bool transpose,
                       std::vector<double>& residual) const;

  std::shared_ptr<const SparseAnalysis> analysis_;
  std::vector<double> values_;
  std::unique_ptr<Cholesky> cholesky_;
  std::unique_ptr<Lu> lu_;
  Kind kind_;
};

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_SPARSE_FACTORS_H_
