// Integrate's implicit method: Radau IIA of order 5. It finds the cubic whose
// slope is f at three times in the step, by the simplified Newton iteration of
// Hairer and Wanner. It damps every decaying mode, however fast, and needs no
// earlier steps, so it restarts at no cost after an event or from a checkpoint.
//
// The error that it estimates is the cubic's, since events and the adjoint
// equations read the solution within the step. The end is more accurate.

#ifndef TAPEFLOW_SOLVE_RADAU_H_
#define TAPEFLOW_SOLVE_RADAU_H_

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/solve/band_matrix.h"
#include "tapeflow/solve/error_scale.h"
#include "tapeflow/solve/ode_step.h"
#include "tapeflow/solve/problem.h"
#include "tapeflow/solve/slope_jacobian.h"
#include "tapeflow/solve/tolerance.h"

namespace tapeflow::internal {

// What one step hands to the next. It has no matrix, only where each was made,
// so a checkpoint is small and yet gives the same steps again to the bit.
struct RadauMemory {
  JacobianPoint jacobian = {};
  bool needs_jacobian = true;
  double factored_step = 0;
  // The last step, or 0, and the rise, bend and twist of each element in it.
  double last_step = 0;
  std::vector<std::array<double, 3>> last_terms = {};
  double last_error = 0;
  // How far rounding moves each slope, and so each element in one step.
  Numbers slope_rounding = {};
  Numbers rounding = {};
  int64_t tries = 0;  // Since the last that failed.
  int64_t acceptances = 0;
  // How many times its own error a further one was, when that was last known.
  double further_ratio = 1;
};

class Radau {
 public:
  // The fraction of the step at which its error is estimated.
  static constexpr double kInterior = 0.38;

  // `order` is how many blocks lie in a chain, each driven by the one before.
  // `values` is empty, or the slope of the first block alone.
  Radau(OdeStep& step, const BlockLayout& layout, int order,
        const Tolerance& tolerance, const OdeSlope& values)
      : step_(step),
        layout_(layout),
        order_(values ? order - 1 : order),
        values_(values),
        tolerance_(tolerance),
        differences_(step, layout, tolerance),
        stages_{Numbers(step.size()), Numbers(step.size())},
        terms_(step.size()),
        units_(step.size()),
        real_(step.size()),
        complex_(step.size()) {}

  // Takes a step, and gives whether Newton's method converged.
  bool Take(const OdePoint& from, double end, const ErrorScale& scale,
            const ScaleHistory& history, RadauMemory& memory) {
    step_.Begin(from, end, /*is_implicit=*/true);
    Predict(memory);
    Factor(history, memory);
    if (memory.tries++ % 8 == 0) MeasureRounding(history, memory);
    if (Iterate(scale, history, memory) && EstimateError()) return true;
    memory.needs_jacobian = true;
    memory.last_step = 0;
    Reject(memory);
    return false;
  }

  void Accept(double error, RadauMemory& memory) const {
    ++memory.acceptances;
    memory.last_step = h();
    memory.last_error = error;
    memory.last_terms.resize(terms_.size());
    for (size_t i = 0; i < terms_.size(); ++i)
      memory.last_terms[i] = {terms_[i].rise, terms_[i].bend, terms_[i].twist};
    memory.needs_jacobian = iterations_ > 2 + order_;
  }

  // The next try looks whether rounding is why this one failed.
  static void Reject(RadauMemory& memory) { memory.tries = 0; }

  const std::vector<Interpolant::Terms>& terms() const { return terms_; }
  // An estimate of the largest magnitude among J's eigenvalues.
  double fastest_rate() const { return fastest_rate_; }
  bool was_laborious() const { return iterations_ > 5 + order_; }

  // From a defect in the slopes that lasts for the step, to the error that it
  // causes: about h/γ times it in a slow mode, and -J⁻¹ times it in a fast one.
  void Damp(double* defect) const { Damp(defect, step_.size()); }

 private:
  using Triple = std::array<double, 3>;
  using Matrix = std::array<Triple, 3>;

  static constexpr Triple kNodes = {0.15505102572168219, 0.64494897427831781,
                                    1};
  // D, which takes a cubic's rises at the nodes to its slopes there.
  static constexpr Matrix kSlopes = {{
      {3.224744871391589, 1.1678400846904055, -0.25319726474218083},
      {-3.5678400846904055, 0.77525512860841095, 1.0531972647421808},
      {5.5319726474218083, -7.5319726474218083, 5},
  }};
  // D has the eigenvalues γ and α ± iβ. In the basis of its eigenvectors, a
  // Newton step is one real and one complex system, each of the size of J.
  static constexpr double kGamma = 3.6378342527444957;
  static constexpr ComplexPair kPair = {2.6810828736277521, 3.0504301992474106};
  static constexpr Matrix kFromModes = {{
      {0.094438762488975241, -0.14125529502095421, -0.030029194105147424},
      {0.25021312296533331, 0.20412935229379993, 0.38294211275726194},
      {1, 1, 0},
  }};
  static constexpr Matrix kToModes = {{
      {4.1787185915519047, 0.32768282076106239, 0.52337644549944955},
      {-4.1787185915519047, -0.32768282076106239, 0.47662355450055045},
      {-0.50287263494578688, 2.5719269498556054, -0.59603920482822492},
  }};

  static double Dot(const Triple& a, const Triple& b) {
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
  }
  static Triple Times(const Matrix& matrix, const Triple& x) {
    return {Dot(matrix[0], x), Dot(matrix[1], x), Dot(matrix[2], x)};
  }

  // Of the first `size` elements.
  size_t BlocksIn(size_t size) const {
    return size == layout_.block_size ? 1 : layout_.num_blocks;
  }
  void Damp(double* defect, size_t size) const {
    real_lu_.Solve(defect, BlocksIn(size));
    for (size_t i = num_coupled(); i < size; ++i)
      defect[i] *= factored_step_ / kGamma;
  }

  double h() const { return step_.t1_ - step_.t0_; }
  size_t num_coupled() const { return layout_.num_blocks * layout_.block_size; }
  double TimeOf(size_t stage) const {
    return stage == 2 ? step_.t1_ : step_.t0_ + kNodes[stage] * h();
  }
  Numbers& StateOf(size_t stage) {
    return stage == 2 ? step_.y1_ : stages_[stage];
  }

  // The first guess continues the last step's cubic.
  void Predict(const RadauMemory& memory) {
    const bool continues = step_.length() <= 12 * std::fabs(memory.last_step);
    for (size_t stage = 0; stage < 3; ++stage) {
      Numbers& y = StateOf(stage);
      y = step_.y0_;
      if (!continues) continue;
      const double beyond = kNodes[stage] * h() / memory.last_step;
      const double s = 1 + beyond;
      for (size_t i = 0; i < y.size(); ++i) {
        const auto& [rise, bend, twist] = memory.last_terms[i];
        y[i] += beyond * (rise - s * (bend + s * twist));
      }
    }
  }

  // J is nearest to that of all three stages at the middle one.
  void Factor(const ScaleHistory& history, RadauMemory& memory) {
    const bool is_new = std::exchange(memory.needs_jacobian, false);
    if (is_new) {
      differences_.Choose(TimeOf(1), stages_[1].data(), step_.y0_.data(),
                          history, memory.jacobian);
    }
    if (is_new || std::fabs(h() - memory.factored_step) > 0.01 * step_.length())
      memory.factored_step = h();
    if (is_new || memory.jacobian != point_) {
      point_ = memory.jacobian;
      differences_.Compute(point_, jacobian_);
      EstimateFastestRate();
    } else if (memory.factored_step == factored_step_) {
      return;
    }
    factored_step_ = memory.factored_step;
    real_lu_.Factor(jacobian_, kGamma / factored_step_);
    complex_lu_.Factor(jacobian_,
                       {kPair.re / factored_step_, kPair.im / factored_step_});
  }

  // The power method. Two products cancel the units of an oscillator.
  void EstimateFastestRate() {
    const Band band = jacobian_.band();
    double* x = real_.data();
    double* image = units_.data();
    for (size_t i = 0; i < band.size; ++i) x[i] = Signed(i, 0);
    std::array<double, 3> growth = {};
    for (double& factor : growth) {
      for (size_t i = 0; i < band.size; ++i) {
        double sum = 0;
        for (size_t j = band.FirstColumn(i); j < band.EndColumn(i); ++j)
          sum += jacobian_.Row(i)[j] * x[j];
        image[i] = sum;
        factor = std::max(factor, std::fabs(sum));
      }
      const double inverse = factor > 0 ? 1 / factor : 0;
      for (size_t i = 0; i < band.size; ++i) x[i] = image[i] * inverse;
    }
    fastest_rate_ = std::sqrt(growth[1] * growth[2]);
    if (!ieee::IsFinite(fastest_rate_)) fastest_rate_ = 0;
  }

