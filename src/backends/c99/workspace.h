// The memory plan: an array for each dtype, whose parts are reused by lifetime.

#ifndef TAPEFLOW_SRC_BACKENDS_C99_WORKSPACE_H_
#define TAPEFLOW_SRC_BACKENDS_C99_WORKSPACE_H_

#include <array>
#include <cstdint>
#include <map>
#include <string>

#include "src/backends/c99/view.h"

namespace tapeflow::internal::c99 {

// It must outlive the views that it gives.
class Workspace {
 public:
  // A dense view that no other live view overlaps.
  View Allocate(const TensorType& type);

  // The members of the C struct.
  std::string Members() const;
  int64_t bytes() const;

 private:
  struct Arena {
    int64_t Take(int64_t count);
    void Release(int64_t start, int64_t count);

    int64_t size = 0;
    std::map<int64_t, int64_t> gaps;  // The size of each, by its start.
  };

  std::array<Arena, kNumDTypes> arenas_;
};

}  // namespace tapeflow::internal::c99

#endif  // TAPEFLOW_SRC_BACKENDS_C99_WORKSPACE_H_
