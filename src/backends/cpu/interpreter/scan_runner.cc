// A scan that is not one kernel runs all its steps in one frame. What is pinned
// there goes in and out as bytes, with no handle made or counted.

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "src/backends/cpu/interpreter/control_flow.h"
#include "src/backends/cpu/interpreter/program.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/compiler/compiler.h"
#include "src/compiler/schedule/region_ops.h"
#include "src/ops/batching.h"
#include "src/ops/control/loop_ops.h"

namespace tapeflow::internal {
namespace {

using cpu::Host;

// A copy that each step makes. An end that is in a stack moves with the row.
struct Transfer {
  void Run(int64_t row) const {
    std::memcpy(to + row * to_step, from + row * from_step, bytes);
  }

  const char* from;
  char* to;
  int64_t bytes;
  int64_t from_step = 0;
  int64_t to_step = 0;
};

class ScanRunner {
 public:
  // The scan must have one step or more, and its stacked outputs must be
  // allocated.
  ScanRunner(const OpCall& call, Frame& frame)
      : call_(call),
        parts_(AttributesOf<ScanAttributes>(call)),
        frame_(frame),
        carry_(parts_.num_carried) {
    for (size_t i = 0; i < parts_.num_captures; ++i) AddCapture(i);
    for (size_t i = 0; i < parts_.num_carried; ++i) AddCarry(i);
    for (size_t i = CarryInput(parts_.num_carried); i < call.inputs.size(); ++i)
      AddX(i);
    for (size_t i = parts_.num_carried; i < call.outputs.size(); ++i) AddY(i);
  }

  void Step(int64_t row) {
    for (const Transfer& transfer : xs_) transfer.Run(row);
    for (const size_t i : other_captures_) frame_.SetInput(i, call_.input(i));
    for (const size_t i : other_carries_)
      frame_.SetInput(CarryInput(i), std::exchange(carry_[i], {}));
    for (const size_t i : other_xs_)
      frame_.SetInput(i, RowsOf(call_.input(i), row, 1, /*drop_axis=*/true));
    frame_.Run();
    // An output may be an input, so all are read before the carry moves on.
    for (const size_t i : other_ys_)
      StoreRows(frame_.output(i), call_.outputs[i], row);
    for (const size_t i : other_carries_)
      carry_[i] = frame_.CopiedOut(frame_.output(i));
    for (const Transfer& transfer : ys_) transfer.Run(row);
    for (const Transfer& transfer : carries_) transfer.Run(row);
    frame_.Release();
  }

  Tensor LastCarry(size_t i) const {
    return carry_[i].defined() ? carry_[i]
                               : frame_.CopiedOut(frame_.input(CarryInput(i)));
  }

 private:
  using Transfers = absl::InlinedVector<Transfer, 48>;
  using Positions = absl::InlinedVector<size_t, 48>;

  size_t CarryInput(size_t i) const { return parts_.num_captures + i; }

  void AddCapture(size_t input) {
    frame_.is_pinned_input(input) ? frame_.SetInput(input, call_.input(input))
                                  : other_captures_.push_back(input);
  }

  void AddCarry(size_t i) {
    const size_t input = CarryInput(i);
    // The carries move one by one, so none may come from an input.
    const Graph& body = parts_.body->graph();
    if (frame_.is_pinned_input(input) && frame_.is_pinned_output(i) &&
        std::ranges::count(body.inputs, body.outputs[i]) == 0) {
      frame_.SetInput(input, call_.input(input));
      carries_.push_back({Host(frame_.output(i)).data(),
                          Host(frame_.input(input)).data(),
                          BytesOf(frame_.output(i).type())});
    } else {
      carry_[i] = call_.input(input);
      other_carries_.push_back(i);
    }
  }

  void AddX(size_t input) {
    const Tensor& x = call_.input(input);
    if (frame_.is_pinned_input(input) &&
        Host(RowsOf(x, 0, 1, /*drop_axis=*/true)).dense()) {
      xs_.push_back({.from = Host(x).data(),
                     .to = Host(frame_.input(input)).data(),
                     .bytes = BytesOf(frame_.input(input).type()),
                     .from_step = cpu::StridesOf(x)[0] * SizeOf(x.dtype())});
    } else {
      other_xs_.push_back(input);
    }
  }

  void AddY(size_t output) {
    if (!frame_.is_pinned_output(output)) return other_ys_.push_back(output);
    const int64_t bytes = BytesOf(frame_.output(output).type());
    ys_.push_back({.from = Host(frame_.output(output)).data(),
                   .to = Host(call_.outputs[output]).data(),
                   .bytes = bytes,
                   .to_step = bytes});
  }

  const OpCall& call_;
  const ScanAttributes parts_;
  Frame& frame_;
  Transfers xs_;
  Transfers ys_;
  Transfers carries_;
  // The positions of the values that are passed as tensors, and not as bytes.
  Positions other_captures_;
  Positions other_carries_;
  Positions other_xs_;
  Positions other_ys_;
  BodyTensors carry_;
};

}  // namespace

void RunCompiledScan(const OpCall& call) {
  const auto parts = AttributesOf<ScanAttributes>(call);
  const int64_t length = call.inputs.back()->shape()[0];
  for (size_t i = parts.num_carried; i < call.outputs.size(); ++i) {
    const TensorType& y = parts.body->output_type(i);
    call.outputs[i] = cpu::Allocate(
        call.op.name, {y.dtype, Shape(Prepend(length, y.shape), "Scan")});
  }
  if (const auto* whole = dynamic_cast<const FusedRegion*>(parts.body)) {
    for (size_t i = 0; i < parts.num_carried; ++i)
      call.outputs[i] = cpu::Allocate(call.op.name, whole->output_type(i));
    return whole->Run(call);
  }
  if (length == 0) {
    for (size_t i = 0; i < parts.num_carried; ++i)
      call.outputs[i] = call.input(parts.num_captures + i);
    return;
  }
  const auto& body =
      static_cast<const Program&>(AsCompiled(*parts.body).program());
  std::unique_ptr<Frame> frame = body.Borrow();
  ScanRunner runner(call, *frame);
  for (int64_t step = 0; step < length; ++step)
    runner.Step(parts.reverse ? length - 1 - step : step);
  for (size_t i = 0; i < parts.num_carried; ++i)
    call.outputs[i] = runner.LastCarry(i);
  body.GiveBack(std::move(frame));
}

}  // namespace tapeflow::internal
