// Short ways to write the row of an elementwise op.

#ifndef TAPEFLOW_TESTS_OPS_MATH_ELEMENTWISE_CASE_H_
#define TAPEFLOW_TESTS_OPS_MATH_ELEMENTWISE_CASE_H_

#include <utility>
#include <vector>

#include "tapeflow/ops/operand.h"
#include "tests/ops/op_case.h"
#include "tests/ops/reference.h"

namespace tapeflow::testing::elementwise {

inline const Input kPositive = {.low = 0.3};

// The large shapes are just past the size at which a second thread joins.
inline std::vector<Shapes> UnaryShapes() {
  return {{{}}, {{67}}, {{3, 5}}, {{2, 0}}, {{257, 259}}};
}

inline std::vector<Shapes> BinaryShapes() {
  return {{{}, {}},           {{67}, {67}},        {{3, 5}, {5}},
          {{}, {19}},         {{2, 1, 3}, {4, 1}}, {{2, 0}, {2, 1}},
          {{257, 259}, {259}}};
}

inline std::vector<Shapes> TernaryShapes() {
  return {{{67}, {67}, {67}},
          {{3, 1}, {5}, {}},
          {{0}, {2, 1}, {}},
          {{257, 259}, {259}, {}}};
}

inline OpCase Unary(const char* name, Tensor (*op)(const Tensor&),
                    double (*f)(double), DTypes dtypes = DTypes::kFloating,
                    const Input& input = {}) {
  return {name,
          [op](Tensors& x) { return op(x[0]); },
          [f](const Arrays& x) {
            return MapElements(x, [f](const double* p) { return f(p[0]); });
          },
          UnaryShapes(),
          dtypes,
          {input}};
}

inline OpCase Binary(const char* name,
                     Tensor (*op)(const Operand&, const Operand&),
                     double (*f)(double, double),
                     DTypes dtypes = DTypes::kFloating,
                     std::vector<Input> inputs = {Input{}}) {
  return {name,
          [op](Tensors& x) { return op(std::move(x[0]), std::move(x[1])); },
          [f](const Arrays& x) {
            return MapElements(x,
                               [f](const double* p) { return f(p[0], p[1]); });
          },
          BinaryShapes(),
          dtypes,
          std::move(inputs)};
}

inline OpCase Giving(DType dtype, OpCase row) {
  row.reference = [dtype, reference = row.reference](const Arrays& x) {
    return WithDType(reference(x).all[0], dtype);
  };
  return row;
}

inline OpCase Predicate(const char* name,
                        Tensor (*op)(const Operand&, const Operand&),
                        double (*f)(double, double),
                        DTypes dtypes = DTypes::kAll) {
  return Giving(DType::kBool, Binary(name, op, f, dtypes));
}

inline double Truth(bool holds) { return holds ? 1 : 0; }

}  // namespace tapeflow::testing::elementwise

#endif  // TAPEFLOW_TESTS_OPS_MATH_ELEMENTWISE_CASE_H_
