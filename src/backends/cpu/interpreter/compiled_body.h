#ifndef TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_COMPILED_BODY_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_COMPILED_BODY_H_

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

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_COMPILED_BODY_H_
