// Layer and RMS normalisation, by the formulas of src/ops/nn/normalization.cc.
//
// A block has a row for each lane, so that its rows share the sums across lanes
// and the square root. It comes from memory once, and then stays in the cache.

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <limits>

#include "src/backends/cpu/simd/nn/normalization_kernels.h"
#include "src/backends/cpu/simd/reduce.h"
#include "src/backends/cpu/simd/vec.h"
#include "tapeflow/base/elementwise.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {
namespace {

// One vector's worth of columns, which is short only at the end of a row.
template <class T, bool kIsWhole>
struct Columns {
  Vec<T> Load(const T* row) const {
    return kIsWhole ? Vec<T>::Load(row + first)
                    : Vec<T>::Load(row + first, count);
  }
  void Store(Vec<T> x, T* row) const {
    kIsWhole ? x.Store(row + first) : x.Store(row + first, count);
  }
  Vec<T> ZeroPadded(Vec<T> x) const {
    return kIsWhole ? x : Select(Vec<T>::FirstLanes(count), x, 0);
  }

  int64_t first;
  int count;
};

template <class T, class Visit>
[[gnu::always_inline]] inline void ForColumns(int64_t begin, int64_t end,
                                              Visit visit) {
  constexpr int kLanes = Vec<T>::kLanes;
  for (; begin + kLanes <= end; begin += kLanes)
    visit(Columns<T, true>{begin, kLanes});
  if (begin < end)
    visit(Columns<T, false>{begin, static_cast<int>(end - begin)});
}

template <class T>
class Block {
 public:
  using V = Vec<T>;
  static constexpr int kLanes = V::kLanes;

  Block(const RowsToNormalize<T>& all, int64_t first_row)
      : rows_(
            static_cast<int>(std::min<int64_t>(kLanes, all.rows - first_row))),
        rows_ahead_(std::min<int64_t>(kLanes, all.rows - first_row - rows_)),
        length_(all.length),
        x_(all.x + first_row * length_),
        scale_(all.scale),
        centers_(all.centers) {
    if (centers_) {
      MeanOfEachRow([&](int r, auto at) {
        return at.Load(x_ + r * length_);
      }).Store(shifts_);
      MeanOfEachRow([&](int r, auto at) {
        return Shifted(r, at);
      }).Store(residues_);
    }
    const V variances = MeanOfEachRow([&](int r, auto at) {
      const V centered = Centered(r, at);
      return centered * centered;
    });
    const V squares = variances + all.epsilon;
    (1 / sqrt(squares)).Store(factors_);
    if (All(IsInRange(squares))) return;
    uint8_t is_in_range[kLanes];
    IsInRange(squares).Store(is_in_range);
    for (int r = 0; r < rows_; ++r) {
      if (is_in_range[r] == 0) RecomputeMoments(r, all.epsilon);
    }
  }

  void Forward(const T* offset, T* y) const {
    for (int r = 0; r < rows_; ++r, y += length_) {
      ForColumns<T>(0, length_, [&](auto at) {
        PrefetchNextBlock(x_ + r * length_, at);
        PrefetchNextBlock(y, at);
        at.Store(MulAdd(Unit(r, at), at.Load(scale_), at.Load(offset)), y);
      });
    }
  }

  void Backward(const T* g, T* dx, T* d_scale, T* d_offset) const {
    const auto scaled = [&](int r, auto at) {
      return Times(at.Load(g + r * length_), at.Load(scale_));
    };
    T means[kLanes] = {};
    T projections[kLanes];
    if (centers_) MeanOfEachRow(scaled).Store(means);
    MeanOfEachRow([&](int r, auto at) {
      PrefetchNextBlock(x_ + r * length_, at);
      PrefetchNextBlock(g + r * length_, at);
      PrefetchNextBlock(dx + r * length_, at);
      return Times(scaled(r, at), Unit(r, at));
    }).Store(projections);
    ForColumns<T>(0, length_, [&](auto at) {
      V scale_sum = 0;
      V offset_sum = 0;
      for (int r = 0; r < rows_; ++r) {
        const V unit = Unit(r, at);
        const V incoming = at.Load(g + r * length_);
        scale_sum = scale_sum + Times(incoming, unit);
        offset_sum = offset_sum + incoming;
        const V along = Times(unit, V::Splat(projections[r]));
        at.Store(Times(V::Splat(factors_[r]),
                       scaled(r, at) - V::Splat(means[r]) - along),
                 dx + r * length_);
      }
      at.Store(at.Load(d_scale) + scale_sum, d_scale);
      at.Store(at.Load(d_offset) + offset_sum, d_offset);
    });
  }

