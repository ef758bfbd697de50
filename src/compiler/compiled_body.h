#ifndef TAPEFLOW_SRC_COMPILER_COMPILED_BODY_H_
#define TAPEFLOW_SRC_COMPILER_COMPILED_BODY_H_

#include <memory>
#include <utility>

#include "src/graph/executable.h"
#include "src/graph/subgraph.h"

namespace tapeflow::internal {

// The body of an op, beside the program that runs it.
class CompiledBody final : public Subgraph {
 public:
  explicit CompiledBody(std::unique_ptr<const Executable> program)
      : Subgraph(program->graph()), program_(std::move(program)) {}

  void Run(Inputs inputs, absl::Span<Tensor> outputs) const {
    program_->Run(inputs, outputs);
  }
  const Executable& program() const { return *program_; }

 private:
  std::unique_ptr<const Executable> program_;
};

inline const CompiledBody& CompiledBodyOf(const Attribute& attribute) {
  return static_cast<const CompiledBody&>(SubgraphOf(attribute));
}

// Lists that stay off the heap for all but the widest bodies.
using BodyTensors = absl::InlinedVector<Tensor, 48>;
using BodyInputs = absl::InlinedVector<const Tensor*, 48>;

// `count` entries of the first axis of the host tensor `x` as a view. With
// `drop_axis` there is one, and the view has no such axis.
Tensor RowsOf(const Tensor& x, int64_t first, int64_t count,
              bool drop_axis = false);
// Copies `rows` into the dense `whole`, from entry `first` of its first axis
// on.
void StoreRows(const Tensor& rows, const Tensor& whole, int64_t first);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_COMPILER_COMPILED_BODY_H_