  // An irregular factor of either sign, in one of several patterns.
  static double Signed(size_t i, int64_t pattern) {
    constexpr std::array<double, 7> kFactors = {1,     -0.61, 0.83, -0.94,
                                                -0.52, 0.72,  -0.77};
    return kFactors[(i + static_cast<size_t>(pattern)) % kFactors.size()];
  }

  // Moves the last digits of the start, both ways since a jump can spoil one.
  // The change keeps its signs, as rounding often cancels in the slow modes.
  void MeasureRounding(const ScaleHistory& history, RadauMemory& memory) {
    const size_t size = step_.size();
    const double digits = 8 * tolerance_.epsilon;
    const double t =
        step_.t0_ +
        std::copysign(std::min(digits * std::fabs(step_.t0_), step_.length()),
                      h());
    const std::array<double*, 2> changes = {step_.k_[1].data(),
                                            step_.k_[5].data()};
    for (size_t side = 0; side < 2; ++side) {
      const double shift = side == 0 ? digits : -digits;
      for (size_t i = 0; i < size; ++i)
        real_[i] = step_.y0_[i] * (1 + shift * Signed(i, history.acceptances));
      step_.slope_(t, real_.data(), changes[side]);
      flat::AddMultiple(-1, step_.k_[0].data(), changes[side], size);
    }
    const auto update = [&](Numbers& rounding) {
      rounding.resize(size);
      for (size_t i = 0; i < size; ++i) {
        const double least =
            std::min(std::fabs(changes[0][i]), std::fabs(changes[1][i]));
        rounding[i] =
            std::max(rounding[i] / 4, ieee::IsFinite(least) ? 4 * least : 0);
      }
    };
    update(memory.slope_rounding);
    for (size_t i = 0; i < history.noise.size(); ++i) {
      for (double* change : changes) change[i] += 8 * history.noise[i];
    }
    for (double* change : changes) Damp(change);
    update(memory.rounding);
  }

  // One step of Newton's method, on the first block or on all the elements, of
  // which there are `size`. It gives the largest change, in `units_`.
  double Correct(const OdeSlope& slope, size_t size) {
    std::array<const double*, 3> slopes = {};
    std::array<double*, 3> states = {};
    for (size_t stage = 0; stage < 3; ++stage) {
      states[stage] = StateOf(stage).data();
      slopes[stage] = step_.k_[2 + stage].data();
      slope(TimeOf(stage), states[stage], step_.k_[2 + stage].data());
    }
    const double inverse = 1 / h();
    for (size_t i = 0; i < size; ++i) {
      const double start = step_.y0_[i];
      const Triple rates = Times(
          kSlopes,
          {states[0][i] - start, states[1][i] - start, states[2][i] - start});
      const Triple modes = Times(kToModes, {slopes[0][i] - inverse * rates[0],
                                            slopes[1][i] - inverse * rates[1],
                                            slopes[2][i] - inverse * rates[2]});
      real_[i] = modes[0];
      complex_[i] = {modes[1], modes[2]};
    }
    Damp(real_.data(), size);
    complex_lu_.Solve(complex_.data(), BlocksIn(size));
    const double scale =
        factored_step_ / (kPair.re * kPair.re + kPair.im * kPair.im);
    for (size_t i = num_coupled(); i < size; ++i)
      complex_[i] =
          complex_[i] * ComplexPair{scale * kPair.re, -scale * kPair.im};
    double largest = 0;
    double sum = 0;  // Unlike a maximum, it keeps a NaN.
    for (size_t i = 0; i < size; ++i) {
      const Triple change =
          Times(kFromModes, {real_[i], complex_[i].re, complex_[i].im});
      for (size_t stage = 0; stage < 3; ++stage)
        states[stage][i] += change[stage];
      const double ratio =
          (std::fabs(change[0]) + std::fabs(change[1]) + std::fabs(change[2])) /
          (units_[i] + relative_ * std::fabs(states[2][i]));
      largest = std::max(largest, ratio);
      sum += ratio;
    }
    return ieee::IsFinite(sum) ? largest : flat::kHuge;
  }

