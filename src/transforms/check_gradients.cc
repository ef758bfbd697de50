// The outputs of f are summed with random weights into one number s, whose
// gradient is then compared element by element. The next order is the same
// check of that gradient.

#include "tapeflow/transforms/check_gradients.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <limits>
#include <ostream>
#include <random>
#include <set>

#include "src/core/fail.h"
#include "src/core/read.h"
#include "src/ops/primitives.h"
#include "src/transforms/effect_journal.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/transforms/tensor_engine.h"

namespace tapeflow {
namespace internal {
namespace {

constexpr const char* kName = "CheckGradients";
using Tensors = std::vector<Tensor>;

Tensor Wide(const Tensor& x) { return Cast(x, DType::kFloat64); }

bool IsSingle(const Tensor& x) { return x.dtype() == DType::kFloat32; }

// Checks one order, of a function from floating tensors to floating tensors.
class Checker {
 public:
  Checker(FlatFunction f, const Tensors& x, const CheckOptions& options,
          std::mt19937_64& random)
      : f_(std::move(f)), x_(x), options_(options), random_(random) {
    const Tensors y = f_(x_);
    const bool single = std::any_of(x.begin(), x.end(), IsSingle) ||
                        std::any_of(y.begin(), y.end(), IsSingle);
    epsilon_ = single ? std::numeric_limits<float>::epsilon()
                      : std::numeric_limits<double>::epsilon();
    relative_ = options.relative_tolerance.value_or(single ? 1e-2 : 1e-6);
    absolute_ = options.absolute_tolerance.value_or(single ? 1e-4 : 1e-9);
    for (const Tensor& output : y) {
      // An output that is masked to ∞ would hide all the others.
      weights_.push_back(
          Where(Abs(output) == std::numeric_limits<double>::infinity(), 0,
                RandomSigned(output.shape())));
    }
  }

  FlatFunction Gradient() const {
    return [sum = WeightedSum(),
            options = GradOptions{.registry = options_.registry}](
               absl::Span<const Tensor> x) { return Grad(sum, options)(x); };
  }

  void Run(int order, absl::Span<const std::string> names,
           CheckReport& report) {
    const Tensors gradient = Gradient()(x_);
    std::vector<Probe> probes;
    for (size_t i = 0; i < x_.size(); ++i)
      AddProbes(i, Wide(gradient[i]), probes);
    if (!options_.absolute_tolerance) FitToSmallGradient(probes);
    const auto record = [&](const Probe& probe, bool agrees, const char* method,
                            double other) {
      ++report.num_compared;
      if (!agrees)
        report.mismatches.push_back({order, names[probe.input],
                                     ElementOf(probe), probe.reverse, method,
                                     other});
    };
    for (const Probe& probe : probes) {
      const auto [agrees, slope] = CompareWithDifferences(probe);
      record(probe, agrees, "finite differences", slope);
    }
    // Forward mode may come from the same rule, and would only repeat the news.
    if (!options_.forward || !report.ok()) return;
    for (const Probe& probe : probes) {
      Tensors direction = MapTree(ZerosLike, x_);
      direction[probe.input] =
          Cast(DirectionOf(probe), x_[probe.input].dtype());
      const double slope =
          Jvp(WeightedSum(), x_, direction, {.registry = options_.registry})
              .second.item<double>();
      record(probe, Agree(probe.reverse, slope, 0), "forward mode", slope);
    }
  }

 private:
  // A derivative to compare: along one element of an input, or along
  // `direction`.
  struct Probe {
    size_t input;
    int64_t element;
    Tensor direction;
    double magnitude;  // Of the input there.
    double reverse;
  };

  // From ±[0.5, 1.5), so that no weight is small.
  Tensor RandomSigned(const Shape& shape) {
    std::vector<double> values(shape.num_elements());
    for (double& value : values) {
      const double uniform =
          std::ldexp(static_cast<double>(random_() >> 11), -52) - 1;
      value = uniform + std::copysign(0.5, uniform);
    }
    // A single output is left as it is, so that a report shows its own
    // gradient.
    if (values.size() == 1 && weights_.empty()) values[0] = 1;
    return Constant(values, shape);
  }

