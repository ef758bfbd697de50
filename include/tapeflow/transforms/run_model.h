#ifndef TAPEFLOW_TRANSFORMS_RUN_MODEL_H_
#define TAPEFLOW_TRANSFORMS_RUN_MODEL_H_

#include <functional>
#include <span>
#include <vector>

// X11 defines this as a macro, and Abseil uses it as a name.
#pragma push_macro("Status")
#undef Status
#include "absl/status/statusor.h"
#pragma pop_macro("Status")

#include "absl/types/span.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow {

// A function from tensors to tensors. To use a Tape on an input, a model copies
// it and watches the copy.
using Model =
    std::function<std::vector<Tensor>(std::span<const Tensor> inputs)>;

// How RunModel runs a model.
enum class Mode {
  kEager,   // Each op runs as it is called.
  kTraced,  // The model is traced, at every call, and the graph is run.
};

// Runs `model` in either mode, which give the same results. Whatever the model
// throws comes back as a status. To keep a graph between calls, use Trace.
absl::StatusOr<std::vector<Tensor>> RunModel(const Model& model,
                                             absl::Span<const Tensor> inputs,
                                             Mode mode = Mode::kEager);

}  // namespace tapeflow

#endif  // TAPEFLOW_TRANSFORMS_RUN_MODEL_H_
