// CheckGradients on trees of scalars.

#ifndef TAPEFLOW_SCALAR_CHECK_GRADIENTS_H_
#define TAPEFLOW_SCALAR_CHECK_GRADIENTS_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>
#include <vector>

#include "tapeflow/base/check_report.h"
#include "tapeflow/base/gradient_checker.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/base/verbs.h"
#include "tapeflow/scalar/differentiator.h"
#include "tapeflow/scalar/named_scalar.h"

namespace tapeflow {
namespace internal::scalar {

// SplitMix64, since <random> is slow to compile.
struct RandomBits {
  uint64_t operator()() {
    uint64_t bits = state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  }

  uint64_t state;
};

// A matrix is one input, and so are the doubles of a vector or array.
template <class Tree, class Input = CheckedInput>
std::vector<Input> CheckedInputsOf(const Tree& x) {
  std::vector<Input> inputs;
  const auto name_of = [](const TreePath* path) {
    return path == nullptr ? std::string("x")
                           : std::string("x.").append(ToString(path));
  };
  const auto add = [&]<class Leaf>(const TreePath* path, const Leaf& leaf) {
    if constexpr (BlockNode<Leaf>) {
      inputs.push_back({name_of(path),
                        {leaf.rows(), leaf.cols()},
                        FlattenScalars<double>(leaf),
                        true});
      if (Leaf::IsVectorAtCompileTime) inputs.back().shape = {leaf.size()};
    } else {
      if (path != nullptr && path->field_names.empty() && path->key.empty()) {
        const std::string list = name_of(path->parent);
        if (path->index == 0) inputs.push_back({list, {0}, {}});
        if (!inputs.empty() && inputs.back().name == list &&
            inputs.back().values.size() == path->index) {
          inputs.back().values.push_back(leaf);
          ++inputs.back().shape[0];
          return;
        }
      }
      inputs.push_back({name_of(path), {}, {leaf}});
    }
  };
  VisitLeaves<AnyScalar>("", add, x);
  return inputs;
}

// The Subject of a GradientChecker. `f` maps a vector of scalars to another,
// of the type Named or, if that is void, of any.
template <class Named, class F, class Input = CheckedInput>
class ScalarSubject {
 public:
  using Doubles = decltype(Input::values);
  using Arrays = std::vector<Doubles>;
  static constexpr bool kHasReverse = !Forward<Named>;
  static constexpr bool kHasForward = !Backward<Named>;

  ScalarSubject(const F& f, const std::vector<Input>& inputs)
      : f_(f), inputs_(inputs) {
    for (const Input& input : inputs) {
      offsets_.push_back(x_.size());
      for (const double value : input.values) x_.push_back(value);
    }
    if (x_.empty()) {
      throw Error(
          ErrorCode::kInvalidArgument,
          "CheckGradients: the argument has no number to differentiate by");
    }
    outputs_ = Shifted(0, {});
    if (outputs_[0].empty()) {
      throw Error(ErrorCode::kInvalidArgument,
                  "CheckGradients: the function returned no number");
    }
  }

  const std::vector<Input>& inputs() const { return inputs_; }
  const Arrays& outputs() const { return outputs_; }
  bool is_single() const { return false; }

  // It evaluates on active constants, since `f` need not compile for `double`.
  Arrays Shifted(size_t input, const Doubles& shift) const {
    using A = std::conditional_t<kHasReverse, Real, Named>;
    return {ValuesOf(f_(Lift<A>(Plus(x_, input, shift))))};
  }

  auto WeightedSum(const Arrays& weights) const {
    return [&f = f_, weights = weights[0]]<class A>(const std::vector<A>& x) {
      const std::vector<A> y = f(x);
      A sum = 0;
      for (size_t i = 0; i < y.size(); ++i)
        sum += ChainTimes(weights.at(i), y[i]);
      return sum;
    };
  }

  Arrays Gradient(const Arrays& weights) const {
    const Doubles flat = Grad(WeightedSum(weights))(x_);
    Arrays gradient;
    for (size_t i = 0; i < inputs_.size(); ++i)
      gradient.push_back(
          UnflattenScalars(inputs_[i].values, flat.data() + offsets_[i]));
    return gradient;
  }

