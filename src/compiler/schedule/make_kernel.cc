#include "src/compiler/schedule/make_kernel.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>
#include <vector>

#include "src/compiler/loops/build_nest.h"
#include "src/compiler/loops/nest_writer.h"
#include "src/compiler/memory/buffer_uses.h"
#include "src/compiler/node_kinds.h"
#include "src/compiler/schedule/region_ops.h"
#include "src/compiler/schedule/schedule_nest.h"
#include "src/core/host.h"
#include "src/ops/control/loop_ops.h"

namespace tapeflow::internal {
namespace {

using BufferKind = loops::Buffer::Kind;

loops::Buffer BufferFor(BufferKind kind, const TensorType& type,
                        size_t position = 0) {
  return {kind, type.dtype, type.shape.num_elements(),
          static_cast<int32_t>(position)};
}

// Whether the region has short axes, and yet could loop over them too: all its
// outputs have one space, and nothing in it needs their elements side by side.
bool MayStayWhole(const Graph& region, absl::Span<const int32_t> buffers,
                  loops::Unrolling unrolling) {
  const Shape* space = nullptr;
  std::vector<bool> is_reduced(region.values.size());
  for (const Node& node : region.nodes) {
    const Shape& own = loops::SpaceOf(region, node);
    if (IsProduct(node) ||
        (IsJoin(node) && own[JoinedAxis(node)] <= unrolling.ShortLimit(own)) ||
        std::ranges::any_of(node.inputs, [&](ValueId input) -> bool {
          return is_reduced[input];
        }))
      return false;
    is_reduced[node.outputs[0]] = node.op->reduction;
    if (buffers[node.outputs[0]] < 0) continue;
    if (space != nullptr && !loops::KeepsAxes(*space, own)) return false;
    space = &own;
  }
  return space != nullptr && unrolling.Copies(*space) > 1 &&
         loops::Unrolling().LongSizes(*space).size() <= loops::kMaxLoops;
}

void RenameBuffers(loops::Stage& stage, absl::Span<const int32_t> renamed) {
  const auto rename = [&](int32_t& buffer) {
    if (buffer >= 0) buffer = renamed[buffer];
  };
  for (loops::Total& total : stage.totals) {
    rename(total.buffer);
    rename(total.result);
  }
  for (loops::Nest& nest : stage.nests) {
    for (loops::Access& access : nest.accesses) rename(access.buffer);
  }
}

class ScanKernelMaker {
 public:
  ScanKernelMaker(const Graph& body, const ScanAttributes& scan,
                  const CompilerTarget& target)
      : body_(body),
        scan_(scan),
        target_(target),
        owners_(body.values.size()),
        buffers_(body.values.size(), -1) {
    for (ValueId value = 0; value < std::ssize(owners_); ++value)
      owners_[value] = value;
    for (const Node& node : body.nodes) {
      if (IsView(node)) owners_[node.outputs[0]] = owners_[node.inputs[0]];
    }
  }

  loops::Kernel Make(int64_t length) && {
    kernel_.steps = length;
    kernel_.reverse = scan_.reverse;
    AddInputs();
    // The first output that a value is decides where it is made.
    std::vector<std::pair<ValueId, int32_t>> copies;
    for (size_t i = 0; i < body_.outputs.size(); ++i) {
      const ValueId value = owners_[body_.outputs[i]];
      const int32_t buffer = AddOutput(i);
      if (buffers_[value] < 0) buffers_[value] = buffer;
      if (buffers_[value] != buffer && !KeepsHistory(buffers_[value], buffer))
        copies.emplace_back(value, buffer);
    }
    for (const Node& node : body_.nodes) {
      if (!IsView(node)) AddRegion(node);
    }
    for (const auto& [value, buffer] : copies) {
      loops::NestWriter copy({TypeOf(value).shape.num_elements()});
      copy.Write({buffer, 0, {1}},
                 copy.Load(TypeOf(value).dtype, {buffers_[value], 0, {1}}));
      ScheduleNest(std::move(copy).Finish(), target_, kernel_);
    }
    UpdateCarriesInPlace();
    return std::move(kernel_);
  }

 private:
  const TensorType& TypeOf(ValueId value) const {
    return body_.values[value].type;
  }
  int32_t AddScratch(ValueId value) {
    return kernel_.AddBuffer(BufferFor(BufferKind::kScratch, TypeOf(value)));
  }

  void AddInputs() {
    const size_t first_x = scan_.num_captures + scan_.num_carried;
    for (size_t i = 0; i < body_.inputs.size(); ++i) {
      const ValueId input = body_.inputs[i];
      loops::Buffer buffer = BufferFor(BufferKind::kInput, TypeOf(input), i);
      buffer.is_stacked = i >= first_x;
      buffers_[input] = i >= scan_.num_captures && i < first_x
                            ? AddScratch(input)
                            : kernel_.AddBuffer(buffer);
    }
    // Regions hold their own constants, so only a reshape or an output is left
    // to read one from memory.
    std::vector<bool> is_read(body_.values.size());
    for (const ValueId output : body_.outputs) is_read[owners_[output]] = true;
    for (const Node& node : body_.nodes) {
      for (const ValueId input : node.inputs) is_read[owners_[input]] = true;
    }
    for (const auto& [value, tensor] : body_.captures) {
      if (!is_read[value]) continue;
      uint64_t bits = 0;
      std::memcpy(&bits, As<HostHandle>(tensor).data(), SizeOf(tensor.dtype()));
      buffers_[value] = AddScratch(value);
      loops::NestWriter fill({1});
      fill.Write({buffers_[value]}, fill.Constant(tensor.dtype(), bits));
      ScheduleNest(std::move(fill).Finish(), target_, kernel_);
    }
  }

