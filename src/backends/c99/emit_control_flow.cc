// Cond, Scan and While, as C's own branches and loops.

#include <cstddef>
#include <vector>

#include "src/backends/c99/emit.h"
#include "src/ops/control/branch_ops.h"
#include "src/ops/control/loop_ops.h"

namespace tapeflow::internal::c99 {
namespace {

// Where the variables that the op writes are among its bodies' inputs. Its last
// outputs are their new values.
std::vector<size_t> WrittenInputs(const Site& site) {
  const Graph::Node& node = site.node;
  const size_t skipped = node.op->control == Control::kBranch ? 1 : 0;
  std::vector<size_t> written;
  for (size_t i = skipped; i < node.inputs.size(); ++i) {
    if (WritesInput(*node.op, node.attributes, i))
      written.push_back(i - skipped);
  }
  return written;
}

Views EmitCond(const Site& site) {
  Writer& out = site.out;
  Views outputs;
  for (size_t i = 0; i < site.types.size(); ++i)
    outputs.push_back(site.AllocateOutput(i));
  const auto branch = [&](bool holds) {
    out.CopyAll(
        outputs,
        EmitBody(out, BranchOf(site.node.attributes, holds).graph(),
                 absl::MakeSpan(site.inputs).subspan(1), WrittenInputs(site)));
  };
  out.Block("if (" + site.inputs[0].At({}) + ")", [&] { branch(true); });
  out.Block("else", [&] { branch(false); });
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

// The same for the variables, which a loop carries after its own outputs.
void CarryVariables(const Site& site, Views& inputs, Views& outputs) {
  for (const size_t i : WrittenInputs(site))
    outputs.push_back(MakeCarry(site.out, inputs, i, 1)[0]);
}

Views EmitScan(const Site& site) {
  Writer& out = site.out;
  const auto parts = AttributesOf<ScanAttributes>(site.node);
  Views inputs = site.inputs;
  Views outputs = MakeCarry(out, inputs, parts.num_captures, parts.num_carried);
  for (size_t i = parts.num_carried; i < parts.body->num_outputs(); ++i)
    outputs.push_back(site.AllocateOutput(i));
  CarryVariables(site, inputs, outputs);

  out.ForEach({inputs.back().shape[0]}, [&](const Index& step) {
    const auto at_step = [&](Views views, size_t first_stacked, size_t end) {
      for (size_t i = first_stacked; i < end; ++i)
        views[i] = views[i].Reversed(0, parts.reverse).Within(step);
      return views;
    };
    const Views now =
        at_step(inputs, parts.num_captures + parts.num_carried, inputs.size());
    out.CopyAll(at_step(outputs, parts.num_carried, parts.body->num_outputs()),
                EmitBody(out, parts.body->graph(), now, WrittenInputs(site)));
  });
  return outputs;
}

Views EmitWhile(const Site& site) {
  Writer& out = site.out;
  const auto parts = AttributesOf<WhileAttributes>(site.node);
  Views inputs = site.inputs;
  Views carry =
      MakeCarry(out, inputs, parts.num_captures(), parts.body->num_outputs());
  CarryVariables(site, inputs, carry);
  const auto limit = parts.options().max_iterations;
  const std::string loop =
      limit ? absl::StrCat("for (int64_t left = ", *limit, ";; --left)")
            : "for (;;)";
  out.Block(loop, [&] {
    const std::string holds =
        EmitBody(out, parts.condition->graph(), inputs).back().At({});
    out.Line("if (!", holds, ") break;");
    if (limit) out.ReturnIf("left == 0", "bad_value");
    out.CopyAll(
        carry, EmitBody(out, parts.body->graph(), inputs, WrittenInputs(site)));
  });
  return carry;
}

}  // namespace

void AddControlFlowEmitters(Emitters& emitters) {
  emitters[&kCond] = emitters[&kCondWithEffects] = EmitCond;
  emitters[&kScan] = emitters[&kScanWithEffects] = EmitScan;
  emitters[&kWhile] = emitters[&kWhileWithEffects] = EmitWhile;
}

}  // namespace tapeflow::internal::c99
