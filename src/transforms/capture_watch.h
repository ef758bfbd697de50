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
    // False if it has only gained owners, which may hide the loss of one.
    bool was_let_go;
  };
  using Suspects = std::vector<Suspect>;

  // Watches the tensors that `graph` used and that others hold too. Without
  // `suspects_gains`, a tensor's new owners are taken on trust.
  CaptureWatch(const Graph& graph, bool suspects_gains);

  // The tensors that may have been rebound. It allocates nothing if there are
  // none.
  Suspects FindSuspects();

  // Takes the present counts of owners as the baseline. Call it after the
  // library has added references of its own.
  void CountOwners();
  // Call Dismiss once a new trace has shown that nothing was rebound. A tensor
  // that keeps raising false alarms is suspected less, until RenewPatience.
  void Dismiss(const Suspects& suspects);
  void RenewPatience();
  // Stops watching the tensors that the second trace `again` did not use. The
  // function makes those anew at each call, so they are not captures.
  void KeepSharedWith(const Graph& again);

 private:
  struct Watched {
    // With this reference a graph owns a tensor at least twice, so the owners
    // that a new graph adds cannot exactly cancel the loss of one.
    Tensor tensor;
    int32_t owners;
    uint16_t rebindings;
    uint16_t false_alarms = 0;
    // How many of the false alarms came from a rebinding. They are counted
    // apart, so that copies do not use up the patience for rebindings.
    uint16_t false_rebindings = 0;
  };

  std::vector<Watched> watched_;  // By address, as are all Suspects.
  bool suspects_gains_;
};

// Whether tracing `graph` involved that handle.
bool UsesHandle(const Graph& graph, const AbstractTensorHandle* handle);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_TRANSFORMS_CAPTURE_WATCH_H_
