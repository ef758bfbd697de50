// Prints the loop language as C.

#include <algorithm>
#include <string>
#include <vector>

#include "src/backends/c99/emit.h"
#include "src/backends/c99/syntax.h"
#include "src/compiler/node_kinds.h"
#include "src/compiler/schedule/region_ops.h"
#include "src/core/host.h"

namespace tapeflow::internal::c99 {
namespace {

std::string LiteralOf(DType dtype, uint64_t bits) {
  return Literals(FromMemory("ExportC", {dtype, {}}, &bits))[0];
}

// The kernel was scheduled to run as it is written: in one step, with no
// product, no scratch and no tiles.
class KernelWriter {
 public:
  explicit KernelWriter(const Site& site)
      : out_(site.out), kernel_(FusedRegionOf(site.node.attributes).kernel()) {
    for (const View& input : site.inputs) {
      const auto flat = input.Reshaped({input.size()});
      buffers_.push_back(flat ? *flat
                              : *out_.Clone(input).Reshaped({input.size()}));
    }
    for (size_t i = 0; i < site.types.size(); ++i) {
      outputs_.push_back(site.AllocateOutput(i));
      buffers_.push_back(*outputs_[i].Reshaped({outputs_[i].size()}));
    }
  }

  Views Write() && {
    for (const loops::Stage& stage : kernel_.stages) WriteStage(stage);
    return std::move(outputs_);
  }

 private:
  static bool IsSum(const OpDef* op) { return op == &DefOf<formula::Add>(); }

  // A sum is compensated, so each of its elements has a correction beside it.
  void WriteStage(const loops::Stage& stage) {
    const Views results = buffers_;
    for (const loops::Total& total : stage.totals) {
      View& buffer = buffers_[total.buffer];
      const std::string identity =
          LiteralOf(buffer.dtype, loops::IdentityOf(*total.op, buffer.dtype));
      if (IsSum(total.op)) {
        const TensorType pairs = {buffer.dtype, {2 * buffer.size()}};
        buffer = out_.Clone(View::Filled(identity, pairs))
                     .Sliced(0, 0, 2, buffer.size());
      } else {
        out_.Copy(buffer, View::Filled(identity, buffer.type()));
      }
    }
    for (const loops::Nest& nest : stage.nests) {
      out_.ForEachInScope(nest.extents,
                          [&](const Index& at) { WriteBody(nest, at); });
    }
    for (const loops::Total& total : stage.totals) {
      if (IsSum(total.op))
        out_.Copy(results[total.buffer], buffers_[total.buffer]);
    }
    buffers_ = results;
  }

  std::string Element(const loops::Nest& nest, const loops::Access& access,
                      const Index& at) const {
    View view = buffers_[access.buffer];
    const int64_t unit = view.strides[0];
    view.offset += unit * access.offset;
    view.shape = nest.extents;
    view.strides.clear();
    for (int loop = 0; loop < nest.depth(); ++loop)
      view.strides.push_back(unit * access.strides[loop]);
    return view.At(at);
  }

  static std::string IsWithin(const loops::Access& access, const Index& at) {
    std::string condition;
    for (size_t loop = 0; loop < at.size(); ++loop) {
      const loops::Range range = access.bounds[loop];
      if (range.begin > 0)
        absl::StrAppend(&condition, " && ", at[loop], " >= ", range.begin);
      if (range.end != loops::Range().end)
        absl::StrAppend(&condition, " && ", at[loop], " < ", range.end);
    }
    return condition.substr(4);
  }

  void WriteBody(const loops::Nest& nest, const Index& at) {
    Writer::Expressions values;
    for (const loops::Instruction& each : nest.body) {
      Writer::Expressions operands;
      for (int i = 0; i < each.arity(); ++i)
        operands.push_back(values[each.operands[i]]);
      std::string& name = values.emplace_back(absl::StrCat("v", values.size()));
      const auto define = [&](const std::string& value) {
        out_.Line("const ", TypeName(each.dtype), " ", name, " = ", value, ";");
      };
      const loops::Access access =
          each.access < 0 ? loops::Access() : nest.accesses[each.access];
      const std::string element =
          access.buffer < 0 ? "" : Element(nest, access, at);
      switch (each.opcode) {
        case loops::Opcode::kConstant:
          name = "(" + LiteralOf(each.dtype, each.bits) + ")";
          break;
        case loops::Opcode::kLoad:
          define(access.is_bounded() ? absl::StrCat(IsWithin(access, at), " ? ",
                                                    element, " : 0")
                                     : element);
          break;
        case loops::Opcode::kInside:
          define(IsWithin(access, at));
          break;
        case loops::Opcode::kApply:
          define(MapExpression(out_, *each.op,
                               nest.body[each.operands[each.arity() - 1]].dtype,
                               each.dtype, operands));
          break;
        case loops::Opcode::kStore:
          out_.Line(element, " = ", operands[0], ";");
          break;
        case loops::Opcode::kReduce:
          IsSum(each.op) ? out_.Line(out_.Call("Accumulate", each.dtype,
                                               {"&" + element, operands[0]}),
                                     ";")
                         : out_.Line(element, " = ",
                                     out_.Call(each.op->name, each.dtype,
                                               {element, operands[0]}),
                                     ";");
      }
    }
  }

  Writer& out_;
  const loops::Kernel& kernel_;
  Views buffers_;  // Each has one axis.
  Views outputs_;
};

}  // namespace

Views EmitKernel(const Site& site) { return KernelWriter(site).Write(); }

}  // namespace tapeflow::internal::c99
