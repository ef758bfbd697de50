// The triangular factor L of JᵀJ + D² for a sparse J and a diagonal D: its
// Cholesky factorisation, and solves with it.

#ifndef TAPEFLOW_OPTIM_FLAT_SPARSE_FACTOR_H_
#define TAPEFLOW_OPTIM_FLAT_SPARSE_FACTOR_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <memory>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/optim/flat/jacobian.h"
#include "tapeflow/optim/flat/sparse/panel_kernels.h"
#include "tapeflow/optim/flat/sparse/rank_one_factor.h"
#include "tapeflow/optim/flat/sparse/supernodes.h"

namespace tapeflow::internal::flat {

// Vectors are in the order of J's columns unless they are said to be in L's.
class SparseFactor {
 public:
  // Each of `long_rows` has a RankOneFactor in place of its fill. SparseQr
  // needs a factor that has none.
  explicit SparseFactor(std::shared_ptr<const Pattern> pattern,
                        std::vector<int> long_rows = {})
      : pattern_(std::move(pattern)),
        long_rows_(std::move(long_rows)),
        layout_(*pattern_, long_rows_),
        rows_(layout_.jacobian.offsets.back() + kPanelPadding),
        factor_(layout_.factor.offsets.back() + kPanelPadding) {}

  const std::shared_ptr<const Pattern>& pattern() const { return pattern_; }
  const Supernodes& layout() const { return layout_; }
  bool has_long_rows() const { return !long_rows_.empty(); }

  PanelView group(int g) {
    return {rows_.data() + layout_.jacobian.offsets[g],
            layout_.jacobian.rows.length(g)};
  }
  PanelView supernode(int s) {
    return {factor_.data() + layout_.factor.offsets[s],
            layout_.factor.rows.length(s)};
  }

  // J becomes `jacobian` with each column times its factor.
  void Load(const JacobianRows& jacobian, const Vector& factors) {
    const Vector ordered = Ordered(factors);
    const Panels& groups = layout_.jacobian;
    double* to = rows_.data();
    for (int g = 0; g < groups.count(); ++g) {
      const std::span<const int> columns = groups.rows.row(g);
      const int* sources = &layout_.sources[groups.rows.starts[g]];
      const double* row =
          &jacobian.values[pattern_->starts[layout_.first_rows[g]]];
      for (int i = 0; i < groups.widths[g]; ++i, row += columns.size()) {
        for (size_t k = 0; k < columns.size(); ++k)
          *to++ = row[sources[k]] * ordered[columns[k]];
      }
    }
    long_values_.clear();
    for (const int i : long_rows_) {
      Vector& row = long_values_.emplace_back(factors.size());
      jacobian.ForEachInRow(
          i, [&](size_t j, double value) { row[j] = value * factors[j]; });
    }
  }

  // Gives false if rounding leaves JᵀJ + D² not positive definite.
  bool Cholesky(const Vector& squares_of_d) {
    updates_.clear();
    if (!CholeskyOfPanels(Ordered(squares_of_d))) return false;
    for (const Vector& row : long_values_)
      updates_.emplace_back(SolveLower(row));
    return true;
  }

  // L⁻¹ b, in the order of L. A sparse b costs little.
  Vector SolveLower(const Vector& b) const {
    using Kernels = PanelKernels<kPlainLanes>;
    Vector y = Ordered(b);
    Vector local;
    for (int s = 0; s < layout_.factor.count(); ++s) {
      const std::span<const int> rows = layout_.factor.rows.row(s);
      const int width = layout_.factor.widths[s];
      if (MaxNorm(&y[rows[0]], width) == 0) continue;
      const double* column = &factor_[layout_.factor.offsets[s]];
      Gather(y, rows, local);
      for (int j = 0; j < width; ++j, column += rows.size()) {
        local[j] /= column[j];
        Kernels::AddMultiple(-local[j], column + j + 1, local.data() + j + 1,
                             static_cast<int>(rows.size()) - j - 1);
      }
      for (size_t i = 0; i < rows.size(); ++i) y[rows[i]] = local[i];
    }
    for (const RankOneFactor& update : updates_) update.SolveLower(y);
    return y;
  }

