#include "tapeflow/optim/tensor_solvers.h"

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "src/core/device.h"
#include "src/core/fail.h"
#include "src/core/level.h"
#include "src/core/ragged.h"
#include "src/optim/probed_jacobian.h"
#include "src/tape/tape_level.h"
#include "src/transforms/flat.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/einsum.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/placement.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/optim/flat/covariance.h"
#include "tapeflow/optim/flat/lbfgs.h"
#include "tapeflow/optim/flat/levenberg_marquardt.h"
#include "tapeflow/transforms/trace.h"
#include "tapeflow/transforms/vmap.h"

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

// A tensor of the type and on the device of `like`.
Tensor TensorLike(const Tensor& like, const double* values, const Shape& shape,
                  int64_t size) {
  const Tensor tensor =
      Cast(Constant(absl::MakeConstSpan(values, size), shape), like.dtype());
  return IsPlaced(StripTransparent(like)) ? CopyTo(tensor, like.device())
                                          : tensor;
}

Tensors TensorsOf(const flat::Vector& values, Leaves like) {
  Tensors tensors;
  const double* next = values.data();
  for (const Tensor& leaf : like) {
    tensors.push_back(TensorLike(leaf, next, leaf.shape(), leaf.size()));
    next += leaf.size();
  }
  return tensors;
}

size_t CountElements(Leaves leaves) {
  size_t count = 0;
  for (const Tensor& leaf : leaves) count += leaf.size();
  return count;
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
  return {solution, TensorsOf(solution.x, like), solution.stop,
          solution.last_error};
}

// Turns a function of tensors into a least-squares problem on vectors. The
// *coordinates* are its leaves, with a step in the place of each manifold.
class FlatLeastSquares {
 public:
  FlatLeastSquares(const char* who, const TensorLeastSquares& f, bool trace)
      : who_(who),
        f_(f),
        outputs_(TracedIf(
            trace,
            [this](const Tensors& x) { return f_.residuals(x, losses_); })),
        rows_(TracedIf(trace, [this](const Tensors& x) { return Rows(x); })),
        products_(
            TracedIf(trace, [this](const Tensors& x) { return Products(x); })) {
    size_t next = 0;
    for (const auto& [first, last, tangent_size] : f.manifolds) {
      AppendChart(charts_,
                  (charts_.empty() ? 0 : charts_.back().last) +
                      CountElements(f.x.subspan(next, first - next)),
                  CountElements(f.x.subspan(first, last - first)),
                  tangent_size);
      const flat::Vector zeros(tangent_size);
      zero_steps_.push_back(first == last
                                ? Zeros({0}, DType::kFloat64)
                                : TensorLike(f.x[first], zeros.data(),
                                             {tangent_size}, tangent_size));
      next = last;
    }
    coordinates_ = CoordinatesAt(f.x);
    precision_ = PrecisionOf(coordinates_);
  }

  // A result of the function may lower it.
  const flat::Precision& precision() const { return precision_; }

  flat::LeastSquaresProblem Problem() {
    const auto retract = [this](const flat::Vector& point,
                                const flat::Vector& step) {
      return ValuesOf(
          Moved(TensorsOf(point, f_.x), TensorsOf(step, coordinates_)));
    };
    return {std::bind_front(&FlatLeastSquares::Residuals, this),
            std::bind_front(&FlatLeastSquares::Jacobian, this),
            {who_, charts_, retract},
            {f_.lower, f_.upper}};
  }

 private:
  Tensors CoordinatesAt(Leaves x) const {
    Tensors coordinates;
    const Tensor* next = x.data();
    for (size_t k = 0; k < zero_steps_.size(); ++k) {
      coordinates.insert(coordinates.end(), next,
                         x.data() + f_.manifolds[k].first);
      coordinates.push_back(zero_steps_[k]);
      next = x.data() + f_.manifolds[k].last;
    }
    coordinates.insert(coordinates.end(), next, x.end());
    return coordinates;
  }

  // The leaves that have these coordinates around `x`.
  Tensors Moved(Leaves x, Leaves coordinates) const {
    Tensors leaves;
    Tensors steps;
    const Tensor* next = coordinates.data();
    for (const auto& manifold : f_.manifolds) {
      while (leaves.size() < manifold.first) leaves.push_back(*next++);
      while (leaves.size() < manifold.last) leaves.push_back(x[leaves.size()]);
      steps.push_back(*next++);
    }
    leaves.insert(leaves.end(), next, coordinates.end());
    return steps.empty() ? leaves : f_.plus(leaves, steps);
  }

  auto AroundPoint(Leaves x) const {
    return [this, x](Leaves coordinates) {
      std::vector<LossRange> losses;
      return f_.residuals(Moved(x, coordinates), losses);
    };
  }

  // For each output, its rows of the Jacobian.
  Tensors Rows(const Tensors& x) const {
    const Tensors at = CoordinatesAt(x);
    Tensors result;
    for (Tensors& blocks : FlatJacobian(AroundPoint(x), at, {})) {
      for (size_t j = 0; j < at.size(); ++j) {
        const Shape& shape = blocks[j].shape();
        int64_t height = 1;
        for (int64_t axis = 0; axis < blocks[j].rank() - at[j].rank(); ++axis)
          height *= shape[axis];
        blocks[j] =
            Reshape(Cast(blocks[j], DType::kFloat64), {height, at[j].size()});
      }
      if (!blocks.empty()) result.push_back(Concat(blocks, /*axis=*/1));
    }
    return result;
  }

