#include "src/backends/cpu/interpreter/kernel_code.h"

#include <algorithm>

namespace tapeflow::internal {
namespace {

// A kernel that may have to run again cannot write over its inputs, which has a
// cost too.
bool IsWorthSpeculating(const loops::Nest& nest) {
  constexpr int64_t kMinProducts = 4;
  return std::ranges::count_if(nest.body, [&](const loops::Instruction& each) {
           return NeedsZeroRule(nest, each);
         }) >= kMinProducts;
}

}  // namespace

std::vector<KernelCode> MakeCode(absl::Span<const loops::Kernel* const> kernels,
                                 bool may_speculate) {
  std::vector<x86::Job> jobs;
  for (const loops::Kernel* kernel : kernels) {
    for (const loops::Stage& stage : kernel->stages) {
      for (const loops::Nest& nest : stage.nests) {
        const bool is_tiled = nest.extents[stage.tile_loop] > stage.tile;
        jobs.push_back(
            {&nest, is_tiled ? stage.tile_loop : -1,
             may_speculate && (kernel->steps > 1 || IsWorthSpeculating(nest))});
      }
    }
  }
  const x86::MachineCode machine = x86::CompileNests(jobs);

  std::vector<KernelCode> codes(kernels.size());
  size_t job = 0;
  for (size_t i = 0; i < kernels.size(); ++i) {
    KernelCode& code = codes[i];
    code.memory = machine.memory;
    for (const loops::Stage& stage : kernels[i]->stages) {
      KernelCode::Stage& own = code.stages.emplace_back();
      for (const loops::Total& total : stage.totals) {
        const DType dtype = kernels[i]->buffers[total.buffer].dtype;
        own.totals.push_back({loops::IdentityOf(*total.op, dtype),
                              ReduceLoopOf(*total.op, dtype)});
      }
      for (const loops::Nest& nest : stage.nests) {
        KernelCode::Nest& runner = own.nests.emplace_back(KernelCode::Nest{
            nest.extents[stage.tile_loop], machine.functions[job]});
        int64_t bytes = runner.function.frame_bytes;
        if (runner.function.run == nullptr) {
          runner.interpreter =
              std::make_unique<const NestInterpreter>(nest, stage.tile_loop);
          bytes = x86::kWatchBytes + runner.interpreter->frame_bytes();
        }
        code.speculates |=
            runner.function.run != nullptr && jobs[job].speculates;
        code.frame_bytes = std::max(code.frame_bytes, (bytes + 63) / 64 * 64);
        ++job;
      }
    }
  }
  return codes;
}

}  // namespace tapeflow::internal