 private:
  static V Times(V a, V b) { return formula::Algebra<V>::ChainMul(a, b); }

  // Whether a mean square neither overflowed nor lost terms to underflow.
  static Mask<T> IsInRange(V square) {
    using Limits = std::numeric_limits<T>;
    return square >= Limits::min() / Limits::epsilon() && square < kInfinity<T>;
  }

  // Finds a row's moments again, in float64 and from the ratios of its elements
  // to the largest. A row that is not finite gives NaN.
  [[gnu::cold, gnu::noinline]] void RecomputeMoments(int r, double epsilon) {
    const T* const x = x_ + r * length_;
    const auto count = static_cast<double>(length_);
    const auto centered = [&](int64_t i) -> double {
      return x[i] - shifts_[r] - residues_[r];
    };
    shifts_[r] = residues_[r] = 0;
    for (T* part : {shifts_ + r, residues_ + r}) {
      double mean = 0;
      // A running mean stays in range, and is exact for equal elements.
      for (int64_t i = 0; centers_ && i < length_; ++i) {
        const auto seen = static_cast<double>(i + 1);
        mean += centered(i) / seen - mean / seen;
      }
      *part = static_cast<T>(mean);
    }
    double largest = __builtin_sqrt(epsilon);
    for (int64_t i = 0; i < length_; ++i)
      largest = __builtin_fmax(largest, __builtin_fabs(centered(i)));
    const double root = __builtin_sqrt(epsilon) / largest;
    double square = 0;
    for (int64_t i = 0; i < length_; ++i)
      square += (centered(i) / largest) * (centered(i) / largest);
    factors_[r] = static_cast<T>(
        1 / __builtin_sqrt(square / count + root * root) / largest);
  }

  // The passes over a cached block would otherwise leave memory idle.
  void PrefetchNextBlock(const T* row, auto at) const {
    __builtin_prefetch(row + rows_ahead_ * length_ + at.first);
  }

  V Shifted(int r, auto at) const {
    return at.Load(x_ + r * length_) - V::Splat(shifts_[r]);
  }
  V Centered(int r, auto at) const {
    return Shifted(r, at) - V::Splat(residues_[r]);
  }
  V Unit(int r, auto at) const {
    return Centered(r, at) * V::Splat(factors_[r]);
  }

  // Lane r is the mean of term(r, columns) along row r.
  template <class Term>
  V MeanOfEachRow(const Term& term) const {
    return SumOfEachRow(0, length_, term) / static_cast<double>(length_);
  }

  // Long rows are summed pairwise.
  template <class Term>
  [[gnu::noinline]] V SumOfEachRow(int64_t begin, int64_t end,
                                   const Term& term) const {
    if (end - begin > kLongestRun * kLanes) {
      const int64_t middle = begin + (end - begin) / kLanes / 2 * kLanes;
      return SumOfEachRow(begin, middle, term) +
             SumOfEachRow(middle, end, term);
    }
    V sums[kLanes];
    for (int r = 0; r < rows_; ++r) {
      V sum = 0;
      ForColumns<T>(begin, end,
                    [&](auto at) { sum = sum + at.ZeroPadded(term(r, at)); });
      sums[r] = sum;
    }
    std::fill(sums + rows_, sums + kLanes, V(0));
    return Reduction<formula::Add, T>::AcrossLanesOfEach(sums);
  }

  int rows_;
  int64_t rows_ahead_;
  int64_t length_;
  const T* x_;
  const T* scale_;
  bool centers_;
  // A row's mean is its shift, a first estimate, plus its residue, which is the
  // mean of what remains after subtracting the shift.
  T shifts_[kLanes] = {};
  T residues_[kLanes] = {};
  T factors_[kLanes];
};

template <class T>
void Forward(const RowsToNormalize<T>& all, const T* offset, T* y) {
  for (int64_t row = 0; row < all.rows; row += Block<T>::kLanes)
    Block<T>(all, row).Forward(offset, y + row * all.length);
}

template <class T>
void Backward(const RowsToNormalize<T>& all, const T* g, T* dx, T* d_scale,
              T* d_offset) {
  for (int64_t row = 0; row < all.rows; row += Block<T>::kLanes) {
    const int64_t start = row * all.length;
    Block<T>(all, row).Backward(g + start, dx + start, d_scale, d_offset);
  }
}

}  // namespace

const NormalizationKernels& GetNormalizationKernels() {
  static constexpr NormalizationKernels kKernels = {
      {Forward<float>, Backward<float>}, {Forward<double>, Backward<double>}};
  return kKernels;
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE
