#include "tapeflow/transforms/check_gradients.h"

#include <algorithm>
#include <random>
#include <utility>

#include "src/core/fail.h"
#include "src/core/read.h"
#include "src/ops/complex/parts.h"
#include "src/ops/control/effect_journal.h"
#include "tapeflow/base/gradient_checker.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/transforms/tensor_differentiator.h"

namespace tapeflow::internal {
namespace {

constexpr const char* kChecker = "CheckGradients";
using Tensors = std::vector<Tensor>;

Tensor Wide(const Tensor& x) { return Cast(x, DType::kFloat64); }

bool IsSingle(const Tensor& x) { return IsSinglePrecision(x.dtype()); }

void CheckHasDigits(const std::string& name, const Tensor& x) {
  if (!IsNarrow(x.dtype())) return;
  Fail(kChecker, name, " is ", x.type(),
       ", which has too few digits for finite differences; check the function "
       "in float64");
}

// The Subject of a GradientChecker: a function from floating tensors to
// floating tensors.
class TensorSubject {
 public:
  using Doubles = std::vector<double>;
  using Arrays = std::vector<Doubles>;
  static constexpr bool kHasReverse = true;
  static constexpr bool kHasForward = true;

  TensorSubject(FlatFunction f, const Tensors& x,
                absl::Span<const std::string> names,
                const GradientRegistry* registry)
      : f_(std::move(f)), x_(x), y_(f_(x)), options_{.registry = registry} {
    for (size_t i = 0; i < x.size(); ++i) {
      const Shape& shape = x[i].shape();
      inputs_.push_back({names[i],
                         {shape.begin(), shape.end()},
                         Wide(x[i]).ToVector<double>()});
    }
  }

  const std::vector<CheckedInput>& inputs() const { return inputs_; }
  Arrays outputs() const { return Read(y_); }
  bool is_single() const {
    return std::any_of(x_.begin(), x_.end(), IsSingle) ||
           std::any_of(y_.begin(), y_.end(), IsSingle);
  }

  Arrays Shifted(size_t input, const Doubles& shift) const {
    Tensors point = x_;
    point[input] = x_[input] + LikeInput(input, shift);
    return Read(f_(point));
  }

  FlatFunction GradientOfSum(const Arrays& weights) const {
    return [sum = WeightedSum(weights), options = options_](
               absl::Span<const Tensor> x) { return Grad(sum, options)(x); };
  }

  Arrays Gradient(const Arrays& weights) const {
    return Read(GradientOfSum(weights)(x_));
  }

  double Tangent(const Arrays& weights, size_t input,
                 const Doubles& direction) const {
    Tensors tangents = MapTree(ZerosLike, x_);
    tangents[input] = LikeInput(input, direction);
    return Jvp(WeightedSum(weights), x_, tangents, options_)
        .second.item<double>();
  }

 private:
  static Arrays Read(const Tensors& tensors) {
    Arrays arrays;
    for (const Tensor& tensor : tensors)
      arrays.push_back(Wide(tensor).ToVector<double>());
    return arrays;
  }

  Tensor LikeInput(size_t input, const Doubles& values) const {
    return Cast(Constant(values, x_[input].shape()), x_[input].dtype());
  }

  std::function<Tensor(absl::Span<const Tensor>)> WeightedSum(
      const Arrays& arrays) const {
    Tensors weights;
    for (size_t i = 0; i < y_.size(); ++i)
      weights.push_back(Constant(arrays[i], y_[i].shape()));
    return [f = f_, weights](absl::Span<const Tensor> x) {
      const Tensors y = f(x);
      Tensor sum = Scalar(0.0);
      for (size_t i = 0; i < y.size(); ++i)
        sum += Sum(ChainMul(weights.at(i), Wide(y[i])));
      return sum;
    };
  }

  FlatFunction f_;
  Tensors x_;
  Tensors y_;
  GradOptions options_;
  std::vector<CheckedInput> inputs_;
};

}  // namespace

CheckReport CheckFlatGradients(const FlatFunction& f,
                               absl::Span<const Tensor> x,
                               absl::Span<const std::string> names,
                               const CheckOptions& options) {
  ValidateCheckOptions(options);
  Tensors all;
  Tensors floating;
  std::vector<std::string> floating_names;
  for (size_t i = 0; i < x.size(); ++i) {
    all.push_back(HostValue(x[i], kChecker));
    if (!IsDifferentiable(x[i].dtype())) continue;
    CheckHasDigits(names[i], x[i]);
    if (IsComplex(x[i].dtype())) {
      const auto [re, im] = PartsOf(all.back());
      floating.insert(floating.end(), {re, im});
      floating_names.insert(
          floating_names.end(),
          {"RealPart(" + names[i] + ")", "ImagPart(" + names[i] + ")"});
    } else {
      floating.push_back(all.back());
      floating_names.push_back(names[i]);
    }
  }
  if (floating.empty())
    Fail(kChecker, "the argument has no floating tensor to differentiate by");

  Tensors effects;
  {
    EffectRecorder recorder;
    f(all);
    effects = recorder.outputs();
  }
  FlatFunction function = [&](absl::Span<const Tensor> varying) {
    Tensors arguments = all;
    const auto* next = varying.begin();
    for (Tensor& argument : arguments) {
      if (IsComplex(argument.dtype())) {
        argument = MakeComplex(next[0], next[1]);
        next += 2;
      } else if (IsDifferentiable(argument.dtype())) {
        argument = *next++;
      }
    }
    EffectReplayer replayer(kChecker, effects);
    Tensors y = f(arguments);
    std::erase_if(y, [](const Tensor& output) {
      return !IsDifferentiable(output.dtype());
    });
    if (y.empty()) Fail(kChecker, "the function returned no floating tensor");
    for (Tensor& output : y) {
      CheckHasDigits("a result", output);
      if (IsComplex(output.dtype())) output = StackedParts(output);
    }
    return y;
  };

  CheckReport report;
  std::mt19937_64 random(options.seed);
  for (int order = 1; order <= options.order && report.ok(); ++order) {
    const TensorSubject subject(function, floating, floating_names,
                                options.registry);
    GradientChecker checker(subject, options, random);
    checker.Run(order, report);
    function = subject.GradientOfSum(checker.weights());
  }
  return report;
}

}  // namespace tapeflow::internal
