// Writes the ops of a graph as C statements.

#ifndef TAPEFLOW_SRC_BACKENDS_C99_EMIT_H_
#define TAPEFLOW_SRC_BACKENDS_C99_EMIT_H_

#include <map>
#include <string>
#include <vector>

#include "src/backends/c99/writer.h"
#include "src/core/schema.h"  // IWYU pragma: export
#include "src/graph/graph.h"

namespace tapeflow::internal::c99 {

// A node to write. At least one of its outputs has elements.
struct Site {
  View AllocateOutput(size_t i = 0) const { return out.Allocate(types[i]); }
  View ZeroedOutput() const { return out.Clone(View::Filled("0", types[0])); }

  Writer& out;
  const Graph::Node& node;
  Views inputs;
  std::vector<TensorType> types;  // Of the outputs.
};

// Gives the outputs. It never writes to an input.
using Emitter = Views (*)(const Site& site);
using Emitters = std::map<const OpDef*, Emitter>;

// The emitter of a fused region.
Views EmitKernel(const Site& site);

// A map of operands, whose last has the dtype `from`, as an expression of `to`.
std::string MapExpression(Writer& out, const OpDef& op, DType from, DType to,
                          const Writer::Expressions& x);

void AddArrayEmitters(Emitters& emitters);
void AddControlFlowEmitters(Emitters& emitters);
void AddMatrixEmitters(Emitters& emitters);
void AddNetworkEmitters(Emitters& emitters);
void AddReductionEmitters(Emitters& emitters);

// Writes a graph from Lower, and gives its outputs. `bound` says where its
// inputs are, and any capture that is not to be a constant.
Views EmitGraph(Writer& out, const Graph& graph,
                const std::map<ValueId, View>& bound);

// Lowers and writes a body, whose inputs are `inputs`. Gives its results, and
// then the last value of each variable that `written` lists, by its position
// among the inputs.
Views EmitBody(Writer& out, const Graph& body, absl::Span<const View> inputs,
               absl::Span<const size_t> written = {});

}  // namespace tapeflow::internal::c99

#endif  // TAPEFLOW_SRC_BACKENDS_C99_EMIT_H_
