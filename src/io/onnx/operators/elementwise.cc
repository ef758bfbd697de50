// Arithmetic, comparisons, logic and the elementary functions.

#include "tapeflow/ops/elementwise.h"

#include <limits>

#include "src/core/placement.h"
#include "src/core/read.h"
#include "src/io/onnx/operator.h"
#include "src/io/onnx/operators/arithmetic.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementary.h"
#include "tapeflow/ops/rounding.h"
#include "tapeflow/ops/special.h"

namespace tapeflow::internal::onnx {
namespace {

template <Tensor (*kFunction)(const Tensor&)>
void RunOnOneOperand(Node& node) {
  node.Output(kFunction(node.Input(0)));
}

template <Tensor (*kFunction)(const Operand&, const Operand&)>
void RunOnTwoOperands(Node& node) {
  node.Output(kFunction(node.Input(0), node.Input(1)));
}

Tensor FoldInputs(const Node& node,
                  Tensor (*function)(const Operand&, const Operand&)) {
  Tensor result = node.Input(0);
  for (const Tensor& x : node.AllInputs(1)) result = function(result, x);
  return result;
}

void RunSumOfInputs(Node& node) { node.Output(FoldInputs(node, Add)); }
void RunMaxOfInputs(Node& node) { node.Output(FoldInputs(node, Maximum)); }
void RunMinOfInputs(Node& node) { node.Output(FoldInputs(node, Minimum)); }

void RunMeanOfInputs(Node& node) {
  Tensor sum = InComputedDType(node.Input(0));
  for (const Tensor& x : node.AllInputs(1)) sum += InComputedDType(x);
  node.Output(Cast(sum / node.num_inputs(), node.Input(0).dtype()));
}

void RunDiv(Node& node) {
  node.Output(TruncatedDiv(node.Input(0), node.Input(1)));
}

void RunMod(Node& node) {
  const Tensor& a = node.Input(0);
  const Tensor& b = node.Input(1);
  if (IsInteger(a.dtype()))
    return node.Output(node.Flag("fmod") ? a - TruncatedDiv(a, b) * b
                                         : Mod(a, b));
  if (!node.Flag("fmod")) node.Reject("needs fmod=1 for ", a.dtype());
  node.Output(Fmod(a, b));
}

// xⁿ by repeated squaring, since float64 would round a power above 2⁵³.
Tensor IntegerPower(const Tensor& x, const Tensor& n) {
  constexpr int kBits = 6;
  // Past 63, only 0 and ±1 have a power that fits, and for those the parity of
  // n decides. The same goes for a negative n, whose other powers truncate to
  // 0.
  Tensor rest = Where(n >= 0 && n < (1 << kBits), n, Mod(n, 2) + 62);
  Tensor square = Where(n < 0 && x != 1 && x != -1, 0, x);
  Tensor power = OnesLike(x);
  for (int bit = 0; bit < kBits; ++bit) {
    power = Where(Mod(rest, 2) == 1, power * square, power);
    square = square * square;
    rest = FloorDiv(rest, 2);
  }
  return power;
}

// Whether `x` is the number 2, and no transform or device has a part in it.
bool IsConstantTwo(const Tensor& x) {
  const HandleKind kind = x.handle().kind();
  if (x.rank() != 0 || IsComplex(x.dtype()) ||
      (kind != HandleKind::kBuffer && kind != HandleKind::kView))
    return false;
  const Tensor value = HostValue(x, "Pow");
  const OutsideTransforms outside;
  return Cast(value, DType::kFloat64).item<double>() == 2;
}

// The exponent may be of any type, and the result has that of the base.
void RunPow(Node& node) {
  const Tensor& x = node.Input(0);
  const Tensor& y = node.Input(1);
  // Exporters write a variance so, and Square is far cheaper than Pow.
  if (IsFloating(x.dtype()) && IsConstantTwo(y)) return node.Output(Square(x));
  if (x.dtype() == y.dtype() && !IsInteger(x.dtype()))
    return node.Output(Pow(x, y));
  if (IsWidened(node.InputType(0)))
    node.Refuse("a base of type ", NameOf(node.InputType(0)));
  if (IsInteger(x.dtype()) && IsInteger(y.dtype())) {
    return node.Output(
        WrapTo(IntegerPower(Cast(x, DType::kInt64), Cast(y, DType::kInt64)),
               node.InputType(0)));
  }
  // float32 would round an odd exponent above 2²⁴ to an even one.
  const DType common = IsInteger(x.dtype()) || IsInteger(y.dtype())
                           ? DType::kFloat64
                           : Promoted(ComputedDTypeOf(x.dtype()), y.dtype());
  node.Output(Cast(Pow(Cast(x, common), Cast(y, common)), x.dtype()));
}

void RunClip(Node& node) {
  const Tensor& x = node.Input(0);
  Tensor low = node.OptionalInput(1);
  Tensor high = node.OptionalInput(2);
  if (node.opset() < 11) {
    const auto bound = [&](const char* name, double otherwise) {
      return Cast(Scalar(node.Float(name, otherwise)), x.dtype());
    };
    low = bound("min", std::numeric_limits<float>::lowest());
    high = bound("max", std::numeric_limits<float>::max());
  }
  if (low.defined() && high.defined()) return node.Output(Clamp(x, low, high));
  // As with Clamp, x gets the whole gradient on its bound.
  if (low.defined()) return node.Output(Where(x < low, low, x));
  node.Output(high.defined() ? Where(x > high, high, x) : x);
}

void RunIsInf(Node& node) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const Tensor& x = node.Input(0);
  Tensor found = IsInf(x);
  if (!node.Flag("detect_negative", true)) found = found && x == kInfinity;
  if (!node.Flag("detect_positive", true)) found = found && x == -kInfinity;
  node.Output(found);
}

void RunWhere(Node& node) {
  node.Output(Where(node.Input(0), node.Input(1), node.Input(2)));
}

constexpr Operator kElementwiseOperators[] = {
    {"Abs", 1, RunOnOneOperand<Abs>, "X", "", kWrapsType},
    {"Neg", 1, RunOnOneOperand<Neg>, "X", "", kWrapsType},
    {"Sign", 9, RunOnOneOperand<Sign>, "?input", "", kKeepsType},
    {"Ceil", 1, RunOnOneOperand<Ceil>, "?X"},
    {"Floor", 1, RunOnOneOperand<Floor>, "?X"},
    {"Round", 11, RunOnOneOperand<Round>, "?X"},
    {"Reciprocal", 1, RunOnOneOperand<Reciprocal>, "X"},
    {"Sqrt", 1, RunOnOneOperand<Sqrt>, "X"},
    {"Exp", 1, RunOnOneOperand<Exp>, "input"},
    {"Log", 1, RunOnOneOperand<Log>, "input"},
    {"Erf", 9, RunOnOneOperand<Erf>, "input"},
    {"Sin", 7, RunOnOneOperand<Sin>, "input"},
    {"Cos", 7, RunOnOneOperand<Cos>, "input"},
    {"Tan", 7, RunOnOneOperand<Tan>, "input"},
    {"Asin", 7, RunOnOneOperand<Asin>, "input"},
    {"Acos", 7, RunOnOneOperand<Acos>, "input"},
    {"Atan", 7, RunOnOneOperand<Atan>, "input"},
    {"Sinh", 9, RunOnOneOperand<Sinh>, "input"},
    {"Cosh", 9, RunOnOneOperand<Cosh>, "input"},
    {"Asinh", 9, RunOnOneOperand<Asinh>, "input"},
    {"Acosh", 9, RunOnOneOperand<Acosh>, "input"},
    {"Atanh", 9, RunOnOneOperand<Atanh>, "input"},
    {"IsNaN", 9, RunOnOneOperand<IsNan>, "?X"},
    {"IsInf", 10, RunIsInf, "?X", "detect_negative detect_positive"},
    {"Add", 6, RunOnTwoOperands<Add>, "A B", "", kWrapsType},
    {"Sub", 6, RunOnTwoOperands<Sub>, "A B", "", kWrapsType},
    {"Mul", 6, RunOnTwoOperands<Mul>, "A B", "", kWrapsType},
    {"Div", 6, RunDiv, "A B", "", kWrapsType},
    {"Mod", 10, RunMod, "A B", "fmod=0|1", kKeepsType},
    {"Pow", 1, RunPow, "X Y", "", kOwnTypes},
    {"Sum", 6, RunSumOfInputs, "data..."},
    {"Mean", 6, RunMeanOfInputs, "data..."},
    {"Max", 6, RunMaxOfInputs, "data...", "", kKeepsType},
    {"Min", 6, RunMinOfInputs, "data...", "", kKeepsType},
    {"Clip", 6, RunClip, "input", "min max"},
    {"Clip", 11, RunClip, "input min max", "", kKeepsType},
    {"Equal", 1, RunOnTwoOperands<Equal>, "?A ?B", "", kOwnTypes},
    {"Less", 1, RunOnTwoOperands<Less>, "?A ?B", "", kOwnTypes},
    {"Greater", 1, RunOnTwoOperands<Greater>, "?A ?B", "", kOwnTypes},
    {"LessOrEqual", 12, RunOnTwoOperands<LessEqual>, "?A ?B", "", kOwnTypes},
    {"GreaterOrEqual", 12, RunOnTwoOperands<GreaterEqual>, "?A ?B", "",
     kOwnTypes},
    {"Not", 1, RunOnOneOperand<LogicalNot>, "?X"},
    {"And", 1, RunOnTwoOperands<LogicalAnd>, "?A ?B"},
    {"Or", 1, RunOnTwoOperands<LogicalOr>, "?A ?B"},
    {"Xor", 1, RunOnTwoOperands<LogicalXor>, "?A ?B"},
    {"Where", 9, RunWhere, "?condition X Y", "", kKeepsType},
};

}  // namespace

Operators ElementwiseOperators() { return kElementwiseOperators; }

}  // namespace tapeflow::internal::onnx
