#include "src/compiler/memory/buffer_uses.h"

#include <algorithm>

namespace tapeflow::internal {

BufferUses::BufferUses(const loops::Kernel& kernel)
    : loads_(kernel.buffers.size()), stores_(kernel.buffers.size()) {
  for (const loops::Stage& stage : kernel.stages) {
    for (const loops::Nest& nest : stage.nests) {
      std::vector<int32_t> last_use(nest.body.size());
      for (auto id = static_cast<int32_t>(nest.body.size()); id-- > 0;) {
        const loops::Instruction& each = nest.body[id];
        for (int i = 0; i < each.arity(); ++i)
          last_use[each.operands[i]] = std::max(last_use[each.operands[i]], id);
        if (each.access < 0) continue;
        const loops::Access& access = nest.accesses[each.access];
        if (each.opcode == loops::Opcode::kLoad)
          loads_[access.buffer].push_back({&nest, &access, last_use[id]});
        if (each.opcode == loops::Opcode::kStore)
          stores_[access.buffer].push_back({&nest, &access, id});
      }
    }
  }
}

bool BufferUses::MayOverwrite(int32_t read, int32_t written) const {
  return !stores_[written].empty() &&
         std::ranges::all_of(loads_[read], [&](const Touch& load) {
           return std::ranges::any_of(
               stores_[written], [&](const Touch& store) {
                 return store.nest == load.nest &&
                        store.position >= load.position &&
                        store.access->offset == load.access->offset &&
                        store.access->strides == load.access->strides;
               });
         });
}

}  // namespace tapeflow::internal
