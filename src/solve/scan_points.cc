#include "src/solve/scan_points.h"

#include <algorithm>
#include <vector>

#include "src/core/schema.h"
#include "src/ops/math/elementwise_def.h"
#include "src/ops/nn/normalization.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/softmax.h"
#include "tapeflow/ops/statistics.h"
#include "tapeflow/solve/integrator.h"

namespace tapeflow::internal {
namespace {

template <class... Formulas>
bool IsOneOf(const OpDef& op) {
  return ((&op == &DefOf<Formulas>()) || ...);
}

// Polynomials and waves have no feature that a step could miss entirely.
bool CannotPulse(const OpDef& op) {
  return op.linearity == Linearity::kLinear ||
         op.linearity == Linearity::kBilinear ||
         IsOneOf<formula::Square, formula::Sin, formula::Cos>(op);
}

// These make a narrow bump of the state only with extreme coefficients.
bool IsMild(const OpDef& op) {
  return &op == &kNorm || &op == &kSoftmax || &op == &kNormalizeRows ||
         IsOneOf<formula::Div, formula::Sqrt, formula::Rsqrt, formula::Pow,
                 formula::Log, formula::Tanh, formula::Sigmoid,
                 formula::Softplus, formula::Relu, formula::LeakyRelu,
                 formula::Silu, formula::Gelu, formula::GeluTanh>(op);
}

}  // namespace

int64_t ScanPointsFor(const Graph& equations) {
  enum Source { kConstant, kState, kTime };
  std::vector<Source> sources(equations.values.size(), kConstant);
  sources[equations.inputs.back()] = kState;
  sources[equations.inputs[equations.inputs.size() - 2]] = kTime;
  int64_t points = 0;
  for (const Graph::Node& node : equations.nodes) {
    Source source = kConstant;
    for (const ValueId id : node.inputs) source = std::max(source, sources[id]);
    for (const ValueId id : node.outputs) sources[id] = source;
    const bool scales = node.op == &DefOf<formula::Div>() &&
                        sources[node.inputs[1]] == kConstant;
    if (source == kConstant || scales) continue;
    // A cast to an integer is a staircase, and may index a table of pulses.
    if (node.op == &kCast &&
        !IsDifferentiable(equations.values[node.outputs[0]].type.dtype))
      return Integrator::kScanPoints;
    if (CannotPulse(*node.op)) continue;
    if (source == kTime || !IsMild(*node.op)) return Integrator::kScanPoints;
    points = Integrator::kScanPoints / 16;
  }
  return points;
}

}  // namespace tapeflow::internal
