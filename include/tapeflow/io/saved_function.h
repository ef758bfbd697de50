// A traced function and its variables in a file, for a program that lacks the
// function's source.

#ifndef TAPEFLOW_IO_SAVED_FUNCTION_H_
#define TAPEFLOW_IO_SAVED_FUNCTION_H_

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/graph/traced_graph.h"
#include "tapeflow/transforms/trace.h"

namespace tapeflow {

// Writes `graph` with its constants and the present values of the variables
// that it captured. If this throws, a file that was at `path` is still whole.
void SaveFunction(const std::string& path, const TracedGraph& graph);

// What LoadFunction gives. It is a traced function on flat tensors, and every
// transform sees through it. Copies share their variables.
class LoadedFunction {
 public:
  // The inputs must have the types that the function was traced with. One that
  // it assigns must be a variable.
  std::vector<Tensor> operator()(absl::Span<const Tensor> inputs) const;

  // The same with a stand-in for each of variables(), by which the result can
  // be differentiated. An undefined tensor keeps the function's own variable.
  // The stand-in for one that the function assigns must be a variable.
  std::vector<Tensor> CallWith(absl::Span<const Tensor> variables,
                               absl::Span<const Tensor> inputs) const;

  // The dtype and shape that each input must have.
  const std::vector<TensorType>& input_types() const;
  // What the function captured, in the order in which it first used them.
  const std::vector<Tensor>& variables() const;
  // To print, export, or save again with the present values of variables().
  const TracedGraph& graph() const;

 private:
  struct State;
  friend LoadedFunction LoadFunction(const std::string& path,
                                     TraceOptions options);

  explicit LoadedFunction(std::shared_ptr<const State> state)
      : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

// Reads what SaveFunction wrote, and throws if the file is damaged or from a
// newer tapeflow. Each load makes new variables. Ops from RegisterOp must be
// registered first.
LoadedFunction LoadFunction(const std::string& path, TraceOptions options = {});

}  // namespace tapeflow

#endif  // TAPEFLOW_IO_SAVED_FUNCTION_H_
