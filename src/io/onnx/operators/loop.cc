// ONNX's Loop has both a count and a condition, and stacks an output of each
// step. Its steps run one by one while the condition can be read, and the rest
// become a Scan or a While.

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <ranges>
#include <string>
#include <vector>

#include "src/core/cancellation.h"
#include "src/core/read.h"
#include "src/io/onnx/frame.h"
#include "src/io/onnx/operators/staging.h"
#include "src/transforms/flat.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/transforms/control_flow.h"

namespace tapeflow::internal::onnx {
namespace {

// A trace records this many steps whose condition it knows before it stages the
// rest, so that a short loop needs no bound for reverse mode.
constexpr int64_t kStepsBeforeStaging = 64;
// Exporters write a huge count for a loop that has none.
constexpr int64_t kMaxRealCount = int64_t{1} << 24;

bool IsKnownTrue(const Value& value) {
  return value.type == ElementType::kBool && value.tensor.size() == 1 &&
         HasValues(value.tensor) &&
         Decision(Reshape(value.tensor, {})).value_or(false);
}

// Whether the body never ends the loop: its condition is the one that it was
// given, or a constant that is true.
bool KeepsCondition(const Body& body, Frame& frame) {
  Slot slot = body.outputs[0];
  for (const Step& step : std::views::reverse(body.steps)) {
    if (std::ranges::count(step.outputs, slot) == 0) continue;
    if (step.row->name == "Constant") {
      const Node constant(step, frame, {});
      return constant.Has("value") &&
             IsKnownTrue(constant.TensorAttribute("value"));
    }
    if (step.row->name != "Identity" || step.inputs.empty()) return false;
    slot = step.inputs[0];
  }
  if (std::ranges::count(body.inputs, slot) > 0) return slot == body.inputs[1];
  return IsKnownTrue(frame[slot]);
}

class LoopRun {
 public:
  explicit LoopRun(Node& node)
      : node_(node), frame_(node.frame()), body_(node.GraphAttribute("body")) {
    for (size_t i = 2; i < node.num_inputs(); ++i)
      carry_.push_back(node.HasInput(i) ? node.InputValue(i) : Value());
    if (body_.inputs.size() != 2 + carry_.size() ||
        body_.outputs.size() <= carry_.size()) {
      node.Reject("its body must take a step number, a condition and ",
                  carry_.size(),
                  " values, and give a condition and those values");
    }
    is_counted_ = KeepsCondition(body_, frame_);
    rows_.resize(body_.outputs.size() - 1 - carry_.size());
    count_ = node.HasInput(0) ? Reshape(node.Input(0), {})
                              : Scalar(std::numeric_limits<int64_t>::max());
    condition_ = node.HasInput(1) ? CheckedPredicate("cond", node.Input(1))
                                  : Scalar(true);
  }

  void Run() {
    std::optional<std::string> why_not_staged;
    while (true) {
      ThrowIfCancelled("Loop");
      const Tensor goes_on = GoesOn(Scalar(done_), condition_);
      std::optional<bool> decision = Decision(goes_on);
      if (decision == false) break;
      if (!why_not_staged && (!decision || ShouldStage())) {
        why_not_staged = WhyNotStaged([&] { StageRest(); });
        if (!why_not_staged) break;
      }
      if (!decision && !KnownCondition(goes_on, *why_not_staged)) break;
      CheckStepCount(done_ + 1);
      if (IsTracing()) CountUnrolledStep(frame_, why_not_staged.value_or(""));
      RunOneStep();
    }
    for (const Value& value : carry_) node_.Output(value);
    if (!rows_.empty() && rows_[0].empty()) AddNoRows();
    for (const std::vector<Value>& rows : rows_) {
      std::vector<Tensor> parts;
      parts.reserve(rows.size());
      for (const Value& row : rows) parts.push_back(row.tensor);
      node_.Output({Concat(parts), rows[0].type});
    }
  }

 private:
  // What a step gives.
  struct StepResult {
    Tensor condition;
    std::vector<Value> carry;
    std::vector<Value> outputs;
  };

  Tensor GoesOn(const Tensor& number, const Tensor& condition) const {
    return condition && number < count_;
  }

  bool ShouldStage() const {
    return IsTracing() &&
           (is_counted_ || frame_.unrolled_steps >= kStepsBeforeStaging);
  }

  void CheckStepCount(int64_t steps) const {
    const std::optional<int64_t>& limit = frame_.options.max_iterations;
    if (!limit || steps <= *limit) return;
    throw Error(
        ErrorCode::kOutOfRange,
        Text("it takes more steps than max_iterations, which is ", *limit));
  }

