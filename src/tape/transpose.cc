#include "src/tape/transpose.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "src/core/fail.h"
#include "src/core/placement.h"
#include "src/core/read.h"
#include "src/ops/primitives.h"
#include "src/tape/tape_level.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/reduction.h"

namespace tapeflow::internal {
namespace {

[[noreturn]] void ThrowNotLinear(const LinearMap& map, const std::string& how) {
  Fail(map.op, map.what, ", but this one ", how);
}

// A tape that refuses any op that is not linear in what it watches.
class LinearTape final : public TapeLevel {
 public:
  LinearTape(const RuleTable& rules, const LinearMap& map)
      : TapeLevel(rules), map_(map) {}

  void Apply(const OpCall& call) override {
    const auto tracked = [&](const Tensor* input) {
      return IdOf(*input) != kUntracked;
    };
    const auto count =
        std::count_if(call.inputs.begin(), call.inputs.end(), tracked);
    crosses_devices_ |= count > 0 && (call.op.crosses_devices ||
                                      HoldsCrossingFunction(call.attributes));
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
    if (!linear || (count > 0 && !IsDifferentiable(call.outputs[0].dtype()))) {
      ThrowNotLinear(map_, Text("passes it through ", call.op.name));
    }
  }

  bool crosses_devices() const { return crosses_devices_; }

 private:
  const LinearMap& map_;
  bool crosses_devices_ = false;
};

// NaN does not count: a linear function gives it where 0 meets ∞.
bool IsSeenToBeNonzero(const Tensor& x) {
  if (!HasValues(x)) return false;
  return std::ranges::any_of(HostValues(x, "Jvp"), [](const Tensor& value) {
    return Sum(Abs(value) > 0).item<int64_t>() > 0;
  });
}

// Zeros on the device of `x`. Where puts them there, and unlike a copy does not
// split a traced graph.
Tensor ZerosBeside(const Tensor& x) {
  return Where(Filled({DType::kBool, {}}, 0), StopGradient(x), 0);
}

// Differentiates the map at zero. The zeros are first tried unplaced, because a
// trace can read the images of those, and so check the map. But the transpose
// of a copy depends on where its argument was, so if a user's map turns out to
// copy, this gives nothing and must be called again with `placed`.
std::optional<TensorList> TransposeAtZeros(const RuleTable& rules,
                                           const LinearMap& map,
                                           absl::Span<const Tensor> seeds,
                                           bool placed) {
  LinearTape tape(rules, map);
  TensorList zeros(map.domain.size());
  std::vector<TensorId> sources;
  for (size_t i = 0; i < zeros.size(); ++i) {
    if (map.domain[i] == nullptr) continue;
    zeros[i] = tape.Watch(placed ? ZerosBeside(map.beside(static_cast<int>(i)))
                                 : Filled(*map.domain[i], 0));
    sources.push_back(tape.IdOf(zeros[i]));
  }
  const TensorList images = map.apply(absl::MakeSpan(zeros));
  if (!placed && map.by_user && tape.crosses_devices()) return std::nullopt;

  std::vector<TensorId> targets;
  TensorList target_seeds;
  for (size_t i = 0; i < seeds.size(); ++i) {
    if (!seeds[i].defined() || !images[i].defined()) continue;
    if (map.by_user && IsSeenToBeNonzero(images[i]))
      ThrowNotLinear(map, "does not give 0 for 0");
    targets.push_back(tape.IdOf(StripClosed(images[i], map.op)));
    target_seeds.push_back(seeds[i]);
  }
  const std::vector<Tensor> swept =
      tape.Sweep(targets, sources, target_seeds, /*persistent=*/false);
  TensorList results;
  auto next = swept.begin();
  for (const TensorType* type : map.domain)
    results.push_back(type != nullptr ? *next++ : Tensor());
  return results;
}

}  // namespace

TensorList ApplyTranspose(const RuleTable& rules, const LinearMap& map,
                          absl::Span<const Tensor> seeds) {
  if (auto results = TransposeAtZeros(rules, map, seeds, /*placed=*/false))
    return *std::move(results);
  return TransposeAtZeros(rules, map, seeds, /*placed=*/true)
      .value_or(TensorList());
}

void TransposeBackward(const Rule& rule, const ForwardOperation& op,
                       absl::Span<const Tensor> dx, absl::Span<Tensor> dy) {
  absl::InlinedVector<const TensorType*, 3> domain;
  for (int i = 0; i < op.num_outputs(); ++i) {
    domain.push_back(IsDifferentiable(op.output_type(i).dtype)
                         ? &op.output_type(i)
                         : nullptr);
  }
  const auto backward = [&](absl::Span<Tensor> cotangents) {
    TensorList gradients(dx.size());
    CallBackward(rule, op, cotangents, absl::MakeSpan(gradients));
    return gradients;
  };
  const TensorList tangents = ApplyTranspose(
      op.rules(),
      {op.op().name,
       "forward mode needs a gradient function that is linear in dy", domain,
       backward, rule.by_user, [&](int i) { return op.output(i); }},
      dx);
  std::copy(tangents.begin(), tangents.end(), dy.begin());
}

}  // namespace tapeflow::internal
