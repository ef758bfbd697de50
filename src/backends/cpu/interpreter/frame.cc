#include "src/backends/cpu/interpreter/frame.h"

#include <algorithm>
#include <utility>

#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/compiler/memory/overwrites.h"
#include "src/compiler/node_kinds.h"
#include "src/compiler/schedule/region_ops.h"
#include "src/core/hooks.h"
#include "src/core/variable_handle.h"

namespace tapeflow::internal {
namespace {

// Each update in place holds its variable's lock and a frame of the stack, so
// one step makes no more than this many.
constexpr std::ptrdiff_t kMaxInPlace = 32;

cpu::Kernel KernelOf(const OpDef& op) {
  if (const cpu::Kernel kernel = cpu::BuiltInKernels().Find(op)) return kernel;
  return op.run != nullptr ? op.run : op.expand;
}

// The operand that the node's kernel lays out for its loops, or -1.
ValueId PackedOperand(const Node& node) {
  if (node.op == &kConvolutionOps[kConvInput]) return node.inputs[0];
  const Node& head = node.op == &kFused
                         ? FusedRegionOf(node.attributes).graph().nodes[0]
                         : node;
  if (!IsConvolution(head) || head.inputs[0] == head.inputs[1]) return -1;
  return node.inputs[1];
}

// For each value, whether it is a view of a constant, or of a variable that the
// graph only reads.
std::vector<bool> FindSteady(const Graph& graph, const MemoryPlan& plan) {
  std::vector<bool> is_written(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (!IsWrite(node)) continue;
    for (const ValueId input : node.inputs) is_written[input] = true;
  }
  std::vector<bool> steady(graph.values.size());
  for (const Graph::Capture& capture : graph.captures)
    steady[capture.value] = plan.offsets[capture.value] < 0;
  for (const Node& node : graph.nodes) {
    if (node.op == &kReadVariable)
      steady[node.outputs[0]] = !is_written[node.inputs[0]];
    if (IsView(node)) steady[node.outputs[0]] = steady[node.inputs[0]];
  }
  return steady;
}

}  // namespace

Frame::Frame(const GraphIndex& index, const MemoryPlan& plan)
    : graph_(index.graph()),
      plan_(plan),
      shared_arena_(plan.arena_bytes),
      arena_(MakeArena()),
      places_(graph_.values.size()),
      is_resident_(graph_.values.size()) {
  LayOutValues();
  for (const ValueId input : graph_.inputs) MakeResidentIfPlanned(input);
  for (const auto& [value, tensor] : graph_.captures) {
    MakeResidentIfPlanned(value);
    if (!is_resident_[value]) MakeResident(value, tensor);
  }
  FillPinnedPlaces();
  absl::Span<const MemoryPlan::InPlace> updates = plan.in_place;
  const std::vector<bool> steady = FindSteady(graph_, plan);
  for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
    const Node& node = graph_.nodes[id];
    for (const ValueId output : node.outputs) MakeResidentIfPlanned(output);
    Step step = {KernelOf(*node.op), Bind(node)};
    if (IsView(node) && MakeViewResident(node, step)) continue;
    if (node.op == &kFused && plan.pins)
      step.donations = FindDonations(index, id);
    if (step.call.planned && node.op != &kFused)
      step.place = step.call.outputs[0];
    if (const ValueId weights = PackedOperand(node);
        weights >= 0 && steady[weights])
      step.weights = places_[weights];
    const auto count =
        std::ranges::find_if(
            updates, [&](const auto& update) { return update.node != id; }) -
        updates.begin();
    step.updates = updates.first(std::min(count, kMaxInPlace));
    updates.remove_prefix(count);
    step.first_dying = dying_.size();
    NoteDying(index, node, id);
    step.end_dying = dying_.size();
    steps_.push_back(std::move(step));
  }

  for (const ValueId output : graph_.outputs) {
    if (!is_resident_[output]) held_to_end_.push_back(places_[output]);
  }
  for (const ValueId input : graph_.inputs) {
    if (!is_resident_[input]) held_to_end_.push_back(places_[input]);
  }
}

void Frame::Idle() {
  Release();
  shared_arena_.GiveBack();
}

void Frame::Resume() {
  if (!shared_arena_.has_claim()) return;
  char* const memory = shared_arena_.Borrow();
  if (memory != cpu::Host(arena_).data()) {
    cpu::Repoint(arena_, memory);
    for (const auto& [view, offset] : arena_views_)
      cpu::Repoint(view, memory + offset);
  }
  FillPinnedPlaces();
}

