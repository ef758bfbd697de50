// The only file of the library that compiles Eigen. It reads compressed rows as
// compressed columns, so what it factorises is the transpose.

#include "src/backends/cpu/kernels/sparse/factors.h"

// A program may hold another version of Eigen, or the same one with another
// alignment. Under one name, the linker would merge their inline functions.
#define Eigen tapeflow_eigen  // NOLINT(readability-identifier-naming)
#define EIGEN_DONT_PARALLELIZE
#include <Eigen/SparseCholesky>
#include <Eigen/SparseLU>
#undef Eigen

#include <algorithm>
#include <cmath>
#include <limits>
#include <mutex>
#include <new>
#include <utility>

#include "src/core/fail.h"

namespace tapeflow::internal::cpu {
namespace {

namespace eigen = ::tapeflow_eigen;

using EigenSparse = eigen::SparseMatrix<double, eigen::ColMajor, int32_t>;
using EigenIndices = eigen::VectorX<int32_t>;
using EigenPermutation =
    eigen::PermutationMatrix<eigen::Dynamic, eigen::Dynamic, int32_t>;

// Gives `shared`, which `make` sets if no thread has. The lock is not held
// meanwhile, so that a fork need not wait.
template <class T, class Make>
std::shared_ptr<const T> SharedOrMade(Mutex& mutex,
                                      std::shared_ptr<const T>& shared,
                                      const Make& make) {
  {
    const std::scoped_lock lock(mutex);
    if (shared != nullptr) return shared;
  }
  auto made = std::make_shared<const T>(make());
  const std::scoped_lock lock(mutex);
  return shared = std::move(made);
}

// It has nothing to do with any matrix.
std::vector<double> IrregularVector(int64_t size) {
  std::vector<double> x(size);
  for (int64_t i = 0; i < size; ++i)
    x[i] = 0.5 + std::sin(static_cast<double>(i * i));
  return x;
}

}  // namespace

// Eigen keeps an analysis inside a solver, and cannot copy one. These are the
// members that its analyzePattern sets.
struct SparseAnalysis::ForCholesky {
  EigenPermutation order;
  EigenIndices parents;
  std::vector<int32_t> column_starts;  // Of L.
  int64_t workspace;
};

struct SparseAnalysis::ForLu {
  EigenPermutation order;
  EigenIndices parents;
};

class SparseFactors::Cholesky : public eigen::SimplicialLLT<EigenSparse> {
 public:
  using Analysis = SparseAnalysis::ForCholesky;

  Analysis Analyze(const EigenSparse& a) {
    analyzePattern(a);
    const int32_t* starts = m_matrix.outerIndexPtr();
    // The number of entries in L has overflowed.
    if (!std::is_sorted(starts, starts + a.cols() + 1)) throw std::bad_alloc();
    return {m_P,
            m_parent,
            {starts, starts + a.cols() + 1},
            Workspace(*this).size()};
  }

  bool Factorize(const Analysis& analysis, const EigenSparse& a) {
    m_P = analysis.order;
    m_Pinv = m_P.inverse();
    m_parent = analysis.parents;
    m_matrix.resize(a.rows(), a.cols());
    std::ranges::copy(analysis.column_starts, m_matrix.outerIndexPtr());
    m_matrix.resizeNonZeros(analysis.column_starts.back());
    Workspace(*this).resize(analysis.workspace);
    m_analysisIsOk = true;
    factorize(a);
    return m_info == eigen::Success;
  }

  double SmallestPivot() const {
    double least = std::numeric_limits<double>::infinity();
    for (eigen::Index j = 0; j < cols(); ++j)
      least = std::min(least, m_matrix.valuePtr()[m_matrix.outerIndexPtr()[j]]);
    return least * least;
  }

 private:
  // Eigen 5 renamed it.
  template <class Self>
  static EigenIndices& Workspace(Self& self) {
    if constexpr (requires { self.m_workSpace; }) {
      return self.m_workSpace;
    } else {
      return self.m_nonZerosPerCol;
    }
  }
};

class SparseFactors::Lu : public eigen::SparseLU<EigenSparse> {
 public:
  using Analysis = SparseAnalysis::ForLu;

  Analysis Analyze(const EigenSparse& a) {
    analyzePattern(a);
    return {m_perm_c, m_etree};
  }

  bool Factorize(const Analysis& analysis, const EigenSparse& a) {
    // Eigen keeps the sizes of the caches in a function's static.
    Singleton([] { return eigen::l1CacheSize(); });
    m_perm_c = analysis.order;
    m_etree = analysis.parents;
    m_analysisIsOk = true;
    factorize(a);
    if (m_lastError.starts_with("UNABLE")) throw std::bad_alloc();
    m_mat = EigenSparse(a.rows(), a.cols());
    return m_factorizationIsOk;
  }

