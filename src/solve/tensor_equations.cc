#include "src/solve/tensor_equations.h"

#include <algorithm>
#include <utility>

#include "tapeflow/ops/creation.h"
#include "tapeflow/transforms/tensor_differentiator.h"

namespace tapeflow::internal {
namespace {

// Gives the end of what it wrote.
double* Store(const Tensor& x, double* to) {
  return VisitFloating(x.dtype(), [&]<class T>(T) {
    return std::ranges::copy(x.ToVector<T>(), to).out;
  });
}

}  // namespace

Numbers NumbersOf(const Tensor& x) {
  Numbers values(x.size());
  Store(x, values.data());
  return values;
}

Tensor FromNumbers(const double* values, const TensorType& type) {
  const auto all = absl::MakeConstSpan(values, type.shape.num_elements());
  if (!IsSinglePrecision(type.dtype)) return Constant(all, type.shape);
  return Constant(std::vector<float>(all.begin(), all.end()), type.shape);
}

TensorEquations::TensorEquations(const VectorField& f, TensorType state,
                                 Leaves parameters,
                                 absl::Span<const size_t> wanted,
                                 absl::Span<const size_t> moving,
                                 const GradOptions& options)
    : f_(f),
      state_(std::move(state)),
      parameters_(parameters),
      wanted_(wanted),
      moving_(moving),
      options_(options) {}

Tensor TensorEquations::Time(double t) const {
  return FromNumbers(&t, {state_.dtype, Shape()});
}

void TensorEquations::Evaluate(double t, const double* x, double* f) {
  Store(f_(Time(t), FromNumbers(x, state_), parameters_), f);
}

void TensorEquations::EvaluateMoved(double t, const double* x,
                                    const Numbers& moving, double* f) {
  Tensors parameters = Copy(parameters_);
  const double* next = moving.data();
  for (const size_t i : moving_) {
    parameters[i] = FromNumbers(next, parameters_[i].type());
    next += parameters[i].size();
  }
  Store(f_(Time(t), FromNumbers(x, state_), parameters), f);
}

void TensorEquations::Pull(double t, const double* x, const double* df,
                           double* dx, double* dp) {
  const auto wanted = wanted_.first(dp == nullptr ? 0 : wanted_.size());
  Tensors inputs = {FromNumbers(x, state_)};
  for (const size_t i : wanted) inputs.push_back(parameters_[i]);
  const auto f = [&](const Tensors& watched) {
    Tensors parameters = Copy(parameters_);
    for (size_t i = 0; i < wanted.size(); ++i)
      parameters[wanted[i]] = watched[i + 1];
    return f_(Time(t), watched[0], parameters);
  };
  const Tensors gradients =
      Vjp(f, inputs, options_).second(FromNumbers(df, state_));
  Store(gradients[0], dx);
  for (size_t i = 1; i < gradients.size(); ++i) dp = Store(gradients[i], dp);
}

Numbers TensorEquations::Jacobian(const double* x, size_t /*size*/) {
  const auto f = [&](const Tensor& at) { return f_(Time(0), at, parameters_); };
  return NumbersOf(tapeflow::Jacobian(
      f, {.mode = JacobianMode::kReverse, .registry = options_.registry})(
      FromNumbers(x, state_)));
}

}  // namespace tapeflow::internal
