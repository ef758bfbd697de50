// Functions of many scalars whose derivative is given, and not recorded.

#ifndef TAPEFLOW_SCALAR_LINEAR_STEP_H_
#define TAPEFLOW_SCALAR_LINEAR_STEP_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "tapeflow/base/error.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/scalar/digest.h"
#include "tapeflow/scalar/operators.h"
#include "tapeflow/scalar/reverse.h"
#include "tapeflow/scalar/slope_kind.h"
#include "tapeflow/scalar/sweep.h"
#include "tapeflow/scalar/tags.h"

namespace tapeflow::internal::scalar {

// A weight for output `i` that is unlikely to cancel those of the others.
inline double ProbeWeight(size_t i) {
  return 1 + FibonacciHash(i + 1) * 0x1p-32;
}

template <class T, class Pullback>
class PullbackStep final : public Step<T> {
 public:
  PullbackStep(Pullback pullback, const std::vector<Reverse<T>>& x,
               const std::vector<T>& y)
      : pullback_(std::move(pullback)) {
    const auto is_special = [](const auto& number) {
      return ToDouble(number) == 0 || std::fabs(ToDouble(number)) == 1;
    };
    is_at_special_point_ = std::any_of(x.begin(), x.end(), is_special) ||
                           std::any_of(y.begin(), y.end(), is_special);
    if constexpr (requires { Pullback::kIsSmooth; })
      this->may_be_singular = !Pullback::kIsSmooth;
    for (size_t i = 0; this->may_be_singular && i < y.size(); ++i) {
      if (!IsModerate(ToDouble(y[i]))) overflowed_.push_back(i);
    }
  }

  void Pull(const std::vector<T>& dy, const std::vector<char>& reached,
            Recording<T>& tape, Adjoints<T>& adjoints) override {
    if (!AreZero(dy)) {
      const std::vector<T> dx = pullback_(dy);
      for (size_t i = 0; i < this->inputs.size(); ++i) {
        if (this->inputs[i] != 0) adjoints.Add(this->inputs[i], dx[i]);
      }
    }
    if (reached.empty()) return;
    if (this->may_be_singular) GiveNanToSingularInputs(dy, reached, adjoints);
    ReachInputs(reached, tape, adjoints);
  }

  // Functions that differ mostly differ in value too. But c x is 0 at 0 for any
  // c, and xⁿ is 1 at 1, so only at such points is the pullback worth calling.
  uint64_t SlopeDigest() override {
    if (!is_at_special_point_) return 0;
    std::vector<T> probe(this->num_outputs);
    for (size_t i = 0; i < probe.size(); ++i) probe[i] = ProbeWeight(i);
    Digest digest;
    try {
      for (const T& dx : pullback_(probe)) digest.Mix(dx);
    } catch (const Error&) {
      return 0;  // The sweep reports it, if it needs this step.
    }
    return digest.value();
  }

 private:
  static bool AreZero(const std::vector<T>& adjoints) {
    return std::all_of(adjoints.begin(), adjoints.end(),
                       [](const T& x) { return IsStructuralZero(x); });
  }

  // An adjoint of zero would hide a slope that is not finite, so the pullback
  // is asked again with other numbers in the place of those that are no mask.
  void GiveNanToSingularInputs(const std::vector<T>& dy,
                               const std::vector<char>& reached,
                               Adjoints<T>& adjoints) {
    std::vector<T> probe(dy.size());
    for (size_t i = 0; i < dy.size(); ++i) {
      if (reached[i] != 0 && ieee::IsZero(ToDouble(dy[i])))
        probe[i] = ProbeWeight(i);
    }
    for (const size_t i : overflowed_) probe[i] = 0;
    if (AreZero(probe)) return;
    const std::vector<T> dx = pullback_(probe);
    for (size_t i = 0; i < this->inputs.size(); ++i) {
      if (this->inputs[i] != 0 && !ieee::IsFinite(ToDouble(dx[i])))
        adjoints.Add(this->inputs[i], Undetermined(dx[i], T()));
    }
  }

  // Marks the inputs that are reached. That matters only for one that may be
  // tainted, and whose adjoint does not already show it.
  void ReachInputs(const std::vector<char>& reached, const Recording<T>& tape,
                   Adjoints<T>& adjoints) {
    if (std::find(reached.begin(), reached.end(), 1) == reached.end()) return;
    std::optional<std::vector<char>> inputs_reached;
    for (size_t i = 0; i < this->inputs.size(); ++i) {
      const Slot input = this->inputs[i];
      if (input < tape.first_tainted()) continue;
      if constexpr (requires { pullback_.Reach(reached); }) {
        if (ieee::IsZero(ToDouble(adjoints.Get(input)))) {
          if (!inputs_reached) inputs_reached = pullback_.Reach(reached);
          if (!inputs_reached->empty() && (*inputs_reached)[i] == 0) continue;
        }
      }
      adjoints.Reach(input);
    }
  }

  Pullback pullback_;
  std::vector<size_t> overflowed_;  // The outputs that cannot be singular.
  bool is_at_special_point_ = false;
};

// The values `y`, recorded as one step from `x`. `pullback` takes a vector<T>
// of their adjoints and gives one for `x`, under the zero rule. It may have
//   static constexpr bool kIsSmooth   whether it has no singular point
//   Reach(outputs)   from a vector<char> that flags some outputs, one that
//                    flags the inputs that no mask hides from them
// Without Reach, or if it gives no flags, every output counts as depending on
// every input.
template <class T, class Pullback>
std::vector<Reverse<T>> RecordStep(const std::vector<Reverse<T>>& x,
                                   const std::vector<T>& y, Pullback pullback) {
  std::vector<Reverse<T>> outputs(y.begin(), y.end());
  bool is_active = false;
  for (const Reverse<T>& input : x)
    is_active = is_active || LinkOf(input).id != kConstantId;
  if (!is_active) return outputs;
  Recording<T>* tape = cursor<T>.tape;
  if (tape == nullptr) {
    for (Reverse<T>& output : outputs)
      output = WithId(output.value(), kUnrecordedId);
    return outputs;
  }
  auto step =
      std::make_unique<PullbackStep<T, Pullback>>(std::move(pullback), x, y);
  step->inputs.reserve(x.size());
  for (const Reverse<T>& input : x)
    step->inputs.push_back(tape->CheckedSlot(IdOf(input)));
  step->num_outputs = static_cast<Slot>(y.size());
  Id id = tape->AppendStep(std::move(step));
  for (Reverse<T>& output : outputs) output = WithId(output.value(), id++);
  return outputs;
}

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_SCALAR_LINEAR_STEP_H_
