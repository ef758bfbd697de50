// Each row takes the parts of its complex inputs, and gives those of its
// result.

#include <cmath>
#include <complex>
#include <cstdint>
#include <string>
#include <vector>

#include "src/ops/complex/linalg.h"
#include "tapeflow/tapeflow.h"
#include "tests/ops/op_case.h"
#include "tests/ops/reference.h"
#include "tests/support/callable.h"

namespace tapeflow::testing::complex_rows {
namespace {

using Number = std::complex<double>;

Tensors Apart(const Tensor& z) { return {RealPart(z), ImagPart(z)}; }

OpCase Elementwise(const std::string& name,
                   const Callable<Tensor(const Tensor&)>& op,
                   const Callable<Number(Number)>& reference) {
  return {"complex " + name,
          [=](Tensors& x) { return Apart(op(MakeComplex(x[0], x[1]))); },
          [=](const Arrays& x) {
            const auto at = [&](const double* z) {
              return reference({z[0], z[1]});
            };
            return Arrays{
                MapElements(x, [&](const double* z) { return at(z).real(); }),
                MapElements(x, [&](const double* z) { return at(z).imag(); })};
          },
          {{{2, 3}, {3}}, {{0}, {}}, {{40001}, {40001}}},
          DTypes::kFloating,
          {{-2, 2}, {0.25, 2}},
          32};
}

// A function of each 2 x 2 matrix, whose results are each `sizes[i]` in shape.
Arrays MapMatrices(const Arrays& x, const std::vector<Sizes>& sizes,
                   const Callable<std::vector<Numbers>(const Number*)>& f) {
  Arrays results;
  for (const Sizes& each : sizes) {
    Sizes shape(x[0].shape.begin(), x[0].shape.end() - 2);
    shape.insert(shape.end(), each.begin(), each.end());
    results.push_back({x[0].dtype, shape, {}});
  }
  for (size_t first = 0; first < x[0].values.size(); first += 4) {
    Number a[4];
    for (size_t i = 0; i < 4; ++i)
      a[i] = {x[0].values[first + i], x[1].values[first + i]};
    const std::vector<Numbers> values = f(a);
    for (size_t i = 0; i < results.size(); ++i) {
      results[i].values.insert(results[i].values.end(), values[i].begin(),
                               values[i].end());
    }
  }
  return results;
}

// Its diagonal is far apart, and so are its eigenvalues.
Array Separated(Array x) {
  for (size_t first = 0; first < x.values.size(); first += 4) {
    x.values[first] += 3;
    x.values[first + 3] += 8;
  }
  return x;
}

std::vector<Numbers> Determinants(const Number* a) {
  const Number det = a[0] * a[3] - a[1] * a[2];
  const double size = std::abs(det);
  return {{det.real()}, {det.imag()}, {det.imag() / size}, {std::log(size)}};
}

// For order 2 the cofactors are linear, and so are their own derivative.
std::vector<Numbers> ConjugateCofactors(const Number* a) {
  return {{a[3].real(), -a[2].real(), -a[1].real(), a[0].real()},
          {-a[3].imag(), a[2].imag(), a[1].imag(), -a[0].imag()}};
}

// Those of [p b; conj b q] for p < q, which is a rotation by the angle t.
std::vector<Numbers> Eigenpairs(const Number* a) {
  const double mean = (a[3].real() + a[0].real()) / 2;
  const double half_gap = (a[3].real() - a[0].real()) / 2;
  const Number b = (a[1] + std::conj(a[2])) / 2.0;
  const double radius = std::hypot(half_gap, std::abs(b));
  const double t = std::atan2(std::abs(b), half_gap) / 2;
  const Number s = std::sin(t) * b / std::abs(b);
  return {{mean - radius, mean + radius},
          {std::cos(t), s.real(), -s.real(), std::cos(t)},
          {0, s.imag(), s.imag(), 0}};
}

OpCases Rows() {
  const std::vector<Shapes> matrices = {{{2, 2}, {2, 2}},
                                        {{3, 2, 2}, {3, 2, 2}},
                                        {{0, 2, 2}, {0, 2, 2}},
                                        {{600, 2, 2}, {600, 2, 2}}};
  const std::vector<Input> entries = {{-1, 1, {}, Separated}, {-1, 1}};
  OpCases rows = {
      Elementwise(
          "arithmetic",
          [](const Tensor& z) {
            return (2 * z - Number(1, 3)) * Conj(z) / (z + 3);
          },
          [](Number z) {
            return (2.0 * z - Number(1, 3)) * std::conj(z) / (z + 3.0);
          }),
      Elementwise(
          "Log of Sqrt", [](const Tensor& z) { return Log(Sqrt(z)); },
          [](Number z) { return std::log(std::sqrt(z)); }),
      Elementwise(
          "FromPolar",
          [](const Tensor& z) { return FromPolar(Abs(z), 2 * Angle(z)); },
          [](Number z) { return z * z / std::abs(z); }),
      {"complex Det and LogDet",
       [](Tensors& x) {
         const Tensor a = MakeComplex(x[0], x[1]);
         const Tensor det = Det(a);
         const auto [sign, log_abs] = LogDet(a);
         return Tensors{RealPart(det), ImagPart(det), ImagPart(sign), log_abs};
       },
       [](const Arrays& x) {
         return MapMatrices(x, {{}, {}, {}, {}}, Determinants);
       },
       matrices, DTypes::kFloating, entries, 128},
      {"complex Eigh",
       [](Tensors& x) {
         const auto [values, vectors] = Eigh(MakeComplex(x[0], x[1]));
         return Tensors{values, RealPart(vectors), ImagPart(vectors)};
       },
       [](const Arrays& x) {
         return MapMatrices(x, {{2}, {2, 2}, {2, 2}}, Eigenpairs);
       },
       matrices, DTypes::kFloating, entries, 128}};
  for (const internal::OpDef* op :
       {&internal::kComplexCofactor, &internal::kComplexCofactorDerivative}) {
    rows.push_back(
        {op->name,
         [op](Tensors& x) {
           const Tensor a = internal::RealRows(MakeComplex(x[0], x[1]));
           return Apart(internal::FromRealRows(
               op->num_inputs == 1 ? Apply(*op, {&a}) : Apply(*op, {&a, &a})));
         },
         [](const Arrays& x) {
           return MapMatrices(x, {{2, 2}, {2, 2}}, ConjugateCofactors);
         },
         matrices, DTypes::kFloating, entries, 128});
  }
  rows[0].untraced_ops = {"ComplexParts"};
  return rows;
}

const OpFamily kFamily(Rows);

}  // namespace
}  // namespace tapeflow::testing::complex_rows
