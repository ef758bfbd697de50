#include "src/solve/scan_points.h"

#include <algorithm>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "tapeflow/solve/integrator.h"

namespace tapeflow::internal {
namespace {

bool IsOneOf(const OpDef& op, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, std::string_view(op.name)) > 0;
}

// Polynomials and waves have no feature that a step could miss entirely.
bool CannotPulse(const OpDef& op) {
  return op.linearity == Linearity::kLinear ||
         op.linearity == Linearity::kBilinear ||
         IsOneOf(op, {"Add", "Sub", "Neg", "Mul", "Square", "Sin", "Cos"});
}

// These make a narrow bump of the state only with extreme coefficients.
bool IsMild(const OpDef& op) {
  return IsOneOf(op, {"Div", "Sqrt", "Rsqrt", "Pow", "Log", "Norm", "Tanh",
                      "Sigmoid", "Softplus", "Softmax", "Relu", "LeakyRelu",
                      "Silu", "Gelu", "GeluTanh", "NormalizeRows"});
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
    const bool scales =
        IsOneOf(*node.op, {"Div"}) && sources[node.inputs[1]] == kConstant;
    if (source == kConstant || scales) continue;
    // A cast to an integer is a staircase, and may index a table of pulses.
    if (IsOneOf(*node.op, {"Cast"}) &&
        !IsDifferentiable(equations.values[node.outputs[0]].type.dtype))
      return Integrator::kScanPoints;
    if (CannotPulse(*node.op)) continue;
    if (source == kTime || !IsMild(*node.op)) return Integrator::kScanPoints;
    points = Integrator::kScanPoints / 16;
  }
  return points;
}

}  // namespace tapeflow::internal
