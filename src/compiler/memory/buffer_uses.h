#ifndef TAPEFLOW_SRC_COMPILER_MEMORY_BUFFER_USES_H_
#define TAPEFLOW_SRC_COMPILER_MEMORY_BUFFER_USES_H_

#include <cstdint>
#include <vector>

#include "src/compiler/loops/kernel.h"

namespace tapeflow::internal {

// Which buffers of a kernel may share their memory.
class BufferUses {
 public:
  explicit BufferUses(const loops::Kernel& kernel);

  bool IsLoaded(int32_t buffer) const { return !loads_[buffer].empty(); }
  // Whether each element of `read` is needed only at the point that stores the
  // same element of `written`, and not after that store. The two buffers must
  // have one dtype and size.
  bool MayOverwrite(int32_t read, int32_t written) const;

 private:
  struct Touch {
    const loops::Nest* nest;
    const loops::Access* access;
    int32_t position;  // Of the store, or of the last use of the load.
  };

  // For each buffer.
  std::vector<std::vector<Touch>> loads_;
  std::vector<std::vector<Touch>> stores_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_COMPILER_MEMORY_BUFFER_USES_H_
