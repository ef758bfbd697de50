// Without one coupling the matrix falls into halves. In the bases that
// diagonalise those, the whole is diag(d) + z zᵀ, or for singular values
// diag(d) with z in place of one row, whose square is diag(d)² + z zᵀ. The new
// values are the roots of a secular equation, and the new vectors are the old
// ones times a matrix that has a closed form. This is Cuppen's method. Gu and
// Eisenstat's recomputed z keeps the vectors orthogonal.

#include "src/backends/cpu/kernels/linalg/divide_and_conquer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <vector>

#include "src/backends/cpu/kernels/linalg/secular.h"
#include "src/backends/cpu/runtime/thread_pool.h"

namespace tapeflow::internal::cpu {
namespace {

// Up to this order, the QR iteration is the quicker.
constexpr int64_t kMaxIteratedOrder = 16;

// The floor is far below the rounding error, and keeps squares in range.
bool IsNegligibleCoupling(const double* d, const double* e, int64_t i) {
  constexpr double kFloor = 1e-60;
  return std::abs(e[i]) <= kFloor + kEpsilonOf<double> / 2 *
                                        (std::abs(d[i]) + std::abs(d[i + 1]));
}

// The order of the diagonal block that starts at `first` and is not coupled to
// what follows.
int64_t UncoupledOrder(int64_t n, const double* d, const double* e,
                       int64_t first) {
  int64_t last = first;
  while (last + 1 < n && !IsNegligibleCoupling(d, e, last)) ++last;
  return last + 1 - first;
}

// Rows i and j become c i + s j and c j - s i.
template <class T>
void RotateRows(const Block<T>& a, int64_t i, int64_t j, double c, double s) {
  LinalgLoopsOf<T>().rotate(a.columns, static_cast<T>(c), static_cast<T>(s),
                            a.Row(i), a.Row(j));
}

// The implicit QR iteration with Wilkinson's shift.
template <class T>
bool IterateQr(double* d, double* e, const Block<T>& vectors) {
  int64_t sweeps_left = 30 * vectors.rows;
  for (int64_t last = vectors.rows - 1; last > 0;) {
    int64_t first = last;
    while (first > 0 && !IsNegligibleCoupling(d, e, first - 1)) --first;
    if (first == last) {
      --last;
      continue;
    }
    if (first > 0) e[first - 1] = 0;
    if (--sweeps_left < 0) return false;
    const double half = (d[last - 1] - d[last]) / 2;
    const double square = e[last - 1] * e[last - 1];
    const double shift =
        d[last] -
        square / (half + std::copysign(std::sqrt(half * half + square), half));
    double x = d[first] - shift;
    double bulge = e[first];
    for (int64_t k = first; k < last; ++k) {
      double r = std::sqrt(x * x + bulge * bulge);
      if (r < 1e-140) r = std::hypot(x, bulge);
      const double c = r > 0 ? x / r : 1;
      const double s = r > 0 ? bulge / r : 0;
      if (k > first) e[k - 1] = r;
      const double w = s * (d[k + 1] - d[k]) + 2 * c * e[k];
      d[k] += s * w;
      d[k + 1] -= s * w;
      x = e[k] = c * w - e[k];
      if (k + 1 < last) {
        bulge = s * e[k + 1];
        e[k + 1] *= c;
      }
      RotateRows(vectors, k, k + 1, c, s);
    }
  }
  return true;
}

// Joins two solved halves. Its arrays are allocated once, for the largest join.
template <class T>
class HalvesJoiner {
 public:
  HalvesJoiner(int64_t n, bool singular)
      : singular_(singular),
        numbers_(Matrix<double>::Padded(6, n)),
        gathered_(1, n * (n + 1)),
        mixtures_(singular ? 2 : 1, n * n),
        roots_(n),
        supports_(n),
        order_(n) {
    kept_.reserve(n);
    deflated_.reserve(n);
  }