  std::function<Tensor(absl::Span<const Tensor>)> WeightedSum() const {
    return [f = f_, weights = weights_](absl::Span<const Tensor> x) {
      const Tensors y = f(x);
      Tensor sum = Scalar(0.0);
      for (size_t i = 0; i < y.size(); ++i)
        sum += Sum(ChainMul(weights.at(i), Wide(y[i])));
      return sum;
    };
  }

  void AddProbes(size_t input, const Tensor& gradient,
                 std::vector<Probe>& probes) {
    const std::vector<double> values = Wide(x_[input]).ToVector<double>();
    const std::vector<double> slopes = gradient.ToVector<double>();
    const int64_t size = gradient.size();
    std::set<int64_t> elements;
    // Floyd's sampling without replacement.
    for (int64_t last = std::max<int64_t>(0, size - options_.max_elements);
         last < size; ++last) {
      if (!elements.insert(static_cast<int64_t>(random_() % (last + 1))).second)
        elements.insert(last);
    }
    for (const int64_t i : elements)
      probes.push_back({input, i, Tensor(), std::abs(values[i]), slopes[i]});
    if (size <= options_.max_elements) return;
    const Tensor direction = RandomSigned(gradient.shape()) / std::sqrt(size);
    probes.push_back(
        {input, -1, direction, 1, Sum(direction * gradient).item<double>()});
  }

  Tensor DirectionOf(const Probe& probe) const {
    if (probe.direction.defined()) return probe.direction;
    const Tensor& x = x_[probe.input];
    return Reshape(Unslice(Constant({1.0}), 0, probe.element, 1, x.size()),
                   x.shape());
  }

  std::optional<std::vector<int64_t>> ElementOf(const Probe& probe) const {
    if (probe.direction.defined()) return std::nullopt;
    const Shape& shape = x_[probe.input].shape();
    std::vector<int64_t> indices(shape.size());
    for (int64_t axis = std::ssize(shape) - 1, rest = probe.element; axis >= 0;
         rest /= shape[axis--])
      indices[axis] = rest % shape[axis];
    return indices;
  }

  bool Agree(double a, double b, double rounding) const {
    if (!std::isfinite(a) || !std::isfinite(b)) return false;
    return std::abs(a - b) <=
           absolute_ + rounding +
               relative_ * std::max(std::abs(a), std::abs(b));
  }

  // The central difference, and a bound on its rounding error. Outputs are
  // subtracted before they are summed, so those that did not move add no noise.
  std::pair<double, double> Difference(const Probe& probe, double step) const {
    const Tensor& x = x_[probe.input];
    const Tensor shift = Cast(DirectionOf(probe) * step, x.dtype());
    Tensors point = x_;
    point[probe.input] = x + shift;
    const Tensors above = f_(point);
    point[probe.input] = x - shift;
    const Tensors below = f_(point);
    double change = 0;
    double moved = 0;
    double largest = 0;
    for (size_t i = 0; i < weights_.size(); ++i) {
      const Tensor difference = Wide(above.at(i)) - Wide(below.at(i));
      change += Sum(ChainMul(weights_[i], difference)).item<double>();
      const Tensor sizes = Abs(ChainMul(weights_[i], Wide(above[i])));
      moved += Sum(Square(Where(difference != 0, sizes, 0))).item<double>();
      // An output may also have moved by too little to show.
      if (sizes.size() > 0)
        largest = std::max(largest, Max(sizes).item<double>());
    }
    return {change / (2 * step),
            4 * epsilon_ * (moved > 0 ? std::sqrt(moved) : largest / 8) / step};
  }

  // ∛ε balances truncation against rounding.
  double StepFor(const Probe& probe) const {
    return std::cbrt(epsilon_) * std::max(ScaleOf(probe), 1.0);
  }
  static double ScaleOf(const Probe& probe) {
    return std::isfinite(probe.magnitude) ? probe.magnitude : 1;
  }

