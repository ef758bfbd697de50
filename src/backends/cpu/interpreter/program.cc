#include "src/backends/cpu/interpreter/program.h"

#include <utility>

#include "src/backends/cpu/interpreter/control_flow.h"
#include "src/backends/cpu/interpreter/loop_program.h"
#include "src/compiler/memory/overwrites.h"
#include "src/core/float_mode.h"

namespace tapeflow::internal {
namespace {

Graph WithCodeForCpu(Graph graph) {
  AssignScattersEarly(graph);
  LoadRegions(graph);
  for (Graph::Node& node : graph.nodes) node.op = WithCompiledBodies(node.op);
  return graph;
}

}  // namespace

Program::Program(Graph optimized, const CompilerTarget& target, GraphUse use)
    : graph_(WithCodeForCpu(std::move(optimized))),
      index_(graph_),
      plan_(index_, target, /*pins=*/use == GraphUse::kScanStep) {}

void Program::Run(Inputs inputs, absl::Span<Tensor> outputs) const {
  RunAndSpend(inputs, {}, outputs);
}

void Program::RunAndSpend(Inputs inputs, absl::Span<Tensor> spent,
                          absl::Span<Tensor> outputs) const {
  const DefaultFloatMode mode;
  std::unique_ptr<Frame> frame = Borrow();
  for (size_t i = 0; i < inputs.size(); ++i) frame->SetInput(i, *inputs[i]);
  for (Tensor& input : spent) input = Tensor();
  frame->Run();
  for (size_t i = 0; i < outputs.size(); ++i)
    outputs[i] = frame->CopiedOut(frame->output(i));
  GiveBack(std::move(frame));
}

std::unique_ptr<Frame> Program::Borrow() const {
  std::unique_lock lock(mutex_);
  if (idle_frames_.empty()) {
    lock.unlock();
    return std::make_unique<Frame>(index_, plan_);
  }
  std::unique_ptr<Frame> frame = std::move(idle_frames_.back());
  idle_frames_.pop_back();
  lock.unlock();
  frame->Resume();
  return frame;
}

void Program::GiveBack(std::unique_ptr<Frame> frame) const {
  frame->Idle();
  const std::lock_guard lock(mutex_);
  idle_frames_.push_back(std::move(frame));
}

}  // namespace tapeflow::internal
