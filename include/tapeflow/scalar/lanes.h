// The tangents of a Dual, in as wide SIMD vectors as the program is built for.

#ifndef TAPEFLOW_SCALAR_LANES_H_
#define TAPEFLOW_SCALAR_LANES_H_

#include <cstdint>
#include <type_traits>
#include <utility>

#include "tapeflow/base/float_class.h"
#include "tapeflow/base/formula.h"
#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/evaluate.h"
#include "tapeflow/scalar/operators.h"
#include "tapeflow/scalar/strict_double.h"
#include "tapeflow/scalar/tags.h"

namespace tapeflow::internal::scalar {

#if defined(__AVX512F__)
inline constexpr int kVectorLanes = 8;
#elif defined(__AVX__)
inline constexpr int kVectorLanes = 4;
#else
inline constexpr int kVectorLanes = 2;
#endif

// Vectors are aligned as a double is, so the layout is the same at any width.
template <class T, int kWidth>
struct Pack {
  T lanes;
};
template <>
struct Pack<double, 2> {
  using Vector [[gnu::vector_size(16), gnu::aligned(8)]] = double;
  Vector lanes;
};
template <>
struct Pack<double, 4> {
  using Vector [[gnu::vector_size(32), gnu::aligned(8)]] = double;
  Vector lanes;
};
template <>
struct Pack<double, 8> {
  using Vector [[gnu::vector_size(64), gnu::aligned(8)]] = double;
  Vector lanes;
};

// The product of the chain rule. A tangent of zero gives zero, and so does a
// slope of zero that `absorbs`.
template <ScalarType T>
TAPEFLOW_INLINE T ScaledTangent(const T& slope, const T& tangent,
                                bool absorbs) {
  if constexpr (Active<T>) {
    auto y = ScaledTangent(slope.value(), tangent.value(), absorbs);
    if (Backward<T> && ieee::IsNan(ToDouble(y))) [[unlikely]]
      return Undetermined(Copied(slope), Copied(tangent));
    return ChainThrough<formula::ChainMul>(
        {slope.value(), tangent.value(), y, y}, slope, tangent);
  } else {
    const double product = Hidden(slope) * Hidden(tangent);
    if (!ieee::IsNan(product)) [[likely]]
      return product;
    return ieee::IsZero(tangent) || (absorbs && ieee::IsZero(slope)) ? 0
                                                                     : product;
  }
}

template <class Slope>
TAPEFLOW_INLINE bool IsZeroSlope(const Slope& slope) {
  if constexpr (ScalarType<Slope>) {
    return ieee::IsZero(ToDouble(slope));
  } else {
    return false;
  }
}

// A Dual of a few doubles. Testing each product of such costs more than making
// it, so lanes of them are computed plainly and tested once.
template <class T>
concept Narrow = Forward<T> && std::is_same_v<typename T::Value, double> &&
                 Layer<T>::kDirections <= 4;

struct Unset {};

template <class T, int kCount>
class Lanes {
 public:
  TAPEFLOW_INLINE constexpr Lanes() : packs_{} {}
  // For lanes that are assigned next. Compilers do not always drop the zeros.
  TAPEFLOW_INLINE explicit Lanes(Unset /*tag*/) {}

  // A trivial copy moves bytes in other widths than they were written in, which
  // stalls, and keeps the number out of registers. A single double stays
  // trivial, because programs copy a Dual<double> as they do a double.
  constexpr Lanes(const Lanes&)
    requires(sizeof(T) * kCount == sizeof(double))
  = default;
  constexpr Lanes& operator=(const Lanes&)
    requires(sizeof(T) * kCount == sizeof(double))
  = default;
  TAPEFLOW_INLINE constexpr Lanes(const Lanes& other) noexcept {
    *this = other;
  }
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment)
  TAPEFLOW_INLINE constexpr Lanes& operator=(const Lanes& other) noexcept {
#pragma GCC unroll 16
    for (int i = 0; i < kPacks; ++i) {
      if constexpr (Active<T>) {
        if (!std::is_constant_evaluated()) {
          packs_[i].lanes = Copied(other.packs_[i].lanes);
          continue;
        }
      }
      packs_[i].lanes = other.packs_[i].lanes;
    }
    return *this;
  }

  constexpr T get(int i) const {
    if constexpr (kWidth == 1) {
      return packs_[i].lanes;
    } else {
      return packs_[i / kWidth].lanes[i % kWidth];
    }
  }
  constexpr void set(int i, const T& value) {
    if constexpr (kWidth == 1) {
      packs_[i].lanes = value;
    } else {
      packs_[i / kWidth].lanes[i % kWidth] = value;
    }
  }

