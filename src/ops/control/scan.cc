#include <algorithm>
#include <utility>

#include "src/core/cancellation.h"
#include "src/core/device.h"
#include "src/core/fail.h"
#include "src/core/level.h"
#include "src/core/placement.h"
#include "src/core/ragged.h"
#include "src/graph/closure.h"
#include "src/ops/batching.h"
#include "src/ops/control/body_checks.h"
#include "src/ops/control/body_effects.h"
#include "src/ops/control/loop_ops.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal {
namespace {

TensorType RowType(const Tensor& x) {
  return {x.dtype(), Shape(absl::MakeConstSpan(x.shape()).subspan(1))};
}

// By halves. The gradient of a slice is as large as what it was cut from, so
// cutting every row from the whole would take quadratic time.
void AppendRows(const Tensor& x, Tensors& rows) {
  const int64_t count = x.shape()[0];
  if (count == 1) return rows.push_back(Reshape(x, RowType(x).shape));
  AppendRows(Slice(x, 0, 0, count / 2), rows);
  AppendRows(Slice(x, 0, count / 2, count), rows);
}

// For one step or more.
Tensors RunSteps(FlatBody body, Tensors carry, Leaves xs, bool reverse) {
  const int64_t length = xs[0].shape()[0];
  std::vector<Tensors> x_rows(xs.size());
  for (size_t i = 0; i < xs.size(); ++i) AppendRows(xs[i], x_rows[i]);
  std::vector<Tensors> y_rows;
  for (int64_t step = 0; step < length; ++step) {
    ThrowIfCancelled("Scan");
    const int64_t row = reverse ? length - 1 - step : step;
    Tensors inputs = carry;
    for (Tensors& rows : x_rows) inputs.push_back(std::move(rows[row]));
    const Tensors outputs = Snapshots(body(inputs));
    CheckCarry("Scan", carry, outputs);
    std::copy_n(outputs.begin(), carry.size(), carry.begin());
    if (step == 0)
      y_rows.resize(outputs.size() - carry.size(), Tensors(length));
    for (size_t i = 0; i < y_rows.size(); ++i) {
      const Tensor& y = outputs[carry.size() + i];
      y_rows[i][row] = Reshape(y, Prepend(1, y.shape()));
    }
  }
  for (const Tensors& rows : y_rows) carry.push_back(Concat(rows, 0));
  return carry;
}

int64_t LengthOf(const OpCall& call) { return call.inputs.back()->shape()[0]; }

void CheckScan(const OpCall& call, const ScanAttributes& parts) {
  const Types inputs = InputTypes(call);
  const size_t captures = parts.num_captures;
  const size_t carried = parts.num_carried;
  Needs(call,
        captures < inputs.size() && carried < inputs.size() - captures &&
            carried <= call.outputs.size(),
        "its captures, its carry and a tensor to scan over");
  NeedsPlain(call, call.inputs.subspan(captures));
  Types step = inputs;
  for (size_t i = inputs.size(); i-- > captures + carried;) {
    Needs(
        call,
        call.input(i).rank() > 0 && call.input(i).shape()[0] == LengthOf(call),
        "tensors to scan over that share a first axis");
    step[i] = RowType(call.input(i));
  }
  const Types results = OutputsOf(call, *parts.body, step);
  Needs(call,
        TypeSpan(results).first(carried) ==
            TypeSpan(inputs).subspan(captures, carried),
        "a body that keeps the types of the carry");
}

TensorType InferScan(const OpCall& call, int output) {
  const auto parts = AttributesOf<ScanAttributes>(call);
  if (output == 0) CheckScan(call, parts);
  if (call.outputs.empty()) return {};
  const TensorType& type = parts.body->output_type(output);
  if (static_cast<size_t>(output) < parts.num_carried) return type;
  return {type.dtype, Shape(Prepend(LengthOf(call), type.shape), "Scan")};
}

// The caller runs a scan whose variables are not on its parallel device. The
// carry must be there from the start even so, as it is when the device runs the
// gradient's scan, or the two would draw different masks for Dropout.
void PlaceCarry(const OpCall& call, Tensors& carry) {
  if (!DevicesInUse() || HoldsCrossingFunction(call.attributes)) return;
  AbstractDevice* device = ParallelDeviceOf(call.inputs);
  if (device == nullptr ||
      std::ranges::any_of(call.inputs, [&](const Tensor* x) {
        return IsPlaced(*x) && &DeviceOf(*x) != device;
      }))
    return;
  for (Tensor& each : carry) each = Transfer("Scan", each, *device);
}

void RunScan(const OpCall& call) {
  const auto parts = AttributesOf<ScanAttributes>(call);
  const Tensors inputs = Copy(call.inputs);
  Tensors carry = Copy(parts.Carry(inputs));
  if (HoldsEffects(call.op)) PlaceCarry(call, carry);
  if (LengthOf(call) > 0) {
    const auto step = [&](Leaves rest) {
      return (*parts.body)(Join({parts.Captures(inputs), rest}));
    };
    return SetOutputs(call, RunSteps(step, std::move(carry), parts.Xs(inputs),
                                     parts.reverse));
  }
  while (carry.size() < call.outputs.size()) {
    const TensorType type = InferScan(call, static_cast<int>(carry.size()));
    carry.push_back(Zeros(type.shape, type.dtype));
  }
  SetOutputs(call, std::move(carry));
}

}  // namespace

constinit const Schema<ScanAttributes> kScan(ControlOp("Scan", Control::kLoop,
                                                       InferScan, RunScan,
                                                       &kScanWithEffects));
constinit const Schema<ScanAttributes> kScanWithEffects(WithEffects(
    ControlOp("ScanWithEffects", Control::kLoop, InferScan, RunScan)));

Tensor StepNumbers(int64_t length) {
  if (length < 0) Fail("Scan", "the length must not be negative, got ", length);
  return Arange(length);
}

Tensors FlatScan(FlatBody body, Leaves carry, Leaves xs, ScanOptions options) {
  if (xs.empty()) Fail("Scan", "needs a tensor to scan over, or a length");
  for (const Tensor& x : xs) {
    if (x.rank() > 0 && x.shape().size_or_unknown(0) == kUnknownDim)
      RefuseRagged("Scan", {x});
    if (x.rank() == 0 || x.shape()[0] != xs[0].shape()[0]) {
      Fail("Scan",
           "the tensors to scan over must share a first axis, got shapes ",
           xs[0].shape(), " and ", x.shape());
    }
  }
  // With no step to run, only a trace can tell the types of the outputs.
  if (thread_state.tracer == nullptr && xs[0].shape()[0] > 0) {
    return RunSteps(body, Snapshots(carry), Snapshots(xs), options.reverse);
  }
  return StagedScan(body, carry, xs, options);
}

Tensors StagedScan(FlatBody body, Leaves carry, Leaves xs,
                   ScanOptions options) {
  RefuseRagged("Scan", Join({carry, xs}));
  std::vector<TensorType> types = TypesOf(carry);
  for (const Tensor& x : xs) types.push_back(RowType(x));
  const auto checked = [&](Leaves inputs) {
    Tensors outputs = body(inputs);
    CheckCarry("Scan", carry, outputs);
    return outputs;
  };
  const Closure closure({checked}, types);
  const auto attributes =
      ToList(ScanAttributes{closure.body(0).get(), closure.num_captures(),
                            carry.size(), options.reverse});
  return closure.Call(kScan, {}, Join({carry, xs}), attributes,
                      closure.body(0)->num_outputs());
}

}  // namespace tapeflow::internal
