// The method of CheckGradients, on plain doubles.
//
// The outputs of f are summed with random weights into one number s, whose
// gradient is then compared element by element. The next order is the same
// check of that gradient.

#ifndef TAPEFLOW_BASE_GRADIENT_CHECKER_H_
#define TAPEFLOW_BASE_GRADIENT_CHECKER_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tapeflow/base/check_report.h"
#include "tapeflow/base/error.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/base/throw_error.h"

namespace tapeflow::internal {

// A part of the argument that a report names.
struct CheckedInput {
  std::string name;
  std::vector<int64_t> shape;
  std::vector<double> values;
  bool column_major = false;
};

// A template, so that only a program that checks compiles it.
template <class Options>
void ValidateCheckOptions(const Options& options) {
  constexpr const char* kWho = "CheckGradients";
  CheckAtLeast(kWho, "order", options.order, 1);
  CheckAtLeast(kWho, "max_elements", options.max_elements, 1);
  CheckAtLeast(kWho, "relative_tolerance",
               options.relative_tolerance.value_or(0), 0);
  CheckAtLeast(kWho, "absolute_tolerance",
               options.absolute_tolerance.value_or(0), 0);
}

// Checks one order. A Subject is a function at a point. With Arrays for a
// vector of Doubles, one for each input or output, it has
//   kHasReverse, kHasForward               the modes that it can run
//   inputs()                               a vector of CheckedInput
//   outputs()                              Arrays, at the point
//   is_single()                            whether it computes in float32
//   Shifted(input, shift)                  the outputs, with that input moved
//   Gradient(weights)                      of s, as Arrays
//   Tangent(weights, input, direction)     of s
// `random()` gives 64 bits.
template <class Subject, class Random>
class GradientChecker {
 public:
  using Doubles = typename Subject::Doubles;
  using Arrays = std::vector<Doubles>;

  GradientChecker(const Subject& subject, const CheckOptions& options,
                  Random& random)
      : subject_(subject), options_(options), random_(random) {
    const bool single = subject.is_single();
    epsilon_ = single ? std::numeric_limits<float>::epsilon()
                      : std::numeric_limits<double>::epsilon();
    relative_ = options.relative_tolerance.value_or(single ? 1e-2 : 1e-6);
    absolute_ = options.absolute_tolerance.value_or(single ? 1e-4 : 1e-9);
    for (const Doubles& output : subject.outputs()) {
      Doubles weights = RandomSigned(output.size());
      // A single output is left as it is, so that a report shows its own
      // gradient.
      if (weights.size() == 1 && weights_.empty()) weights[0] = 1;
      // An infinite output, as from a mask, would swamp the others in the sum.
      for (size_t i = 0; i < output.size(); ++i) {
        if (ieee::IsInfinite(output[i])) weights[i] = 0;
      }
      weights_.push_back(std::move(weights));
    }
  }

  const Arrays& weights() const { return weights_; }

  void Run(int order, CheckReport& report) {
    std::vector<Probe> probes;
    for (size_t i = 0; i < subject_.inputs().size(); ++i) AddProbes(i, probes);
    Differentiate(probes);
    if (!options_.absolute_tolerance) FitToSmallGradient(probes);
    report.forward_only = !Subject::kHasReverse;
    const auto record = [&](const Probe& probe, bool agrees, const char* method,
                            double other) {
      ++report.num_compared;
      if (agrees) return;
      report.mismatches.push_back({order, InputOf(probe).name, ElementOf(probe),
                                   probe.slope, method, other});
    };
    for (const Probe& probe : probes) {
      const auto [agrees, slope] = CompareWithDifferences(probe);
      record(probe, agrees, "finite differences", slope);
    }
    if constexpr (Subject::kHasReverse && Subject::kHasForward) {
      // Forward mode may be derived from the same rule, and would then only
      // report the same mismatches again.
      if (!options_.forward || !report.ok()) return;
      for (const Probe& probe : probes) {
        const double slope =
            subject_.Tangent(weights_, probe.input, Along(probe, 1));
        record(probe, Agree(probe.slope, slope, 0), "forward mode", slope);
      }
    }
  }

 private:
  // A derivative to compare: along one element of an input, or along
  // `direction` if that is not empty.
  struct Probe {
    size_t input;
    int64_t element;
    Doubles direction;
    double magnitude;  // Of the input there.
    double slope = 0;
  };

  // From ±[0.5, 1.5), so that no weight is small.
  Doubles RandomSigned(size_t count) {
    Doubles values(count);
    for (double& value : values) {
      const double uniform =
          std::ldexp(static_cast<double>(random_() >> 11), -52) - 1;
      value = uniform + std::copysign(0.5, uniform);
    }
    return values;
  }

  void AddProbes(size_t input, std::vector<Probe>& probes) {
    const Doubles& values = subject_.inputs()[input].values;
    const int64_t size = std::ssize(values);
    std::vector<char> is_chosen(values.size());
    // Floyd's sampling without replacement.
    for (int64_t last = std::max<int64_t>(0, size - options_.max_elements);
         last < size; ++last) {
      const auto drawn = static_cast<int64_t>(random_() % (last + 1));
      is_chosen[is_chosen[drawn] != 0 ? last : drawn] = 1;
    }
    for (int64_t i = 0; i < size; ++i) {
      if (is_chosen[i] == 0) continue;
      probes.push_back(
          {input, i, {}, ieee::IsFinite(values[i]) ? std::abs(values[i]) : 1});
    }
    if (size <= options_.max_elements) return;
    Doubles direction = RandomSigned(values.size());
    for (double& value : direction) value /= std::sqrt(size);
    probes.push_back({input, -1, std::move(direction), 1});
  }