void Frame::SetInput(size_t i, const Tensor& value) {
  if (is_pinned_input(i)) {
    cpu::CopyElements(value, cpu::Host(input(i)).data());
  } else {
    input(i) = value;
  }
}

void Frame::Run() {
  const OpHook profile = ProfilerHook();
  for (Step& step : steps_) {
    if (step.weights != nullptr) step.keeper.Mark(*step.weights);
    profile != nullptr
        ? profile(step.call,
                  [&](const OpCall&) { RunStep(step, step.updates); })
        : RunStep(step, step.updates);
    for (size_t i = step.first_dying; i < step.end_dying; ++i)
      *dying_[i] = Tensor();
  }
}

Tensor Frame::CopiedOut(const Tensor& value) const {
  return plan_.pins && cpu::ShareMemory(value, arena_)
             ? cpu::Clone("Trace", value)
             : value;
}

Tensor Frame::MakeArena() {
  const TensorType type = {DType::kUInt8, {plan_.arena_bytes}};
  if (shared_arena_.has_claim())
    return cpu::ViewExternal(type, shared_arena_.Borrow(), nullptr, nullptr);
  return cpu::Allocate("Trace", type);
}

void Frame::FillPinnedPlaces() {
  if (!plan_.pins) return;
  for (const auto& [value, tensor] : graph_.captures) {
    if (plan_.offsets[value] >= 0)
      cpu::CopyElements(tensor, cpu::Host(*places_[value]).data());
  }
}

void Frame::MakeResidentIfPlanned(ValueId value) {
  const TensorType& type = graph_.values[value].type;
  const int64_t offset = plan_.offsets[value];
  if (offset >= 0)
    MakeResident(value,
                 cpu::View(arena_, type, offset / SizeOf(type.dtype), nullptr));
}

// A node's outputs lie side by side.
void Frame::LayOutValues() {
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

void Frame::MakeResident(ValueId value, Tensor tensor) {
  if (shared_arena_.has_claim() && cpu::ShareMemory(tensor, arena_))
    arena_views_.emplace_back(
        tensor, cpu::Host(tensor).data() - cpu::Host(arena_).data());
  *places_[value] = std::move(tensor);
  is_resident_[value] = true;
}

OpCall Frame::Bind(const Node& node) {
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
bool Frame::MakeViewResident(const Node& node, const Step& step) {
  if (!is_resident_[node.inputs[0]]) return false;
  step.kernel(step.call);
  Tensor view = std::move(step.call.outputs[0]);
  if (!cpu::ShareMemory(view, step.call.input(0))) return false;
  MakeResident(node.outputs[0], std::move(view));
  return true;
}

// Donation is what lets a loop update a large carry in place.
std::vector<Frame::Donation> Frame::FindDonations(const GraphIndex& index,
                                                  NodeId region) const {
  const Node& node = graph_.nodes[region];
  const auto is_spare = [&](ValueId input) {
    return !is_resident_[input] && !index.is_output(input) &&
           index.users(input).back() == region;
  };
  const auto wants_buffer = [&](ValueId output) {
    return !is_resident_[output];
  };
  std::vector<Donation> donations;
  for (const auto [i, j] :
       PairOverwrites(index, node, is_spare, wants_buffer)) {
    if (index.type(node.inputs[i]) == index.type(node.outputs[j]))
      donations.push_back({places_[node.inputs[i]], places_[node.outputs[j]]});
  }
  return donations;
}

void Frame::NoteDying(const GraphIndex& index, const Node& node, NodeId id) {
  const auto note = [&](ValueId value) {
    const auto users = index.users(value);
    if (!is_resident_[value] && !index.is_output(value) &&
        (users.empty() || users.back() == id))
      dying_.push_back(places_[value]);
  };
  std::ranges::for_each(node.inputs, note);
  std::ranges::for_each(node.outputs, note);
}

void Frame::RunStep(const Step& step,
                    absl::Span<const MemoryPlan::InPlace> updates) {
  if (!updates.empty()) return RunInPlace(step, updates);
  for (const auto [input, output] : step.donations) {
    if (cpu::IsExclusive(*input)) *output = *input;
  }
  step.kernel(step.call);
  // A kernel may have made its own output after all.
  if (step.place.defined() &&
      &step.call.outputs[0].handle() != &step.place.handle()) {
    cpu::CopyElements(step.call.outputs[0], cpu::Host(step.place).data());
    step.call.outputs[0] = step.place;
  }
}

void Frame::RunInPlace(const Step& step,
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

}  // namespace tapeflow::internal
