// Packs a state's tensors into the one vector that a solver works on, and
// chooses the solver's settings from the traced equations.

#include <algorithm>
#include <cstdint>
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
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/normalization.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/ops/softmax.h"
#include "tapeflow/ops/statistics.h"
#include "tapeflow/solve/fixed_point.h"
#include "tapeflow/solve/integrator.h"
#include "tapeflow/solve/newton.h"
#include "tapeflow/solve/tensor_solvers.h"
#include "tapeflow/solve/time_shift.h"
#include "tapeflow/transforms/custom_gradient.h"
#include "tapeflow/transforms/vmap.h"

namespace tapeflow::internal {
namespace {

// The user's function, from a vector to a vector.
class PackedEquations {
 public:
  PackedEquations(const char* who, FlatEquations f, Leaves state)
      : who_(who), f_(f), types_(TypesOf(state)) {
    RefuseRagged(who, state);
    if (state.empty()) Fail(who, "the state has no tensors");
    for (const TensorType& type : types_) {
      if (!IsFloating(type.dtype))
        Fail(who, "the state must be floating, got ", type);
      if (type.dtype != dtype()) {
        Fail(who, "the state must have one dtype, got ", types_[0], " and ",
             type);
      }
    }
  }

  DType dtype() const { return types_[0].dtype; }
  double epsilon() const { return EpsilonOf(dtype()); }

  static Tensor Pack(Leaves state) {
    Tensors parts;
    for (const Tensor& leaf : state)
      parts.push_back(leaf.rank() == 1 ? leaf : Reshape(leaf, {leaf.size()}));
    return parts.size() == 1 ? parts[0] : Concat(parts);
  }

  // Cuts up the last axis.
  Tensors Unpack(const Tensor& packed) const {
    Tensors state;
    int64_t first = 0;
    for (const TensorType& type : types_) {
      Dims dims(packed.shape().begin(), packed.shape().end() - 1);
      dims.insert(dims.end(), type.shape.begin(), type.shape.end());
      const int64_t end = first + type.shape.num_elements();
      const Tensor part =
          types_.size() == 1 ? packed : Slice(packed, -1, first, end);
      state.push_back(type.shape.size() == 1 ? part : Reshape(part, dims));
      first = end;
    }
    return state;
  }

  Tensor operator()(const Tensor& t, const Tensor& x) const {
    const Tensors result = f_(t, Unpack(x));
    for (size_t i = 0; i < result.size(); ++i) {
      if (result[i].type() == types_[i]) continue;
      Fail(who_, "tensor ", i, " of the state is ", types_[i],
           " but the function returned ", result[i].type(),
           " for it; it must keep the shape and dtype");
    }
    return Pack(result);
  }

  Closure Traced(const Tensor& start) const {
    const auto body = [this](Leaves arguments) {
      return Tensors{(*this)(arguments[0], arguments[1])};
    };
    Closure closure({body}, {TensorType{dtype(), Shape()}, start.type()});
    if (closure.has_effects(0)) {
      Fail(who_,
           "the function must not assign variables or draw random numbers; "
           "draw them first, and pass them in the parameters");
    }
    // The solver calls it within a kernel, which has one component's values.
    if (closure.body(0)->crosses_devices()) {
      Fail(who_,
           "the function must not hold a collective or a copy between devices; "
           "bring the state and the parameters to one device first");
    }
    return closure;
  }

 private:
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
  return equations.Unpack(
      ApplySolver(std::make_shared<Method>(options, equations.epsilon()),
                  /*start_is_guess=*/true, equations.Traced(start),
                  /*times=*/Zeros({1}), start));
}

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
  const PackedEquations equations(Integrator::kName, f, initial);
  RefuseRagged(Integrator::kName, {times});
  if (times.rank() != 1 || times.size() == 0 || !IsFloating(times.dtype())) {
    Fail(Integrator::kName,
         "the times must be a floating vector that starts with the time of the "
         "initial state, got ",
         times.type());
  }
  const Tensor start = PackedEquations::Pack(initial);
  const Closure traced = equations.Traced(start);
  const Tensor moving = Snapshot(times);
  const auto solve = [&](const Tensor& from) {
    return Reshape(ApplySolver(std::make_shared<Integrator>(
                                   options, equations.epsilon(),
                                   ScanPointsFor(traced.body(0)->graph())),
                               /*start_is_guess=*/false, traced, moving, from),
                   {times.size(), start.size()});
  };
  // No transform is working on the times.
  if (moving.handle().level() == 0) return equations.Unpack(solve(start));

  const auto shifted = [&](const Tensor& t, const Tensor& y, const Tensor& by) {
    const auto add = [](const Tensor& sum, const Tensor& h, const Tensor& k) {
      return sum + h * k;
    };
    return ShiftInTime(equations, add, t, y, by);
  };
  const Tensor fixed = Cast(StopGradient(moving), equations.dtype());
  const Tensor change = Cast(moving, equations.dtype()) - fixed;
  const Tensor shifts = change + ZerosUpTo(kMaxTimeOrder, change);
  const auto first = [](const Tensor& x) {
    return Reshape(Slice(x, 0, 0, 1), {});
  };
  const Tensor y = solve(shifted(first(fixed + shifts), start, -first(shifts)));
  return equations.Unpack(Vmap(shifted)(fixed, y, shifts));
}

}  // namespace tapeflow::internal