  // A block that is driven by another settles one iteration after it. So the
  // values, whose slope is the cheapest, get a head start if they can.
  bool Iterate(const ErrorScale& scale, const ScaleHistory& history,
               const RadauMemory& memory) {
    // The iteration's errors add up over the steps, as the cubic's do not.
    constexpr double kEnough = 0.02;
    const double relative =
        scale.ImplicitTolerance(history) / std::max(1.0, memory.further_ratio);
    relative_ = relative / 2;
    scale.NewtonUnits(step_, history, relative, units_);
    flat::AddMultiple(1 / kEnough, memory.rounding, units_);
    for (int round = 0; values_ && round < 2; ++round) {
      if (Correct(values_, layout_.block_size) == flat::kHuge) return false;
    }
    double last = 0;
    for (iterations_ = 1; iterations_ <= 7 + order_; ++iterations_) {
      const double change = Correct(step_.slope_, step_.size());
      if (change == flat::kHuge) return false;
      if (change <= kEnough) return true;
      if (iterations_ > 1) {
        const double rate = change / last;
        if (rate < 1 && change * rate <= kEnough * (1 - rate)) return true;
        if (rate > 0.7 && iterations_ > 1 + order_) return change < 1;
      }
      last = change;
    }
    return false;
  }

  // The cubic's slope differs from f between the nodes. Within the step that
  // shows the error of fast modes, and at its start a jump that comes before
  // the first node. Gives whether all is finite.
  bool EstimateError() {
    const size_t size = step_.size();
    for (size_t i = 0; i < size; ++i) {
      const double start = step_.y0_[i];
      const double rise = step_.y1_[i] - start;
      const auto bulge = [&](size_t stage) {
        return (stages_[stage][i] - start - kNodes[stage] * rise) *
               (1 / (kNodes[stage] * (1 - kNodes[stage])));
      };
      const double first = bulge(0);
      const double twist = (bulge(1) - first) * (1 / (kNodes[1] - kNodes[0]));
      terms_[i] = {start, rise, first - kNodes[0] * twist, twist, 0};
      real_[i] = terms_[i].At(kInterior);
    }
    step_.slope_(step_.t0_ + kInterior * h(), real_.data(), step_.k_[5].data());
    step_.slope_(step_.t1_, step_.y1_.data(), step_.k_[6].data());
    Numbers& errors = step_.errors_;
    const double inverse = 1 / h();
    for (size_t i = 0; i < size; ++i) {
      errors[i] = step_.k_[5][i] - inverse * terms_[i].RateAt(kInterior);
      real_[i] = step_.k_[0][i] - inverse * (terms_[i].rise + terms_[i].bend);
    }
    Damp(errors.data());
    Damp(real_.data());
    if (!flat::AllFinite(errors) || !flat::AllFinite(real_)) return false;
    for (size_t i = 0; i < size; ++i) {
      // For a smooth slow mode the two defects are in this ratio.
      const double early = -0.37 * real_[i];
      if (std::fabs(early) > std::fabs(errors[i])) errors[i] = early;
    }
    return flat::AllFinite(step_.k_[6]);
  }

  OdeStep& step_;
  BlockLayout layout_;
  int order_;
  const OdeSlope& values_;
  const Tolerance& tolerance_;
  SlopeJacobian differences_;

  JacobianPoint point_;  // Where jacobian_ was computed.
  BandMatrix<double> jacobian_;
  double fastest_rate_ = 0;
  double factored_step_ = 0;
  ShiftedLu<double> real_lu_;
  ShiftedLu<ComplexPair> complex_lu_;

  std::array<Numbers, 2> stages_;  // The third is the end of the step.
  std::vector<Interpolant::Terms> terms_;
  int iterations_ = 0;
  // A change in element y is measured in its unit plus relative_ |y|.
  Numbers units_;
  double relative_ = 0;
  Numbers real_;
  std::vector<ComplexPair> complex_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_RADAU_H_