  // The first half ends before row `cut`, and was coupled by `coupling`.
  void JoinEigenvectors(double* d, const Block<T>& vectors, int64_t cut,
                        double coupling) {
    const int exponent = Start(d, vectors.rows, cut, 2 * std::abs(coupling));
    const double weight = std::sqrt(std::abs(std::ldexp(coupling, -exponent)));
    for (int64_t j = 0; j < vectors.rows; ++j) {
      z()[j] = j < cut ? weight * vectors(j, cut - 1)
                       : std::copysign(weight, coupling) * vectors(j, cut);
    }
    Finish(d, exponent, 2 * weight, cut, vectors, {});
  }

  // Row k of the matrix held `on` its diagonal and `beside` it. The right
  // vectors have a spare row if the matrix has a spare column, and it is a null
  // vector. Row k is the null vector of the first half.
  void JoinSingularVectors(double* d, const Block<T>& left,
                           const Block<T>& right, int64_t k, double on,
                           double beside) {
    const int64_t n = left.rows;
    if (right.rows == 1) {
      right(0, 0) = on < 0 ? -1 : 1;
      d[0] = std::abs(on);
      return;
    }
    d[k] = 0;
    const int exponent =
        Start(d, n, k + 1, std::max(std::abs(on), std::abs(beside)));
    const double scale = std::ldexp(1.0, -exponent);
    for (int64_t j = 0; j < n; ++j)
      z()[j] =
          j <= k ? scale * on * right(j, k) : scale * beside * right(j, k + 1);
    if (right.rows > n) {
      const double spare = scale * beside * right(n, k + 1);
      const double both = std::hypot(z()[k], spare);
      if (both > 0) RotateRows(right, k, n, z()[k] / both, spare / both);
      z()[k] = both;
      supports_[k] = kBoth;
    }
    if (n == 1) {
      d[0] = z()[0] / scale;
      return;
    }
    Finish(d, exponent, 1, k + 1, right.Rows(0, n), left);
  }

 private:
  // The halves of the columns in which a vector is not zero.
  enum Support : uint8_t { kFirst, kBoth, kSecond };

  double* z() const { return numbers_.Row(0); }

  // Scales d by a power of two, so that it and `size` are about 1 at most.
  int Start(double* d, int64_t n, int64_t cut, double size) {
    for (int64_t j = 0; j < n; ++j) {
      size = std::max(size, std::abs(d[j]));
      supports_[j] = j < cut ? kFirst : kSecond;
    }
    int exponent = 0;
    tolerance_ = 2 * kEpsilonOf<T> * std::frexp(size, &exponent);
    ScaleByPowerOfTwo(Block<double>{d, 1, n, n}, -exponent);
    return exponent;
  }

  // Sets aside each vector that is already as good as final: one whose z is
  // negligible, or can be rotated into that of a neighbouring value.
  void Deflate(double* d, double z_norm, int64_t null_row,
               const Block<T>& vectors, const Block<T>& left) {
    const auto end = order_.begin() + vectors.rows;
    std::iota(order_.begin(), end, 0);
    if (singular_) std::swap(order_[0], order_[null_row]);
    const auto begin = order_.begin() + (singular_ ? 1 : 0);
    std::sort(begin, end, [d](int64_t i, int64_t j) { return d[i] < d[j]; });
    kept_.assign(order_.begin(), begin);
    deflated_.clear();
    for (auto next = begin; next != end; ++next) {
      const int64_t j = *next;
      if (std::abs(z()[j]) * z_norm <= tolerance_) {
        deflated_.push_back(j);
        continue;
      }
      if (std::ssize(kept_) > (singular_ ? 1 : 0)) {
        const int64_t p = kept_.back();
        const double square = z()[p] * z()[p] + z()[j] * z()[j];
        const double gap = d[j] - d[p];
        if (singular_
                ? gap <= tolerance_
                : gap * std::abs(z()[p] * z()[j]) <= tolerance_ * square) {
          const double both = std::sqrt(square);
          const double c = z()[j] / both;
          const double s = z()[p] / both;
          RotateRows(vectors, j, p, c, s);
          if (singular_) RotateRows(left, j, p, c, s);
          d[p] += s * s * gap;
          d[j] -= s * s * gap;
          z()[j] = both;
          if (supports_[p] != supports_[j]) supports_[j] = kBoth;
          deflated_.push_back(p);
          kept_.pop_back();
        }
      }
      kept_.push_back(j);
    }
  }