  // The default absolute tolerance would pass any gradient that is small
  // throughout. It is lowered if the steepest slope is small, and is no noise:
  // noise changes with the step.
  void FitToSmallGradient(absl::Span<const Probe> probes) {
    const Probe* steepest = nullptr;
    double slope = 0;
    for (const Probe& probe : probes) {
      if (relative_ * std::abs(probe.reverse) >= absolute_) return;
    }
    for (const Probe& probe : probes) {
      const double other = Difference(probe, StepFor(probe)).first;
      if (std::abs(other) > std::abs(slope)) {
        steepest = &probe;
        slope = other;
      }
    }
    if (steepest == nullptr) return;
    const double tolerance = relative_ * std::abs(slope);
    for (const double factor : {0.37, 2.3, 5.9}) {
      const double other =
          Difference(*steepest, factor * StepFor(*steepest)).first;
      if (std::isnan(other) || std::abs(other - slope) > tolerance) return;
    }
    absolute_ = std::min(absolute_, tolerance);
  }

  // A kink close by, a tiny input or a
  // noisy function needs another step, and one that agrees is enough.
  std::pair<bool, double> CompareWithDifferences(const Probe& probe) const {
    const double scale = ScaleOf(probe);
    const double step = StepFor(probe);
    const auto [slope, bound] = Difference(probe, step);
    const double rounding = std::isfinite(bound) ? bound : 0;
    if (Agree(probe.reverse, slope, rounding)) return {true, slope};
    for (const double other : {step / 32, step * 16, step / 1024,
                               std::cbrt(epsilon_) * std::min(scale, 1.0)}) {
      if (other <= 64 * epsilon_ * scale) continue;
      if (Agree(probe.reverse, Difference(probe, other).first, rounding))
        return {true, slope};
    }
    return {false, slope};
  }

  FlatFunction f_;
  Tensors x_;
  const CheckOptions& options_;
  std::mt19937_64& random_;
  Tensors weights_;
  double epsilon_ = 0;
  double relative_ = 0;
  double absolute_ = 0;
};

}  // namespace

CheckReport CheckFlatGradients(const FlatFunction& f,
                               absl::Span<const Tensor> x,
                               absl::Span<const std::string> names,
                               const CheckOptions& options) {
  if (options.order < 1 || options.max_elements < 1) {
    Fail(kName, "order and max_elements must be at least 1, got ",
         options.order, " and ", options.max_elements);
  }
  Tensors all;
  Tensors floating;
  std::vector<std::string> floating_names;
  for (size_t i = 0; i < x.size(); ++i) {
    all.push_back(ConcreteValue(x[i], kName));
    if (!IsFloating(x[i].dtype())) continue;
    floating.push_back(all.back());
    floating_names.push_back(names[i]);
  }
  if (floating.empty())
    Fail(kName, "the argument has no floating tensor to differentiate by");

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
      if (IsFloating(argument.dtype())) argument = *next++;
    }
    EffectReplayer replayer(kName, effects);
    Tensors y = f(arguments);
    std::erase_if(
        y, [](const Tensor& output) { return !IsFloating(output.dtype()); });
    if (y.empty()) Fail(kName, "the function returned no floating tensor");
    return y;
  };

  CheckReport report;
  std::mt19937_64 random(options.seed);
  for (int order = 1; order <= options.order && report.ok(); ++order) {
    Checker checker(function, floating, options, random);
    checker.Run(order, floating_names, report);
    function = checker.Gradient();
  }
  return report;
}

}  // namespace internal

std::ostream& operator<<(std::ostream& out, const CheckReport& report) {
  constexpr size_t kMaxShown = 10;
  if (report.ok())
    return out << "gradients agree in all " << report.num_compared
               << " comparisons\n";
  std::ostringstream text;
  text << std::setprecision(10) << "gradients differ in "
       << report.mismatches.size() << " of " << report.num_compared
       << " comparisons\n";
  for (const auto& mismatch :
       absl::MakeConstSpan(report.mismatches).subspan(0, kMaxShown)) {
    text << "  order " << mismatch.order << ", input " << mismatch.input
         << ", ";
    if (mismatch.element) {
      text << "element " << internal::Listed{*mismatch.element};
    } else {
      text << "along a random direction";
    }
    text << ": reverse mode gives " << mismatch.reverse << ", "
         << mismatch.method << " " << mismatch.other << '\n';
  }
  if (report.mismatches.size() > kMaxShown)
    text << "  and " << report.mismatches.size() - kMaxShown << " more\n";
  return out << text.str();
}

}  // namespace tapeflow