  StepResult CallBody(const Tensor& number, const Tensor& condition,
                      std::vector<Value> carry) const {
    // A body may declare that it takes these two as vectors of one element.
    const auto as_declared = [&](size_t i, const Tensor& x) {
      return body_.proto->inputs[i].dims.size() == 1 ? ExpandDims(x, 0) : x;
    };
    carry.insert(carry.begin(),
                 {as_declared(0, number), as_declared(1, condition)});
    const std::vector<Value> results = frame_.Run(body_, carry);
    const auto outputs = results.begin() + 1 + std::ssize(carry_);
    return {CheckedPredicate("cond", results[0].tensor),
            {results.begin() + 1, outputs},
            {outputs, results.end()}};
  }

  void RunOneStep() {
    StepResult result = CallBody(Scalar(done_), Scalar(true), carry_);
    const std::vector<Tensor> outputs = output_types_.Flatten(result.outputs);
    for (size_t i = 0; i < outputs.size(); ++i)
      rows_[i].emplace_back(ExpandDims(outputs[i], 0), result.outputs[i].type);
    condition_ = result.condition;
    carry_ = std::move(result.carry);
    ++done_;
  }

  // A Scan must know its length, and the stacked outputs need it anyway.
  void StageRest() {
    if (is_counted_) {
      const Tensor left = Where(condition_, Maximum(count_, done_) - done_, 0);
      if (!rows_.empty() || IsRealCount(left))
        return StageScan(KnownCount(left));
    }
    const int64_t draws = frame_.draws;
    StagedTypes types;
    const std::vector<Tensor> last = StageWhile(types);
    if (rows_.empty()) {
      carry_ = types.Unflatten(absl::MakeConstSpan(last).subspan(2));
      return;
    }
    if (frame_.draws != draws)
      node_.Refuse("a loop of unknown length that draws and has scan outputs");
    StageScan(KnownCount(last[0] - done_));
  }

  static int64_t KnownCount(const Tensor& count) {
    return KnownValue(count, "its number of steps").item<int64_t>();
  }

  static bool IsRealCount(const Tensor& count) {
    return HasValues(count) && KnownCount(count) <= kMaxRealCount;
  }

  void StageScan(int64_t steps) {
    CheckStepCount(done_ + steps);
    StagedTypes types;
    const auto step = [&](Leaves now) {
      const StepResult result =
          CallBody(now.back(), Scalar(true), types.Unflatten(now));
      return Join(
          {types.Flatten(result.carry), output_types_.Flatten(result.outputs)});
    };
    const std::vector<Tensor> results = FlatScan(
        step, types.Flatten(carry_), {Arange(done_, done_ + steps)}, {});
    carry_ = types.Unflatten(results);
    if (rows_.empty()) return;
    const std::vector<Value> stacked = output_types_.Unflatten(
        absl::MakeConstSpan(results).subspan(carry_.size()));
    for (size_t i = 0; i < rows_.size(); ++i) rows_[i].push_back(stacked[i]);
  }

  // Gives the number of steps, the last condition and the last carry.
  std::vector<Tensor> StageWhile(StagedTypes& types) const {
    std::optional<int64_t> bound = frame_.options.max_iterations;
    if (IsRealCount(count_))
      bound = std::min(bound.value_or(kMaxRealCount), KnownCount(count_));
    if (bound) bound = std::max(*bound, done_) - done_;
    const auto step = [&](Leaves now) {
      const StepResult result =
          CallBody(now[0], Scalar(true), types.Unflatten(now.subspan(2)));
      return Join(
          {{now[0] + 1, result.condition}, types.Flatten(result.carry)});
    };
    return FlatWhile(
        [&](Leaves now) { return Tensors{GoesOn(now[0], now[1])}; }, step,
        Join({{Scalar(done_), condition_}, types.Flatten(carry_)}), {bound});
  }

  // With no step, the types of the outputs come from tracing the body, or else
  // from what the file declares.
  void AddNoRows() {
    if (!WhyNotStaged([&] { StageScan(0); })) return;
    for (size_t i = 0; i < rows_.size(); ++i) {
      const ValueInfoProto& info = body_.proto->outputs[1 + carry_.size() + i];
      const std::optional<ElementType> type =
          FindElementType(info.element_type);
      if (!type) node_.Refuse("an untyped scan output of a loop with no steps");
      Dims dims = {0};
      for (const int64_t size : info.dims)
        dims.push_back(std::max<int64_t>(size, 0));
      rows_[i].emplace_back(Zeros(dims, DTypeOf(*type)), *type);
    }
  }

  Node& node_;
  Frame& frame_;
  const Body& body_;
  Tensor count_;
  // Only the count can end the loop once it has begun.
  bool is_counted_ = false;
  int64_t done_ = 0;
  Tensor condition_;
  std::vector<Value> carry_;
  // For each scan output, its parts so far, each with an axis of steps in
  // front.
  std::vector<std::vector<Value>> rows_;
  StagedTypes output_types_;
};

}  // namespace

void RunLoop(Node& node) { LoopRun(node).Run(); }

}  // namespace tapeflow::internal::onnx
