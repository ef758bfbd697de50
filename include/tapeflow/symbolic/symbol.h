// The scalar that Trace passes in the place of a double. Its operations become
// the nodes of a graph, which the library differentiates and compiles.
//
// Every way to learn a Symbol's value is watched. A comparison that becomes a
// bool, or a conversion to an integer, is a guard that each call checks. Any
// other read makes the trace useless, and the function then runs untraced.

#ifndef TAPEFLOW_SYMBOLIC_SYMBOL_H_
#define TAPEFLOW_SYMBOLIC_SYMBOL_H_

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>

#include "tapeflow/base/elementwise.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/evaluate.h"
#include "tapeflow/scalar/slope_kind.h"
#include "tapeflow/scalar/tags.h"

namespace tapeflow {

class Symbol;

namespace internal {

// A base of Symbol, by which argument-dependent lookup finds the functions of
// symbol_math.h. No other call sees them, though numbers convert to Symbol.
namespace symbol_math {
struct Associated {};
}  // namespace symbol_math

namespace symbolic {

// An op is a position in formula::ElementwiseOps, or one of those after them.
enum Op : uint8_t {
  kWhereOp = formula::ElementwiseOps::kSize,
  kStopGradientOp,
  kFirstInternalOp,
};

template <class Formula>
inline constexpr int kOpOf = formula::ElementwiseOps::IndexOf<Formula>();

// A line of source code. As a default argument, Here() is that of the call.
struct Line {
  static constexpr Line Here(const char* file = __builtin_FILE(),
                             int number = __builtin_LINE()) {
    return {file, number};
  }

  const char* file = nullptr;
  int number = 0;
};

// These work on this thread's running trace, and throw if a Symbol is not its.
// Operands past the op's arity are ignored.
Symbol Record(int op, const Symbol& a, const Symbol& b, const Symbol& c);
// The value of a condition or a whole number, for which the trace then holds.
double Guard(const Symbol& x, Line line);
// The value of `x`, for which no trace can hold.
double ReadAndAbandon(const Symbol& x, Line line);

class Condition;

}  // namespace symbolic

// The code for an active scalar of forward mode compiles for a Symbol, though
// it reads values and so abandons the trace.
template <>
struct scalar::Layer<Symbol> {
  static constexpr bool kIsSymbolic = true;
  static constexpr int kDirections = 1;

  static bool IsConstant(const Symbol& a);
  static Symbol StopGradient(const Symbol& a);

  template <class Op, class... Rest>
  static Symbol Apply(const Symbol& a, const Rest&... rest);

  template <class Slope>
  static Symbol Chain(double y, const Slope& slope, const Symbol& a,
                      SlopeKind kind = SlopeKind::kMask);
  template <class P, class Q>
  static Symbol Chain(double y, const P& p, const Symbol& a, const Q& q,
                      const Symbol& b, SlopeKind p_kind = SlopeKind::kMask,
                      SlopeKind q_kind = SlopeKind::kMask);
  static double Tangent(const Symbol& a, int direction);
  static Origin OriginOf(const Symbol& /*a*/) { return 0; }
  static void AddOrigin(Symbol& /*a*/, Origin /*origin*/) {}
};

}  // namespace internal

// A constant, or a value of the function that Trace is recording.
class Symbol : public internal::scalar::ActiveBase<Symbol>,
               public internal::symbol_math::Associated {
  using Line = internal::symbolic::Line;

 public:
  using Value = double;

  // Zero.
  constexpr Symbol() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  // A constant.
  template <internal::scalar::Plain U>
  constexpr Symbol(const U& value) : constant_(static_cast<double>(value)) {}
  // 1 or 0, by the result of a comparison.
  Symbol(const internal::symbolic::Condition& condition);
  // NOLINTEND(google-explicit-constructor)

  // Converting to a bool or an integer is a guard. Converting to a floating
  // type is a read, as value() is.
  template <class Number>
    requires std::is_arithmetic_v<Number>
  explicit operator Number() const;

  // The number. Unless that is a constant, the function cannot be compiled.
  double value(Line line = Line::Here()) const {
    return trace_ == 0 ? constant_
                       : internal::symbolic::ReadAndAbandon(*this, line);
  }

  // The rest is not for use outside the library. A constant has trace 0.
  constexpr Symbol(uint32_t trace, int32_t node) : trace_(trace), node_(node) {}
  uint32_t trace() const { return trace_; }
  int32_t node() const { return node_; }
  double tangent(int /*direction*/ = 0) const { return 0 * value(); }
  void set_tangent(int /*direction*/, double /*tangent*/) const {
    (void)value();
  }

 private:
  double constant_ = 0;
  uint32_t trace_ = 0;
  int32_t node_ = 0;
};

// As for any scalar. It names the caller's line if it abandons the trace.
inline double ToDouble(const Symbol& x, internal::symbolic::Line line =
                                            internal::symbolic::Line::Here()) {
  return x.value(line);
}

namespace internal::symbolic {

// What comparing Symbols gives. Where takes it as it is, and so do `!`, `&`,
// `|` and arithmetic with a Symbol. Any other use makes a bool of it.
class Condition {
 public:
  static constexpr bool kIsCondition = true;

