// A model that only predicts gives a kernel the same weights at every call, so
// the kernel need lay them out for its loops just once. A compiled graph marks
// such weights as kept, and the layouts live for as long as some graph has
// them. Those of weights that nothing else can reach any more go when other
// weights are kept, so idle graphs do not each hold an old version of a model.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_KEPT_WEIGHTS_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_KEPT_WEIGHTS_H_

#include <memory>

#include "absl/functional/function_ref.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow::internal::cpu {

struct KeptBuffer;

// Watches the weights that one step of a graph is given, from call to call. It
// holds the last of them, which therefore cannot be updated in place: the same
// memory means the same values.
class WeightKeeper {
 public:
  // Replaces `weights` by an equal tensor that is marked as kept, unless they
  // have been changing at every call, as they do in training.
  void Mark(Tensor& weights);

 private:
  std::shared_ptr<KeptBuffer> kept_;
  int changes_ = 0;  // In a row.
  int calls_to_skip_ = 0;
};

bool IsKept(const Tensor& weights);

// Gives `make()`, which must depend only on `weights` and `layout`, and share
// no memory with them. If they are kept, so is the result.
Tensor PackedWeights(const Tensor& weights, Dims layout,
                     absl::FunctionRef<Tensor()> make);

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_KEPT_WEIGHTS_H_
