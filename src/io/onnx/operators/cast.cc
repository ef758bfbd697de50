// Conversions between types.

#include <cmath>
#include <cstdint>
#include <limits>

#include "src/io/onnx/operator.h"
#include "src/ops/state/require.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementary.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/rounding.h"

namespace tapeflow::internal::onnx {
namespace {

Value Converted(const Tensor& x, ElementType type) {
  const DType dtype = DTypeOf(type);
  if (IsInteger(dtype) && IsInteger(x.dtype())) return {WrapTo(x, type), type};
  // A float that uint8 cannot hold wraps, as it does in other runtimes.
  if (!IsWidened(type) && type != ElementType::kUInt8)
    return x.dtype() == dtype ? x : Cast(x, dtype);
  if (type == ElementType::kUInt64 && IsFloating(x.dtype())) {
    const Tensor held = Require("uint64", x, x < 0x1p63, "values below 2^63");
    return {WrapTo(Cast(held, DType::kInt64), type), type};
  }
  return {WrapTo(Cast(x, DType::kInt64), type), type};
}

void RunCast(Node& node) {
  node.Output(Converted(node.Input(0), node.Type("to")));
}

void RunCastLike(Node& node) {
  node.Output(Converted(node.Input(0), node.InputType(1)));
}

// An IEEE 754 format: a sign bit, a biased exponent and then a fraction.
struct BinaryFormat {
  explicit BinaryFormat(DType dtype)
      : fraction_bits(-std::ilogb(EpsilonOf(dtype))),
        one(int64_t{1} << fraction_bits),
        exponents(int64_t{1} << (8 * SizeOf(dtype) - 1 - fraction_bits)),
        bias(exponents / 2 - 1) {}

  int64_t fraction_bits;
  int64_t one;  // The leading bit that a normal number does not store.
  int64_t exponents;
  int64_t bias;
};

// `bits` are int64, and negative if the sign bit is set.
Tensor FloatFromBits(const Tensor& bits, DType dtype) {
  const BinaryFormat format(dtype);
  const Tensor fraction = Mod(bits, format.one);
  const Tensor exponent = Mod(FloorDiv(bits, format.one), format.exponents);
  const Tensor finite =
      Ldexp(Cast(Where(exponent == 0, fraction, fraction + format.one),
                 DType::kFloat64),
            Maximum(exponent, 1) - (format.bias + format.fraction_bits));
  const Tensor special =
      Where(fraction == 0, Scalar(std::numeric_limits<double>::infinity()),
            std::numeric_limits<double>::quiet_NaN());
  const Tensor magnitude =
      Where(exponent == format.exponents - 1, special, finite);
  return Cast(Where(bits < 0, -magnitude, magnitude), dtype);
}

Tensor BitsOfFloat(const Tensor& x) {
  const BinaryFormat format(x.dtype());
  const Tensor wide = Cast(Require("BitCast", x, !IsNan(x),
                                   "numbers, since no op reads a NaN's bits"),
                           DType::kFloat64);
  const Tensor magnitude = Where(IsInf(wide), 1, Abs(wide));
  // Rounded to the nearest, the logarithm is the exponent or one more.
  Tensor exponent = Round(Log2(magnitude));
  exponent = Maximum(exponent, 1 - format.bias);
  exponent = Where(Ldexp(magnitude, -exponent) < 1, exponent - 1, exponent);
  exponent = Maximum(exponent, 1 - format.bias);
  const Tensor significand =
      Cast(Ldexp(magnitude, format.fraction_bits - exponent), DType::kInt64);
  // The leading bit of a normal number carries into the exponent's field.
  const Tensor finite =
      (Cast(exponent, DType::kInt64) + (format.bias - 1)) * format.one +
      significand;
  const Tensor bits =
      Where(IsInf(wide), (format.exponents - 1) * format.one, finite);
  return Where(SignBit(wide), bits + -(format.exponents / 2 * format.one) * 2,
               bits);
}

// The bits of an element as a signed number.
Tensor SignedBits(const Tensor& x, int64_t size) {
  if (IsFloating(x.dtype())) return BitsOfFloat(x);
  Tensor wide = Cast(x, DType::kInt64);
  if (size != 2 && size != 4) return wide;
  return Cast(
      WrapTo(wide, size == 2 ? ElementType::kInt16 : ElementType::kInt32),
      DType::kInt64);
}

void RunBitCast(Node& node) {
  const ElementType from = node.InputType(0);
  const ElementType to = node.Type("to");
  const int64_t size = StoredSize(from);
  if (size != StoredSize(to))
    node.Reject(NameOf(from), " and ", NameOf(to), " differ in size");
  if (from == to) return node.Output(node.InputValue(0));
  const DType dtype = DTypeOf(to);
  if (IsComplex(dtype) || IsComplex(DTypeOf(from)) || dtype == DType::kBool)
    node.Refuse(NameOf(from), " to ", NameOf(to));
  const Tensor bits = SignedBits(node.Input(0), size);
  node.Output(
      {IsFloating(dtype) ? FloatFromBits(bits, dtype) : WrapTo(bits, to), to});
}

// `saturate` and `round_mode` concern only the 8-bit floats, which are refused.
constexpr Operator kCastOperators[] = {
    {"Cast", 6, RunCast, "input", "to saturate round_mode", kOwnTypes},
    {"CastLike", 15, RunCastLike, "input ?target_type", "saturate round_mode",
     kOwnTypes},
    {"BitCast", 26, RunBitCast, "?input", "to", kOwnTypes},
};

}  // namespace

Operators CastOperators() { return kCastOperators; }

}  // namespace tapeflow::internal::onnx
