// Packs a state's tensors into the one vector that a solver works on, and
// chooses the solver's settings from the traced equations.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "src/core/fail.h"
#include "src/core/ragged.h"
#include "src/core/schema.h"
#include "src/core/variable_handle.h"
#include "src/graph/graph.h"
#include "src/ops/math/elementwise_def.h"
#include "src/solve/solver_op.h"
#include "src/transforms/flat.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/normalization.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/ops/softmax.h"
#include "tapeflow/ops/statistics.h"
#include "tapeflow/solve/event_integrator.h"
#include "tapeflow/solve/fixed_point.h"
#include "tapeflow/solve/integrator.h"
#include "tapeflow/solve/newton.h"
#include "tapeflow/solve/tensor_solvers.h"
#include "tapeflow/solve/time_shift.h"
#include "tapeflow/transforms/custom_gradient.h"
#include "tapeflow/transforms/vmap.h"

namespace tapeflow::internal {
namespace {

// The user's function, from a real vector to a real vector.
class PackedEquations {
 public:
  PackedEquations(const char* who, FlatEquations f, Leaves state)
      : who_(who), f_(f), types_(TypesOf(state)) {
    RefuseRagged(who, state);
    if (state.empty()) Fail(who, "the state has no tensors");
    for (const TensorType& type : types_) {
      if (!IsFloating(RealDTypeOf(type.dtype)))
        Fail(who, "the state must be floating or complex, got ", type);
      if (IsNarrow(type.dtype)) {
        Fail(who, "a state of ", type,
             " has too few digits; Cast it to float32 or float64");
      }
      if (RealDTypeOf(type.dtype) != dtype()) {
        Fail(who, "the state must have one dtype, got ", types_[0], " and ",
             type);
      }
    }
  }

  DType dtype() const { return RealDTypeOf(types_[0].dtype); }
  double epsilon() const { return EpsilonOf(dtype()); }

  static Tensor Pack(Leaves state) {
    Tensors parts;
    for (const Tensor& leaf : state) {
      const Tensor x = AsReals(leaf);
      parts.push_back(x.rank() == 1 ? x : Reshape(x, {x.size()}));
    }
    return parts.size() == 1 ? parts[0] : Concat(parts);
  }

  // Cuts up the last axis.
  Tensors Unpack(const Tensor& packed) const {
    Tensors state;
    int64_t first = 0;
    for (const TensorType& type : types_) {
      Dims dims(packed.shape().begin(), packed.shape().end() - 1);
      dims.insert(dims.end(), type.shape.begin(), type.shape.end());
      const bool is_complex = IsComplex(type.dtype);
      if (is_complex) dims.push_back(2);
      const int64_t end =
          first + type.shape.num_elements() * (is_complex ? 2 : 1);
      const Tensor part =
          types_.size() == 1 ? packed : Slice(packed, -1, first, end);
      const Tensor reals =
          type.shape.size() == 1 && !is_complex ? part : Reshape(part, dims);
      state.push_back(FromReals(reals, type.dtype));
      first = end;
    }
    return state;
  }

  Tensor operator()(const Tensor& t, const Tensor& x) const {
    return Checked("function", f_(t, Unpack(x)));
  }

  // The bodies that ApplySolver takes. `events` may be null.
  Closure Traced(const Tensor& start,
                 const FlatEvents* events = nullptr) const {
    std::vector<std::function<Tensors(Leaves)>> bodies = {
        [this](Leaves at) { return Tensors{(*this)(at[0], at[1])}; }};
    if (events != nullptr) {
      bodies.emplace_back([&](Leaves at) {
        return Tensors{Watched(events->watch(at[0], Unpack(at[1])))};
      });
      for (size_t i = 0; i < events->kinds.size(); ++i) {
        if (events->kinds[i].stops) continue;
        bodies.emplace_back([&, i](Leaves at) {
          return Tensors{
              Checked("reset", events->reset(i, at[0], Unpack(at[1])))};
        });
      }
    }
    Closure closure(std::vector<Closure::Body>(bodies.begin(), bodies.end()),
                    {TensorType{dtype(), Shape()}, start.type()});
    for (size_t i = 0; i < bodies.size(); ++i) CheckIsPure(closure, i);
    return closure;
  }

 private:
  Tensor Checked(const char* what, const Tensors& result) const {
    for (size_t i = 0; i < result.size(); ++i) {
      if (result[i].type() == types_[i]) continue;
      Fail(who_, "tensor ", i, " of the state is ", types_[i], " but the ",
           what, " returned ", result[i].type(),
           " for it; it must keep the shape and dtype");
    }
    return Pack(result);
  }