  Condition() = default;
  // `truth` is a node that is a bool, or the constant 0 or 1.
  Condition(const Symbol& truth, Line line) : truth_(truth), line_(line) {}

  Condition& operator=(bool holds) {
    truth_ = holds;
    return *this;
  }

  // NOLINTNEXTLINE(google-explicit-constructor)
  operator bool() const {
    return (truth_.trace() == 0 ? truth_.value() : Guard(truth_, line_)) != 0;
  }

  Symbol Choose(const Symbol& if_true, const Symbol& if_false) const {
    if (truth_.trace() == 0) return *this ? if_true : if_false;
    return Record(kWhereOp, truth_, if_true, if_false);
  }

  Condition operator!() const {
    if (truth_.trace() == 0) return {truth_.value() == 0, line_};
    return {Record(kOpOf<formula::LogicalNot>, truth_, {}, {}), line_};
  }
  friend Condition operator&(const Condition& a, const Condition& b) {
    if (a.truth_.trace() == 0) return a ? b : a;
    return {Record(kOpOf<formula::LogicalAnd>, a.truth_, b.truth_, {}),
            a.line_};
  }
  friend Condition operator|(const Condition& a, const Condition& b) {
    if (a.truth_.trace() == 0) return a ? a : b;
    return {Record(kOpOf<formula::LogicalOr>, a.truth_, b.truth_, {}), a.line_};
  }
  Condition& operator&=(const Condition& other) {
    return *this = *this & other;
  }
  Condition& operator|=(const Condition& other) {
    return *this = *this | other;
  }

 private:
  Symbol truth_;
  Line line_;
};

// The op of the operands, or `on_constants` of their numbers if that is all
// they are.
template <class Formula, class OnConstants, class... Rest>
Symbol RecordOrFold(OnConstants on_constants, const Symbol& a,
                    const Rest&... rest) {
  if ((a.trace() | ... | rest.trace()) == 0)
    return on_constants(a.value(), rest.value()...);
  const std::array<Symbol, 3> operands = {a, rest...};
  return Record(kOpOf<Formula>, operands[0], operands[1], operands[2]);
}

}  // namespace internal::symbolic

inline Symbol::Symbol(const internal::symbolic::Condition& condition)
    : Symbol(condition.Choose(1, 0)) {}

template <class Number>
  requires std::is_arithmetic_v<Number>
Symbol::operator Number() const {
  namespace symbolic = internal::symbolic;
  namespace formula = internal::formula;
  if (trace_ == 0 || std::is_floating_point_v<Number>)
    return static_cast<Number>(value({}));
  constexpr int kOp = std::is_same_v<Number, bool>
                          ? symbolic::kOpOf<formula::NotEqual>
                          : symbolic::kOpOf<formula::Trunc>;
  return static_cast<Number>(
      symbolic::Guard(symbolic::Record(kOp, *this, {}, {}), {}));
}

namespace internal::scalar {

inline bool Layer<Symbol>::IsConstant(const Symbol& a) {
  return a.trace() == 0;
}

inline Symbol Layer<Symbol>::StopGradient(const Symbol& a) {
  return IsConstant(a) ? a
                       : symbolic::Record(symbolic::kStopGradientOp, a, {}, {});
}

template <class Op, class... Rest>
Symbol Layer<Symbol>::Apply(const Symbol& a, const Rest&... rest) {
  const auto evaluate = [](auto... x) { return ApplyOp<Op>(x...); };
  if constexpr (symbolic::kOpOf<Op> < formula::ElementwiseOps::kSize) {
    return symbolic::RecordOrFold<Op>(evaluate, a, rest...);
  } else {
    return evaluate(a.value(), rest.value()...);
  }
}

template <class Slope>
Symbol Layer<Symbol>::Chain(double y, const Slope& /*slope*/, const Symbol& a,
                            SlopeKind /*kind*/) {
  (void)a.value();
  return y;
}

template <class P, class Q>
Symbol Layer<Symbol>::Chain(double y, const P& p, const Symbol& a, const Q& q,
                            const Symbol& b, SlopeKind /*p_kind*/,
                            SlopeKind /*q_kind*/) {
  Chain(y, p, a);
  return Chain(y, q, b);
}

inline double Layer<Symbol>::Tangent(const Symbol& a, int direction) {
  return a.tangent(direction);
}

}  // namespace internal::scalar
}  // namespace tapeflow

#endif  // TAPEFLOW_SYMBOLIC_SYMBOL_H_
