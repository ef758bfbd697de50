// A fused region, or a whole scan, with the CPU's code for its kernel.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_LOOP_PROGRAM_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_LOOP_PROGRAM_H_

#include <atomic>
#include <cstdint>
#include <optional>
#include <vector>

#include "src/backends/cpu/interpreter/kernel_code.h"
#include "src/compiler/memory/buffer_uses.h"
#include "src/compiler/schedule/region_ops.h"
#include "src/core/fork.h"

namespace tapeflow::internal {

class LoopProgram final : public FusedRegion {
 public:
  LoopProgram(const FusedRegion& region, KernelCode code);

  // As the body of a Scan it runs a call of that, whose outputs must be
  // allocated.
  void Run(const OpCall& call) const override;
  bool MayOverwrite(size_t input, size_t output) const override;

 private:
  class Runner;

  // The code with the zero rule. From the first NaN on, every call uses it.
  const KernelCode& ExactCode() const;

  const KernelCode first_code_;
  mutable std::atomic<const KernelCode*> code_ = &first_code_;
  mutable Mutex mutex_;
  mutable std::optional<KernelCode> exact_code_;

  const BufferUses uses_;
  // For each buffer, where it is in a call's scratch memory if it is there.
  std::vector<int64_t> offsets_;
  int64_t scratch_bytes_ = 0;
  // The buffer of the product, and an output in whose place it can be made. Its
  // arithmetic then hides the time that the output's memory takes to arrive.
  int32_t product_ = -1;
  int32_t product_home_ = -1;
  // A convolution has such a buffer too, but chooses its own tiles.
  bool convolves_ = false;
  // Whether the kernel is one stage, whose tile loop is over those pixels.
  bool runs_by_pixels_ = false;
};

// Puts a LoopProgram in the place of each FusedRegion among the attributes.
void LoadRegions(Graph& graph);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_LOOP_PROGRAM_H_
