// The special functions that are families of ops. Their references are the
// functions of doubles, which tests/special compares with mpmath.

#include <vector>

#include "tapeflow/ops/special.h"
#include "tapeflow/scalar/special.h"
#include "tests/ops/math/elementwise_case.h"
#include "tests/ops/op_case.h"

namespace tapeflow::testing::elementwise::special_rows {
namespace {

// An element costs a hundred times what it does in other ops, so the rows have
// few. The loops that divide them among threads are those of the other ops.
OpCase WithFewElements(OpCase row, const std::vector<Shapes>& shapes) {
  row.shapes = shapes;
  return row;
}

OpCase Family(const char* name, Tensor (*op)(const Operand&, const Operand&),
              double (*f)(double, double), const Input& parameter) {
  return WithFewElements(Binary(name, op, f, DTypes::kFloating,
                                {parameter, {.low = 0.5, .high = 8}}),
                         {{{2, 1}, {1}}, {{0}, {}}});
}

// The function, and the ops that are its derivatives.
template <bool kIsLog>
OpCase BetaIncRow(const char* name) {
  using internal::formula::BetaInc;
  return {name,
          [](Tensors& x) {
            const auto member = [&]<class Op>(Op /*op*/) {
              return internal::Map<Op>(x[2], x[0], x[1]);
            };
            return Tensors{kIsLog ? LogBetaInc(x[0], x[1], x[2])
                                  : tapeflow::BetaInc(x[0], x[1], x[2]),
                           member(BetaInc<kIsLog, 1>()),
                           member(BetaInc<kIsLog, 0, 1>()),
                           member(BetaInc<kIsLog, 0, 0, 1>()),
                           member(BetaInc<kIsLog, 0, 1, 1>())};
          },
          [](const Arrays& x) {
            const auto member = [&]<class Op>(Op /*op*/) {
              return MapElements(x, [](const double* p) {
                return Evaluate(Op{}, p[2], p[0], p[1]);
              });
            };
            return Arrays{member(BetaInc<kIsLog>()),
                          member(BetaInc<kIsLog, 1>()),
                          member(BetaInc<kIsLog, 0, 1>()),
                          member(BetaInc<kIsLog, 0, 0, 1>()),
                          member(BetaInc<kIsLog, 0, 1, 1>())};
          },
          kIsLog ? std::vector<Shapes>{{{0}, {2, 1}, {}}, {{}, {}, {}}}
                 : std::vector<Shapes>{{{2, 1}, {}, {2}}},
          DTypes::kFloating,
          {{.low = 0.5}, {.low = 0.5}, {.low = 0.2, .high = 0.8}}};
}

#define FAMILY(Name, ...) \
  Family(                 \
      #Name, Name, [](double a, double x) { return Name(a, x); }, __VA_ARGS__)

OpCases Rows() {
  return {
      WithFewElements(Unary("Erfcx", Erfcx, [](double x) { return Erfcx(x); },
                            DTypes::kFloating, {.low = -1, .high = 8}),
                      {{{}}, {{19}}, {{2, 0}}}),
      Unary("InverseErf", InverseErf, [](double x) { return InverseErf(x); },
            DTypes::kFloating, {.low = -0.9, .high = 0.9}),
      FAMILY(Lbeta, kPositive),
      FAMILY(GammaP, kPositive),
      FAMILY(GammaQ, kPositive),
      FAMILY(LogGammaP, kPositive),
      FAMILY(LogGammaQ, kPositive),
      FAMILY(BesselJ, {}),
      FAMILY(BesselY, {}),
      FAMILY(BesselI, {}),
      FAMILY(BesselK, {}),
      FAMILY(ScaledBesselI, {}),
      FAMILY(ScaledBesselK, {}),
      FAMILY(LogBesselI, kPositive),
      FAMILY(LogBesselK, {}),
      BetaIncRow<false>("BetaInc"),
      BetaIncRow<true>("LogBetaInc"),
  };
}

#undef FAMILY

const OpFamily kFamily(Rows);

}  // namespace
}  // namespace tapeflow::testing::elementwise::special_rows
