#include <algorithm>

#include "src/backends/cpu/interpreter/control_flow.h"
#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/isa.h"
#include "src/backends/cpu/runtime/thread_pool.h"
#include "src/compiler/compiler.h"
#include "src/compiler/schedule/region_ops.h"

namespace tapeflow::internal {
namespace {

// A group adds up its blocks in order, so it must not have many.
constexpr int64_t kMaxBlocksInGroup = 64;

// Row `group` of `sums` gets `term`, or has it added.
void AddTerm(const Tensor& term, const Tensor& sums, int64_t group,
             bool is_first) {
  if (is_first) return StoreRows(term, sums, group);
  char* sum =
      cpu::Host(sums).data() + group * term.size() * SizeOf(term.dtype());
  const Tensor dense = cpu::Dense("Sum", term);
  const cpu::MapInput inputs[] = {{sum, 0, 1}, {cpu::Host(dense).data(), 0, 1}};
  cpu::Kernels()
      .vector.elementwise[formula::ElementwiseOps::IndexOf<formula::Add>()]
                         [cpu::IndexOf(term.dtype())](1, term.size(), inputs,
                                                      sum);
}

}  // namespace

void RunRowBlocks(const OpCall& call) {
  const auto attributes = AttributesOf<RowBlocksAttributes>(call);
  const RowRegion& region = *attributes.region;
  const int64_t blocks = (region.rows - 1) / region.block_rows + 1;
  const int64_t threads = cpu::AvailableThreads();
  const int64_t groups = std::min(
      blocks, threads * ((blocks - 1) / (threads * kMaxBlocksInGroup) + 1));
  BodyTensors sums(call.outputs.size());
  for (size_t i = 0; i < sums.size(); ++i) {
    const TensorType& type = region.output_type(i);
    call.outputs[i] = cpu::Allocate(call.op.name, type);
    if (region.output_is_summed[i])
      sums[i] = cpu::Allocate(
          call.op.name, {type.dtype, {groups, type.shape.num_elements()}});
  }

  const auto run_group = [&](int64_t group) {
    const cpu::SingleThreadedScope single_threaded;
    BodyTensors cut(call.inputs.size());
    BodyTensors results(call.outputs.size());
    BodyInputs inputs(call.inputs.begin(), call.inputs.end());
    const int64_t first_block = group * blocks / groups;
    for (int64_t block = first_block; block < (group + 1) * blocks / groups;
         ++block) {
      const int64_t row = block * region.block_rows;
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (!region.input_is_cut[i]) continue;
        cut[i] = RowsOf(call.input(i), row,
                        std::min(region.block_rows, region.rows - row));
        inputs[i] = &cut[i];
      }
      (block + 1 < blocks ? attributes.block : attributes.last_block)
          ->Run(inputs, absl::MakeSpan(results));
      for (size_t i = 0; i < results.size(); ++i) {
        const Tensor result = std::move(results[i]);
        region.output_is_summed[i]
            ? AddTerm(result, sums[i], group, block == first_block)
            : StoreRows(result, call.outputs[i], row);
      }
    }
  };
  cpu::ParallelForEach(groups, 1, run_group);

  for (size_t i = 0; i < sums.size(); ++i) {
    if (!region.output_is_summed[i] || sums[i].size() == 0) continue;
    cpu::Kernels().vector.sum[cpu::IndexOf(sums[i].dtype())](
        1, groups, call.outputs[i].size(), cpu::Host(sums[i]).data(),
        cpu::Host(call.outputs[i]).data());
  }
}

}  // namespace tapeflow::internal
