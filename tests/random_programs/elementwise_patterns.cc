#include <tapeflow/tapeflow.h>

#include <utility>
#include <vector>

#include "tests/random_programs/patterns.h"

namespace tapeflow::testing {
namespace {

using Value = Draft::Value;

struct Unary {
  const char* name;
  Tensor (*op)(const Tensor&);
};

struct Binary {
  const char* name;
  Tensor (*op)(const Operand&, const Operand&);
};

// 0, 1 and 2 invite algebraic simplification.
constexpr double kNumbers[] = {0, 1, -1, 2, 0.5, -0.25, 0.3, -1.7};

Value Add(Draft& d, Unary f, Value a) {
  return TAPEFLOW_STEP(d, Text(f.name, "($)"), f.op(x[0]), a);
}

Value Add(Draft& d, Binary f, Value a, Value b) {
  if (d.dice().OneIn(2)) std::swap(a, b);
  return TAPEFLOW_STEP(d, Text(f.name, "($, $)"), f.op(x[0], x[1]), a, b);
}

Value AddWithNumber(Draft& d, Binary f, Value a, double c) {
  if (d.dice().OneIn(2)) {
    return TAPEFLOW_STEP(d, Text(f.name, "(", c, ", $)"), f.op(c, x[0]), a);
  }
  return TAPEFLOW_STEP(d, Text(f.name, "($, ", c, ")"), f.op(x[0], c), a);
}

// A value in [0.5, 1.5].
Value Positive(Draft& d, Value a) {
  return TAPEFLOW_STEP(d, "Sigmoid($) + 0.5", Sigmoid(x[0]) + 0.5, a);
}

void Smooth(Draft& d) {
  constexpr Unary kOps[] = {{"Neg", Neg},         {"Square", Square},
                            {"Exp", Exp},         {"Sin", Sin},
                            {"Cos", Cos},         {"Tanh", Tanh},
                            {"Sigmoid", Sigmoid}, {"Softplus", Softplus}};
  const Value a = d.AnyValue();
  Add(d, d.dice().Among(kOps), a);
}

void OfPositive(Draft& d) {
  constexpr Unary kOps[] = {{"Sqrt", Sqrt}, {"Log", Log}, {"Log1p", Log1p}};
  const Value a = Positive(d, d.AnyValue());
  Add(d, d.dice().Among(kOps), a);
}

void Arithmetic(Draft& d) {
  constexpr Binary kOps[] = {
      {"Add", tapeflow::Add}, {"Sub", Sub}, {"Mul", Mul}};
  const Binary f = d.dice().Among(kOps);
  const Value a = d.AnyValue();
  if (d.dice().OneIn(4)) {
    AddWithNumber(d, f, a, d.dice().Among(kNumbers));
  } else {
    Add(d, f, a, d.dice().OneIn(10) ? a : d.PartnerOf(a));
  }
}

void QuotientOrPower(Draft& d) {
  const Value a = d.AnyValue();
  if (d.dice().OneIn(4)) {
    const int64_t n = d.dice().Between(0, 3);
    TAPEFLOW_STEP(d, Text("Pow($, ", n, ")"), Pow(x[0], n), a);
    return;
  }
  const Value b = Positive(d, d.PartnerOf(a));
  if (d.dice().OneIn(3)) {
    TAPEFLOW_STEP(d, "Pow($, $)", Pow(x[0], x[1]), b, a);
  } else {
    TAPEFLOW_STEP(d, "$ / $", x[0] / x[1], a, b);
  }
}

void Kink(Draft& d) {
  constexpr Unary kOps[] = {{"Relu", Relu}, {"Abs", Abs}, {"Sign", Sign}};
  const Value a = d.AnyValue();
  if (d.builder().ComparesSafely(a, 0.0)) Add(d, d.dice().Among(kOps), a);
}

void Bound(Draft& d) {
  constexpr Binary kOps[] = {{"Maximum", Maximum}, {"Minimum", Minimum}};
  const Value a = d.AnyValue();
  if (d.dice().OneIn(3)) {
    if (d.builder().ComparesSafely(a, -0.5) &&
        d.builder().ComparesSafely(a, 0.75)) {
      TAPEFLOW_STEP(d, "Clamp($, -0.5, 0.75)", Clamp(x[0], -0.5, 0.75), a);
    }
    return;
  }
  const Value b = d.PartnerOf(a);
  if (d.builder().ComparesSafely(a, b)) Add(d, d.dice().Among(kOps), a, b);
}

void Select(Draft& d) {
  constexpr Binary kOps[] = {{"Less", Less},
                             {"LessEqual", LessEqual},
                             {"Greater", Greater},
                             {"Equal", Equal},
                             {"NotEqual", NotEqual}};
  const Value a = d.AnyValue();
  const Value b = d.PartnerOf(a);
  const double c = d.dice().Among(kNumbers);
  if (!d.builder().ComparesSafely(a, b)) return;
  Value mask = Add(d, d.dice().Among(kOps), a, b);
  if (d.dice().OneIn(3) && d.builder().ComparesSafely(a, c)) {
    const Value other = AddWithNumber(d, d.dice().Among(kOps), a, c);
    mask = d.dice().OneIn(2)
               ? TAPEFLOW_STEP(d, "$ && $", x[0] && x[1], mask, other)
               : TAPEFLOW_STEP(d, "$ || !$", x[0] || !x[1], mask, other);
  }
  const DType dtype = d.dtype(a);
  if (d.dice().OneIn(2)) {
    TAPEFLOW_STEP(d, "Where($, $, $)", Where(x[0], x[1], x[2]), mask, a, b);
  } else if (d.dice().OneIn(2)) {
    TAPEFLOW_STEP(d, Text("Where($, ", c, ", $)"), Where(x[0], c, x[1]), mask,
                  a);
  } else {
    TAPEFLOW_STEP(d, Text("Cast($, ", dtype, ") * $"), Cast(x[0], dtype) * x[1],
                  mask, b);
  }
}

// The branch that is not taken is NaN, which no derivative may show.
void MaskedNan(Draft& d) {
  const Value a = d.AnyValue();
  if (!d.builder().ComparesSafely(a, 0.25)) return;
  TAPEFLOW_STEP(d, "Where($ > 0.25, Sqrt($), $)",
                Where(x[0] > 0.25, Sqrt(x[1]), x[2]), a, a, a);
}

void Convert(Draft& d) {
  if (!d.mixes_dtypes()) return;
  const Value a = d.AnyValue();
  const DType other =
      d.dtype(a) == DType::kFloat32 ? DType::kFloat64 : DType::kFloat32;
  TAPEFLOW_STEP(d, Text("Cast($, ", other, ")"), Cast(x[0], other), a);
}

void Update(Draft& d) {
  if (d.builder().variables().empty()) return;
  const Value variable = d.dice().Among(d.builder().variables());
  const Shape shape = d.shape(variable);
  Value value = d.ValueOf(d.dtype(variable), Dims(shape.begin(), shape.end()));
  if (d.dice().OneIn(2)) {
    value = TAPEFLOW_STEP(d, "$ - 0.1 * $", x[0] - 0.1 * x[1], variable, value);
  }
  d.builder().AddAssign(variable, value);
}

}  // namespace

std::vector<Pattern> ElementwisePatterns() {
  return {{Smooth, 6},  {OfPositive, 1}, {Arithmetic, 10}, {QuotientOrPower, 2},
          {Kink, 2},    {Bound, 2},      {Select, 2},      {MaskedNan, 1},
          {Convert, 4}, {Update, 5}};
}

}  // namespace tapeflow::testing