  void Finish(double* d, int exponent, double z_norm, int64_t cut,
              const Block<T>& vectors, const Block<T>& left) {
    Deflate(d, z_norm, cut - 1, vectors, left);
    const int64_t count = std::ssize(kept_);
    double* const poles = numbers_.Row(1);
    double* const weights = numbers_.Row(2);
    for (int64_t i = 0; i < count; ++i) {
      poles[i] = d[kept_[i]];
      weights[i] = z()[kept_[i]];
    }
    // The pole at 0 cannot be set aside, so its weight and its neighbour are
    // moved off 0 if need be. The least value is proportional to both, and is
    // scaled back so that a zero stays one.
    double least_scale = 1;
    const auto raise = [&](double& x) {
      if (std::abs(x) >= tolerance_ / 2) return;
      least_scale *= std::abs(x) / (tolerance_ / 2);
      x = tolerance_ / 2;
    };
    if (singular_) raise(weights[0]);
    if (singular_ && count > 1) raise(poles[1]);

    const SecularEquation equation = {count, poles, singular_, weights};
    constexpr int64_t kTermsPerThread = 1 << 13;
    ParallelFor(count, kTermsPerThread / (count + 1) + 1,
                [&](int64_t i, int64_t end) {
                  for (; i < end; ++i) roots_[i] = equation.Root(i);
                });
    FindMixtures(equation);
    Mix(0, vectors, cut);
    if (singular_) Mix(1, left, cut);

    double* const values = z();
    for (int64_t i = 0; i < count; ++i) {
      const auto [origin, offset] = roots_[i];
      values[i] =
          singular_ ? std::sqrt(origin * origin + offset) : origin + offset;
    }
    if (singular_) values[0] *= least_scale;
    for (size_t i = 0; i < deflated_.size(); ++i)
      values[count + i] = d[deflated_[i]];
    std::copy_n(values, vectors.rows, d);
    ScaleByPowerOfTwo(Block<double>{d, 1, vectors.rows, vectors.rows},
                      exponent);
  }

  // New vector i takes z[j] / (p[j] - λ[i]) of old vector j. A left singular
  // one takes d[j] times that, and -1 of the row that z replaced. The old
  // vectors are listed in `order_`, by their support.
  void FindMixtures(const SecularEquation& equation) {
    const SecularLoops& loops = Kernels().linalg->secular;
    const int64_t count = equation.n;
    double* const row = numbers_.Row(3);
    double* const d = numbers_.Row(4);
    double* const weights = numbers_.Row(5);
    loops.weights(count, equation.d, singular_, roots_.data(), row);
    int64_t place = 0;
    int64_t null_place = 0;
    for (const Support support : {kFirst, kBoth, kSecond}) {
      starts_[support] = place;
      for (int64_t i = 0; i < count; ++i) {
        if (supports_[kept_[i]] != support) continue;
        if (i == 0) null_place = place;
        d[place] = equation.d[i];
        weights[place] = std::copysign(row[i], equation.z[i]);
        order_[place++] = kept_[i];
      }
    }
    const auto normalize_into = [&](T* to) {
      const double scale = 1 / std::sqrt(DotProduct(count, row, row));
      for (int64_t j = 0; j < count; ++j)
        to[j] = static_cast<T>(scale * row[j]);
    };
    for (int64_t i = 0; i < count; ++i) {
      loops.quotients(count, d, singular_, weights, roots_[i], row);
      normalize_into(&mixtures_(0, i * count));
      if (!singular_) continue;
      for (int64_t j = 0; j < count; ++j) row[j] *= d[j];
      row[null_place] = -1;
      normalize_into(&mixtures_(1, i * count));
    }
  }