  Tensor Watched(const Tensors& values) const {
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i].size() == 1 && values[i].dtype() == dtype()) continue;
      Fail(who_, "the function of event ", i,
           " must give one number of the state's dtype, which crosses zero, "
           "but gave ",
           values[i].type());
    }
    return values.empty() ? Zeros({0}, dtype()) : Pack(values);
  }

  void CheckIsPure(const Closure& closure, size_t body) const {
    if (closure.has_effects(body)) {
      Fail(who_,
           "the function must not assign variables or draw random numbers; "
           "draw them first, and pass them in the parameters");
    }
    // The solver calls it within a kernel, which has one component's values.
    if (closure.body(body)->crosses_devices()) {
      Fail(who_,
           "the function must not hold a collective or a copy between devices; "
           "bring the state and the parameters to one device first");
    }
  }

  const char* who_;
  FlatEquations f_;
  std::vector<TensorType> types_;
};

template <class... Formulas>
bool IsOneOf(const OpDef& op) {
  return ((&op == &DefOf<Formulas>()) || ...);
}

// Polynomials and waves have no feature that a step could miss entirely.
bool CannotPulse(const OpDef& op) {
  return op.linearity == Linearity::kLinear ||
         op.linearity == Linearity::kBilinear ||
         IsOneOf<formula::Square, formula::Sin, formula::Cos>(op);
}

// These make a narrow bump of the state only with extreme coefficients.
bool IsMild(const OpDef& op) {
  return &op == &kNorm || &op == &kSoftmax || &op == &kNormalizeRows ||
         IsOneOf<formula::Div, formula::Sqrt, formula::Rsqrt, formula::Pow,
                 formula::Log, formula::Tanh, formula::Sigmoid,
                 formula::Softplus, formula::Relu, formula::LeakyRelu,
                 formula::Silu, formula::Gelu, formula::GeluTanh>(op);
}

// How finely to look for pulses in equations whose last inputs are the time and
// the state. A call on tensors is dear, and their ops often rule pulses out.
int64_t ScanPointsFor(const Graph& equations) {
  enum Source { kConstant, kState, kTime };
  std::vector<Source> sources(equations.values.size(), kConstant);
  sources[equations.inputs.back()] = kState;
  sources[equations.inputs[equations.inputs.size() - 2]] = kTime;
  int64_t points = 0;
  for (const Graph::Node& node : equations.nodes) {
    Source source = kConstant;
    for (const ValueId id : node.inputs) source = std::max(source, sources[id]);
    for (const ValueId id : node.outputs) sources[id] = source;
    const bool scales = node.op == &DefOf<formula::Div>() &&
                        sources[node.inputs[1]] == kConstant;
    if (source == kConstant || scales) continue;
    // A cast to an integer is a staircase, and may index a table of pulses.
    if (node.op == &kCast &&
        !IsDifferentiable(equations.values[node.outputs[0]].type.dtype))
      return Integrator::kScanPoints;
    if (CannotPulse(*node.op)) continue;
    if (source == kTime || !IsMild(*node.op)) return Integrator::kScanPoints;
    points = Integrator::kScanPoints / 16;
  }
  return points;
}

// Zeros like `x`, which can be differentiated `order` times and no more.
Tensor ZerosUpTo(int order, const Tensor& x) {
  return CustomGradient([order](const Tensor& at) {
    const auto pullback = [order, at](const Tensor& dy) {
      if (order == 0) FailTimeOrder();
      return ChainMul(dy, ZerosUpTo(order - 1, at));
    };
    return std::pair(Zeros(at.shape(), at.dtype()), pullback);
  })(x);
}

template <class Method>
Tensors SolveFromGuess(FlatEquations f, Leaves guess,
                       const RootOptions& options) {
  const PackedEquations equations(Method::kName, f, guess);
  const Tensor start = PackedEquations::Pack(guess);
  return equations.Unpack(ApplySolver(
      {.solver = std::make_shared<Method>(options, equations.epsilon()),
       .solution_size = start.size(),
       .start_is_guess = true},
      equations.Traced(start), /*times=*/Zeros({1}), start));
}

// One call of Integrate, with or without events.
class OdeCall {
 public:
  OdeCall(const char* who, FlatEquations f, Leaves initial, const Tensor& times,
          const FlatEvents* events)
      : equations_(who, f, initial),
        times_(CheckedTimes(who, times)),
        start_(PackedEquations::Pack(initial)),
        traced_(equations_.Traced(start_, events)) {
    // No transform is working on the times.
    if (times_.handle().level() == 0) return;
    fixed_ = Cast(StopGradient(times_), equations_.dtype());
    const Tensor change = Cast(times_, equations_.dtype()) - fixed_;
    shifts_ = change + ZerosUpTo(kMaxTimeOrder, change);
  }

