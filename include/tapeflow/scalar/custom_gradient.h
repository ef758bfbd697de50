// CustomGradient on scalars. It takes off one layer at a time: the function and
// its pullback run on the values beneath, where outer transforms see them.

#ifndef TAPEFLOW_SCALAR_CUSTOM_GRADIENT_H_
#define TAPEFLOW_SCALAR_CUSTOM_GRADIENT_H_

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/base/float_class.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/base/verbs.h"
#include "tapeflow/scalar/differentiator.h"
#include "tapeflow/scalar/dual.h"
#include "tapeflow/scalar/linear_step.h"
#include "tapeflow/scalar/named_scalar.h"
#include "tapeflow/scalar/scalar_tree.h"
#include "tapeflow/scalar/slope_kind.h"
#include "tapeflow/scalar/tags.h"

namespace tapeflow::internal {
namespace scalar {

// `x` as a T. A deeper type must hold a constant.
template <class T, class X>
T WithoutCaptures(const X& x) {
  if constexpr (Within<X, T>) {
    return static_cast<T>(x);
  } else {
    if (!Layer<X>::IsConstant(x)) {
      throw Error(ErrorCode::kInvalidArgument,
                  "CustomGradient: the function captures a value that is being "
                  "differentiated; pass it as an argument");
    }
    return WithoutCaptures<T>(x.value());
  }
}

inline void CheckCount(int64_t returned, int64_t needed) {
  if (returned == needed) return;
  ThrowError(ErrorCode::kInvalidArgument, "CustomGradient",
             "the pullback returned ", returned,
             " scalars where the arguments have ", needed);
}

// Throws unless `gradient` has a scalar for each of the arguments'. Where it
// has a part for each argument, the parts must match too.
template <class Gradient, class... Args>
void CheckCounts(const Gradient& gradient, const std::tuple<Args...>& x) {
  CheckCount(CountScalars(gradient), CountScalars(x));
  if constexpr (TupleNode<Gradient>) {
    if constexpr (std::tuple_size_v<Gradient> == sizeof...(Args)) {
      [&]<size_t... I>(std::index_sequence<I...>) {
        (CheckCount(CountScalars(std::get<I>(gradient)),
                    CountScalars(std::get<I>(x))),
         ...);
      }(std::index_sequence_for<Args...>());
    }
  }
}

// One call of the user's function on a tuple of T, which the pullback may go on
// referring to.
template <class T, class F, class Arguments>
class CustomCall {
  // A function that names a scalar type gets constants of that type.
  using Named = typename NamedScalar<F>::Type;
  using Given = std::conditional_t<std::is_void_v<Named>, T, Named>;

  // `tree` in the scalar type that the function takes. If that is too shallow,
  // the error is at run time, since CheckGradients compiles orders it may not
  // use.
  template <class Tree>
  static auto Give(const Tree& tree) {
    if constexpr (Within<T, Given>) {
      return Lift<Given>(tree);
    } else {
      return MapScalars(tree, [](const auto& /*x*/) -> Given {
        throw Error(
            ErrorCode::kUnimplemented,
            "CustomGradient: the function takes a fixed scalar type, which "
            "cannot carry this order of derivative; make it a template");
      });
    }
  }

 public:
  CustomCall(std::shared_ptr<F> f, const Arguments& x)
      : f_(std::move(f)),
        x_(Give(x)),
        call_(std::apply(*f_, std::as_const(x_))) {}
  CustomCall(const CustomCall&) = delete;
  CustomCall& operator=(const CustomCall&) = delete;

  auto result() const {
    return MapScalars(std::get<0>(call_),
                      [](const auto& y) { return WithoutCaptures<T>(y); });
  }

  template <class Result>
  std::vector<T> Pull(const std::vector<T>& dy, const Result& y) {
    auto& pullback = std::get<1>(call_);
    const auto given_dy = Give(UnflattenScalars(y, dy.data()));
    std::vector<T> dx;
    const auto collect = [&](const auto& gradient) {
      CheckCounts(gradient, x_);
      VisitScalars(
          "", [&](const auto& x) { dx.push_back(WithoutCaptures<T>(x)); },
          gradient);
    };
    if constexpr (std::is_invocable_v<decltype(pullback), decltype(given_dy)&,
                                      decltype(given_dy)&>) {
      collect(Evaluated(pullback(given_dy, Give(y))));
    } else {
      collect(Evaluated(pullback(given_dy)));
    }
    return dx;
  }

 private:
  using GivenArguments = decltype(Give(std::declval<Arguments>()));

  std::shared_ptr<F> f_;
  GivenArguments x_;
  decltype(std::apply(std::declval<F&>(),
                      std::declval<const GivenArguments&>())) call_;
};

// The user's pullback, on flat vectors.
template <class T, class Call, class Result>
struct CustomPullback {
  std::vector<T> operator()(const std::vector<T>& dy) const {
    return call->Pull(dy, y);
  }

  // Finds the inputs that `outputs` reach by pulling back NaN. That passes a
  // slope that happens to be zero, but misses an input that is left out.
  std::vector<char> ReachByNan(const std::vector<char>& outputs) const {
    std::vector<T> dy(outputs.size());
    for (size_t i = 0; i < dy.size(); ++i)
      dy[i] = outputs[i] != 0 ? ieee::Nan() : 0;
    std::vector<char> inputs;
    for (const T& dx : (*this)(dy))
      inputs.push_back(!ieee::IsZero(ToDouble(dx)));
    return inputs;
  }