  // Replaces the vectors by the new ones and then the deflated ones. Each half
  // of the columns needs only the old vectors that reach it.
  void Mix(int64_t side, const Block<T>& vectors, int64_t cut) const {
    const int64_t count = std::ssize(kept_);
    const int64_t width = vectors.columns;
    const Block<T> old = {gathered_.data, vectors.rows, width, width};
    for (int64_t i = 0; i < old.rows; ++i)
      std::copy_n(vectors.Row(i < count ? order_[i] : deflated_[i - count]),
                  width, old.Row(i));
    const Block<T> mixtures = {mixtures_.Row(side), count, count, count};
    const Block<T> kept = old.Rows(0, count);
    MultiplyBlocks(mixtures.Part(0, 0, count, starts_[kSecond]),
                   kept.Part(0, 0, starts_[kSecond], cut),
                   vectors.Part(0, 0, count, cut));
    MultiplyBlocks(mixtures.From(0, starts_[kBoth]),
                   kept.From(starts_[kBoth], cut),
                   vectors.Part(0, cut, count, width - cut));
    CopyBlock(old.From(count, 0), vectors.From(count, 0));
  }

  bool singular_;
  double tolerance_ = 0;
  Matrix<double> numbers_;
  Matrix<T> gathered_;
  Matrix<T> mixtures_;
  std::vector<SecularRoot> roots_;
  std::vector<Support> supports_;
  std::vector<int64_t> order_;
  std::vector<int64_t> kept_;  // By ascending value.
  std::vector<int64_t> deflated_;
  std::array<int64_t, 3> starts_ = {};
};

template <class T>
bool DivideTridiagonal(double* d, double* e, const Block<T>& vectors,
                       HalvesJoiner<T>& joiner) {
  if (vectors.rows <= kMaxIteratedOrder) return IterateQr(d, e, vectors);
  const int64_t h = CutInHalf(vectors.rows);
  const double coupling = e[h - 1];
  d[h - 1] -= std::abs(coupling);
  d[h] -= std::abs(coupling);
  if (!DivideTridiagonal(d, e, vectors.Part(0, 0, h, h), joiner) ||
      !DivideTridiagonal(d + h, e + h, vectors.From(h, h), joiner))
    return false;
  joiner.JoinEigenvectors(d, vectors, h, coupling);
  return true;
}

// The matrix has a column for each right vector, which may be one more than its
// rows. Taking out row k leaves two more such matrices.
template <class T>
void DivideBidiagonal(double* d, double* e, const Block<T>& left,
                      const Block<T>& right, HalvesJoiner<T>& joiner) {
  if (left.rows == 0) return;
  const int64_t k = left.rows / 2;
  DivideBidiagonal(d, e, left.Part(0, 0, k, k), right.Part(0, 0, k + 1, k + 1),
                   joiner);
  DivideBidiagonal(d + k + 1, e + k + 1, left.From(k + 1, k + 1),
                   right.From(k + 1, k + 1), joiner);
  joiner.JoinSingularVectors(d, left, right, k, d[k],
                             k + 1 < right.rows ? e[k] : 0);
}

}  // namespace

template <class T>
bool DiagonalizeTridiagonal(double* diagonal, double* beside,
                            const Block<T>& vectors) {
  if (vectors.rows <= kMaxIteratedOrder)
    return IterateQr(diagonal, beside, vectors);
  HalvesJoiner<T> joiner(vectors.rows, /*singular=*/false);
  for (int64_t i = 0; i < vectors.rows;) {
    const int64_t n = UncoupledOrder(vectors.rows, diagonal, beside, i);
    if (!DivideTridiagonal(diagonal + i, beside + i, vectors.Part(i, i, n, n),
                           joiner))
      return false;
    i += n;
  }
  return true;
}

template <class T>
void DiagonalizeBidiagonal(double* diagonal, double* beside,
                           const Block<T>& left, const Block<T>& right) {
  HalvesJoiner<T> joiner(left.rows, /*singular=*/true);
  for (int64_t i = 0; i < left.rows;) {
    const int64_t n = UncoupledOrder(left.rows, diagonal, beside, i);
    DivideBidiagonal(diagonal + i, beside + i, left.Part(i, i, n, n),
                     right.Part(i, i, n, n), joiner);
    i += n;
  }
}

template bool DiagonalizeTridiagonal(double*, double*, const Block<float>&);
template bool DiagonalizeTridiagonal(double*, double*, const Block<double>&);
template void DiagonalizeBidiagonal(double*, double*, const Block<float>&,
                                    const Block<float>&);
template void DiagonalizeBidiagonal(double*, double*, const Block<double>&,
                                    const Block<double>&);

}  // namespace tapeflow::internal::cpu
