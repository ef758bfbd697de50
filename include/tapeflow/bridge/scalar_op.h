// A function of scalars as a differentiable op on tensors.

#ifndef TAPEFLOW_BRIDGE_SCALAR_OP_H_
#define TAPEFLOW_BRIDGE_SCALAR_OP_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/bridge/row_function.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/scalar.h"

namespace tapeflow {
namespace internal::scalar {

// The scalar type on which plain values are computed. It is not `double`, for
// which an unqualified call might find another function than the derivatives
// do, such as the `abs` of integers.
template <class Named>
using ValueScalar =
    std::conditional_t<std::is_void_v<Named>, Dual<double>, Named>;

// `f` maps a vector of scalars, or an array of kCount, to a tree. It takes the
// type Named or, if that is void, any.
template <class Named, int64_t kCount, class F>
class ScalarRowFunction final : public RowFunction {
  static constexpr bool kIsTemplate = std::is_void_v<Named>;
  static_assert(kIsTemplate || std::is_same_v<Named, Real> ||
                    std::is_same_v<Named, Dual<double>>,
                "tapeflow: the function must be a template, or take Real or "
                "Dual<double> in place of double.");
  // A few forward passes cost less than a tape.
  static constexpr bool kUsesTape =
      kIsTemplate ? kCount == kDynamic : Backward<Named>;

 public:
  ScalarRowFunction(const char* name, int64_t num_outputs, F f)
      : RowFunction(name, num_outputs, kIsTemplate ? 2 : 1), f_(std::move(f)) {}

  void Push(Rows in, absl::Span<double> out) const override {
    const auto x = Read(in[0]);
    if (in.size() == 1) {
      return Write(f_(Lift<ValueScalar<Named>>(x)), out);
    }
    if constexpr (Backward<Named>) {
      const auto [y, pullback] = Vjp(f_, x);
      Write(y, out);
      std::vector<double> axis(out.size());
      for (size_t i = 0; i < out.size(); ++i) {
        axis[i] = 1;
        out[i] = Dot(in[1], pullback(UnflattenScalars(y, axis.data())));
        axis[i] = 0;
      }
    } else {
      Write(Along(x, Read(in[1]), in.subspan(2)), out);
    }
  }

  void Pull(Rows in, absl::Span<double> out) const override {
    const auto x = Read(in[0]);
    if constexpr (kUsesTape) {
      const auto gradient =
          Grad([&](const auto& at) { return Dot(in[1], f_(at)); });
      if (in.size() == 2) return Write(gradient(x), out);
      if constexpr (kIsTemplate)
        Write(Jvp(gradient, x, Read(in[2])).second, out);
    } else {
      auto axis = MapScalars(x, [](double /*x*/) { return 0.0; });
      for (size_t j = 0; j < out.size(); ++j) {
        axis[j] = 1;
        out[j] = Dot(in[1], Along(x, axis, in.subspan(2)));
        axis[j] = 0;
      }
    }
  }

 private:
  static auto Read(absl::Span<const double> row) {
    if constexpr (kCount == kDynamic) {
      return std::vector<double>(row.begin(), row.end());
    } else {
      std::array<double, kCount> values;
      std::copy_n(row.begin(), kCount, values.begin());
      return values;
    }
  }

  template <class Tree>
  void Write(const Tree& y, absl::Span<double> out) const {
    CheckCount(CountScalars(y), out.size());
    double* next = out.data();
    VisitScalars("", [&](const auto& value) { *next++ = ToDouble(value); }, y);
  }

  template <class Tree>
  LeafOf<Tree> Dot(absl::Span<const double> weights, const Tree& y) const {
    CheckCount(CountScalars(y), weights.size());
    LeafOf<Tree> sum = 0;
    const double* next = weights.data();
    VisitScalars(
        "", [&](const auto& value) { sum += ChainTimes(*next++, value); }, y);
    return sum;
  }

  // The derivative along `direction`, and then along `more` if it has a row.
  template <class Row>
  auto Along(const Row& x, const Row& direction,
             [[maybe_unused]] Rows more) const {
    const auto first = [&]<class At>(const At& at) {
      return Jvp(f_, at, Lift<LeafOf<At>>(direction)).second;
    };
    if constexpr (kIsTemplate) {
      if (!more.empty()) return Jvp(first, x, Read(more[0])).second;
    }
    return first(x);
  }

  F f_;
};

template <class Named, int64_t kCount, class F>
std::shared_ptr<const RowFunction> MakeRowFunction(const char* name,
                                                   int64_t num_outputs, F f) {
  // Lift also turns an integer or an Eigen expression into scalars.
  auto lifted = [f = std::move(f)]<class Row>(const Row& x) {
    return Lift<LeafOf<Row>>(f(x));
  };
  return std::make_shared<ScalarRowFunction<Named, kCount, decltype(lifted)>>(
      name, num_outputs, std::move(lifted));
}

}  // namespace internal::scalar

// The op that applies `f` to each element of kArity tensors, which have one
// floating dtype and broadcast against each other:
//
//   auto gauss = ElementwiseOp([](auto x) { return exp(-x * x); });
//   auto ratio = ElementwiseOp<2>([](auto a, auto b) { return a / b; });
//
// `f` computes in double, and must depend on its arguments alone. A template
// has two orders of derivative; a function of Real or Dual<double> has one.
template <int kArity = 1, class F>
auto ElementwiseOp(F f) {
  namespace scalar = internal::scalar;
  auto function =
      scalar::MakeRowFunction<typename scalar::NamedScalar<F>::Type, kArity>(
          "ElementwiseOp", 1,
          [f = std::move(f)](const auto& x) { return std::apply(f, x); });
  return [function](const auto&... x) -> Tensor {
    static_assert(
        sizeof...(x) == kArity,
        "tapeflow: an op of N tensors is made by ElementwiseOp<N>(f).");
    return internal::ApplyToElements(function, {x...});
  };
}

// The op that applies `f` to each vector along a tensor's last axis. `f` takes
// a std::vector of scalars. If it returns a number, the result lacks that axis.
// Otherwise it returns `num_outputs` scalars in any tree: by default as many as
// the type says, or else as many as it got. See also ElementwiseOp.
template <class F>
auto VectorOp(F f, std::optional<int64_t> num_outputs = {}) {
  namespace scalar = internal::scalar;
  using Named = typename scalar::NamedScalar<F>::Type;
  using T = scalar::ValueScalar<Named>;
  using Result =
      decltype(scalar::Lift<T>(f(std::declval<const std::vector<T>&>())));
  if (num_outputs && *num_outputs < 0) {
    internal::ThrowError(ErrorCode::kInvalidArgument, "VectorOp",
                         "num_outputs cannot be negative, got ", *num_outputs);
  }
  auto function = scalar::MakeRowFunction<Named, scalar::kDynamic>(
      "VectorOp", num_outputs.value_or(scalar::kCountOf<Result>), std::move(f));
  return [function](const Tensor& x) {
    return internal::ApplyToRows(function, x,
                                 /*drop_axis=*/scalar::ScalarType<Result>);
  };
}

}  // namespace tapeflow

#endif  // TAPEFLOW_BRIDGE_SCALAR_OP_H_
