// Every buffer, view and argument list that one call of a program needs, made
// beforehand.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_FRAME_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_FRAME_H_

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "src/backends/cpu/interpreter/shared_arena.h"
#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/kept_weights.h"
#include "src/compiler/memory/memory_plan.h"
#include "src/graph/graph_index.h"

namespace tapeflow::internal {

class Frame {
 public:
  // A new frame is ready to run.
  Frame(const GraphIndex& index, const MemoryPlan& plan);

  // An idle frame has given a large arena back, for other frames to use. It
  // must resume before anything else is done with it.
  void Idle();
  void Resume();

  // A pinned input is a dense tensor whose elements the caller sets. Any other
  // is set anew before each run.
  bool is_pinned_input(size_t i) const {
    return is_resident_[graph_.inputs[i]];
  }
  Tensor& input(size_t i) { return *places_[graph_.inputs[i]]; }
  void SetInput(size_t i, const Tensor& value);

  void Run();

  // A pinned output is dense and never moves. It may be an input as well.
  bool is_pinned_output(size_t i) const {
    return plan_.offsets[graph_.outputs[i]] >= 0;
  }
  // Valid until the next run, or until an input is set.
  const Tensor& output(size_t i) const { return *places_[graph_.outputs[i]]; }
  // `value`, copied if it lies in this frame's memory.
  Tensor CopiedOut(const Tensor& value) const;

  // Lets go of the inputs and outputs that are not pinned.
  void Release() {
    for (Tensor* value : held_to_end_) *value = Tensor();
  }

 private:
  // An input of a fused region whose buffer is donated to an output, if nothing
  // else holds it.
  struct Donation {
    Tensor* input;
    Tensor* output;
  };

  struct Step {
    cpu::Kernel kernel;
    OpCall call;
    Tensor place = {};  // Where the only output is planned.
    absl::Span<const MemoryPlan::InPlace> updates = {};
    std::vector<Donation> donations = {};
    // The input that may be the same weights at each call, or null.
    Tensor* weights = nullptr;
    cpu::WeightKeeper keeper = {};
    size_t first_dying = 0;
    size_t end_dying = 0;
  };

  Tensor MakeArena();
  void FillPinnedPlaces();
  void LayOutValues();
  void MakeResident(ValueId value, Tensor tensor);
  void MakeResidentIfPlanned(ValueId value);
  OpCall Bind(const Graph::Node& node);
  bool MakeViewResident(const Graph::Node& node, const Step& step);
  std::vector<Donation> FindDonations(const GraphIndex& index,
                                      NodeId region) const;
  void NoteDying(const GraphIndex& index, const Graph::Node& node, NodeId id);
  void RunStep(const Step& step, absl::Span<const MemoryPlan::InPlace> updates);
  void RunInPlace(const Step& step,
                  absl::Span<const MemoryPlan::InPlace> updates);

  const Graph& graph_;
  const MemoryPlan& plan_;
  SharedArena shared_arena_;  // Unused if the frame has an arena of its own.
  const Tensor arena_;
  // The resident views of a shared arena, with their offsets in bytes.
  std::vector<std::pair<Tensor, int64_t>> arena_views_;
  std::vector<Tensor> values_;
  std::vector<Tensor*> places_;  // For each value.
  // For each value, whether it is resident: it keeps its tensor from call to
  // call.
  std::vector<bool> is_resident_;
  std::vector<const Tensor*> operands_;
  std::vector<Tensor*> dying_;
  std::vector<Tensor*> held_to_end_;
  std::vector<Step> steps_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_FRAME_H_
