// The terms in which an elementwise op is defined.
//
// An op is a struct with a `kSignature` and, if it has a derivative, a function
// `Partial<I>(point)` for its slope in operand I. Partial is generic code. It
// runs on tensors (every mode and order), on SIMD vectors (the fused backward
// kernels) and on active scalars, so each derivative is written once.
//
// A formula may use + - * / and comparisons, with numbers on either side;
// && || ! on the results of comparisons; the lower-case math functions, found
// by argument-dependent lookup; and the helpers below.

#ifndef TAPEFLOW_BASE_FORMULA_H_
#define TAPEFLOW_BASE_FORMULA_H_

#include <cmath>
#include <cstdint>
#include <type_traits>

namespace tapeflow::internal::formula {

// A double has no namespace in which to look these up.
// NOLINTBEGIN(misc-unused-using-decls)
using std::abs, std::cos, std::exp, std::isnan, std::log, std::pow, std::sin,
    std::sqrt;
// NOLINTEND(misc-unused-using-decls)
inline double sign(double x) { return x > 0 ? 1 : x < 0 ? -1 : x; }
inline double sigmoid(double x) {
  const double tail = exp(-abs(x));
  return (x < 0 ? tail : 1) / (1 + tail);
}

// The dtypes that an op accepts.
enum class Domain : uint8_t { kFloating, kNumeric, kBool, kAny };

// The values that a partial derivative reads; a tape keeps no others.
inline constexpr uint8_t kA = 1;
inline constexpr uint8_t kB = 2;
inline constexpr uint8_t kC = 4;
inline constexpr uint8_t kY = 8;

// How an op depends on its floating operands.
enum class Linearity : uint8_t {
  kNone,
  kLinear,    // In all of them together.
  kInFirst,   // In the first, while the others are fixed.
  kBilinear,  // In each of two, while the other is fixed.
  kUnknown,   // The op is a user's.
};

// Where an op's value is finite and a slope is not.
enum class Singular : uint8_t {
  kNowhere,
  kAtZeroResult,
  kAtUnitOperand,  // At 1 and -1.
  kAtRootOfZero,   // At 0 to a power between 0 and 1.
  kAtEndOfDomain,  // Where a special function starts as such a power.
};

struct Signature {
  const char* name = "";
  int arity = 1;
  Domain domain = Domain::kFloating;
  uint8_t reads[3] = {};      // For the partial in each operand.
  bool is_predicate = false;  // The result is bool.
  Linearity linearity = Linearity::kNone;
  // A slope is zero only where the op is constant nearby, as a maximum's is.
  bool selects = false;
  Singular singular = Singular::kNowhere;
  // The value as a C expression of a, b and c, for ExportC. `$f` becomes the
  // suffix of float's functions. A longer one is in
  // src/backends/c99/helpers.cc.
  const char* c99 = nullptr;
};

// The signature of an op whose result is bool.
constexpr Signature Predicate(const char* name, int arity, Domain domain) {
  return {.name = name, .arity = arity, .domain = domain, .is_predicate = true};
}

// Where a derivative is taken: y = op(a, b, c). Only the members that the
// signature names in `reads` hold values.
template <class T>
struct Point {
  const T& a;
  const T& b;
  const T& c;
  const T& y;
};

// A slope of exactly 1 or -1, which costs no multiplication.
template <int kValue>
struct UnitSlope {};

// Tensors, SIMD vectors and scalars each specialise this, with static Like,
// Select, ChainMul and ValueOf.
template <class T>
struct Algebra;

// `value` in the precision of `x`.
template <class T>
T Like(const T& x, double value) {
  return Algebra<T>::Like(x, value);
}

template <class Mask, class T>
T Select(const Mask& mask, const T& if_true, const T& if_false) {
  return Algebra<T>::Select(mask, if_true, if_false);
}

// 1 where `mask` holds and 0 elsewhere, in the precision of `x`.
template <class Mask, class T>
T Indicator(const Mask& mask, const T& x) {
  return Select(mask, Like(x, 1), Like(x, 0));
}

// a * b, except that an exact zero on either side gives zero even against an
// infinity or a NaN.
template <class T>
T ChainProduct(const T& a, const T& b) {
  return Algebra<T>::ChainMul(a, b);
}

// Another op's value, through which a partial is differentiated in its turn.
template <class Op, class T, class... Rest>
T ValueOf(const T& a, const Rest&... rest) {
  return Algebra<T>::template ValueOf<Op>(a, rest...);
}

// The slope in an operand `x` on which the value depends only by jumps.
template <class T>
T ZeroSlope(const T& x) {
  return Select(isnan(x), Like(x, 0), Like(x, 0));
}

// The base of an op whose derivative is zero, and which so has no Partial.
struct PiecewiseConstant {};

template <class Op>
concept HasPartials = !std::is_base_of_v<PiecewiseConstant, Op>;

// Whether the slope of Op in operand I is the constant kValue.
template <class Op, int I, int kValue>
concept HasUnitSlope =
    Op::kSignature.reads[I] == 0 && requires(Point<double> p) {
      requires std::is_same_v<decltype(Op::template Partial<I>(p)),
                              UnitSlope<kValue>>;
    };

template <class... Ops>
struct OpList {
  static constexpr int kSize = sizeof...(Ops);

  template <class Op>
  static constexpr int IndexOf() {
    constexpr bool kMatches[] = {__is_same(Op, Ops)..., true};
    int index = 0;
    while (!kMatches[index]) ++index;
    return index;
  }

  // Calls `visit(Op{})` for each op in order.
  template <class Visitor>
  static constexpr void ForEach(Visitor&& visit) {
    (visit(Ops{}), ...);
  }

  template <class... More>
  constexpr OpList<Ops..., More...> operator+(OpList<More...> /*more*/) const {
    return {};
  }
};

}  // namespace tapeflow::internal::formula

#endif  // TAPEFLOW_BASE_FORMULA_H_
