#include "src/compiler/program.h"

#include <algorithm>
#include <utility>

#include "src/compiler/known_ops.h"
#include "src/compiler/tile_program.h"
#include "src/core/profile.h"
#include "src/core/variable_handle.h"
#include "src/cpu/copy.h"
#include "src/cpu/host_tensor.h"
#include "src/cpu/kernels.h"

namespace tapeflow::internal {
namespace {

cpu::Kernel KernelOf(const OpDef& op) {
  if (const cpu::Kernel kernel = cpu::BuiltInKernels().Find(op)) return kernel;
  return op.run != nullptr ? op.run : op.expand;
}

}  // namespace

class Program::Frame {
 public:
  explicit Frame(const Program& program)
      : graph_(program.graph_),
        places_(graph_.values.size()),
        is_resident_(graph_.values.size()) {
    LayOutValues();
    for (const Graph::Capture& capture : graph_.captures)
      Settle(capture.value, capture.tensor);
    const MemoryPlan& plan = program.plan_;
    const Tensor arena =
        cpu::Allocate("Trace", {DType::kUInt8, {plan.arena_bytes}},
                      Context::Default().default_device());
    absl::Span<const MemoryPlan::InPlace> updates = plan.in_place;
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      const Node& node = graph_.nodes[id];
      for (const ValueId output : node.outputs) {
        const TensorType& type = graph_.values[output].type;
        if (plan.offsets[output] >= 0)
          Settle(output,
                 cpu::View(arena, type,
                           plan.offsets[output] / SizeOf(type.dtype), nullptr));
      }
      Step step = {KernelOf(*node.op), Bind(node)};
      if (IsView(node) && SettleView(node, step)) continue;
      if (step.call.planned && node.op != &kFused)
        step.place = step.call.outputs[0];
      const auto count =
          std::ranges::find_if(
              updates, [&](const auto& update) { return update.node != id; }) -
          updates.begin();
      step.updates = updates.first(std::min(count, kMaxInPlace));
      updates.remove_prefix(count);
      step.first_dying = dying_.size();
      NoteDying(program.index_, node, id);
      step.end_dying = dying_.size();
      steps_.push_back(std::move(step));
    }
    for (const ValueId output : graph_.outputs) {
      if (!is_resident_[output]) held_to_end_.push_back(places_[output]);
    }
    for (const ValueId input : graph_.inputs)
      held_to_end_.push_back(places_[input]);
  }

  void Run(Inputs inputs, absl::Span<Tensor> outputs) {
    for (size_t i = 0; i < inputs.size(); ++i)
      *places_[graph_.inputs[i]] = *inputs[i];
    const bool profiled = Profiling();
    for (const Step& step : steps_) {
      profiled ? RunProfiled(step.call, [&] { RunStep(step, step.updates); })
               : RunStep(step, step.updates);
      for (size_t i = step.first_dying; i < step.end_dying; ++i)
        *dying_[i] = Tensor();
    }
    for (size_t i = 0; i < outputs.size(); ++i)
      outputs[i] = *places_[graph_.outputs[i]];
    for (Tensor* value : held_to_end_) *value = Tensor();
  }

 private:
  // Each holds its variable's lock, and a level of the stack.
  static constexpr std::ptrdiff_t kMaxInPlace = 32;

  struct Step {
    cpu::Kernel kernel;
    OpCall call;
    Tensor place = {};  // Where the only output is planned.
    absl::Span<const MemoryPlan::InPlace> updates = {};
    size_t first_dying = 0;
    size_t end_dying = 0;
  };

  // A node's outputs lie side by side.
  void LayOutValues() {
    size_t num_operands = 0;
    for (const Node& node : graph_.nodes) num_operands += node.inputs.size();
    operands_.reserve(num_operands);
    values_.reserve(graph_.values.size());
    const auto add = [&](ValueId value) {
      places_[value] = &values_.emplace_back();
    };
    std::ranges::for_each(graph_.inputs, add);
    for (const Graph::Capture& capture : graph_.captures) add(capture.value);
    for (const Node& node : graph_.nodes)
      std::ranges::for_each(node.outputs, add);
  }

