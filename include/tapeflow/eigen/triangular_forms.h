// The derivatives of the Schur and QZ forms, by refinement. The Schur form of a
// is the QZ form of the pair a and I.

#ifndef TAPEFLOW_EIGEN_TRIANGULAR_FORMS_H_
#define TAPEFLOW_EIGEN_TRIANGULAR_FORMS_H_

#include <Eigen/Core>
#include <Eigen/LU>
#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <utility>
#include <vector>

#include "tapeflow/base/float_class.h"
#include "tapeflow/eigen/coefficients.h"
#include "tapeflow/eigen/matrix_step.h"
#include "tapeflow/eigen/refinement.h"
#include "tapeflow/eigen/singularity.h"

namespace tapeflow::internal::scalar {

template <class S>
using Pencil = std::array<Dense<S>, 2>;

// Finds unitary q and z for which q* a z is triangular for both matrices a of a
// pencil. A real form has a 2 x 2 block on its diagonal for each complex pair.
//
// Let q and z turn by the skew matrices whose lower blocks are Lq and Lz. That
// clears the lower blocks E of a form T if, beneath the diagonal,
// T Lz - Lq T = -E. These equations are solved block by block.
template <class S>
class TriangularForm {
  using Number = PlainCoefficient<S>;
  static constexpr int kOrder = kOrderOf<S>;

 public:
  // `values` is the form of the pencil's values, which those of q and z give.
  TriangularForm(const Pencil<S>& pencil, Pencil<Number> values, Dense<S> q,
                 Dense<S> z)
      : values_(std::move(values)),
        n_(q.rows()),
        q_(std::move(q)),
        z_(std::move(z)) {
    for (Eigen::Index k = 0; k < n_; k = blocks_.back().end) {
      const bool is_pair = k + 1 < n_ && values_[0].coeff(k + 1, k) != 0.0;
      blocks_.push_back({k, k + (is_pair ? 2 : 1)});
    }
    for (int m = 0; m < 2; ++m) {
      const double largest = Largest(values_[m], {0, n_});
      floors_[m] = RoundingNoise(n_, largest) / LeastGap(kOrder);
    }
    for (int pass = 0;; ++pass) {
      if (pass > 0 && pass < kOrder) {
        Orthonormalize(q_);
        Orthonormalize(z_);
      }
      for (int m = 0; m < 2; ++m)
        forms_[m] = Product(Adjoint(q_), Product(pencil[m], z_));
      if (pass == kOrder) break;
      ClearLowerBlocks();
    }
    Finish();
  }

  Dense<S>& q() { return q_; }
  Dense<S>& z() { return z_; }
  Pencil<S>& forms() { return forms_; }

 private:
  struct Span {
    Eigen::Index size() const { return end - begin; }

    Eigen::Index begin;
    Eigen::Index end;
  };

  static double Largest(const Dense<Number>& a, Span block) {
    double largest = 0;
    for (Eigen::Index j = block.begin; j < block.end; ++j) {
      for (Eigen::Index i = block.begin; i < block.end; ++i)
        largest = std::max(largest, std::abs(a.coeff(i, j)));
    }
    return largest;
  }

  // The inverse of the equations for one block. The unknowns are its entries in
  // Lz and then in Lq. It is empty if the two diagonal blocks share an
  // eigenvalue.
  Dense<Number> InverseFor(Span rows, Span cols) const {
    const Eigen::Index count = rows.size() * cols.size();
    const auto place = [&](Eigen::Index i, Eigen::Index j) {
      return i - rows.begin + (j - cols.begin) * rows.size();
    };
    Dense<Number> system = Filled<Number>(0, 2 * count, 2 * count);
    std::array<double, 2> scales = {};
    for (int m = 0; m < 2; ++m) {
      const Dense<Number>& t = values_[m];
      scales[m] = floors_[m] + std::max(Largest(t, rows), Largest(t, cols));
      if (scales[m] == 0) return {};
      for (Eigen::Index j = cols.begin; j < cols.end; ++j) {
        for (Eigen::Index i = rows.begin; i < rows.end; ++i) {
          const Eigen::Index equation = m * count + place(i, j);
          for (Eigen::Index k = rows.begin; k < rows.end; ++k)
            system.coeffRef(equation, place(k, j)) = t.coeff(i, k) / scales[m];
          for (Eigen::Index k = cols.begin; k < cols.end; ++k) {
            system.coeffRef(equation, count + place(i, k)) =
                -t.coeff(k, j) / scales[m];
          }
        }
      }
    }
    Dense<Number> inverse = system.inverse();
    for (Eigen::Index i = 0; i < inverse.size(); ++i) {
      const double size = std::abs(inverse.data()[i]);
      if (!ieee::IsFinite(size) || size * LeastGap(kOrder) > 1) return {};
      inverse.data()[i] /= scales[i / inverse.rows() / count];
    }
    return inverse;
  }

