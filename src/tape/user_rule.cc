#include "src/tape/user_rule.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "src/core/fail.h"
#include "src/core/variable_handle.h"
#include "src/ops/primitives.h"
#include "src/tape/transpose.h"

namespace tapeflow::internal {
namespace {

// `kind` is "gradient" or "tangent".
void TakeResults(const ForwardOperation& op, const std::vector<Tensor>& results,
                 absl::Span<Tensor> places, const char* kind,
                 const char* for_what) {
  if (results.size() != places.size()) {
    Fail(op.name(), "its ", kind, " function returned ", results.size(), " ",
         kind, "s for ", places.size(), " ", for_what);
  }
  for (size_t i = 0; i < places.size(); ++i) {
    if (results[i].defined()) places[i] = Snapshot(results[i]);
  }
}

void CallTangentFunction(const TangentFunction& function,
                         const ForwardOperation& op,
                         absl::Span<const Tensor> dx, absl::Span<Tensor> dy) {
  std::vector<Tensor> tangents;
  tangents.reserve(op.num_inputs());
  for (int i = 0; i < op.num_inputs(); ++i)
    tangents.push_back(OrZeros(dx[i], op.input_type(i)));
  TakeResults(op, function(op, tangents), dy, "tangent", "outputs");
  for (int i = 0; i < op.num_outputs(); ++i) {
    if (!IsDifferentiable(op.output_type(i).dtype)) dy[i] = Tensor();
    if (dy[i].defined() && dy[i].type() != op.output_type(i)) {
      Fail(op.name(), "its tangent function returned ", dy[i].type(),
           " for output ", i, ", which is ", op.output_type(i));
    }
  }
}

// What the library knows of the op's own slopes need not hold of a user's.
void HandToUser(Rule& rule) {
  rule.by_user = true;
  rule.masking = Masking::kWeighs;
  rule.singular = nullptr;
  rule.body = nullptr;
}

}  // namespace

void SetBackward(Rule& rule, GradientFunction function, GradientReads reads) {
  HandToUser(rule);
  rule.backward_is_derived = false;
  rule.reads.fill((reads.inputs ? kReadsInputs : 0) |
                  (reads.outputs ? kReadsOutputs : 0));
  rule.backward = [function = std::move(function)](const ForwardOperation& op,
                                                   absl::Span<Tensor> dy,
                                                   absl::Span<Tensor> dx) {
    for (int i = 0; i < op.num_outputs(); ++i)
      dy[i] = OrZeros(dy[i], op.output_type(i));
    TakeResults(op, function(op, dy), dx, "gradient", "inputs");
  };
}

void SetForward(Rule& rule, TangentFunction function) {
  HandToUser(rule);
  rule.forward = [function = std::move(function)](const ForwardOperation& op,
                                                  absl::Span<const Tensor> dx,
                                                  absl::Span<Tensor> dy) {
    CallTangentFunction(function, op, dx, dy);
  };
  if (rule.backward && !rule.backward_is_derived) return;
  rule.backward_is_derived = true;
  rule.reads.fill(kReadsInputs | kReadsOutputs);
  rule.backward = [forward = rule.forward](const ForwardOperation& op,
                                           absl::Span<Tensor> dy,
                                           absl::Span<Tensor> dx) {
    std::vector<const TensorType*> domain;
    domain.reserve(op.num_inputs());
    for (int i = 0; i < op.num_inputs(); ++i)
      domain.push_back(op.wants(i) ? &op.input_type(i) : nullptr);
    const auto push = [&](absl::Span<Tensor> tangents) {
      TensorList results(dy.size());
      forward(op, tangents, absl::MakeSpan(results));
      return results;
    };
    const TensorList gradients = ApplyTranspose(
        op.rules(),
        {op.op().name,
         "reverse mode needs a tangent function that is linear in dx", domain,
         push, /*by_user=*/true, [&](int i) { return op.input(i); }},
        dy);
    std::copy(gradients.begin(), gradients.end(), dx.begin());
  };
}

}  // namespace tapeflow::internal