  double Tangent(const Arrays& weights, size_t input,
                 const Doubles& direction) const {
    using A = std::conditional_t<kHasReverse, Dual<double>, Named>;
    const ForwardPass<A> pass;
    std::vector<A> x = Lift<A>(x_);
    for (size_t i = 0; i < direction.size(); ++i)
      x[offsets_[input] + i].set_tangent(0, direction[i]);
    const A sum = WeightedSum(weights)(x);
    pass.Check(sum);
    return sum.tangent();
  }

 private:
  Doubles Plus(Doubles x, size_t input, const Doubles& shift) const {
    for (size_t i = 0; i < shift.size(); ++i)
      x[offsets_[input] + i] += shift[i];
    return x;
  }

  const F& f_;
  const std::vector<Input>& inputs_;
  std::vector<size_t> offsets_;  // Of each input in x_.
  Doubles x_;
  Arrays outputs_;
};

template <class Named, int kOrder, int kMaxOrder, class F, class Inputs>
void CheckFromOrder(const F& f, const Inputs& inputs,
                    const CheckOptions& options, RandomBits& random,
                    CheckReport& report) {
  const ScalarSubject<Named, F> subject(f, inputs);
  GradientChecker checker(subject, options, random);
  checker.Run(kOrder, report);
  if constexpr (kOrder < kMaxOrder) {
    if (kOrder == options.order || !report.ok()) return;
    CheckFromOrder<Named, kOrder + 1, kMaxOrder>(
        Grad(subject.WeightedSum(checker.weights())), inputs, options, random,
        report);
  }
}

}  // namespace internal::scalar

// Compares the derivatives of `f` at `x` with finite differences, and forward
// mode with reverse. `x` is a double or a tree of them, away from kinks, and
// `f` must give the same result whenever it gets the same argument.
//
// Each order is another scalar type, so a template is compiled for all orders
// up to kMaxOrder: CheckGradients<1>(f, x) suits code that has only the first.
// A function that takes Real or Dual<double> is checked in that mode, at
// order 1.
template <int kMaxOrder = 2, class F, internal::scalar::ScalarTree Tree>
  requires(!internal::kAnyHoldsTensor<Tree> &&
           internal::kMistakeInPoint<Tree> == internal::Mistake::kNone)
auto CheckGradients(F&& f, const Tree& x, const CheckOptions& options = {}) {
  namespace scalar = internal::scalar;
  using Named = typename scalar::NamedScalar<std::decay_t<F>>::Type;
  static_assert(std::is_same_v<scalar::LeafOf<Tree>, double>,
                "tapeflow: CheckGradients takes a point of plain doubles.");
  constexpr auto kMistake =
      internal::MistakeInDerivative<scalar::Forward<Named>
                                        ? internal::Derivative::kJacobian
                                        : internal::Derivative::kVjp,
                                    std::remove_reference_t<F>, Tree>();
  if constexpr (kMistake != internal::Mistake::kNone) {
    return internal::Refuse<kMistake, F, CheckReport>();
  } else {
    constexpr int kLastOrder = std::is_void_v<Named> ? kMaxOrder : 1;
    if (options.order > kLastOrder) {
      internal::ThrowError(
          ErrorCode::kUnimplemented, "CheckGradients", "got order ",
          options.order, ", but this function is compiled up to order ",
          kLastOrder,
          std::is_void_v<Named>
              ? "; name the highest, as in CheckGradients<3>(f, x, options)"
              : "; make it a template on the scalar type");
    }
    internal::ValidateCheckOptions(options);
    const auto like = scalar::Evaluated(x);
    const auto flat = [&]<class A>(const std::vector<A>& at) {
      return scalar::FlattenScalars<A>(
          scalar::CallActive<A>(f, scalar::UnflattenScalars(like, at.data())));
    };
    CheckReport report;
    scalar::RandomBits random = {options.seed};
    scalar::CheckFromOrder<Named, 1, kLastOrder>(
        flat, scalar::CheckedInputsOf(like), options, random, report);
    return report;
  }
}

}  // namespace tapeflow

#endif  // TAPEFLOW_SCALAR_CHECK_GRADIENTS_H_
