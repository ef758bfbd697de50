#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "src/ops/math/elementwise_def.h"
#include "tapeflow/tapeflow.h"
#include "tests/ops/math/elementwise_case.h"
#include "tests/ops/op_case.h"
#include "tests/ops/reference.h"

namespace tapeflow::testing::elementwise::elementwise_rows {
namespace {

using enum DTypes;

OpCase NotByDifferences(OpCase row) {
  row.matches_differences = false;
  return row;
}

double Identity(double x) { return x; }

OpCases Rows() {
  using T = const Tensor&;
  return {
      Unary(
          "Neg", Neg, [](double x) { return -x; }, kNumeric),
      Unary(
          "Square", Square, [](double x) { return x * x; }, kNumeric),
      Unary("Sqrt", Sqrt, std::sqrt, kFloating, kPositive),
      Unary("Exp", Exp, std::exp),
      Unary("Log", Log, std::log, kFloating, kPositive),
      Unary("Log1p", Log1p, std::log1p, kFloating, {.low = -0.7}),
      Unary("Sin", Sin, std::sin),
      Unary("Cos", Cos, std::cos),
      Unary("Tanh", Tanh, std::tanh),
      Unary("Sigmoid", Sigmoid,
            [](double x) { return 1 / (1 + std::exp(-x)); }),
      Unary("Softplus", Softplus,
            [](double x) { return std::log1p(std::exp(x)); }),
      Unary(
          "Sign", Sign, [](double x) { return Truth(x > 0) - Truth(x < 0); },
          kNumeric),
      Unary("Abs", Abs, std::fabs, kNumeric),
      Unary(
          "Relu", Relu, [](double x) { return std::fmax(x, 0); }, kNumeric),
      Unary(
          "LogicalNot", LogicalNot, [](double x) { return 1 - x; }, kBool),
      NotByDifferences(Unary("StopGradient", StopGradient, Identity, kAll)),
      Giving(DType::kBool, Unary(
                               "IsNan", [](T x) { return IsNan(Log(x)); },
                               [](double x) { return Truth(x < 0); })),

      Binary(
          "Add", Add, [](double a, double b) { return a + b; }, kNumeric),
      Binary(
          "Sub", Sub, [](double a, double b) { return a - b; }, kNumeric),
      Binary(
          "Mul", Mul, [](double a, double b) { return a * b; }, kNumeric),
      Binary("ChainMul", ChainMul, [](double a, double b) { return a * b; }),
      Binary("Div", Div, [](double a, double b) { return a / b; }, kFloating,
             {{}, kPositive}),
      Binary("Pow", Pow, std::pow, kFloating, {kPositive, {}}),
      Binary("Maximum", Maximum, std::fmax, kNumeric),
      Binary("Minimum", Minimum, std::fmin, kNumeric),

      Predicate("Equal", Equal,
                [](double a, double b) { return Truth(a == b); }),
      Predicate("NotEqual", NotEqual,
                [](double a, double b) { return Truth(a != b); }),
      Predicate("Less", Less, [](double a, double b) { return Truth(a < b); }),
      Predicate("LessEqual", LessEqual,
                [](double a, double b) { return Truth(a <= b); }),
      Predicate("Greater", Greater,
                [](double a, double b) { return Truth(a > b); }),
      Predicate("GreaterEqual", GreaterEqual,
                [](double a, double b) { return Truth(a >= b); }),
      Predicate("LogicalAnd", LogicalAnd, std::fmin, kBool),
      Predicate(
          "LogicalXor", LogicalXor,
          [](double a, double b) { return Truth(a != b); }, kBool),
      Predicate("LogicalOr", LogicalOr, std::fmax, kBool),

      Unary(
          "numbers as operands", [](T x) { return (2 - x) * 3; },
          [](double x) { return (2 - x) * 3; }, kNumeric),
      Unary(
          "lower-case names",
          [](T x) {
            return pow(abs(x), sin(x)) + sqrt(exp(x)) * log(x) -
                   tanh(cos(x)) / log1p(x);
          },
          [](double x) {
            return std::pow(x, std::sin(x)) +
                   std::sqrt(std::exp(x)) * std::log(x) -
                   std::tanh(std::cos(x)) / std::log1p(x);
          },
          kFloating, {.low = 1.5}),
      Unary(
          "Pow to 2", [](T x) { return Pow(x, 2); },
          [](double x) { return x * x; }),
      Unary(
          "Pow to 3", [](T x) { return Pow(x, 3); },
          [](double x) { return x * x * x; }),

      Giving(DType::kFloat64,
             Unary(
                 "Cast to float64",
                 [](T x) { return Cast(x, DType::kFloat64); }, Identity, kAll)),
      Giving(DType::kFloat32,
             Unary(
                 "Cast to float32",
                 [](T x) { return Cast(x, DType::kFloat32); }, Identity, kAll)),
      Giving(DType::kInt32,
             Unary(
                 "Cast to int32", [](T x) { return Cast(x, DType::kInt32); },
                 std::trunc, kAll)),
      Giving(DType::kBool,
             Unary(
                 "Cast to bool", [](T x) { return Cast(x, DType::kBool); },
                 [](double x) { return Truth(x != 0); }, kAll)),

      {"Clamp",
       [](Tensors& x) {
         return Clamp(std::move(x[0]), std::move(x[1]), std::move(x[2]));
       },
       [](const Arrays& x) {
         return MapElements(x, [](const double* p) {
           return std::min(std::max(p[0], p[1]), p[2]);
         });
       },
       TernaryShapes(), kNumeric},
      {"Where",
       [](Tensors& x) { return Where(x[0], std::move(x[1]), std::move(x[2])); },
       [](const Arrays& x) {
         return MapElements(
             x, [](const double* p) { return p[0] != 0 ? p[1] : p[2]; });
       },
       TernaryShapes(),
       kAll,
       {{.dtype = DType::kBool}, {}}},
      {.name = "ScaleByPartial of Sin",
       .op =
           [](Tensors& x) {
             return internal::ScaleByPartial(
                 internal::DefOf<internal::formula::Sin>(), 0, std::move(x[0]),
                 {&x[1]});
           },
       .reference =
           [](const Arrays& x) {
             return MapElements(
                 x, [](const double* p) { return p[0] * std::cos(p[1]); });
           },
       .shapes = BinaryShapes(),
       .untraced_ops = {"ScaleByPartial"}},
      Unary(
          "CustomGradient",
          [](T input) {
            return CustomGradient([](T x) {
              return std::pair(x * x * x, [x](T dy) { return 3 * x * x * dy; });
            })(input);
          },
          [](double x) { return x * x * x; }),
  };
}

const OpFamily kFamily(Rows);

}  // namespace
}  // namespace tapeflow::testing::elementwise::elementwise_rows