  // Makes lane `i` one and the others zero; `i` may be out of range. It writes
  // whole vectors, which the next load can take straight from the store.
  TAPEFLOW_INLINE void AssignAxis(int64_t i) {
#pragma GCC unroll 16
    for (int pack = 0; pack < kPacks; ++pack, i -= kWidth) {
      if constexpr (kWidth == 1) {
        packs_[pack].lanes = i == 0 ? 1 : 0;
      } else {
        packs_[pack] = [&]<int... I>(std::integer_sequence<int, I...>) {
          return Part{{(i == I ? 1.0 : 0.0)...}};
        }(std::make_integer_sequence<int, kWidth>());
      }
    }
  }

  // Makes this slope a, under the zero rule. Only where that may differ from
  // the plain product, `absorbs()` is asked whether a slope of zero absorbs a
  // tangent that is not finite. `is_tainted` says whether an operand is.
  template <class Slope, class Absorbs>
  TAPEFLOW_INLINE void Assign(const Slope& slope, const Lanes& a,
                              bool is_tainted, Absorbs absorbs) {
    if constexpr (Narrow<T> && Active<Slope>) {
      AssignProduct<false>(slope, a, true);
      if (is_tainted || !IsClean()) [[unlikely]]
        *this = GuardedProduct(Copied(slope), a, absorbs());
    } else if (IsPlain(slope)) [[likely]] {
      AssignProduct<false>(slope, a, true);
    } else {
      AssignProduct<true>(slope, a, absorbs());
    }
  }

  // Assigns p a + q b likewise. `absorbs()` gives a bool for each of p and q.
  template <class P, class Q, class Absorbs>
  TAPEFLOW_INLINE void Assign(const P& p, const Lanes& a, const Q& q,
                              const Lanes& b, bool is_tainted,
                              Absorbs absorbs) {
    if constexpr (Narrow<T> && (Active<P> || Active<Q>)) {
      AssignSum<false>(p, a, q, b, {});
      if (is_tainted || !IsClean()) [[unlikely]]
        *this = GuardedSum(Copied(p), a, Copied(q), b, absorbs());
    } else if constexpr (std::is_same_v<T, double> && kCount == 1) {
      // The rule changes nothing but a NaN, and one test is cheaper than two.
      AssignSum<false>(p, a, q, b, {});
      if (ieee::IsNan(get(0))) [[unlikely]]
        AssignSum<true>(p, a, q, b, absorbs());
    } else if (ArePlain(p, q)) [[likely]] {
      AssignSum<false>(p, a, q, b, {});
    } else if constexpr (kIsWide) {
      // Matrices are full of zeros, which leave one term or none.
      const std::pair<bool, bool> zero_absorbs = absorbs();
      const bool drops_a = zero_absorbs.first && IsZeroSlope(p);
      const bool drops_b = zero_absorbs.second && IsZeroSlope(q);
      if (drops_a && drops_b) {
        *this = Lanes();
      } else if (drops_a && IsPlain(q)) {
        AssignProduct<false>(q, b, true);
      } else if (drops_b && IsPlain(p)) {
        AssignProduct<false>(p, a, true);
      } else {
        *this = GuardedSum(p, a, q, b, zero_absorbs);
      }
    } else {
      AssignSum<true>(p, a, q, b, absorbs());
    }
  }

  // p a + q b with no regard for the zero rule.
  TAPEFLOW_INLINE void AssignPlainSum(double p, const Lanes& a, double q,
                                      const Lanes& b) {
    AssignSum<false>(p, a, q, b, {});
  }

 private:
  // Whether plain products gave what the rules would. They change only a NaN,
  // which a sum of all the numbers shows, or a taint.
  TAPEFLOW_INLINE bool IsClean() const {
    double sum = -0.0;
    Origin origin = 0;
#pragma GCC unroll 16
    for (int i = 0; i < kPacks; ++i) {
      const T& lane = packs_[i].lanes;
      double total = lane.value();
#pragma GCC unroll 4
      for (int j = 0; j < Layer<T>::kDirections; ++j)
        total += Layer<T>::Tangent(lane, j);
      sum += total;
      origin |= Layer<T>::OriginOf(lane);
    }
    return !ieee::IsNan(sum) && (origin & kTainted) == 0;
  }

