// The values of one call of a model, and the loop that runs its steps.

#ifndef TAPEFLOW_SRC_IO_ONNX_FRAME_H_
#define TAPEFLOW_SRC_IO_ONNX_FRAME_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "src/io/onnx/plan.h"
#include "tapeflow/ops/random.h"

namespace tapeflow::internal::onnx {

// What running a model needs of OnnxOptions.
struct RunOptions {
  std::optional<int64_t> max_iterations;
  std::optional<Generator> generator;
};

class Frame {
 public:
  Frame(Slot num_slots, const RunOptions& options)
      : options(options), values_(num_slots) {}

  Value& operator[](Slot slot) { return values_[slot]; }

  std::vector<Value> Run(const Body& body, absl::Span<const Value> inputs);

  const RunOptions& options;
  // The steps of all loops so far that a trace has recorded one by one.
  int64_t unrolled_steps = 0;
  // How many times a node has asked for the generator.
  int64_t draws = 0;

 private:
  void RunStep(const Step& step);

  std::vector<Value> values_;
};

}  // namespace tapeflow::internal::onnx

#endif  // TAPEFLOW_SRC_IO_ONNX_FRAME_H_
