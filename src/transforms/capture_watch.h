// Tells when a tensor that a cached graph captured may have been rebound.
//
// A graph holds handles, and cannot see the Tensor objects that the function
// read them from. But a handle counts its owners, and how often one of them was
// assigned another tensor. A change in either is only a suspicion, since any
// copy is an owner, and a new trace has to settle it.

#ifndef TAPEFLOW_SRC_TRANSFORMS_CAPTURE_WATCH_H_
#define TAPEFLOW_SRC_TRANSFORMS_CAPTURE_WATCH_H_

#include <cstdint>
#include <vector>

#include "src/graph/graph.h"

namespace tapeflow::internal {

// It is not thread-safe.
class CaptureWatch {
 public:
  struct Suspect {
    const AbstractTensorHandle* handle;
    // Otherwise it has gained owners, which may hide the loss of one.
    bool was_let_go;
  };
  using Suspects = std::vector<Suspect>;

  // Watches the tensors that `graph` used and that others hold too. Without
  // `suspects_gains`, a tensor's new owners are taken on trust.
  CaptureWatch(const Graph& graph, bool suspects_gains);

  // Allocates nothing if there are none.
  Suspects FindSuspects();

  // Takes the present owners as usual, after the library has added its own.
  void CountOwners();
  // After a new trace has shown that nothing was rebound. A tensor that keeps
  // raising false alarms is suspected less, until RenewPatience.
  void Dismiss(const Suspects& suspects);
  void RenewPatience();
  // Forgets what only its own graph uses, which `again` shows by lacking it.
  void KeepSharedWith(const Graph& again);

 private:
  struct Watched {
    // With this, a graph owns a tensor at least twice. So a new graph's gain
    // cannot cancel the loss of one owner.
    Tensor tensor;
    int32_t owners;
    uint16_t rebindings;
    uint16_t false_alarms = 0;
    // Those of them that came of a rebinding, which copies must not use up.
    uint16_t false_rebindings = 0;
  };

  std::vector<Watched> watched_;  // By address, as are all Suspects.
  bool suspects_gains_;
};

// Whether tracing `graph` involved that handle.
bool UsesHandle(const Graph& graph, const AbstractTensorHandle* handle);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_TRANSFORMS_CAPTURE_WATCH_H_