  int32_t AddOutput(size_t i) {
    const ValueId output = body_.outputs[i];
    if (i >= scan_.num_carried) {
      loops::Buffer buffer = BufferFor(BufferKind::kOutput, TypeOf(output), i);
      buffer.is_stacked = true;
      return kernel_.AddBuffer(buffer);
    }
    const size_t input = scan_.num_captures + i;
    const int32_t current = buffers_[body_.inputs[input]];
    const int32_t next =
        owners_[output] == body_.inputs[input] ? current : AddScratch(output);
    kernel_.carries.push_back(
        {current, next, static_cast<int32_t>(input), static_cast<int32_t>(i)});
    return next;
  }

  // Has a carry lie in the stacked output that is to get it, if it can.
  bool KeepsHistory(int32_t source, int32_t output) {
    const auto carry =
        std::ranges::find(kernel_.carries, source, &loops::Carry::current);
    if (carry == kernel_.carries.end() || carry->history >= 0 ||
        carry->next == source || !kernel_.buffers[output].is_stacked)
      return false;
    carry->history = output;
    return true;
  }

  void UpdateCarriesInPlace() {
    const BufferUses uses(kernel_);
    std::vector<int32_t> renamed(kernel_.buffers.size());
    std::iota(renamed.begin(), renamed.end(), 0);
    for (loops::Carry& carry : kernel_.carries) {
      if (carry.history >= 0 || !uses.MayOverwrite(carry.current, carry.next))
        continue;
      kernel_.buffers[carry.next].size = 0;
      carry.next = renamed[carry.next] = carry.current;
    }
    for (loops::Stage& stage : kernel_.stages) RenameBuffers(stage, renamed);
  }

  void AddRegion(const Node& node) {
    const loops::Kernel& part = FusedRegionOf(node.attributes).kernel();
    std::vector<int32_t> renamed;
    for (const loops::Buffer& buffer : part.buffers) {
      if (buffer.kind == BufferKind::kScratch) {
        renamed.push_back(kernel_.AddBuffer(buffer));
        continue;
      }
      const ValueId value = owners_[buffer.kind == BufferKind::kInput
                                        ? node.inputs[buffer.position]
                                        : node.outputs[buffer.position]];
      if (buffers_[value] < 0) buffers_[value] = AddScratch(value);
      renamed.push_back(buffers_[value]);
    }
    for (const loops::Stage& stage : part.stages)
      RenameBuffers(kernel_.stages.emplace_back(stage), renamed);
  }

  const Graph& body_;
  const ScanAttributes& scan_;
  const CompilerTarget& target_;
  loops::Kernel kernel_;
  // For each value: the one that it is a reshape of, and that one's buffer.
  std::vector<ValueId> owners_;
  std::vector<int32_t> buffers_;
};

}  // namespace

loops::Kernel MakeKernel(const Graph& region, loops::Unrolling unrolling,
                         const CompilerTarget& target) {
  loops::Kernel kernel;
  std::vector<int32_t> buffers(region.values.size(), -1);
  const auto add = [&](BufferKind kind, absl::Span<const ValueId> values) {
    for (size_t i = 0; i < values.size(); ++i)
      buffers[values[i]] =
          kernel.AddBuffer(BufferFor(kind, region.values[values[i]].type, i));
  };
  add(BufferKind::kInput, region.inputs);
  add(BufferKind::kOutput, region.outputs);
  const Node& first = region.nodes[0];
  if (MayHeadRegion(first)) add(BufferKind::kProduct, first.outputs);
  loops::Nest nest;
  if (MayStayWhole(region, buffers, unrolling)) {
    nest = BuildNest(region, buffers, loops::Unrolling());
    if (!FillsVectors(nest)) {
      loops::Nest unrolled = BuildNest(region, buffers, unrolling);
      if (LeastCost(unrolled, target) < LeastCost(nest, target))
        nest = std::move(unrolled);
    }
  } else {
    nest = BuildNest(region, buffers, unrolling);
  }
  int64_t product_rows = 0;
  if (IsProduct(first)) {
    // Cut along the rows, the nest's tiles would not be those of the product.
    const bool is_cut =
        std::ranges::any_of(nest.accesses, [](const loops::Access& access) {
          return access.bounds[0] != loops::Range();
        });
    product_rows = is_cut
                       ? nest.extents[0]
                       : FusedProductRows(region.values[first.outputs[0]].type,
                                          region.values[first.inputs[1]].type);
  }
  ScheduleNest(std::move(nest), target, kernel, product_rows);
  return kernel;
}

loops::Kernel MakeScanKernel(const Graph& body, const ScanAttributes& scan,
                             int64_t length, const CompilerTarget& target) {
  return ScanKernelMaker(body, scan, target).Make(length);
}

}  // namespace tapeflow::internal
