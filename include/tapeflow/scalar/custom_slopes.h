// CustomSlopes: a function of a few numbers that states its own slopes, and so
// is one link of the chain rule, as `sin` is.

#ifndef TAPEFLOW_SCALAR_CUSTOM_SLOPES_H_
#define TAPEFLOW_SCALAR_CUSTOM_SLOPES_H_

#include <array>
#include <cstddef>
#include <type_traits>
#include <utility>

#include "tapeflow/base/error.h"
#include "tapeflow/base/formula.h"
#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/evaluate.h"
#include "tapeflow/scalar/slope_kind.h"

namespace tapeflow {
namespace internal::scalar {

template <class T>
concept PlainOrActive = Plain<T> || Active<T>;

// Whether Result is a value and the slopes by kCount arguments.
template <class Result, size_t kCount>
inline constexpr bool kIsValueAndSlopes = false;
template <PlainOrActive Y, PlainOrActive Slope>
inline constexpr bool kIsValueAndSlopes<std::pair<Y, Slope>, 1> = true;
template <PlainOrActive Y, PlainOrActive Slope, size_t kCount>
inline constexpr bool
    kIsValueAndSlopes<std::pair<Y, std::array<Slope, kCount>>, kCount> = true;

template <class F>
class CustomSlopesFunction {
 public:
  constexpr explicit CustomSlopesFunction(F f) : f_(std::move(f)) {}

  template <PlainOrActive... Args>
    requires(sizeof...(Args) > 0)
  TAPEFLOW_INLINE Deepest<Args...> operator()(const Args&... args) const {
    using A = Deepest<Args...>;
    if constexpr (Symbolic<A>) {
      return SymbolicTransforms<A>::CustomSlopes(
          f_, std::array<A, sizeof...(Args)>{A(args)...});
    } else if constexpr (Active<A>) {
      using T = typename A::Value;
      const auto [y, slopes] =
          ValueAndSlopes<T>(static_cast<T>(Beneath<A>(args))...);
      return ChainTerms<A>(y, slopes.data(), nullptr, args...);
    } else {
      return ValueAndSlopes<double>(ToDouble(args)...).first;
    }
  }

 private:
  // `x` as a T. A type with more layers came from a capture, and must hold a
  // constant.
  template <class T, class X>
  TAPEFLOW_INLINE static T Uncaptured(const X& x) {
    if constexpr (Within<X, T>) {
      return static_cast<T>(x);
    } else {
      if (!Layer<X>::IsConstant(x)) {
        throw Error(ErrorCode::kInvalidArgument,
                    "CustomSlopes: the function captures a value that is being "
                    "differentiated; pass it as an argument");
      }
      return Uncaptured<T>(x.value());
    }
  }

  // Each of `x` is a T. If that is active, the slopes carry the higher
  // derivatives, and the value gets its own from the stated slopes again.
  template <class T, class... Ts>
  TAPEFLOW_INLINE std::pair<T, std::array<T, sizeof...(Ts)>> ValueAndSlopes(
      const Ts&... x) const {
    if constexpr (Active<T> && !std::is_invocable_v<const F&, const Ts&...>) {
      // At run time, since CheckGradients compiles orders that it may not use.
      throw Error(ErrorCode::kUnimplemented,
                  "CustomSlopes: the function takes a fixed scalar type, which "
                  "cannot carry this order of derivative; make it a template");
    } else {
      auto result = f_(x...);
      static_assert(kIsValueAndSlopes<decltype(result), sizeof...(Ts)>,
                    "tapeflow: the function of CustomSlopes must return "
                    "std::pair(value, slope), or std::pair(value, "
                    "std::array{...}) with a slope for each argument.");
      std::array<T, sizeof...(Ts)> slopes;
      if constexpr (PlainOrActive<decltype(result.second)>) {
        slopes[0] = Uncaptured<T>(result.second);
      } else {
        for (size_t i = 0; i < slopes.size(); ++i)
          slopes[i] = Uncaptured<T>(result.second[i]);
      }
      if constexpr (Active<T>) {
        return {(*this)(x...), slopes};
      } else {
        return {Uncaptured<T>(result.first), slopes};
      }
    }
  }

  // Nothing is known of the points nearby, so a slope of zero is no mask.
  template <class T>
  TAPEFLOW_INLINE static SlopeKind KindAt(const T& y, const T& slope) {
    if (IsSingularPoint(ToDouble(y), ToDouble(slope))) [[unlikely]]
      return SlopeKind::kSingular;
    return SlopeKind::kCurved;
  }

  // An operand and the slope by it.
  template <class A, class Slope>
  struct Term {
    Slope slope;
    A operand;
    SlopeKind kind;
  };

  // `y` with the derivatives of the term `so_far`, if that is not null, and of
  // those among `x` and `rest` that are of the layer A. Chain joins two terms.
  template <class A, class T, class SoFar, class X, class... Rest>
  TAPEFLOW_INLINE static A ChainTerms(const T& y, const T* slopes,
                                      const SoFar& so_far, const X& x,
                                      const Rest&... rest) {
    constexpr bool kIsLast = !(std::is_same_v<Rest, A> || ...);
    if constexpr (!std::is_same_v<X, A>) {
      return ChainTerms<A>(y, slopes + 1, so_far, rest...);
    } else if constexpr (std::is_null_pointer_v<SoFar> && kIsLast) {
      return Layer<A>::Chain(y, *slopes, x, KindAt(y, *slopes));
    } else if constexpr (std::is_null_pointer_v<SoFar>) {
      const Term<A, T> first = {*slopes, x, KindAt(y, *slopes)};
      return ChainTerms<A>(y, slopes + 1, first, rest...);
    } else {
      const Term<A, formula::UnitSlope<1>> both = {
          {},
          Layer<A>::Chain(y, so_far.slope, so_far.operand, *slopes, x,
                          so_far.kind, KindAt(y, *slopes)),
          SlopeKind::kMask};
      if constexpr (kIsLast) {
        return both.operand;
      } else {
        return ChainTerms<A>(y, slopes + 1, both, rest...);
      }
    }
  }

  F f_;
};

}  // namespace internal::scalar

// A function of numbers and active scalars, in any mix, whose derivatives are
// those that `f` states. `f` takes one or more numbers, and returns
// std::pair(value, slope) or std::pair(value, std::array{slope0, slope1, ...}).
// If it names `double` there are first derivatives only; a template has every
// order. It must not capture a value that is being differentiated.
template <class F>
constexpr auto CustomSlopes(F f) {
  return internal::scalar::CustomSlopesFunction<F>(std::move(f));
}

}  // namespace tapeflow

#endif  // TAPEFLOW_SCALAR_CUSTOM_SLOPES_H_