  void Settle(ValueId value, Tensor tensor) {
    *places_[value] = std::move(tensor);
    is_resident_[value] = true;
  }

  OpCall Bind(const Node& node) {
    const size_t first = operands_.size();
    for (const ValueId input : node.inputs) operands_.push_back(places_[input]);
    const bool planned = node.op == &kFused || (node.outputs.size() == 1 &&
                                                is_resident_[node.outputs[0]]);
    return {*node.op,
            absl::MakeConstSpan(operands_).subspan(first),
            node.attributes,
            {node.outputs.empty() ? nullptr : places_[node.outputs[0]],
             node.outputs.size()},
            0,
            planned};
  }

  // A view of memory that stays put is made once, unless it turns out to be a
  // copy.
  bool SettleView(const Node& node, const Step& step) {
    if (!is_resident_[node.inputs[0]]) return false;
    step.kernel(step.call);
    Tensor view = std::move(step.call.outputs[0]);
    if (!cpu::ShareMemory(view, step.call.input(0))) return false;
    Settle(node.outputs[0], std::move(view));
    return true;
  }

  void NoteDying(const GraphIndex& index, const Node& node, NodeId id) {
    const auto note = [&](ValueId value) {
      const auto users = index.users(value);
      if (!is_resident_[value] && !index.is_output(value) &&
          (users.empty() || users.back() == id))
        dying_.push_back(places_[value]);
    };
    std::ranges::for_each(node.inputs, note);
    std::ranges::for_each(node.outputs, note);
  }

  void RunStep(const Step& step,
               absl::Span<const MemoryPlan::InPlace> updates) {
    if (!updates.empty()) return RunInPlace(step, updates);
    step.kernel(step.call);
    // A kernel may have made its own output after all.
    if (step.place.defined() &&
        &step.call.outputs[0].handle() != &step.place.handle()) {
      cpu::CopyElements(step.call.outputs[0], cpu::Host(step.place).data(),
                        nullptr);
      step.call.outputs[0] = step.place;
    }
  }

  void RunInPlace(const Step& step,
                  absl::Span<const MemoryPlan::InPlace> updates) {
    const MemoryPlan::InPlace& update = updates.front();
    Tensor& old_value = *places_[update.old_value];
    // Waiting for a second lock while holding the first could deadlock.
    const bool ran = As<VariableHandle>(*places_[update.variable])
                         .TryModify([&](Tensor& held) {
                           if (&held.handle() == &old_value.handle() &&
                               !places_[update.new_value]->defined()) {
                             old_value = Tensor();
                             if (cpu::IsExclusive(held))
                               *places_[update.new_value] = held;
                             old_value = held;
                           }
                           RunStep(step, updates.subspan(1));
                         });
    if (!ran) RunStep(step, updates.subspan(1));
  }

  const Graph& graph_;
  std::vector<Tensor> values_;
  std::vector<Tensor*> places_;  // For each value.
  // Whether it keeps its tensor from call to call.
  std::vector<bool> is_resident_;
  std::vector<const Tensor*> operands_;
  std::vector<Tensor*> dying_;
  std::vector<Tensor*> held_to_end_;
  std::vector<Step> steps_;
};

Program::Program(Graph graph)
    : graph_(std::move(graph)), index_(graph_), plan_(index_) {}

Program::~Program() = default;

void Program::Run(Inputs inputs, absl::Span<Tensor> outputs) const {
  std::unique_ptr<Frame> frame;
  {
    const std::lock_guard lock(mutex_);
    if (!idle_frames_.empty()) {
      frame = std::move(idle_frames_.back());
      idle_frames_.pop_back();
    }
  }
  if (frame == nullptr) frame = std::make_unique<Frame>(*this);
  // After an error the frame is dropped, with whatever it held.
  frame->Run(inputs, outputs);
  const std::lock_guard lock(mutex_);
  idle_frames_.push_back(std::move(frame));
}

}  // namespace tapeflow::internal
