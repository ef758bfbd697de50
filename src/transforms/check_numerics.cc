#include "tapeflow/transforms/check_numerics.h"

#include <cstdlib>
#include <mutex>
#include <string_view>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "src/core/fail.h"
#include "src/core/fork.h"
#include "src/core/hooks.h"
#include "src/core/origin.h"
#include "src/core/schema.h"
#include "src/ops/checks.h"
#include "src/ops/math/elementwise_def.h"
#include "src/ops/primitives.h"
#include "src/transforms/check_numerics.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/cumulative.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/matmul.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/rounding.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace internal {
namespace {

using Kind = NumericsReport::Kind;

struct Handler {
  Mutex mutex;
  std::function<void(const NumericsReport&)> function;
};

Handler& GlobalHandler() {
  return Singleton([] { return Handler(); });
}

constinit thread_local bool inspecting = false;
constinit thread_local int64_t num_reports = 0;

bool Anywhere(const Tensor& mask) { return Sum(mask).item<int64_t>() > 0; }

Tensor NotFinite(const Tensor& x) { return !IsFinite(x); }

// Where an output is bad and the inputs that it came from are not.
Tensor NewlyBad(const OpCall& call, const Tensor& output,
                Tensor (*is_bad)(const Tensor&)) {
  Tensor mask = is_bad(output);
  for (const Tensor* input : call.inputs) {
    if (!IsDifferentiable(input->dtype())) continue;
    const Tensor bad = is_bad(*input);
    mask = mask && !(call.op.elementwise ? bad : Sum(bad) > 0);
  }
  return mask;
}

Tensor ZeroMeetsNotFinite(const Tensor& a, const Tensor& b) {
  return (a == 0 && NotFinite(b)) || (b == 0 && NotFinite(a));
}

// Where the zero rule changed the output; undefined for an op that lacks it.
Tensor HiddenByZero(const OpCall& call) {
  if (&call.op == &DefOf<formula::ChainMul>())
    return ZeroMeetsNotFinite(call.input(0), call.input(1));
  if (&call.op == &kChainMatMul) {
    return IsNan(Apply(kMatMul, call.inputs, call.attributes)) &&
           !IsNan(call.outputs[0]);
  }
  if (&call.op == &kScaleByPartial) {
    const Tensor one = Ones({}, call.input(0).dtype());
    InputList inputs(call.inputs.begin(), call.inputs.end());
    inputs[0] = &one;
    return ZeroMeetsNotFinite(call.input(0),
                              Apply(call.op, inputs, call.attributes));
  }
  if (&call.op == &kLinearRecurrence) {
    const auto [axis, reverse] = AttributesOf<CumulativeAttributes>(call);
    return ZeroMeetsNotFinite(call.input(1),
                              Shift(call.outputs[0], axis, reverse, 1));
  }
  return {};
}

void Report(const OpCall& call, Kind kind, const Tensor& mask) {
  const SharedOrigin origin = CurrentOrigin();
  NumericsReport report;
  report.kind = kind;
  report.in_derivative = origin->differentiated != nullptr;
  report.op = report.in_derivative ? origin->differentiated : call.op.name;
  report.location = SourceLine(*origin);

  const Dims element =
      IndexAt(mask.shape(), ArgMax(Reshape(mask, {-1})).item<int64_t>());
  constexpr const char* kDeeds[] = {
      "made a NaN", "made an infinity",
      "multiplied a zero by an infinity or a NaN, and the zero rule gave 0,"};
  report.message =
      Text("CheckNumerics: ", report.in_derivative ? "the derivative of " : "",
           report.op, " ", kDeeds[static_cast<int>(kind)], " at element ",
           Listed{element}, " of shape ", mask.shape(),
           report.location.empty() ? "; build with -g to see the line"
                                   : "; called at ",
           report.location);
  ++num_reports;

  std::unique_lock lock(GlobalHandler().mutex);
  const auto handler = GlobalHandler().function;
  lock.unlock();
  if (!handler) throw Error(ErrorCode::kOutOfRange, report.message);
  handler(report);
}

void Inspect(const OpCall& call) {
  inspecting = true;
  const absl::Cleanup done = [] { inspecting = false; };
  for (const Tensor& output : call.outputs) {
    if (!IsDifferentiable(output.dtype()) || !Anywhere(NotFinite(output)))
      continue;
    if (const Tensor mask = NewlyBad(call, output, IsNan); Anywhere(mask))
      return Report(call, Kind::kNan, mask);
    if (const Tensor mask = NewlyBad(call, output, NotFinite); Anywhere(mask))
      return Report(call, Kind::kInfinity, mask);
  }
  const Tensor hidden = HiddenByZero(call);
  if (hidden.defined() && Anywhere(hidden))
    Report(call, Kind::kHiddenByZero, hidden);
}

void RunChecked(const OpCall& call, OpRunner run) {
  if (inspecting) return run(call);
  // An update in place has no output to inspect, but its expansion has.
  if (call.outputs.empty() && call.op.expand != nullptr)
    return call.op.expand(call);
  const int64_t reports_before = num_reports;
  run(call.With(call.inputs, /*others_donated=*/0));
  // An op that runs others, such as Scan, is not blamed again for them.
  if (num_reports == reports_before && call.op.num_variables == 0)
    Inspect(call);
}

}  // namespace

void CheckNumericsIfEnvironmentAsks() {
  const char* value = std::getenv("TAPEFLOW_CHECK_NUMERICS");
  if (value != nullptr && *value != '\0' && std::string_view(value) != "0")
    numerics_hook = RunChecked;
}

}  // namespace internal

void CheckNumerics(bool enabled,
                   std::function<void(const NumericsReport&)> on_report) {
  internal::Handler& handler = internal::GlobalHandler();
  const std::lock_guard lock(handler.mutex);
  handler.function = std::move(on_report);
  internal::numerics_hook = enabled ? internal::RunChecked : nullptr;
}

}  // namespace tapeflow
