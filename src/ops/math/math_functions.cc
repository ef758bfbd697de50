// The elementwise functions that are more than their formula, beyond those of
// elementwise.h.

#include <cstdint>
#include <limits>

#include "src/core/fail.h"
#include "src/core/variable_handle.h"
#include "src/ops/checks.h"
#include "src/ops/math/elementwise_def.h"
#include "src/ops/math/narrow.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "src/ops/state/require.h"
#include "tapeflow/base/special_values.h"
#include "tapeflow/ops/activation.h"
#include "tapeflow/ops/elementary.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/rounding.h"
#include "tapeflow/ops/special.h"

namespace tapeflow {

namespace formula = internal::formula;
using internal::CheckFloating;
using internal::IsInteger;
using internal::Map;
using internal::Snapshot;
using internal::TensorOf;

namespace {

template <class Formula>
Tensor ToWhole(const Tensor& x) {
  return IsInteger(x.dtype()) ? Snapshot(x) : Map<Formula>(x);
}

// The dtype that the operands of a binary op take.
DType DTypeOf(const Operand& a, const Operand& b) {
  if (a.tensor() != nullptr) return a.tensor()->dtype();
  if (b.tensor() != nullptr) return b.tensor()->dtype();
  return internal::Promoted(a.number().dtype, b.number().dtype);
}

// An integer has no ∞ or NaN with which to answer a divisor of 0.
template <class Formula>
Tensor DivideWhole(const Operand& a, const Operand& b) {
  constexpr const char* kName = Formula::kSignature.name;
  if (internal::IsFloating(DTypeOf(a, b))) return Map<Formula>(a, b);
  const Tensor divisor = Snapshot(TensorOf(kName, b, DTypeOf(a, b)));
  if (!IsInteger(divisor.dtype())) return Map<Formula>(a, divisor);
  return Map<Formula>(a, internal::Require(kName, divisor, divisor != 0,
                                           "an integer divisor other than 0"));
}

}  // namespace

Tensor Reciprocal(const Tensor& x) {
  internal::CheckFloatingOrComplex("Reciprocal", x);
  return 1 / x;
}

Tensor Digamma(const Tensor& x) {
  CheckFloating("Digamma", x);
  return Polygamma(0, x);
}
Tensor Polygamma(int n, const Tensor& x) {
  constexpr int kMaxOrder = internal::kMaxPolygammaOrder;
  if (n < 0 || n > kMaxOrder) {
    internal::Fail("Polygamma", "the order must be from 0 to ", kMaxOrder,
                   ", got ", n);
  }
  CheckFloating("Polygamma", x);
  return Map<formula::Polygamma>(x, n);
}
Tensor Sinc(const Tensor& x) { return Map<formula::Sinc>(x, 0); }

Tensor Floor(const Tensor& x) { return ToWhole<formula::Floor>(x); }
Tensor Ceil(const Tensor& x) { return ToWhole<formula::Ceil>(x); }
Tensor Trunc(const Tensor& x) { return ToWhole<formula::Trunc>(x); }
Tensor Round(const Tensor& x) { return ToWhole<formula::Round>(x); }
Tensor RoundHalfAway(const Tensor& x) {
  return ToWhole<formula::RoundHalfAway>(x);
}
Tensor FloorDiv(const Operand& a, const Operand& b) {
  const DType dtype = DTypeOf(a, b);
  const bool may_overflow =
      (dtype == DType::kInt32 || dtype == DType::kInt64) &&
      (b.tensor() != nullptr || b.number().integer == -1);
  if (!may_overflow) return DivideWhole<formula::FloorDiv>(a, b);
  // The least integer over -1 is one more than the greatest, and wraps to
  // itself. No other quotient by -1 is the least integer.
  const Tensor divisor = Snapshot(TensorOf("FloorDiv", b, dtype));
  const Tensor quotient = DivideWhole<formula::FloorDiv>(a, divisor);
  const int64_t least = dtype == DType::kInt32
                            ? std::numeric_limits<int32_t>::min()
                            : std::numeric_limits<int64_t>::min();
  return internal::Require("FloorDiv", quotient,
                           quotient != least || divisor != -1,
                           "a dividend whose quotient by -1 is in range");
}
Tensor Mod(const Operand& a, const Operand& b) {
  return DivideWhole<formula::Mod>(a, b);
}
Tensor Ldexp(const Operand& x, const Operand& n) {
  if (n.tensor() == nullptr || !IsInteger(n.tensor()->dtype())) {
    return Map<formula::Ldexp>(x, n);
  }
  const DType dtype =
      x.tensor() != nullptr ? x.tensor()->dtype() : x.number().dtype;
  if (internal::IsNarrow(dtype))
    return Cast(Ldexp(internal::Widen(*x.tensor()), n), dtype);
  return Map<formula::Ldexp>(x, Cast(*n.tensor(), dtype));
}

Tensor LeakyRelu(const Tensor& x, const Operand& slope) {
  CheckFloating("LeakyRelu", x);
  return Map<formula::LeakyRelu>(x, slope);
}
Tensor Gelu(const Tensor& x, GeluOptions options) {
  CheckFloating("Gelu", x);
  return options.approximate ? Map<formula::GeluTanh>(x)
                             : Map<formula::Gelu>(x);
}
Tensor LogSigmoid(const Tensor& x) {
  CheckFloating("LogSigmoid", x);
  return -Softplus(-x);
}

namespace internal {

void AddMathOps(OpRegistry& ops) {
  ops.AddFunction("FloorDiv", FloorDiv);
  ops.AddFunction("Mod", Mod);
  ops.AddFunction("LogSigmoid", LogSigmoid);
  ops.AddFunction("Gelu", Gelu);
  ops.AddFunction(
      "LeakyRelu",
      +[](const Tensor& x, double slope) { return LeakyRelu(x, slope); },
      {{"slope", 0.01}});
}

}  // namespace internal
}  // namespace tapeflow