  // Takes the leaves and then a matrix of directions, and gives a row of
  // tangents for each direction.
  Tensors Products(const Tensors& arguments) const {
    const Leaves x = Leaves(arguments).first(arguments.size() - 1);
    const Tensors at = CoordinatesAt(x);
    const auto push = [&](const Tensor& direction) {
      Tensors parts;
      int64_t next = 0;
      for (const Tensor& leaf : at) {
        const Tensor part = Slice(direction, 0, next, next + leaf.size());
        parts.push_back(Reshape(Cast(part, leaf.dtype()), leaf.shape()));
        next += leaf.size();
      }
      Tensors tangents = tapeflow::Jvp(AroundPoint(x), at, parts).second;
      for (Tensor& tangent : tangents)
        tangent = Reshape(Cast(tangent, DType::kFloat64), {tangent.size()});
      return Concat(tangents);
    };
    return {Vmap(push)(arguments.back())};
  }

  flat::Vector Residuals(const flat::Vector& point, bool /*is_promising*/,
                         std::vector<LossRange>& losses) {
    const Tensors y = outputs_(TensorsOf(point, f_.x));
    for (const Tensor& part : y) {
      if (!IsFloating(part.dtype())) {
        Fail(who_, "the residuals are ", part.dtype(),
             ", and must have a floating dtype, such as float32 or float64");
      }
      LowerToThatOf(part, precision_);
    }
    losses = losses_;
    flat::Vector values = ValuesOf(y);
    if (!sparse_) sparse_.emplace(values.size(), CountElements(coordinates_));
    return values;
  }

  flat::JacobianRows Jacobian(const flat::Vector& point) {
    const Tensors x = TensorsOf(point, f_.x);
    const size_t n = CountElements(coordinates_);
    const auto products = [&](const flat::Vector& directions, int count) {
      const Tensor matrix =
          Constant(directions, {count, static_cast<int64_t>(n)});
      return ValuesOf(products_(Join({x, {matrix}})));
    };
    if (std::optional<flat::JacobianRows> rows = sparse_->At(products))
      return std::move(*rows);
    flat::Vector values = ValuesOf(rows_(x));
    return {n > 0 ? values.size() / n : 0, n, nullptr, std::move(values)};
  }

  const char* who_;
  const TensorLeastSquares& f_;
  TensorMap outputs_;
  TensorMap rows_;
  TensorMap products_;
  std::vector<Chart> charts_;
  Tensors zero_steps_;
  Tensors coordinates_;  // Those of the start.
  // Those of the function's last call, which a trace does not repeat.
  std::vector<LossRange> losses_;
  flat::Precision precision_;
  std::optional<ProbedJacobian> sparse_;
};

}  // namespace

void CheckUnknown(const char* who, const TreePath* path, const Tensor& leaf) {
  RefuseRagged(who, {leaf});
  if (IsFloating(leaf.dtype()) && !IsNarrow(leaf.dtype())) return;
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
    const TensorLeastSquares& problem,
    const optim::LevenbergMarquardtOptions& options) {
  FlatLeastSquares f(flat::LevenbergMarquardt::kName, problem, options.trace);
  return AsTensors(flat::LevenbergMarquardt(f.Problem(), f.precision(), options)
                       .Solve(ValuesOf(problem.x)),
                   problem.x);
}

std::shared_ptr<const CovarianceSource> TensorCovariance(
    const TensorLeastSquares& problem) {
  FlatLeastSquares f(flat::Covariance::kName, problem, /*trace=*/false);
  return std::make_shared<const flat::Covariance>(f.Problem(), f.precision(),
                                                  ValuesOf(problem.x));
}

Tensor MinimizerImpl<Tensor>::AsMatrix(const std::vector<double>& values,
                                       int64_t rows, int64_t columns) {
  return Constant(values, {rows, columns});
}

}  // namespace tapeflow::internal

namespace tapeflow::optim {

int64_t UnitQuaternions::tangent_size() const {
  if (values.rank() == 0 || values.shape()[-1] != 4) {
    internal::Fail("UnitQuaternions", "the shape is ", values.shape(),
                   ", and its last axis must have the size 4");
  }
  return values.size() / 4 * 3;
}

UnitQuaternions UnitQuaternions::Plus(const Tensor& step) const {
  const int64_t count = tangent_size() / 3;
  const Tensor q = Reshape(values, {count, 4});
  const Tensor w = Slice(q, 1, 0, 1);
  const Tensor u = Slice(q, 1, 1, 4);
  const Tensor v = Reshape(step, {count, 3});
  const auto dot = [](const Tensor& a, const Tensor& b) {
    return Sum(a * b, {1}, {.keep_dims = true});
  };
  const Tensor moved =
      Concat({2 * w - dot(u, v), 2 * u + w * v + Cross(u, v)}, /*axis=*/1);
  return {Reshape(moved / Sqrt(dot(moved, moved)), values.shape())};
}

}  // namespace tapeflow::optim
