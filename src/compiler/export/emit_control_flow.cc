// Cond, Scan and While, as C's own branches and loops.

#include <utility>

#include "src/compiler/export/emit.h"
#include "src/transforms/loop_ops.h"

namespace tapeflow::internal::c99 {
namespace {

Views EmitCond(const Site& site) {
  Writer& out = site.out;
  Views outputs;
  for (size_t i = 0; i < site.types.size(); ++i)
    outputs.push_back(site.AllocateOutput(i));
  const auto branch = [&](size_t i) {
    out.CopyAll(outputs,
                EmitBody(out, SubgraphOf(site.node.attributes[i]).graph(),
                         absl::MakeSpan(site.inputs).subspan(1)));
  };
  out.Block("if (" + site.inputs[0].At({}) + ")", [&] { branch(0); });
  out.Block("else", [&] { branch(1); });
  return outputs;
}

// Gives `count` of the inputs from `first` on memory that a loop may write.
Views MakeCarry(Writer& out, Views& inputs, size_t first, size_t count) {
  Views carry;
  for (size_t i = first; i < first + count; ++i) {
    inputs[i] = out.Clone(inputs[i]);
    carry.push_back(inputs[i]);
  }
  return carry;
}

Views EmitScan(const Site& site) {
  Writer& out = site.out;
  const ScanParts parts(site.node.attributes);
  Views inputs = site.inputs;
  Views outputs = MakeCarry(out, inputs, parts.num_captures, parts.num_carried);
  for (size_t i = parts.num_carried; i < site.types.size(); ++i)
    outputs.push_back(site.AllocateOutput(i));

  out.ForEach({inputs.back().shape[0]}, [&](const Index& step) {
    const auto at_step = [&](Views views, size_t first_stacked) {
      for (size_t i = first_stacked; i < views.size(); ++i)
        views[i] = views[i].Reversed(0, parts.reverse).Within(step);
      return views;
    };
    const Views now = at_step(inputs, parts.num_captures + parts.num_carried);
    out.CopyAll(at_step(outputs, parts.num_carried),
                EmitBody(out, parts.body.graph(), now));
  });
  return outputs;
}

Views EmitWhile(const Site& site) {
  Writer& out = site.out;
  const WhileParts parts(site.node.attributes);
  Views inputs = site.inputs;
  Views carry = MakeCarry(out, inputs, parts.num_captures, site.types.size());
  const auto limit = parts.options.max_iterations;
  const std::string loop = limit ? absl::StrCat("for (int64_t left = ", *limit,
                                                "; left > 0; --left)")
                                 : "for (;;)";
  out.Block(loop, [&] {
    const std::string holds =
        EmitBody(out, parts.condition.graph(), inputs).back().At({});
    out.Line("if (!", holds, ") break;");
    out.CopyAll(carry, EmitBody(out, parts.body.graph(), inputs));
  });
  return carry;
}

}  // namespace

void AddControlFlowEmitters(Emitters& emitters) {
  emitters.insert(
      {{"Cond", EmitCond}, {"Scan", EmitScan}, {"While", EmitWhile}});
}

}  // namespace tapeflow::internal::c99