  // The pullback's author may not expect a NaN, so it gets one only if the tape
  // has met a singular point.
  std::vector<char> Reach(const std::vector<char>& outputs) const {
    if (cursor<T>.tape->had_singular_entry()) return ReachByNan(outputs);
    return {};
  }

  Call call;
  Result y;
};

// Throws unless `scaled` is `factor` times `row`.
template <class T>
void CheckLinear(const std::vector<T>& row, const std::vector<T>& scaled,
                 double factor) {
  double size = 0;
  double error = 0;
  for (size_t j = 0; j < row.size(); ++j) {
    if (!ieee::IsFinite(ToDouble(row[j]))) continue;
    size = std::fmax(size, std::fabs(ToDouble(row[j])));
    error = std::fmax(
        error, std::fabs(ToDouble(scaled[j]) / factor - ToDouble(row[j])));
  }
  if (error > 1e-6 * size) {
    throw Error(
        ErrorCode::kInvalidArgument,
        "CustomGradient: forward mode needs a pullback that is linear in dy");
  }
}

// The values `y` with tangents from `x`, by a pullback for each row of the
// Jacobian.
template <Forward A, class T, class Pullback>
std::vector<A> PushByRows(const std::vector<A>& x, const std::vector<T>& y,
                          const Pullback& pullback) {
  std::vector<A> outputs(y.begin(), y.end());
  std::vector<T> dy(y.size());
  for (size_t i = 0; i < y.size(); ++i) {
    dy[i] = 1;
    const std::vector<T> row = pullback(dy);
    if (i == 0) {
      constexpr double kFactor = -2;
      dy[i] = kFactor;
      CheckLinear(row, pullback(dy), kFactor);
    }
    dy[i] = 0;
    std::vector<char> reached;
    for (size_t j = 0; j < x.size(); ++j) {
      const double slope = ToDouble(row[j]);
      SlopeKind kind = SlopeKind::kMask;
      if (IsSingularPoint(ToDouble(y[i]), slope)) {
        kind = SlopeKind::kSingular;
      } else if (ieee::IsZero(slope) &&
                 (Layer<A>::OriginOf(x[j]) & kTainted) != 0) {
        if (reached.empty()) {
          reached.resize(y.size());
          reached[i] = 1;
          reached = pullback.ReachByNan(reached);
        }
        if (reached[j] != 0) kind = SlopeKind::kCurved;
      }
      outputs[i] = Layer<A>::Chain(y[i], formula::UnitSlope<1>{}, outputs[i],
                                   row[j], x[j], SlopeKind::kMask, kind);
    }
  }
  return outputs;
}

// As ReturnsPullback, for a pullback that gets its `dy` as a tree of Given.
template <class Given>
struct ReturnsPullbackOf {
  template <class Result>
  static constexpr Mistake MistakeIn() {
    if constexpr (PairNode<Result>) {
      using Y = std::decay_t<std::tuple_element_t<0, Result>>;
      return ReturnsPullback::MistakeIn<
          std::tuple<WithScalars<Given, Y>, std::tuple_element_t<1, Result>>>();
    } else {
      return Mistake::kReturnsNoPullback;
    }
  }
};

}  // namespace scalar

template <>
struct CustomGradientImpl<double> {
  // Beneath all the layers, `f` gets doubles or the scalar type that it names.
  template <class F, class... Args>
  static constexpr Mistake MistakeIn() {
    using Named = typename scalar::NamedScalar<F>::Type;
    using Given = std::conditional_t<std::is_void_v<Named>, double, Named>;
    return MistakeInCall<scalar::ReturnsPullbackOf<Given>, F,
                         const scalar::WithScalars<
                             Given, std::remove_cvref_t<Applied<Args>>>&...>();
  }

  template <class F, class Arguments>
  static auto Call(const std::shared_ptr<F>& f, const Arguments& arguments) {
    using A = scalar::LeafOf<Arguments>;
    if constexpr (scalar::Symbolic<A> &&
                  std::is_void_v<typename scalar::NamedScalar<F>::Type>) {
      return scalar::SymbolicTransforms<A>::CustomGradient(
          f, scalar::Lift<A>(arguments));
    } else if constexpr (scalar::Active<A>) {
      return CallLayer(f, scalar::Lift<A>(arguments));
    } else {
      return scalar::CustomCall<double, F, Arguments>(f, arguments).result();
    }
  }

 private:
  template <class F, class Arguments>
  static auto CallLayer(const std::shared_ptr<F>& f,
                        const Arguments& arguments) {
    using A = scalar::LeafOf<Arguments>;
    using T = typename A::Value;
    const auto values = scalar::ValuesOf(arguments);
    auto call = std::make_shared<
        scalar::CustomCall<T, F, std::decay_t<decltype(values)>>>(f, values);
    const auto y = [&] {
      if constexpr (scalar::Active<T>) {
        return Call(f, values);
      } else {
        return call->result();
      }
    }();
    scalar::CustomPullback<T, decltype(call), std::decay_t<decltype(y)>>
        pullback = {call, y};
    const std::vector<A> x = scalar::FlattenScalars<A>(arguments);
    const std::vector<T> flat = scalar::FlattenScalars<T>(y);
    if constexpr (scalar::Forward<A>) {
      return scalar::UnflattenScalars(
          y, scalar::PushByRows(x, flat, pullback).data());
    } else {
      return scalar::UnflattenScalars(
          y, scalar::RecordStep(x, flat, std::move(pullback)).data());
    }
  }
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SCALAR_CUSTOM_GRADIENT_H_
