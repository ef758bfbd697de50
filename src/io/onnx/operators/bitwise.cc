// Operators on the bits of integers, written in their wrapping arithmetic.

#include <array>
#include <cstdint>

#include "src/io/onnx/operator.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/rounding.h"

namespace tapeflow::internal::onnx {
namespace {

Tensor BitsOfInput(const Node& node, size_t i) {
  if (!IsInteger(node.Input(i).dtype()) ||
      node.InputType(i) != node.InputType(0))
    node.Reject("needs integers of one type, got ", NameOf(node.InputType(i)));
  return Cast(node.Input(i), DType::kInt64);
}

void OutputBits(Node& node, const Tensor& bits) {
  node.Output({WrapTo(bits, node.InputType(0)), node.InputType(0)});
}

// a & b, looked up a hexadecimal digit at a time. Rounding the quotient down
// gives the digits of a negative number in two's complement.
Tensor CommonBits(const Node& node) {
  std::array<int64_t, 256> entries = {};
  for (int i = 0; i < 256; ++i) entries[i] = (i / 16) & (i % 16);
  const Tensor table = Constant(entries);
  Tensor a = BitsOfInput(node, 0);
  Tensor b = BitsOfInput(node, 1);
  Tensor bits = Scalar<int64_t>(0);
  for (int shift = 0; shift < 8 * StoredSize(node.InputType(0)); shift += 4) {
    bits += Gather(table, Mod(a, 16) * 16 + Mod(b, 16)) * (int64_t{1} << shift);
    a = FloorDiv(a, 16);
    b = FloorDiv(b, 16);
  }
  return bits;
}

// ONNX has these four only for integers, but PyTorch writes them for bools too.
bool IsOnBools(const Node& node) {
  return node.InputType(0) == ElementType::kBool;
}

void RunBitwiseAnd(Node& node) {
  if (IsOnBools(node)) return node.Output(node.Input(0) && node.Input(1));
  OutputBits(node, CommonBits(node));
}

void RunBitwiseOr(Node& node) {
  if (IsOnBools(node)) return node.Output(node.Input(0) || node.Input(1));
  OutputBits(node,
             BitsOfInput(node, 0) + BitsOfInput(node, 1) - CommonBits(node));
}

void RunBitwiseXor(Node& node) {
  if (IsOnBools(node))
    return node.Output(LogicalXor(node.Input(0), node.Input(1)));
  OutputBits(
      node, BitsOfInput(node, 0) + BitsOfInput(node, 1) - 2 * CommonBits(node));
}

void RunBitwiseNot(Node& node) {
  if (IsOnBools(node)) return node.Output(!node.Input(0));
  OutputBits(node, -1 - BitsOfInput(node, 0));
}

void RunBitShift(Node& node) {
  const Tensor x = BitsOfInput(node, 0);
  const Tensor count = BitsOfInput(node, 1);
  if (RangeOf(node.InputType(0)).lowest < 0)
    node.Reject("needs unsigned integers, got ", NameOf(node.InputType(0)));
  // 2ⁿ modulo 2⁶⁴, which is 0 from n = 64 on.
  std::array<int64_t, 65> powers = {};
  for (int n = 0; n < 64; ++n)
    powers[n] = static_cast<int64_t>(uint64_t{1} << n);
  const Tensor table = Constant(powers);
  if (node.String("direction") == "LEFT")
    return OutputBits(node, x * Gather(table, Minimum(count, 64)));
  OutputBits(node, Where(count > 62, 0,
                         FloorDiv(x, Gather(table, Minimum(count, 62)))));
}

constexpr Operator kBitwiseOperators[] = {
    {"BitwiseAnd", 18, RunBitwiseAnd, "?A ?B", "", kOwnTypes},
    {"BitwiseOr", 18, RunBitwiseOr, "?A ?B", "", kOwnTypes},
    {"BitwiseXor", 18, RunBitwiseXor, "?A ?B", "", kOwnTypes},
    {"BitwiseNot", 18, RunBitwiseNot, "?X", "", kOwnTypes},
    {"BitShift", 11, RunBitShift, "?X ?Y", "direction=LEFT|RIGHT", kOwnTypes},
};

}  // namespace

Operators BitwiseOperators() { return kBitwiseOperators; }

}  // namespace tapeflow::internal::onnx
