// A kernel as text for people to read.

#include <cstdlib>
#include <cstring>
#include <string>

#include "absl/strings/str_cat.h"
#include "src/compiler/loops/kernel.h"
#include "src/core/fail.h"
#include "src/core/narrow_float.h"

namespace tapeflow::internal::loops {
namespace {

class KernelPrinter {
 public:
  explicit KernelPrinter(const Kernel& kernel) : kernel_(kernel) {}

  std::string Print() && {
    for (const Carry& carry : kernel_.carries)
      Line(NameOf(carry.current), " = in", carry.input);
    const bool repeats = kernel_.steps != 1 || !kernel_.carries.empty();
    if (repeats)
      Open("for step < ", kernel_.steps, kernel_.reverse ? ", backward" : "");
    for (const Carry& carry : kernel_.carries) {
      if (carry.history >= 0)
        Line(NameOf(carry.history), " is ", NameOf(carry.current));
    }
    for (const Stage& stage : kernel_.stages) PrintStage(stage);
    for (const Carry& carry : kernel_.carries) {
      if (carry.current != carry.next)
        Line("swap ", NameOf(carry.current), ", ", NameOf(carry.next));
    }
    depth_ = 1;
    for (const Carry& carry : kernel_.carries)
      Line("out", carry.output, " = ", NameOf(carry.current));
    return std::move(text_);
  }

 private:
  template <class... Parts>
  void Line(const Parts&... parts) {
    text_.append(2 * depth_, ' ');
    absl::StrAppend(&text_, parts..., "\n");
  }
  template <class... Parts>
  void Open(const Parts&... parts) {
    Line(parts..., ":");
    ++depth_;
  }

  std::string NameOf(int32_t id) const {
    const Buffer& buffer = kernel_.buffers[id];
    if (buffer.kind == Buffer::Kind::kProduct) return "product";
    if (buffer.kind == Buffer::Kind::kScratch) return absl::StrCat("tmp", id);
    return absl::StrCat(buffer.kind == Buffer::Kind::kInput ? "in" : "out",
                        buffer.position, buffer.is_stacked ? "[step]" : "");
  }

  std::string Element(const Access& access) const {
    std::string index;
    const auto add = [&](int64_t factor, const std::string& counter) {
      if (factor == 0) return;
      if (!index.empty() || factor < 0) index += factor < 0 ? " - " : " + ";
      if (counter.empty() || std::abs(factor) != 1)
        absl::StrAppend(&index, std::abs(factor), counter.empty() ? "" : " ");
      index += counter;
    };
    for (int loop = 0; loop < kMaxLoops; ++loop)
      add(access.strides[loop], absl::StrCat("i", loop));
    add(access.offset, "");
    return absl::StrCat(NameOf(access.buffer), "[", index.empty() ? "0" : index,
                        "]");
  }

  static std::string Condition(const Nest& nest, const Access& access) {
    std::string condition;
    for (int loop = 0; loop < nest.depth(); ++loop) {
      const Range range = access.bounds[loop];
      if (range == Range{}) continue;
      absl::StrAppend(&condition, condition.empty() ? "" : " and ", range.begin,
                      " <= i", loop, " < ",
                      std::min(range.end, nest.extents[loop]));
    }
    return condition;
  }

  static std::string Number(DType dtype, uint64_t bits) {
    if (IsNarrow(dtype)) return absl::StrCat(Widened(dtype, bits));
    return VisitDType(dtype, [&]<class T>(T number) {
      std::memcpy(&number, &bits, sizeof(T));
      return absl::StrCat(+number);
    });
  }

  std::string Statement(const Nest& nest, int32_t id) const {
    const Instruction& each = nest.body[id];
    std::string operands;
    for (int i = 0; i < each.arity(); ++i)
      absl::StrAppend(&operands, i == 0 ? "v" : ", v", each.operands[i]);
    const std::string result = Text("v", id, ": ", each.dtype, " = ");
    const Access access =
        each.access < 0 ? Access() : nest.accesses[each.access];
    switch (each.opcode) {
      case Opcode::kConstant:
        return result + Number(each.dtype, each.bits);
      case Opcode::kLoad:
        return result + Element(access) +
               (access.is_bounded() ? " if " + Condition(nest, access) : "");
      case Opcode::kInside:
        return result + Condition(nest, access);
      case Opcode::kApply:
        return absl::StrCat(result, each.op->name, "(", operands, ")");
      case Opcode::kStore:
        return absl::StrCat(Element(access), " = ", operands);
      case Opcode::kReduce:
        break;
    }
    return absl::StrCat(Element(access), " ", each.op->name, "= ", operands);
  }

  void PrintStage(const Stage& stage) {
    const size_t outer = depth_;
    for (const Total& total : stage.totals) {
      const DType dtype = kernel_.buffers[total.buffer].dtype;
      Line(NameOf(total.buffer), " = ",
           Number(dtype, IdentityOf(*total.op, dtype)));
    }
    if (stage.num_tiles > 1)
      Open("for each of ", stage.num_tiles, " tiles of ", stage.tile,
           " along i", stage.tile_loop);
    const size_t inner = depth_;
    for (const Nest& nest : stage.nests) {
      for (int loop = 0; loop < nest.depth(); ++loop)
        Open("for i", loop, " < ", nest.extents[loop],
             loop == nest.vector_loop() ? ", in lanes" : "");
      for (int32_t id = 0; id < std::ssize(nest.body); ++id)
        Line(Statement(nest, id));
      depth_ = inner;
    }
    depth_ = outer;
    for (const Total& total : stage.totals) {
      if (total.result >= 0)
        Line(NameOf(total.result), " = ", total.op->name, " of the rows of ",
             NameOf(total.buffer));
    }
  }

  const Kernel& kernel_;
  std::string text_;
  size_t depth_ = 1;
};

}  // namespace

std::string ToText(const Kernel& kernel) {
  return KernelPrinter(kernel).Print();
}

}  // namespace tapeflow::internal::loops