  // E + T Lz - Lq T in one block, for both forms.
  Dense<S> Residuals(Span rows, Span cols, const Dense<S>& lq,
                     const Dense<S>& lz) const {
    Dense<S> residuals(2 * rows.size() * cols.size(), 1);
    S* to = residuals.data();
    for (int m = 0; m < 2; ++m) {
      const Dense<Number>& t = values_[m];
      for (Eigen::Index j = cols.begin; j < cols.end; ++j) {
        for (Eigen::Index i = rows.begin; i < rows.end; ++i, ++to) {
          *to = Variation(forms_[m].coeff(i, j));
          for (Eigen::Index k = rows.end; k < n_; ++k) {
            if (t.coeff(i, k) != 0.0) *to += lz.coeff(k, j) * t.coeff(i, k);
          }
          for (Eigen::Index k = 0; k < cols.begin; ++k) {
            if (t.coeff(k, j) != 0.0) *to -= lq.coeff(i, k) * t.coeff(k, j);
          }
        }
      }
    }
    return residuals;
  }

  void ClearLowerBlocks() {
    Dense<S> lq(n_, n_);
    Dense<S> lz(n_, n_);
    ties_.clear();
    for (const Span cols : blocks_) {
      for (auto rows = blocks_.rbegin(); rows->begin > cols.begin; ++rows) {
        const Dense<Number> inverse = InverseFor(*rows, cols);
        if (inverse.size() == 0) {
          ties_.emplace_back(*rows, cols);
          continue;
        }
        const Dense<S> residuals = Residuals(*rows, cols, lq, lz);
        Eigen::Index unknown = 0;
        for (Dense<S>* l : {&lz, &lq}) {
          for (Eigen::Index j = cols.begin; j < cols.end; ++j) {
            for (Eigen::Index i = rows->begin; i < rows->end; ++i, ++unknown) {
              for (Eigen::Index k = 0; k < residuals.size(); ++k)
                l->coeffRef(i, j) -= residuals(k) * inverse.coeff(unknown, k);
            }
          }
        }
      }
    }
    Turn(q_, Added(Negated(Adjoint(lq)), lq));
    Turn(z_, Added(Negated(Adjoint(lz)), lz));
  }

  // A coupling that is left between two equal eigenvalues makes their
  // derivatives NaN, and those of all the columns between them.
  void Finish() {
    Dense<S> singular(1, n_);
    for (const auto& [rows, cols] : ties_) {
      S left = 0;
      for (const Dense<S>& form : forms_) {
        left += SingularityInAll(Rows(Columns(form, cols.begin, cols.size()),
                                      rows.begin, rows.size()));
      }
      AddToColumns(singular, cols.begin, rows.end, left);
    }
    for (const Span block : blocks_) {
      for (Eigen::Index j = block.begin; j < block.end; ++j) {
        AddToColumns(q_, j, j + 1, singular(j));
        AddToColumns(z_, j, j + 1, singular(j));
        for (int m = 0; m < 2; ++m) {
          for (Eigen::Index i = 0; i < n_; ++i) {
            S& entry = forms_[m].coeffRef(i, j);
            entry = i >= block.end ? S(0)
                                   : Revalued(entry, values_[m].coeff(i, j)) +
                                         singular(i) + singular(j);
          }
        }
      }
    }
  }

  Pencil<Number> values_;
  Eigen::Index n_;
  Dense<S> q_;
  Dense<S> z_;
  Pencil<S> forms_;
  std::vector<Span> blocks_;
  std::array<double, 2> floors_ = {};  // Smaller numbers of a form are noise.
  std::vector<std::pair<Span, Span>> ties_;
};

// RealQZ makes the second form diagonal where the first has a 2 x 2 block,
// which is a small SVD.
template <class A>
void DiagonalizePairs(TriangularForm<A>& form) {
  auto& [s, t] = form.forms();
  const Eigen::Index n = s.rows();
  const Dense<double> identity = Dense<double>::Identity(2, 2);
  const auto turn_columns = [](Dense<A>& x, Eigen::Index k,
                               const Dense<A>& by) {
    const Dense<A> turned = Product(Columns(x, k, 2), by);
    std::copy_n(turned.data(), turned.size(), x.data() + k * x.rows());
  };
  for (Eigen::Index k = 0; k + 1 < n; ++k) {
    if (s.coeff(k + 1, k) == 0) continue;
    const std::array<double, 2> values = {ToDouble(t.coeff(k, k)),
                                          ToDouble(t.coeff(k + 1, k + 1))};
    const Ties ties(values.data(), 2, DerivativeOrder<A>());
    SingularSystem<A> x = RefineSingularSystem(
        Rows(Columns(t, k, 2), k, 2), identity, values.data(), identity, ties);
    if (ties.any() || ties.AreTied(values[0], -values[1])) {
      const A singular = SingularityInAll(Couplings(x.middle, 0, 2));
      AddToColumns(x.u, 0, 2, singular);
      AddToColumns(x.v, 0, 2, singular);
    }
    turn_columns(form.q(), k, x.u);
    turn_columns(form.z(), k, x.v);
    for (Dense<A>& f : form.forms()) {
      turn_columns(f, k, x.v);
      f = Transposed(f);
      turn_columns(f, k, x.u);
      f = Transposed(f);
    }
    t.coeffRef(k, k + 1) = t.coeffRef(k + 1, k) = 0;
  }
}

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_EIGEN_TRIANGULAR_FORMS_H_