  double SmallestPivot() const {
    double least = std::numeric_limits<double>::infinity();
    for (eigen::Index j = 0; j < cols(); ++j) {
      SCMatrix::InnerIterator entry(m_Lstore, j);
      while (entry && entry.index() != j) ++entry;
      least = std::min(least, entry ? std::fabs(entry.value()) : 0);
    }
    return least;
  }
};

SparseAnalysis::SparseAnalysis(const CompressedRows& pattern)
    : starts_(pattern.starts().begin(), pattern.starts().end()),
      columns_(pattern.columns().begin(), pattern.columns().end()),
      mirrors_(columns_.size()) {
  // Going down the rows meets the entries of each column in order.
  std::vector<int32_t> next = starts_;
  bool is_symmetric = true;
  for (int32_t row = 0; row < num_rows(); ++row) {
    for (int32_t k = starts_[row]; k < starts_[row + 1]; ++k) {
      const int32_t column = columns_[k];
      if (k > starts_[row] && column <= columns_[k - 1])
        Fail("SparseSolve", "the columns of row ", row, " must ascend");
      is_symmetric = is_symmetric && next[column] < starts_[column + 1] &&
                     columns_[next[column]] == row;
      if (is_symmetric) mirrors_[k] = next[column]++;
    }
  }
  if (!is_symmetric) mirrors_ = std::vector<int32_t>();
}

SparseFactors::SparseFactors(std::shared_ptr<const SparseAnalysis> analysis,
                             std::vector<double> values)
    : analysis_(std::move(analysis)),
      values_(std::move(values)),
      kind_(Factorize()) {
  if (kind_ != Kind::kCholesky) cholesky_.reset();
  if (kind_ != Kind::kLu) lu_.reset();
}

SparseFactors::~SparseFactors() = default;

SparseFactors::Kind SparseFactors::Factorize() {
  const SparseAnalysis& pattern = *analysis_;
  const int64_t n = pattern.num_rows();
  if (n == 0) return Kind::kCholesky;
  double largest = 0;
  for (const double value : values_) {
    if (!std::isfinite(value)) return Kind::kNotFinite;
    largest = std::max(largest, std::fabs(value));
  }
  // Eigen's LU may not end on a matrix with many empty rows.
  if (std::ranges::adjacent_find(pattern.starts_) != pattern.starts_.end())
    return Kind::kSingular;

  EigenSparse a(n, n);
  a.resizeNonZeros(pattern.num_entries());
  std::ranges::copy(pattern.starts_, a.outerIndexPtr());
  std::ranges::copy(pattern.columns_, a.innerIndexPtr());
  std::ranges::copy(values_, a.valuePtr());
  const auto factorize = [&]<class F>(std::unique_ptr<F>& factors,
                                      auto& analysis) {
    factors = std::make_unique<F>();
    const auto analyze = [&] { return factors->Analyze(a); };
    if (!factors->Factorize(*SharedOrMade(pattern.mutex_, analysis, analyze),
                            a)) {
      factors.reset();
      return false;
    }
    return true;
  };
  // Rounding seldom leaves a singular matrix a pivot of exactly zero. A small
  // one may be due to scaling, and so only calls for a closer look.
  const auto unless_singular = [&](const auto& factors, Kind kind) {
    return factors.SmallestPivot() <= 1e-7 * largest &&
                   (IsNearlySingular() || HasNullVector())
               ? Kind::kSingular
               : kind;
  };
  if (MayBeDefinite() && factorize(cholesky_, pattern.cholesky_))
    return unless_singular(*cholesky_, Kind::kCholesky);
  return factorize(lu_, pattern.lu_) ? unless_singular(*lu_, Kind::kLu)
                                     : Kind::kSingular;
}

// Whether the matrix is exactly symmetric, with a positive diagonal.
bool SparseFactors::MayBeDefinite() const {
  const std::vector<int32_t>& mirrors = analysis_->mirrors_;
  int64_t num_positive = 0;
  for (int32_t k = 0; k < std::ssize(mirrors); ++k) {
    if (values_[k] != values_[mirrors[k]]) return false;
    if (mirrors[k] == k && values_[k] > 0) ++num_positive;
  }
  return num_positive == analysis_->num_rows();
}

// The least relative change of the entries that makes a singular is about the
// reciprocal of the spectral radius of |a⁻¹| |a|, whatever the units of the
// rows and columns. This takes steps of the power method on that matrix. Near a
// singular one a⁻¹ has rank 1, and one vector of signs gives its magnitudes.
bool SparseFactors::IsNearlySingular() const {
  constexpr int kSteps = 3;
  constexpr double kGrowth = 0.1 / std::numeric_limits<double>::epsilon();
  const SparseAnalysis& pattern = *analysis_;
  const int64_t n = pattern.num_rows();
  std::vector<double> signs = IrregularVector(n);
  Substitute(signs, /*transpose=*/true);
  std::vector<double> x(n, 1);
  for (int step = 0; step < kSteps; ++step) {
    std::vector<double> next(n);
    for (int64_t row = 0; row < n; ++row) {
      for (int32_t k = pattern.starts_[row]; k < pattern.starts_[row + 1]; ++k)
        next[row] += std::fabs(values_[k] * x[pattern.columns_[k]]);
      next[row] = std::copysign(next[row], signs[row]);
    }
    Substitute(next, /*transpose=*/false);
    double growth = 0;
    for (const double value : next) {
      if (!std::isfinite(value)) return true;
      growth = std::max(growth, std::fabs(value));
    }
    if (growth < kGrowth) return false;
    for (int64_t i = 0; i < n; ++i) x[i] = next[i] / growth;
  }
  return true;
}

// Rounding errors where the factors fill in can hide a matrix that is exactly
// singular from that test. Refining a solution of a x = 0 then leaves x at a
// null vector, where for any other matrix it takes nearly all of x away.
bool SparseFactors::HasNullVector() const {
  constexpr int kSteps = 3;
  const SparseAnalysis& pattern = *analysis_;
  const int64_t n = pattern.num_rows();
  std::vector<double> x = IrregularVector(n);
  std::vector<double> correction(n);
  for (int step = 0; step < kSteps; ++step) {
    for (int64_t row = 0; row < n; ++row) {
      // The residual must be more exact than the factors are.
      long double sum = 0;
      for (int32_t k = pattern.starts_[row]; k < pattern.starts_[row + 1]; ++k)
        sum += static_cast<long double>(values_[k]) * x[pattern.columns_[k]];
      correction[row] = static_cast<double>(sum);
    }
    Substitute(correction, /*transpose=*/false);
    for (int64_t i = 0; i < n; ++i) x[i] -= correction[i];
  }
  const auto largest =
      std::ranges::max_element(x, {}, [](double y) { return std::fabs(y); });
  return std::fabs(correction[largest - x.begin()]) < std::fabs(*largest) / 2;
}

void SparseFactors::Substitute(std::vector<double>& x, bool transpose) const {
  const eigen::VectorXd right = eigen::VectorXd::Map(x.data(), std::ssize(x));
  eigen::VectorXd solution(right.size());
  if (cholesky_ != nullptr) {
    cholesky_->_solve_impl(right, solution);
  } else if (lu_ == nullptr) {
    solution.setConstant(std::numeric_limits<double>::quiet_NaN());
  } else if (transpose) {
    lu_->_solve_impl(right, solution);
  } else {
    lu_->transpose()._solve_impl(right, solution);
  }
  std::copy_n(solution.data(), solution.size(), x.begin());
}

// Sets `residual` to b - a x, or b - aᵀ x. Gives the least relative change of
// the entries and of b for which x is exact, which no choice of units affects.
double SparseFactors::BackwardError(const std::vector<double>& x,
                                    const std::vector<double>& b,
                                    bool transpose,
                                    std::vector<double>& residual) const {
  const SparseAnalysis& pattern = *analysis_;
  residual = b;
  std::vector<double> sizes(b.size());
  for (int32_t row = 0; row < pattern.num_rows(); ++row) {
    for (int32_t k = pattern.starts_[row]; k < pattern.starts_[row + 1]; ++k) {
      const int32_t column = pattern.columns_[k];
      const double term = values_[k] * x[transpose ? row : column];
      residual[transpose ? column : row] -= term;
      sizes[transpose ? column : row] += std::fabs(term);
    }
  }
  double error = 0;
  for (size_t i = 0; i < b.size(); ++i) {
    if (!std::isfinite(residual[i]))
      return std::numeric_limits<double>::infinity();
    // Numbers that underflow have no relative accuracy.
    constexpr double kTiny = std::numeric_limits<double>::min() * 0x1p53;
    error = std::max(
        error, std::fabs(residual[i]) / (sizes[i] + std::fabs(b[i]) + kTiny));
  }
  return error;
}

// LU's pivots depend on the units of the unknowns, and poor ones lose digits.
// Iterative refinement wins them back. Cholesky's method loses none that way.
void SparseFactors::SolveInPlace(std::vector<double>& x, bool transpose) const {
  if (lu_ == nullptr) return Substitute(x, transpose);
  constexpr int kMaxSteps = 5;
  constexpr double kEnough = 1e-13;
  const std::vector<double> b = x;
  Substitute(x, transpose);
  std::vector<double> residual;
  double last = std::numeric_limits<double>::max();
  for (int step = 0; step < kMaxSteps; ++step) {
    const double error = BackwardError(x, b, transpose, residual);
    // Noise in an unknown that should be zero keeps the error from falling.
    if (error <= kEnough || error > last / 2) return;
    last = error;
    Substitute(residual, transpose);
    for (size_t i = 0; i < x.size(); ++i) x[i] += residual[i];
  }
}

}  // namespace tapeflow::internal::cpu
