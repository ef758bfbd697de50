#include "tapeflow/optim/tensor_solvers.h"

#include <algorithm>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "src/core/device.h"
#include "src/core/fail.h"
#include "src/core/level.h"
#include "src/core/ragged.h"
#include "src/tape/tape_level.h"
#include "src/transforms/flat.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/placement.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/optim/flat/lbfgs.h"
#include "tapeflow/optim/flat/levenberg_marquardt.h"
#include "tapeflow/transforms/trace.h"

namespace tapeflow::internal {
namespace {

constexpr const char* kSolvers = "Lbfgs or LevenbergMarquardt";

std::string Place(const TreePath* path) {
  return path == nullptr
             ? ""
             : std::string(" at '").append(ToString(path)).append("'");
}

// Reading its values would silently lose an outer transform's derivative.
void CheckUntransformed(const Tensor& tensor) {
  ForEachLevelHandle(tensor, [](const LevelHandle& handle) {
    if (IsUntracked(handle) || handle.LiveLevel(kSolvers) == nullptr) return;
    FailWith(ErrorCode::kFailedPrecondition, kSolvers,
             "a solver cannot be differentiated, traced or batched. Call it "
             "outside the transform, or give it a CustomGradient");
  });
}

void Append(const Tensor& tensor, flat::Vector& values) {
  CheckUntransformed(tensor);
  const flat::Vector part = Cast(tensor, DType::kFloat64).ToVector<double>();
  values.insert(values.end(), part.begin(), part.end());
}

flat::Vector ValuesOf(Leaves leaves) {
  flat::Vector values;
  for (const Tensor& leaf : leaves) Append(leaf, values);
  return values;
}

// Tensors of the types and on the devices of `like`.
Tensors TensorsOf(const flat::Vector& values, Leaves like) {
  Tensors tensors;
  const double* next = values.data();
  for (const Tensor& leaf : like) {
    tensors.push_back(
        Cast(Constant(absl::MakeConstSpan(next, leaf.size()), leaf.shape()),
             leaf.dtype()));
    if (IsPlaced(StripTransparent(leaf)))
      tensors.back() = CopyTo(tensors.back(), leaf.device());
    next += leaf.size();
  }
  return tensors;
}

void LowerToThatOf(const Tensor& tensor, flat::Precision& precision) {
  precision.epsilon = std::max(precision.epsilon, EpsilonOf(tensor.dtype()));
}

flat::Precision PrecisionOf(Leaves x0) {
  flat::Precision precision;
  size_t at = 0;
  for (const Tensor& leaf : x0) {
    LowerToThatOf(leaf, precision);
    if (IsSinglePrecision(leaf.dtype()))
      precision.float_ranges.emplace_back(at, at + leaf.size());
    at += leaf.size();
  }
  return precision;
}

using TensorMap = std::function<Tensors(const Tensors&)>;

TensorMap TracedIf(bool trace, TensorMap f) {
  if (trace) return Trace(std::move(f));
  return f;
}

optim::Solution<Tensors> AsTensors(const flat::Solution& solution,
                                   Leaves like) {
  return {solution, TensorsOf(solution.x, like), solution.stop};
}

}  // namespace

void CheckUnknown(const char* who, const TreePath* path, const Tensor& leaf) {
  RefuseRagged(who, {leaf});
  if (IsFloating(leaf.dtype())) return;
  Fail(who, "the start", Place(path), " is ", leaf.dtype(),
       ", and must be float32 or float64");
}

void AppendBound(const char* who, const TreePath* path, const Tensor& leaf,
                 const Tensor& bound, std::vector<double>& side) {
  if (bound.rank() != 0 && bound.shape() != leaf.shape()) {
    Fail(Text(who, Place(path)), "its shape is ", bound.shape(),
         ", and must be the start's, ", leaf.shape(), ", or have rank 0");
  }
  Append(BroadcastTo(bound, leaf.shape()), side);
}

optim::Solution<Tensors> TensorLbfgs(SolverBody f, Leaves x0,
                                     std::vector<double> lower,
                                     std::vector<double> upper,
                                     const optim::LbfgsOptions& options) {
  const auto loss = [&](const Tensors& x) {
    const Tensor y = f(x)[0];
    if (y.size() != 1 || !IsFloating(y.dtype())) {
      Fail("Lbfgs", "the function must return one floating number, not ",
           y.dtype(), " of shape ", y.shape());
    }
    return Reshape(y, {});
  };
  const TensorMap gradient_then_value =
      TracedIf(options.trace, [&](const Tensors& x) {
        auto [value, outputs] = ValueAndGrad(loss)(x);
        outputs.push_back(value);
        return outputs;
      });
  flat::Precision precision = PrecisionOf(x0);
  const auto evaluate = [&](const flat::Vector& x, flat::Vector& gradient) {
    const Tensors outputs = gradient_then_value(TensorsOf(x, x0));
    LowerToThatOf(outputs.back(), precision);
    gradient = ValuesOf(outputs);
    const double value = gradient.back();
    gradient.pop_back();
    return value;
  };
  return AsTensors(flat::Lbfgs(evaluate, precision,
                               {std::move(lower), std::move(upper)}, options)
                       .Solve(ValuesOf(x0)),
                   x0);
}

optim::Solution<Tensors> TensorLevenbergMarquardt(
    SolverBody f, Leaves x0, const optim::LevenbergMarquardtOptions& options) {
  const TensorMap outputs =
      TracedIf(options.trace, [&](const Tensors& x) { return f(x); });
  // For each output, its rows of the Jacobian.
  const TensorMap rows = TracedIf(options.trace, [&](const Tensors& x) {
    Tensors result;
    for (Tensors& blocks : FlatJacobian(f, x, {})) {
      for (size_t j = 0; j < x.size(); ++j) {
        const Shape& shape = blocks[j].shape();
        int64_t height = 1;
        for (int64_t axis = 0; axis < blocks[j].rank() - x[j].rank(); ++axis)
          height *= shape[axis];
        blocks[j] =
            Reshape(Cast(blocks[j], DType::kFloat64), {height, x[j].size()});
      }
      if (!blocks.empty()) result.push_back(Concat(blocks, /*axis=*/1));
    }
    return result;
  });
  flat::Precision precision = PrecisionOf(x0);
  const auto residuals = [&](const flat::Vector& x) {
    const Tensors y = outputs(TensorsOf(x, x0));
    for (const Tensor& part : y) {
      if (!IsFloating(part.dtype())) {
        Fail("LevenbergMarquardt", "the residuals are ", part.dtype(),
             ", and must be float32 or float64");
      }
      LowerToThatOf(part, precision);
    }
    return ValuesOf(y);
  };
  const auto jacobian = [&](const flat::Vector& x) {
    return ValuesOf(rows(TensorsOf(x, x0)));
  };
  return AsTensors(
      flat::LevenbergMarquardt(residuals, jacobian, precision, options)
          .Solve(ValuesOf(x0)),
      x0);
}

}  // namespace tapeflow::internal