  // L⁻ᵀ y, for a y in the order of L.
  Vector SolveUpper(Vector y) const {
    for (size_t k = updates_.size(); k-- > 0;) updates_[k].SolveUpper(y);
    Vector local;
    for (int s = layout_.factor.count(); s-- > 0;) {
      const std::span<const int> rows = layout_.factor.rows.row(s);
      Gather(y, rows, local);
      for (int j = layout_.factor.widths[s]; j-- > 0;) {
        const double* column =
            &factor_[layout_.factor.offsets[s] + j * rows.size()];
        const double known =
            Dot(column + j + 1, local.data() + j + 1, rows.size() - j - 1);
        y[rows[j]] = local[j] = (local[j] - known) / column[j];
      }
    }
    Vector x(y.size());
    for (size_t k = 0; k < y.size(); ++k) x[layout_.order[k]] = y[k];
    return x;
  }

  Vector Solve(const Vector& b) const { return SolveUpper(SolveLower(b)); }

  // The least eigenvalue of L Lᵀ, by inverse iteration. It is a little too high
  // if others are near it.
  double LeastEigenvalue() const {
    Vector v(layout_.size());
    for (size_t j = 0; j < v.size(); ++j) v[j] = Irregular(j * j) - 0.7;
    for (int round = 0; round < 2; ++round) {
      const double norm = Norm(v);
      for (double& element : v) element /= norm;
      v = Solve(v);
    }
    return AllFinite(v) ? 1 / Norm(v) : 0;
  }

  // `v` in the order of L.
  Vector Ordered(const Vector& v) const {
    Vector ordered;
    Gather(v, layout_.order, ordered);
    return ordered;
  }

 private:
  static void Gather(const Vector& from, std::span<const int> places,
                     Vector& to) {
    to.resize(places.size());
    for (size_t i = 0; i < places.size(); ++i) to[i] = from[places[i]];
  }

  bool CholeskyOfPanels(const Vector& diagonal) {
#if defined(__x86_64__) && !defined(__AVX2__)
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
      return CholeskyWithAvx2(diagonal);
#endif
    return CholeskyWith<kPlainLanes>(diagonal);
  }

#if defined(__x86_64__) && !defined(__AVX2__)
  // Most programs are built for the oldest processors, and this is three times
  // as fast on the others.
  [[gnu::target("avx2,fma")]] bool CholeskyWithAvx2(const Vector& diagonal) {
    return CholeskyWith<4>(diagonal);
  }
#endif

  // Each supernode in turn collects all that is added to it.
  template <int kLanes>
  TAPEFLOW_INLINE bool CholeskyWith(const Vector& diagonal) {
    using Kernels = PanelKernels<kLanes>;
    std::vector<int> identity(diagonal.size());
    std::iota(identity.begin(), identity.end(), 0);
    std::vector<int> place_of(diagonal.size());  // In the supernode.
    std::vector<int> places(diagonal.size());
    for (int s = 0; s < layout_.factor.count(); ++s) {
      const std::span<const int> rows = layout_.factor.rows.row(s);
      const int height = static_cast<int>(rows.size());
      const int width = layout_.factor.widths[s];
      const PanelView target = supernode(s);
      std::fill_n(target.data, target.stride * width, 0.0);
      for (int i = 0; i < height; ++i) place_of[rows[i]] = i;
      for (const bool is_group : {true, false}) {
        const Panels& panels = is_group ? layout_.jacobian : layout_.factor;
        for (const auto [p, first, last] : panels.OverlapsWith(s)) {
          const std::span<const int> rest = panels.rows.row(p).subspan(first);
          for (size_t i = 0; i < rest.size(); ++i)
            places[i] = place_of[rest[i]];
          const PanelView source = is_group ? group(p) : supernode(p);
          Kernels::AddProducts(is_group ? 1 : -1,
                               {source.data + first, source.stride},
                               static_cast<int>(rest.size()), last - first,
                               panels.widths[p], places.data(), target);
        }
        for (int j = 0; is_group && j < width; ++j)
          target.data[j * (target.stride + 1)] += diagonal[rows[j]];
      }
      if (!Kernels::Factorize(target, height, width, identity.data()))
        return false;
    }
    return true;
  }

  std::shared_ptr<const Pattern> pattern_;
  std::vector<int> long_rows_;
  Supernodes layout_;
  Vector rows_;    // The panels of J.
  Vector factor_;  // Those of L.
  std::vector<Vector> long_values_;
  // L is the product of the panels' triangle and these.
  std::vector<RankOneFactor> updates_;
};

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_OPTIM_FLAT_SPARSE_FACTOR_H_
