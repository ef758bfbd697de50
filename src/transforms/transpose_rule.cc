#include "src/transforms/transpose_rule.h"

#include <algorithm>
#include <vector>

#include "src/core/fail.h"
#include "src/core/read.h"
#include "src/ops/primitives.h"
#include "src/tape/tape_level.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/reduction.h"

namespace tapeflow::internal {
namespace {

[[noreturn]] void ThrowNotLinear(const OpDef& op, const std::string& how) {
  Fail(op.name,
       "forward mode needs a gradient function that is linear in dy, but this "
       "one ",
       how);
}

// A tape that refuses any op that is not linear in what it watches.
class LinearTape final : public TapeLevel {
 public:
  LinearTape(const RuleTable& rules, const OpDef& transposed)
      : TapeLevel(rules), transposed_(transposed) {}

  void Apply(const OpCall& call) override {
    const auto tracked = [&](const Tensor* input) {
      return IdOf(*input) != kUntracked;
    };
    const auto count =
        std::count_if(call.inputs.begin(), call.inputs.end(), tracked);
    const Linearity linearity = call.op.linearity;
    const bool linear =
        count == 0 || linearity == Linearity::kLinear ||
        linearity == Linearity::kUnknown ||
        (count == 1 &&
         (linearity == Linearity::kBilinear ||
          (linearity == Linearity::kInFirst && tracked(call.inputs[0]))));
    if (linearity == Linearity::kUnknown) {
      TapeLevel::Apply(call);
    } else if (linear) {
      // A replaced gradient need not be the op's transpose.
      ApplyWithRule(call, RulesOf(nullptr).Find(call.op));
    }
    if (!linear || (count > 0 && !IsFloating(call.outputs[0].dtype()))) {
      ThrowNotLinear(transposed_, Text("passes it through ", call.op.name));
    }
  }

 private:
  const OpDef& transposed_;
};

// NaN does not count: a linear function gives it where 0 meets ∞.
bool IsSeenToBeNonzero(const Tensor& x) {
  if (!HasValues(x)) return false;
  return Sum(Abs(ConcreteValue(x, "Jvp")) > 0).item<int64_t>() > 0;
}

}  // namespace

void TransposeRule(const RuleTable& rules, const Rule& rule,
                   const ForwardOperation& op, absl::Span<const Tensor> dx,
                   absl::Span<Tensor> dy) {
  LinearTape tape(rules, op.op());
  TensorList cotangents(dy.size());
  std::vector<TensorId> sources;
  for (int i = 0; i < op.num_outputs(); ++i) {
    if (!IsFloating(op.output_type(i).dtype)) continue;
    cotangents[i] = tape.Watch(Filled(op.output_type(i), 0));
    sources.push_back(tape.IdOf(cotangents[i]));
  }
  TensorList gradients(dx.size());
  CallBackward(rule, op, absl::MakeSpan(cotangents), absl::MakeSpan(gradients));

  std::vector<TensorId> targets;
  TensorList seeds;
  for (size_t i = 0; i < dx.size(); ++i) {
    if (!dx[i].defined() || !gradients[i].defined()) continue;
    if (rule.by_user && IsSeenToBeNonzero(gradients[i]))
      ThrowNotLinear(op.op(), "does not give 0 for a dy of 0");
    targets.push_back(tape.IdOf(StripClosed(gradients[i], op.op().name)));
    seeds.push_back(dx[i]);
  }
  const std::vector<Tensor> tangents =
      tape.Sweep(targets, sources, seeds, /*persistent=*/false);
  auto next = tangents.begin();
  for (int i = 0; i < op.num_outputs(); ++i) {
    if (IsFloating(op.output_type(i).dtype)) dy[i] = *next++;
  }
}

}  // namespace tapeflow::internal
