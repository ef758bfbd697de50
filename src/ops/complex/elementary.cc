// The elementwise functions of z = x + iy, in real ops. The branch cuts are
// those of <complex>, and the sign of a zero chooses the side.
//
// A formula here is also differentiated, so it must be smooth wherever its
// function is: |x| is written as a choice between x and -x, whose slope is
// right at 0 too. ChainMul keeps an exact zero beside an overflow.

#include "tapeflow/ops/elementary.h"

#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

#include "src/core/level.h"
#include "src/core/variable_handle.h"
#include "src/ops/checks.h"
#include "src/ops/complex/parts.h"
#include "src/ops/math/elementwise_def.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/rounding.h"

namespace tapeflow::internal::complex_formula {
namespace {

Parts Swapped(const Parts& z) { return {z.im, z.re}; }
Parts Scaled(const Parts& z, const auto& factor) {
  return {z.re * factor, z.im * factor};
}
Parts Choose(const Tensor& mask, const Parts& a, const Parts& b) {
  return {Where(mask, a.re, b.re), Where(mask, a.im, b.im)};
}

// A power of two whose square takes z away from either end of the range, where
// |z| would overflow or lose digits. Elsewhere it is 1.
Tensor RootOfSafeScale(const Parts& z) {
  const Tensor size = Maximum(Abs(StopGradient(z.re)), Abs(StopGradient(z.im)));
  const double end = IsSinglePrecision(size.dtype()) ? 0x1p120 : 0x1p1000;
  return Where(size > end, 0.25,
               Where(size < 1 / end, 0x1p32, Ones({}, size.dtype())));
}

bool MayHaveSlope(const Tensor& x) {
  return x.handle().level() != 0 || thread_state.tracer != nullptr;
}

// Hypot and Atan2 have gradient 0 at the origin, which would hide that a root
// or a logarithm has none. Where `at_point` holds, z is 0, and this adds a zero
// whose slope in either part is infinite.
Parts WithBranchPoint(const Parts& w, const Tensor& at_point, const Parts& z) {
  if (!MayHaveSlope(z.re)) return w;
  const Tensor cusp =
      Sqrt(Where(at_point, z.re, 1)) + Sqrt(Where(at_point, z.im, 1));
  return Choose(at_point, {w.re + cusp, w.im + cusp}, w);
}

// log(x + iy), given x - 1 exactly. Near the unit circle the real part is
// log1p(|z|² - 1) / 2, which keeps the digits that |z| has lost.
Parts Logarithm(const Parts& z, const Tensor& x_minus_1) {
  const Tensor scale = Square(RootOfSafeScale(z));
  const Tensor size = Hypot(scale * z.re, scale * z.im);
  const Tensor is_near = size > 0.75 && size < 2;
  const Tensor excess = Where(is_near, x_minus_1, 0) * (z.re + 1) +
                        Square(Where(is_near, z.im, 0));
  return WithBranchPoint(
      {Where(is_near, 0.5 * Log1p(excess), Log(size) - Log(scale)),
       Atan2(z.im, z.re)},
      size == 0, z);
}

// No cosine is exactly 0, and the plain product passes on a NaN angle.
Parts Rotated(const Tensor& size, const Tensor& angle) {
  return {size * Cos(angle), ChainMul(size, Sin(angle))};
}

Tensor Of(formula::Abs /*op*/, const Parts& z) { return Hypot(z.re, z.im); }
Tensor Of(formula::IsNan /*op*/, const Parts& z) {
  return IsNan(z.re) || IsNan(z.im);
}
Tensor Of(formula::IsInf /*op*/, const Parts& z) {
  return IsInf(z.re) || IsInf(z.im);
}
Tensor Of(formula::IsFinite /*op*/, const Parts& z) {
  return IsFinite(z.re) && IsFinite(z.im);
}
Tensor Of(formula::Equal /*op*/, const Parts& a, const Parts& b) {
  return a.re == b.re && a.im == b.im;
}
Tensor Of(formula::NotEqual /*op*/, const Parts& a, const Parts& b) {
  return a.re != b.re || a.im != b.im;
}

Parts Of(formula::Sign /*op*/, const Parts& z) {
  const auto [x, y] = Scaled(z, Square(RootOfSafeScale(z)));
  const Tensor size = Hypot(x, y);
  const Tensor divisor =
      Where(size == 0, std::numeric_limits<double>::infinity(), size);
  return {x / divisor, y / divisor};
}

Parts Of(formula::Square /*op*/, const Parts& z) {
  return {(z.re - z.im) * (z.re + z.im), 2 * z.re * z.im};
}

// Smith's method: the divisor is a multiple of u + iv, whose larger part is 1.
// So nothing is squared that could overflow. For a large divisor that part is
// 1/2, so that no sum overflows either.
Parts Of(formula::Div /*op*/, const Parts& a, const Parts& b) {
  const Tensor is_wide = Abs(b.re) >= Abs(b.im);
  const auto [larger, smaller] = Choose(is_wide, b, Swapped(b));
  const Tensor unit = Where(Abs(larger) > 2, 0.5, Ones({}, larger.dtype()));
  const Tensor ratio = smaller / Where(larger == 0, 1, larger) * unit;
  const Tensor u = Where(is_wide, unit, ratio);
  const Tensor v = Where(is_wide, ratio, unit);
  const Tensor divisor = larger * unit + smaller * ratio;
  return {(a.re * u + a.im * v) / divisor, (a.im * u - a.re * v) / divisor};
}

Parts Reciprocal(const Parts& z) {
  const DType dtype = z.re.dtype();
  return Of(formula::Div(), {Ones({}, dtype), Zeros({}, dtype)}, z);
}

// One part of the root is t = √((|x| + |z|) / 2), in which nothing cancels, and
// the other is y / 2t.
Parts Of(formula::Sqrt /*op*/, const Parts& z) {
  const Tensor is_left = z.re < 0;
  const Tensor root = RootOfSafeScale(z);
  const auto [x, y] = Scaled(z, Square(root));
  const Tensor t = Sqrt(0.5 * (Where(is_left, -x, x) + Hypot(x, y))) / root;
  const Tensor other = z.im / Where(t == 0, 1, 2 * t);
  const Tensor side = CopySign(1, StopGradient(z.im));
  return WithBranchPoint(Choose(is_left, {side * other, side * t}, {t, other}),
                         t == 0, z);
}
Parts Root(const Tensor& x, const Tensor& y) {
  return Of(formula::Sqrt(), {x, y});
}
Parts Of(formula::Rsqrt /*op*/, const Parts& z) {
  return Reciprocal(Root(z.re, z.im));
}

Parts Of(formula::Exp /*op*/, const Parts& z) {
  return Rotated(Exp(z.re), z.im);
}
Parts Of(formula::Exp2 /*op*/, const Parts& z) {
  return Rotated(Exp2(z.re), z.im * std::numbers::ln2);
}
// Near 0 the real part needs cos y - 1 as -2 sin²(y / 2). Far to the left the
// slopes of its two terms would cancel.
Parts Of(formula::Expm1 /*op*/, const Parts& z) {
  const Parts e = Of(formula::Exp(), z);
  return {Where(z.re < -1, e.re - 1,
                Expm1(z.re) * Cos(z.im) - 2 * Square(Sin(0.5 * z.im))),
          e.im};
}

Parts Of(formula::Log /*op*/, const Parts& z) { return Logarithm(z, z.re - 1); }
Parts Of(formula::Log1p /*op*/, const Parts& z) {
  return Logarithm({z.re + 1, z.im}, z.re);
}
Parts Of(formula::Log2 /*op*/, const Parts& z) {
  return Scaled(Of(formula::Log(), z), std::numbers::log2e);
}
Parts Of(formula::Log10 /*op*/, const Parts& z) {
  return Scaled(Of(formula::Log(), z), std::numbers::log10e);
}

// 0ʷ for Re w > 0. Its derivatives by z are 0 below the order Re w, and NaN
// from there on, as those of a difference of two real powers are.
Parts PowerOfZero(const Parts& z, const Tensor& at_zero, const Tensor& order) {
  const Tensor power = Where(at_zero, Ceil(order) - 0.5, 1);
  Tensor zero = Zeros({}, order.dtype());
  for (const Tensor& part : {z.re, z.im}) {
    if (!MayHaveSlope(part)) continue;
    const Tensor t = Where(at_zero, part, 1);
    zero += Pow(t, power) - Pow(2 * t, power);
  }
  return {zero, zero};
}

// exp(w log z), but for 0ʷ, which that would make NaN or give wrong slopes.
Parts Of(formula::Pow /*op*/, const Parts& z, const Parts& w) {
  const Tensor at_zero = z.re == 0 && z.im == 0 && w.re > 0 && !IsNan(w.im);
  const auto [size, angle] =
      Of(formula::Log(), {Where(at_zero, 1, z.re), z.im});
  const Parts general =
      Rotated(Exp(ChainMul(w.re, size) - ChainMul(w.im, angle)),
              ChainMul(w.re, angle) + ChainMul(w.im, size));
  return Choose(
      at_zero, Choose(w.re == 1 && w.im == 0, z, PowerOfZero(z, at_zero, w.re)),
      general);
}

Parts Of(formula::Sinh /*op*/, const Parts& z) {
  return {ChainMul(Sinh(z.re), Cos(z.im)), ChainMul(Cosh(z.re), Sin(z.im))};
}
Parts Of(formula::Cosh /*op*/, const Parts& z) {
  return {ChainMul(Cosh(z.re), Cos(z.im)), ChainMul(Sinh(z.re), Sin(z.im))};
}
// (sinh x cosh x + i sin y cos y) / (sinh² x + cos² y), with both sides divided
// by cosh² x, which may overflow. The slope of a real Tanh rounds to 0 far out,
// so tanh x too is made from exponentials.
Parts Of(formula::Tanh /*op*/, const Parts& z) {
  const Tensor is_left = z.re < 0;
  const Tensor exponent = 2 * Where(is_left, z.re, -z.re);
  const Tensor e = Exp(exponent);
  const Tensor falling = Expm1(exponent) / (1 + e);
  const Tensor t = Where(is_left, falling, -falling);
  const Tensor cosine = Cos(z.im);
  const Tensor damped = cosine * (4 * e / Square(1 + e));
  const Tensor divisor = Square(t) + cosine * damped;
  return {t / divisor, Sin(z.im) * damped / divisor};
}
// The exponential is taken on the side where it is at most 1.
Parts Of(formula::Sigmoid /*op*/, const Parts& z) {
  const Tensor is_left = z.re < 0;
  const Parts e = Of(formula::Exp(), Choose(is_left, z, {-z.re, -z.im}));
  return Of(formula::Div(), {Where(is_left, e.re, 1), Where(is_left, e.im, 0)},
            {e.re + 1, e.im});
}

// Swapping the parts is z ↦ i conj z, which turns each odd hyperbolic function
// into its circular twin.
Parts Of(formula::Sin /*op*/, const Parts& z) {
  return Swapped(Of(formula::Sinh(), Swapped(z)));
}
Parts Of(formula::Cos /*op*/, const Parts& z) {
  return Of(formula::Cosh(), {-z.im, z.re});
}
Parts Of(formula::Tan /*op*/, const Parts& z) {
  return Swapped(Of(formula::Tanh(), Swapped(z)));
}

// Kahan's formulas for the inverse functions, from √(1 - z) and √(1 + z).
Parts Of(formula::Asin /*op*/, const Parts& z) {
  const Parts a = Root(1 - z.re, -z.im);
  const Parts b = Root(1 + z.re, z.im);
  return {Atan2(z.re, a.re * b.re - a.im * b.im),
          Asinh(a.re * b.im - a.im * b.re)};
}
Parts Of(formula::Acos /*op*/, const Parts& z) {
  const Parts a = Root(1 - z.re, -z.im);
  const Parts b = Root(1 + z.re, z.im);
  return {2 * Atan2(a.re, b.re), Asinh(a.im * b.re - a.re * b.im)};
}
Parts Of(formula::Acosh /*op*/, const Parts& z) {
  const Parts a = Root(z.re - 1, z.im);
  const Parts b = Root(z.re + 1, z.im);
  return {Asinh(a.re * b.re + a.im * b.im), 2 * Atan2(a.im, b.re)};
}
Parts Of(formula::Asinh /*op*/, const Parts& z) {
  return Swapped(Of(formula::Asin(), Swapped(z)));
}

// For x ≥ 0, the real part is log(|1 + z| / |1 - z|) / 2. Far from 1 that ratio
// is near 1, and its square is 1 + 4x / |1 - z|².
Parts Of(formula::Atanh /*op*/, const Parts& z) {
  const Tensor side = CopySign(1, StopGradient(z.re));
  const Tensor x = side * z.re;
  const Tensor gap = Hypot(1 - x, z.im);
  const Tensor re = Where(gap < 0.5, 0.5 * (Log(Hypot(1 + x, z.im)) - Log(gap)),
                          0.25 * Log1p(4 * (x / gap / gap)));
  // The square outgrows y, which Atan2 could not tell from two infinities.
  const Tensor y = Where(IsInf(z.im), CopySign(1, StopGradient(z.im)), z.im);
  const Tensor im = 0.5 * Atan2(y, 0.5 * ((1 - x) * (1 + x) - Square(z.im)));
  return WithBranchPoint({side * re, im}, gap == 0, {1 - x, z.im});
}
Parts Of(formula::Atan /*op*/, const Parts& z) {
  return Swapped(Of(formula::Atanh(), Swapped(z)));
}

Tensor AsTensor(const Parts& z) { return FromParts(z); }
Tensor AsTensor(Tensor x) { return x; }

template <class Op>
void Expand(const OpCall& call) {
  const auto part = [&](size_t i) { return PartsOf(call.input(i)); };
  if constexpr (Op::kSignature.arity == 1) {
    call.outputs[0] = AsTensor(Of(Op(), part(0)));
  } else {
    call.outputs[0] = AsTensor(Of(Op(), part(0), part(1)));
  }
}

template <class Op>
constexpr decltype(OpDef::expand_complex) ExpansionOf() {
  if constexpr (
      requires(Parts z) { Of(Op(), z); } ||
      requires(Parts z) { Of(Op(), z, z); }) {
    return Expand<Op>;
  } else if constexpr (Op::kSignature.linearity == Linearity::kLinear) {
    return ApplyToEachPart;
  } else if constexpr (Op::kSignature.linearity == Linearity::kBilinear) {
    return MultiplyParts;
  } else {
    return RefuseComplex;
  }
}

constexpr auto kExpansions = []<class... Ops>(formula::OpList<Ops...>) {
  return std::array{ExpansionOf<Ops>()...};
}(formula::ElementwiseOps());

}  // namespace
}  // namespace tapeflow::internal::complex_formula

namespace tapeflow::internal {

void ExpandComplexFormula(const OpCall& call) {
  // Errors are to name this op, and not one of those that it becomes.
  for (const Tensor* input : call.inputs)
    CheckSameDType(call.op.name, call.input(0), *input);
  BroadcastInputs(call);
  const int position = static_cast<const ElementwiseDef&>(call.op).position;
  complex_formula::kExpansions[position](call);
}

// A whole power is a product, which is exact on the axes and smooth at 0.
Tensor ComplexPower(const Tensor& z, double exponent) {
  constexpr double kMaxMultiplied = 1024;
  if (exponent == 0.5) return Sqrt(z);
  if (exponent != std::floor(exponent) || std::abs(exponent) > kMaxMultiplied)
    return Map<formula::Pow>(z, exponent);
  if (exponent == 0) return OnesLike(z);
  Tensor factor = exponent < 0 ? 1 / z : Snapshot(z);
  Tensor power;
  for (auto n = static_cast<int>(std::abs(exponent)); n > 0; n /= 2) {
    if (n % 2 == 1) power = power.defined() ? power * factor : factor;
    if (n > 1) factor = Square(factor);
  }
  return power;
}

}  // namespace tapeflow::internal
