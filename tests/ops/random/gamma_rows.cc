#include <cmath>

#include "src/core/op.h"
#include "tapeflow/tapeflow.h"
#include "tests/ops/op_case.h"
#include "tests/ops/reference.h"

namespace tapeflow::testing::gamma_rows {
namespace {

double QuantileByBisection(const double* x) {
  double low = -50;
  double high = 5;
  for (int i = 0; i < 64; ++i) {
    const double middle = (low + high) / 2;
    (GammaP(x[0], std::exp(middle)) < x[1] ? low : high) = middle;
  }
  return std::exp(low);
}

OpCases Rows() {
  return {
      {.name = "GammaQuantile",
       .op =
           [](Tensors& x) {
             const Tensor a = Cast(x[0], DType::kFloat64);
             const Tensor u = Cast(x[1], DType::kFloat64);
             return Cast(internal::Apply(internal::kGammaQuantile, {&a, &u}),
                         x[0].dtype());
           },
       .reference =
           [](const Arrays& x) { return MapElements(x, QuantileByBisection); },
       .shapes = {{{2, 3}, {2, 3}}, {{0}, {0}}},
       .inputs = {{.low = 0.3, .high = 20}, {.low = 0.05, .high = 0.95}},
       .tolerance = 64}};
}

const OpFamily kFamily(Rows);

}  // namespace
}  // namespace tapeflow::testing::gamma_rows
