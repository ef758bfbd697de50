#include "src/backends/c99/emit.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "src/backends/c99/helpers.h"
#include "src/backends/c99/lower.h"
#include "src/backends/c99/syntax.h"
#include "src/compiler/node_kinds.h"
#include "src/compiler/schedule/region_ops.h"
#include "src/core/fork.h"
#include "tapeflow/ops/elementwise.h"

namespace tapeflow::internal::c99 {
namespace {

// For a map with too many axes to be fused.
Views EmitMap(const Site& site) {
  const View y = site.AllocateOutput();
  site.out.Map(y, site.inputs, [&](const Writer::Expressions& x) {
    return MapExpression(site.out, *site.node.op, site.inputs.back().dtype,
                         y.dtype, x);
  });
  return {y};
}

// Null if the op cannot be exported.
Emitter FindEmitter(const Site& site) {
  const Emitters& all = Singleton([] {
    Emitters emitters = {{&kFused, EmitKernel}};
    AddArrayEmitters(emitters);
    AddControlFlowEmitters(emitters);
    AddMatrixEmitters(emitters);
    AddNetworkEmitters(emitters);
    AddReductionEmitters(emitters);
    return emitters;
  });
  const OpDef& op = *site.node.op;
  if (const auto found = all.find(&op); found != all.end())
    return found->second;
  return IsMap(site.node) ? EmitMap : nullptr;
}

Views EmitNode(const Site& site) {
  const bool is_empty = std::ranges::all_of(
      site.types,
      [](const TensorType& type) { return type.shape.num_elements() == 0; });
  const Emitter emitter = FindEmitter(site);
  if (emitter == nullptr) {
    site.out.NoteUnsupported(site.node.op->name);
  } else if (!is_empty) {
    return emitter(site);
  }
  Views placeholders;
  for (const TensorType& type : site.types)
    placeholders.push_back(View::Filled("0", type));
  return placeholders;
}

}  // namespace

std::string MapExpression(Writer& out, const OpDef& op, DType from, DType to,
                          const Writer::Expressions& x) {
  if (&op != &kCast) {
    if (FindHelper(op.name, from)) return out.Call(op.name, from, x);
    out.NoteUnsupported(op.name);
    return "0";
  }
  const auto digits = [](DType narrow) {
    return absl::StrCat(-std::ilogb(EpsilonOf(narrow)));
  };
  if (IsNarrow(from)) {
    return MapExpression(
        out, op, DType::kFloat32, to,
        {out.Call("Widen", DType::kFloat32, {x[0], digits(from)})});
  }
  if (IsNarrow(to)) {
    const std::string number =
        from == DType::kInt64 ? out.Call("ToOdd", from, x) : x[0];
    return out.Call("Narrow", DType::kFloat64,
                    {"(double)" + number, digits(to)});
  }
  if (to == DType::kBool) return out.Call("NotEqual", from, {x[0], "0"});
  std::string value = x[0];
  if (IsFloating(from) && to == DType::kUInt8) {
    value = out.Call("ToInteger", from, {value, "0", "UINT8_MAX"});
  } else if (IsFloating(from) && !IsFloating(to)) {
    const std::string limit = absl::StrCat("INT", 8 * SizeOf(to));
    value =
        out.Call("ToInteger", from, {value, limit + "_MIN", limit + "_MAX"});
  }
  return absl::StrCat("(", TypeName(to), ")", value);
}

Views EmitGraph(Writer& out, const Graph& graph,
                const std::map<ValueId, View>& bound) {
  std::vector<int64_t> uses_left(graph.values.size());
  for (const Graph::Node& node : graph.nodes) {
    for (const ValueId id : node.inputs) ++uses_left[id];
  }
  for (const ValueId id : graph.outputs) ++uses_left[id];

  Views values(graph.values.size());
  for (const auto& [id, view] : bound) values[id] = view;
  for (const auto& [id, tensor] : graph.captures) {
    if (uses_left[id] > 0 && !bound.contains(id))
      values[id] = out.Constant(tensor);
  }
  // The last use takes the view away, and so frees its memory.
  const auto use = [&](absl::Span<const ValueId> ids) {
    Views views;
    for (const ValueId id : ids) {
      views.push_back(values[id]);
      if (--uses_left[id] == 0) values[id] = {};
    }
    return views;
  };

  for (const Graph::Node& node : graph.nodes) {
    Site site = {out, node, use(node.inputs), {}};
    for (const ValueId id : node.outputs)
      site.types.push_back(graph.values[id].type);
    Views results = EmitNode(site);
    for (size_t i = 0; i < results.size(); ++i) {
      if (uses_left[node.outputs[i]] > 0)
        values[node.outputs[i]] = std::move(results[i]);
    }
  }
  return use(graph.outputs);
}

Views EmitBody(Writer& out, const Graph& body, absl::Span<const View> inputs,
               absl::Span<const size_t> written) {
  const auto [graph, assigned] = Lower(body);
  std::map<ValueId, View> bound;
  for (size_t i = 0; i < inputs.size(); ++i) bound[graph.inputs[i]] = inputs[i];
  Views results = EmitGraph(out, graph, bound);
  for (size_t i = 0; i < assigned.size(); ++i)
    bound[assigned[i]] = results[body.outputs.size() + i];
  results.resize(body.outputs.size());
  for (const size_t i : written) results.push_back(bound[graph.inputs[i]]);
  return results;
}

}  // namespace tapeflow::internal::c99
