#include "src/solve/tensor_equations.h"

#include <utility>

#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/solve/event_passage.h"
#include "tapeflow/transforms/custom_gradient.h"
#include "tapeflow/transforms/tensor_differentiator.h"

namespace tapeflow::internal {
namespace {

// One event, as EventPassage wants it.
struct TensorEvent {
  using Time = Tensor;
  using State = Tensor;

  bool stops() const { return !fields.resets[index]; }
  Tensor Slope(const Tensor& t, const Tensor& y) const {
    return fields.equations(t, y, parameters);
  }
  Tensor When(const Tensor& t, const Tensor& y) const {
    const auto place = static_cast<int64_t>(index);
    return Reshape(Slice(fields.watch(t, y, parameters), 0, place, place + 1),
                   {});
  }
  Tensor Reset(const Tensor& t, const Tensor& y) const {
    return fields.resets[index](t, y, parameters);
  }

  Tensor Speed(const Tensor& t, const Tensor& y) const {
    Tensors constants;
    for (const Tensor& parameter : parameters)
      constants.push_back(StopGradient(parameter));
    const TensorEvent fixed = {fields, index, constants, options};
    const Tensor now = StopGradient(t);
    return PushForward(
               [&](Leaves at) { return Tensors{fixed.When(at[0], at[1])}; },
               {now, y}, {Ones({}, y.dtype()), fixed.Slope(now, y)}, options)
        .second[0];
  }

  template <class Factor>
  static Tensor Add(const Tensor& y, const Factor& h, const Tensor& k) {
    return y + h * k;
  }
  static Tensor Constant(const Tensor& x) { return StopGradient(x); }

  const SolverFields& fields;
  size_t index;
  Leaves parameters;
  const GradOptions& options;
};

Leaves OfFirstBlock(Leaves parameters, const SolverDerivatives& derivatives) {
  for (const std::vector<size_t>& moving : derivatives.liftings)
    parameters.remove_suffix(moving.size());
  return parameters;
}

}  // namespace

Tensor HalfOf(const Tensor& x, int which) {
  const int64_t size = x.size() / 2;
  return Slice(x, 0, which * size, (which + 1) * size);
}

VectorField LiftField(VectorField f, const SolverDerivatives& derivatives) {
  for (const std::vector<size_t>& moving : derivatives.liftings) {
    f = [inner = std::move(f), moving, options = derivatives.options](
            const Tensor& t, const Tensor& x, Leaves all) {
      const size_t count = all.size() - moving.size();
      Tensors tangents(count + 1);
      for (size_t i = 0; i < moving.size(); ++i)
        tangents[moving[i]] = all[count + i];
      tangents.back() = HalfOf(x, 1);
      const auto [value, tangent] = PushForward(
          [&](Leaves at) {
            return Tensors{inner(t, at.back(), at.first(count))};
          },
          Join({all.first(count), {HalfOf(x, 0)}}), tangents, options);
      return Concat({value[0], tangent[0]});
    };
  }
  return f;
}

TensorEquations::TensorEquations(VectorField f, const TensorType& state,
                                 Leaves parameters, const Settings& settings)
    : f_(std::move(f)),
      time_{state.dtype, Shape()},
      state_(state),
      parameters_(parameters),
      settings_(settings),
      values_([this](Leaves at,
                     Leaves all) { return Tensors{f_(at[0], at[1], all)}; },
              {time_, state_}, parameters, settings.compiles),
      by_state_(Pullback({})),
      by_all_(Pullback(settings.wanted)) {}

NumericFunction TensorEquations::Pullback(
    absl::Span<const size_t> wanted) const {
  const auto body = [this, wanted](Leaves at, Leaves all) {
    Tensors inputs = {at[1]};
    for (const size_t i : wanted) inputs.push_back(all[i]);
    const auto f = [&](const Tensors& watched) {
      Tensors parameters = Copy(all);
      for (size_t i = 0; i < wanted.size(); ++i)
        parameters[wanted[i]] = watched[i + 1];
      return f_(at[0], watched[0], parameters);
    };
    return Vjp(f, inputs, settings_.options).second(at[2]);
  };
  return {body, {time_, state_, state_}, parameters_, settings_.compiles};
}

void TensorEquations::Evaluate(double t, const double* x, double* f) {
  values_.Call({&t, x}, f);
}

void TensorEquations::EvaluateMoved(double t, const double* x,
                                    const Numbers& moving, double* f) {
  Tensors parameters = Copy(parameters_);
  const double* next = moving.data();
  for (const size_t i : settings_.moving) {
    parameters[i] = FromNumbers(next, parameters_[i].type());
    next += parameters[i].size();
  }
  values_.SetParameters(parameters);
  Evaluate(t, x, f);
  values_.SetParameters(parameters_);
}

void TensorEquations::Pull(double t, const double* x, const double* df,
                           double* dx, double* dp) {
  (dp == nullptr ? by_state_ : by_all_).Call({&t, x, df}, dx, dp);
}

Numbers TensorEquations::Jacobian(const double* x, size_t /*size*/) {
  const auto f = [&](const Tensor& at) {
    return f_(Zeros({}, time_.dtype), at, parameters_);
  };
  return NumbersOf(tapeflow::Jacobian(
      f, {.mode = JacobianMode::kReverse,
          .registry = settings_.options.registry})(FromNumbers(x, state_)));
}

TensorEvents::TensorEvents(const SolverFields& fields,
                           const SolverDerivatives& derivatives,
                           const TensorType& state, Leaves parameters,
                           absl::Span<const size_t> wanted)
    : fields_(fields),
      derivatives_(derivatives),
      state_(state),
      parameters_(parameters),
      first_parameters_(OfFirstBlock(parameters, derivatives)),
      wanted_(wanted),
      watch_(fields.watch, state, first_parameters_,
             {.options = derivatives.options, .compiles = true}) {}

void TensorEvents::Watch(double t, const double* y, double* g) {
  if (!fields_.resets.empty()) watch_.Evaluate(t, y, g);
}

void TensorEvents::Reset(size_t event, double t, const double* y,
                         double* after) {
  TensorEquations(fields_.resets[event], state_, first_parameters_,
                  {.options = derivatives_.options})
      .Evaluate(t, y, after);
}

std::unique_ptr<Equations> TensorEvents::Passage(size_t event, int order) {
  const int64_t n = state_.shape[0];
  const auto passage = [this, event, order, n](const Tensor& t, const Tensor& x,
                                               Leaves parameters) {
    TensorEvent chosen = {fields_, event, parameters, derivatives_.options};
    const Tensor constants = StopGradient(x);
    const auto [onward, state, time] = EventPassage<TensorEvent>::Pass(
        chosen, order, t, Slice(x, 0, 0, n),
        Reshape(Slice(constants, 0, 2 * n, 2 * n + 1), {}),
        Slice(constants, 0, n, 2 * n));
    return Concat({onward, state, Reshape(time, {1})});
  };
  const auto size =
      static_cast<int64_t>(PassageSize(n) << derivatives_.liftings.size());
  return std::make_unique<TensorEquations>(
      LiftField(passage, derivatives_), TensorType{state_.dtype, Shape({size})},
      parameters_,
      TensorEquations::Settings{.wanted = wanted_,
                                .options = derivatives_.options});
}

}  // namespace tapeflow::internal
