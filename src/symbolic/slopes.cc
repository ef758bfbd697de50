#include "src/symbolic/slopes.h"

#include <array>
#include <type_traits>

#include "src/ops/math/elementwise_def.h"
#include "src/symbolic/recorder.h"

namespace tapeflow::internal {
namespace symbolic {
namespace {

// A node, with the operations that base/'s formulas use. Unlike a Symbol's, its
// comparisons never become bools.
struct Term {
  template <class Op>
  Term Apply(Id b = kNoNode, Id c = kNoNode) const {
    if constexpr (kOpOf<Op> == formula::ElementwiseOps::kSize)
      Recorder::Current().Abandon("it takes a second derivative of BetaInc");
    return {graph, graph->Apply(kOpOf<Op>, id, b, c)};
  }
  Term Like(double number) const { return {graph, graph->Constant(number)}; }

  // NOLINTBEGIN(bugprone-macro-parentheses)
#define TAPEFLOW_OF_ONE(function, Op)             \
  [[maybe_unused]] friend Term function(Term a) { \
    return a.Apply<formula::Op>();                \
  }
#define TAPEFLOW_OF_TWO(function, Op, first, second)        \
  [[maybe_unused]] friend Term function(Term a, Term b) {   \
    return first.Apply<formula::Op>(second.id);             \
  }                                                         \
  [[maybe_unused]] friend Term function(Term a, double b) { \
    return function(a, a.Like(b));                          \
  }                                                         \
  [[maybe_unused]] friend Term function(double a, Term b) { \
    return function(b.Like(a), b);                          \
  }
  // NOLINTEND(bugprone-macro-parentheses)
  TAPEFLOW_OF_ONE(operator-, Neg)
  TAPEFLOW_OF_ONE(operator!, LogicalNot)
  TAPEFLOW_OF_ONE(abs, Abs)
  TAPEFLOW_OF_ONE(cos, Cos)
  TAPEFLOW_OF_ONE(exp, Exp)
  TAPEFLOW_OF_ONE(isnan, IsNan)
  TAPEFLOW_OF_ONE(log, Log)
  TAPEFLOW_OF_ONE(sigmoid, Sigmoid)
  TAPEFLOW_OF_ONE(sign, Sign)
  TAPEFLOW_OF_ONE(sin, Sin)
  TAPEFLOW_OF_ONE(sqrt, Sqrt)
  TAPEFLOW_OF_TWO(operator+, Add, a, b)
  TAPEFLOW_OF_TWO(operator-, Sub, a, b)
  TAPEFLOW_OF_TWO(operator*, Mul, a, b)
  TAPEFLOW_OF_TWO(operator/, Div, a, b)
  TAPEFLOW_OF_TWO(operator==, Equal, a, b)
  TAPEFLOW_OF_TWO(operator!=, NotEqual, a, b)
  TAPEFLOW_OF_TWO(operator<, Less, a, b)
  TAPEFLOW_OF_TWO(operator<=, LessEqual, a, b)
  TAPEFLOW_OF_TWO(operator>, Less, b, a)
  TAPEFLOW_OF_TWO(operator>=, LessEqual, b, a)
  TAPEFLOW_OF_TWO(operator&&, LogicalAnd, a, b)
  TAPEFLOW_OF_TWO(operator||, LogicalOr, a, b)
  TAPEFLOW_OF_TWO(pow, Pow, a, b)
#undef TAPEFLOW_OF_ONE
#undef TAPEFLOW_OF_TWO

  ScalarGraph* graph;
  Id id;
};

}  // namespace
}  // namespace symbolic

template <>
struct formula::Algebra<symbolic::Term> {
  using T = symbolic::Term;

  static T Like(T x, double number) { return x.Like(number); }
  static T Select(T mask, T if_true, T if_false) {
    return {mask.graph, mask.graph->Apply(symbolic::kWhereOp, mask.id,
                                          if_true.id, if_false.id)};
  }
  static T ChainMul(T a, T b) { return a.Apply<formula::ChainMul>(b.id); }
  template <class Op, class... Rest>
  static T ValueOf(T a, Rest... rest) {
    return a.Apply<Op>(rest.id...);
  }
};

namespace symbolic {
namespace {

using SlopeFunction = Term (*)(const formula::Point<Term>& point);

template <class Op, int I>
constexpr SlopeFunction SlopeFunctionOf() {
  if constexpr (formula::HasPartials<Op> && I < Op::kSignature.arity) {
    return [](const formula::Point<Term>& point) {
      if constexpr (formula::HasUnitSlope<Op, I, 1>) {
        return point.y.Like(1);
      } else if constexpr (formula::HasUnitSlope<Op, I, -1>) {
        return point.y.Like(-1);
      } else {
        return Op::template Partial<I>(point);
      }
    };
  } else {
    return nullptr;
  }
}

template <class... Ops>
constexpr auto SlopeFunctionsOf(formula::OpList<Ops...> /*ops*/) {
  return std::array{std::array{SlopeFunctionOf<Ops, 0>(),
                               SlopeFunctionOf<Ops, 1>(),
                               SlopeFunctionOf<Ops, 2>()}...};
}

template <class... Ops>
bool IsAmong(int op, formula::OpList<Ops...> /*ops*/) {
  return ((op == kOpOf<Ops>) || ...);
}

bool IsBetaInc(int op) {
  return IsAmong(op,
                 formula::BetaIncOps<false>{} + formula::BetaIncOps<true>{});
}

constexpr auto kSlopeFunctions = SlopeFunctionsOf(formula::ElementwiseOps{});

}  // namespace

bool HasSlopes(const ScalarNode& node) {
  return node.is_formula() && kSlopeFunctions[node.op][0] != nullptr;
}

Id SlopeOf(ScalarGraph& graph, Id id, int operand) {
  const ScalarNode node = graph[id];
  const auto [a, b, c] = node.operands;
  return kSlopeFunctions[node.op][operand](
             {{&graph, a}, {&graph, b}, {&graph, c}, {&graph, id}})
      .id;
}

Id SingularityOf(ScalarGraph& graph, Id id, bool by_second) {
  const ScalarNode node = graph[id];
  const Term a = {&graph, node.operands[0]};
  const Term b = {&graph, node.operands[1]};
  switch (kElementwiseDefs[node.op].signature.singular) {
    case formula::Singular::kNowhere:
      break;
    case formula::Singular::kAtZeroResult:
      return (Term{&graph, id} == 0).id;
    case formula::Singular::kAtUnitOperand:
      return (abs(a) == 1).id;
    case formula::Singular::kAtEndOfDomain:
      return (IsBetaInc(node.op) ? a == 0 || a == 1 : a == 0).id;
    case formula::Singular::kAtRootOfZero:
      if (by_second) return (!(a > 0 || (a == 0 && b >= 1))).id;
      return (b > 0 && b < 1 && a == 0).id;
  }
  return kNoNode;
}

}  // namespace symbolic
}  // namespace tapeflow::internal