  // The widest vector that divides the count.
  static constexpr int kWidth = !std::is_same_v<T, double>   ? 1
                                : kCount % kVectorLanes == 0 ? kVectorLanes
                                                             : kCount & -kCount;
  static constexpr int kPacks = kCount / kWidth;
  static constexpr bool kIsWide = kWidth > 1 && kPacks > 1;
  using Part = Pack<T, kWidth>;

  // Whether the plain product by `slope` follows the zero rule.
  template <class Slope>
  TAPEFLOW_INLINE static bool IsPlain(const Slope& slope) {
    if constexpr (std::is_same_v<Slope, double>) {
      return IsOrdinary(slope);
    } else {
      return !Active<Slope>;
    }
  }

  // A product is ordinary only if both of its factors are.
  template <class P, class Q>
  TAPEFLOW_INLINE static bool ArePlain(const P& p, const Q& q) {
    if constexpr (std::is_same_v<P, double> && std::is_same_v<Q, double>) {
      return IsOrdinary(p * q);
    } else {
      return IsPlain(p) && IsPlain(q);
    }
  }

  template <bool kGuarded, int kSign>
  TAPEFLOW_INLINE static Part Scaled(formula::UnitSlope<kSign> /*slope*/,
                                     const Part& a, bool /*absorbs*/) {
    if constexpr (kSign == 1) {
      return a;
    } else {
      return {-a.lanes};
    }
  }

  template <bool kGuarded>
  TAPEFLOW_INLINE static Part Scaled(const T& slope, const Part& a,
                                     bool absorbs) {
    if constexpr (!kGuarded && Narrow<T>) {
      return {Layer<T>::PlainProduct(slope, a.lanes)};
    } else if constexpr (!kGuarded) {
      return {slope * a.lanes};
    } else if constexpr (kWidth == 1) {
      // Seeds are mostly zeros, whose products an outer tape need not record.
      if (Backward<T> && IsStructuralZero(a.lanes)) return a;
      return {ScaledTangent(slope, a.lanes, absorbs)};
    } else {
      // One of two slopes is mostly ordinary. With many packs, the code that
      // takes advantage of that would keep its caller from being inlined.
      if (kPacks == 1 && IsOrdinary(slope)) return {slope * a.lanes};
      return absorbs && ieee::IsZero(slope) ? Part{}
                                            : ScaledLaneByLane(slope, a);
    }
  }

  // A masked product would do, but can crash GCC 12's vectoriser.
  [[gnu::noinline, gnu::cold]] static Part ScaledLaneByLane(double slope,
                                                            Part a) {
    for (int i = 0; i < kWidth; ++i)
      a.lanes[i] = ScaledTangent<double>(slope, a.lanes[i], false);
    return a;
  }

  template <bool kGuarded, class Slope>
  TAPEFLOW_INLINE void AssignProduct(const Slope& slope, const Lanes& a,
                                     bool absorbs) {
#pragma GCC unroll 16
    for (int i = 0; i < kPacks; ++i)
      packs_[i] = Scaled<kGuarded>(slope, a.packs_[i], absorbs);
  }

  template <bool kGuarded, class P, class Q>
  TAPEFLOW_INLINE void AssignSum(const P& p, const Lanes& a, const Q& q,
                                 const Lanes& b,
                                 std::pair<bool, bool> absorbs) {
#pragma GCC unroll 16
    for (int i = 0; i < kPacks; ++i) {
      if constexpr (std::is_same_v<Q, formula::UnitSlope<-1>>) {
        packs_[i].lanes =
            Scaled<kGuarded>(p, a.packs_[i], absorbs.first).lanes -
            b.packs_[i].lanes;
      } else {
        packs_[i].lanes =
            Scaled<kGuarded>(p, a.packs_[i], absorbs.first).lanes +
            Scaled<kGuarded>(q, b.packs_[i], absorbs.second).lanes;
      }
    }
  }

  // These take values, so that the caller's stay in registers.
  // NOLINTBEGIN(performance-unnecessary-value-param)
  template <class Slope>
  [[gnu::noinline]] static Lanes GuardedProduct(Slope slope, Lanes a,
                                                bool absorbs) {
    Lanes result(Unset{});
    result.AssignProduct<true>(slope, a, absorbs);
    return result;
  }

  template <class P, class Q>
  [[gnu::noinline]] static Lanes GuardedSum(P p, Lanes a, Q q, Lanes b,
                                            std::pair<bool, bool> absorbs) {
    Lanes result(Unset{});
    result.AssignSum<true>(p, a, q, b, absorbs);
    return result;
  }
  // NOLINTEND(performance-unnecessary-value-param)

  Part packs_[kPacks];
};

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_SCALAR_LANES_H_