  const PackedEquations& equations() const { return equations_; }
  int64_t state_size() const { return start_.size(); }
  bool times_move() const { return shifts_.defined(); }

  Integrator Method(const IntegrateOptions& options) const {
    return {options, equations_.epsilon(),
            ScanPointsFor(traced_.body(0)->graph())};
  }

  Tensor Solve(SolverSpec spec) const {
    spec.compiles = true;
    const auto first = [](const Tensor& x) {
      return Reshape(Slice(x, 0, 0, 1), {});
    };
    return ApplySolver(
        spec, traced_, times_,
        times_move() ? Shifted(first(fixed_ + shifts_), start_, -first(shifts_))
                     : start_);
  }

  // The solution's states as rows, which depend on the first time alone.
  Tensor Rows(const Tensor& states) const {
    return Reshape(states, {times_.size(), start_.size()});
  }
  // Gives each row its derivatives by its own time.
  Tensor AtOwnTimes(const Tensor& rows) const {
    if (!times_move()) return rows;
    return Vmap([this](const Tensor& t, const Tensor& y, const Tensor& by) {
      return Shifted(t, y, by);
    })(fixed_, rows, shifts_);
  }

 private:
  static Tensor CheckedTimes(const char* who, const Tensor& times) {
    RefuseRagged(who, {times});
    if (times.rank() != 1 || times.size() == 0 || !IsFloating(times.dtype())) {
      Fail(who,
           "the times must be a floating vector that starts with the time of "
           "the initial state, got ",
           times.type());
    }
    return Snapshot(times);
  }

  Tensor Shifted(const Tensor& t, const Tensor& y, const Tensor& by) const {
    const auto add = [](const Tensor& sum, const Tensor& h, const Tensor& k) {
      return sum + h * k;
    };
    return ShiftInTime(equations_, add, t, y, by);
  }

  PackedEquations equations_;
  Tensor times_;
  Tensor start_;
  Closure traced_;
  // The times as constants, and what they differ from that by.
  Tensor fixed_;
  Tensor shifts_;
};

}  // namespace

Tensors FlatFindRoot(FlatEquations f, Leaves guess,
                     const RootOptions& options) {
  return SolveFromGuess<Newton>(f, guess, options);
}

Tensors FlatFixedPoint(FlatEquations f, Leaves guess,
                       const RootOptions& options) {
  return SolveFromGuess<FixedPointIteration>(f, guess, options);
}

Tensors FlatIntegrate(FlatEquations f, Leaves initial, const Tensor& times,
                      const IntegrateOptions& options) {
  const OdeCall call(Integrator::kName, f, initial, times, nullptr);
  const Tensor y =
      call.Solve({.solver = std::make_shared<Integrator>(call.Method(options)),
                  .solution_size = times.size() * call.state_size()});
  return call.equations().Unpack(call.AtOwnTimes(call.Rows(y)));
}

EventSolution<Tensors, Tensor, Tensor> FlatIntegrateWithEvents(
    FlatEquations f, Leaves initial, const Tensor& times,
    const FlatEvents& events, const IntegrateOptions& options) {
  const OdeCall call(EventIntegrator::kName, f, initial, times, &events);
  const auto solver = std::make_shared<EventIntegrator>(
      call.Method(options), events.kinds, options, /*pads=*/true);
  const int64_t n = call.state_size();
  const EventLayout layout = {static_cast<size_t>(times.size()),
                              static_cast<size_t>(n)};
  const auto num_live_at = static_cast<int64_t>(layout.num_live_at());
  const Shape rows_shape({solver->max_events(), n + 2});
  const Tensor y =
      call.Solve({.solver = solver,
                  .solution_size = num_live_at + 1 + rows_shape.num_elements(),
                  .events = events.kinds});
  Tensor states = call.Rows(Slice(y, 0, 0, num_live_at));
  if (call.times_move()) {
    // A state that is held after a stop does not move with its time.
    const Tensor is_live =
        Reshape(Arange(times.size()), {times.size(), 1}) <
        Cast(Slice(y, 0, num_live_at, num_live_at + 1), DType::kInt64);
    states = Where(is_live, call.AtOwnTimes(states), states);
  }
  const Tensor rows =
      Reshape(Slice(y, 0, num_live_at + 1, y.size()), rows_shape);
  const auto column = [&](int64_t i) {
    return Reshape(Slice(rows, 1, i, i + 1), {rows_shape[0]});
  };
  return {call.equations().Unpack(states), column(n),
          call.equations().Unpack(Slice(rows, 1, 0, n)),
          Cast(column(n + 1), DType::kInt64)};
}

}  // namespace tapeflow::internal