  void Differentiate(std::vector<Probe>& probes) const {
    if constexpr (Subject::kHasReverse) {
      const Arrays gradient = subject_.Gradient(weights_);
      for (Probe& probe : probes) {
        const Doubles& slopes = gradient[probe.input];
        if (probe.direction.empty()) probe.slope = slopes[probe.element];
        for (size_t i = 0; i < probe.direction.size(); ++i)
          probe.slope += probe.direction[i] * slopes[i];
      }
    } else {
      for (Probe& probe : probes)
        probe.slope = subject_.Tangent(weights_, probe.input, Along(probe, 1));
    }
  }

  const CheckedInput& InputOf(const Probe& probe) const {
    return subject_.inputs()[probe.input];
  }

  // The probe's direction times `step`.
  Doubles Along(const Probe& probe, double step) const {
    Doubles shift = probe.direction;
    for (double& value : shift) value *= step;
    if (shift.empty()) {
      shift.resize(InputOf(probe).values.size());
      shift[probe.element] = step;
    }
    return shift;
  }

  auto ElementOf(const Probe& probe) const {
    std::optional<std::vector<int64_t>> indices;
    if (!probe.direction.empty()) return indices;
    const CheckedInput& input = InputOf(probe);
    const size_t rank = input.shape.size();
    indices.emplace(rank);
    int64_t rest = probe.element;
    for (size_t i = 0; i < rank; ++i) {
      const size_t axis = input.column_major ? i : rank - 1 - i;
      (*indices)[axis] = rest % input.shape[axis];
      rest /= input.shape[axis];
    }
    return indices;
  }

  bool Agree(double a, double b, double rounding) const {
    if (!ieee::IsFinite(a) || !ieee::IsFinite(b)) return false;
    return std::abs(a - b) <=
           absolute_ + rounding +
               relative_ * std::max(std::abs(a), std::abs(b));
  }

  Arrays OutputsAt(const Probe& probe, double step) const {
    Arrays y = subject_.Shifted(probe.input, Along(probe, step));
    bool matches = y.size() == weights_.size();
    for (size_t i = 0; matches && i < y.size(); ++i)
      matches = y[i].size() == weights_[i].size();
    if (matches) return y;
    throw Error(ErrorCode::kInvalidArgument,
                "CheckGradients: the size of the function's result changes "
                "close to this point; choose another");
  }

  // The central difference, and a bound on its rounding error. Outputs are
  // subtracted before they are summed, so those that did not move add no noise.
  std::pair<double, double> Difference(const Probe& probe, double step) const {
    const Arrays above = OutputsAt(probe, step);
    const Arrays below = OutputsAt(probe, -step);
    double change = 0;
    double moved = 0;
    double largest = 0;
    for (size_t i = 0; i < weights_.size(); ++i) {
      for (size_t j = 0; j < weights_[i].size(); ++j) {
        const double weight = weights_[i][j];
        if (weight == 0) continue;
        const double difference = above[i][j] - below[i][j];
        change += weight * difference;
        const double size = std::abs(weight * above[i][j]);
        if (difference != 0) moved += size * size;
        // An output may also have moved by too little to show.
        largest = std::max(largest, size);
      }
    }
    return {change / (2 * step),
            4 * epsilon_ * (moved > 0 ? std::sqrt(moved) : largest / 8) / step};
  }

  // ∛ε balances truncation against rounding.
  double StepFor(const Probe& probe) const {
    return std::cbrt(epsilon_) * std::max(probe.magnitude, 1.0);
  }

  // The default absolute tolerance would pass any gradient that is small
  // throughout. It is lowered if the steepest slope is small, and is no noise:
  // noise changes with the step.
  void FitToSmallGradient(const std::vector<Probe>& probes) {
    const Probe* steepest = nullptr;
    double slope = 0;
    for (const Probe& probe : probes) {
      if (relative_ * std::abs(probe.slope) >= absolute_) return;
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
      if (ieee::IsNan(other) || std::abs(other - slope) > tolerance) return;
    }
    absolute_ = std::min(absolute_, tolerance);
  }

  // A kink close by, a tiny input or a noisy function needs another step, and
  // one that agrees is enough.
  std::pair<bool, double> CompareWithDifferences(const Probe& probe) const {
    const double scale = probe.magnitude;
    const double step = StepFor(probe);
    const auto [slope, bound] = Difference(probe, step);
    const double rounding = ieee::IsFinite(bound) ? bound : 0;
    if (Agree(probe.slope, slope, rounding)) return {true, slope};
    for (const double other : {step / 32, step * 16, step / 1024,
                               std::cbrt(epsilon_) * std::min(scale, 1.0)}) {
      if (other <= 64 * epsilon_ * scale) continue;
      if (Agree(probe.slope, Difference(probe, other).first, rounding))
        return {true, slope};
    }
    return {false, slope};
  }

  const Subject& subject_;
  const CheckOptions& options_;
  Random& random_;
  Arrays weights_;
  double epsilon_ = 0;
  double relative_ = 0;
  double absolute_ = 0;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_BASE_GRADIENT_CHECKER_H_
