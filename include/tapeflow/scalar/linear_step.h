// Functions of many scalars whose derivative is given, and not recorded.

#ifndef TAPEFLOW_SCALAR_LINEAR_STEP_H_
#define TAPEFLOW_SCALAR_LINEAR_STEP_H_

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "tapeflow/scalar/reverse.h"
#include "tapeflow/scalar/sweep.h"

namespace tapeflow::internal::scalar {

template <class T, class Pullback>
class PullbackStep final : public Step<T> {
 public:
  explicit PullbackStep(Pullback pullback) : pullback_(std::move(pullback)) {}

  void Pull(const std::vector<T>& dy, Recording<T>& /*tape*/,
            Adjoints<T>& adjoints) override {
    const std::vector<T> dx = pullback_(dy);
    for (size_t i = 0; i < this->inputs.size(); ++i) {
      if (this->inputs[i] != 0) adjoints.Add(this->inputs[i], dx[i]);
    }
  }

 private:
  Pullback pullback_;
};

// The values `y`, recorded as one step from `x`. `pullback` takes a vector<T>
// of their adjoints and gives one for `x`, under the zero rule.
template <class T, class Pullback>
std::vector<Reverse<T>> RecordStep(const std::vector<Reverse<T>>& x,
                                   const std::vector<T>& y, Pullback pullback) {
  std::vector<Reverse<T>> outputs(y.begin(), y.end());
  bool is_active = false;
  for (const Reverse<T>& input : x)
    is_active = is_active || IdOf(input) != kConstantId;
  if (!is_active) return outputs;
  Recording<T>* tape = cursor<T>.tape;
  if (tape == nullptr) {
    for (Reverse<T>& output : outputs)
      output = WithId(output.value(), kUnrecordedId);
    return outputs;
  }
  auto step = std::make_unique<PullbackStep<T, Pullback>>(std::move(pullback));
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
