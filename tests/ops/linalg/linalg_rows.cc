#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "src/core/op.h"
#include "src/core/schema.h"
#include "src/ops/linalg/factor_ops.h"
#include "tapeflow/ops/linalg.h"
#include "tapeflow/tapeflow.h"
#include "tests/ops/linalg/matrix_reference.h"
#include "tests/ops/op_case.h"
#include "tests/ops/reference.h"
#include "tests/support/callable.h"

namespace tapeflow::testing::linalg_rows {
namespace {

using namespace matrix;  // NOLINT(google-build-using-namespace)

constexpr double kTolerance = 1024;

Sizes BatchOf(const Array& x) { return {x.shape.begin(), x.shape.end() - 2}; }

Sizes Joined(Sizes batch, const Sizes& sizes) {
  for (const int64_t size : sizes) batch.push_back(size);
  return batch;
}

// Calls `f` on each matrix of the broadcast inputs. Its results have `sizes`.
Array MapMatrices(const Arrays& x, const Sizes& sizes,
                  const Callable<Matrix(const Matrices&)>& f) {
  const Sizes batch = BroadcastSizes(BatchOf(x[0]), BatchOf(x.back()));
  Array y = {x[0].dtype, Joined(batch, sizes), {}};
  if (Count(y.shape) == 0) return y;
  std::vector<Matrices> elements(Count(batch));
  for (const Array& each : x) {
    const Sizes own(each.shape.end() - 2, each.shape.end());
    const Array full = Expanded(each, Joined(batch, own));
    auto next = full.values.begin();
    for (Matrices& element : elements) {
      for (Numbers& row : element.emplace_back(ZeroMatrix(own[0], own[1]))) {
        for (double& value : row) value = *next++;
      }
    }
  }
  for (const Matrices& element : elements) {
    for (const Numbers& row : f(element))
      y.values.insert(y.values.end(), row.begin(), row.end());
  }
  return y;
}

Array MapEach(const Arrays& x, const Sizes& sizes,
              const Callable<Matrix(const Matrix&)>& f) {
  return MapMatrices(x, sizes, [&](const Matrices& m) { return f(m[0]); });
}

// Small entries, with start, start + step, ... added to the diagonal.
Input Dominant(double start, double step) {
  return {.low = -0.2, .high = 0.2, .prepare = [=](Array x) {
            const int64_t m = x.shape.end()[-2];
            const int64_t n = x.shape.back();
            for (int64_t i = 0; i < std::ssize(x.values); ++i) {
              if (i / n % m == i % n)
                x.values[i] += start + step * static_cast<double>(i % n);
            }
            return x;
          }};
}

OpCase SquareRow(const char* name, Tensor (*op)(const Tensor&),
                 const Callable<Matrix(const Matrix&)>& f, Input input) {
  return {
      name,
      [=](Tensors& x) { return op(x[0]); },
      [=](const Arrays& x) {
        return MapEach(x, {x[0].shape.back(), x[0].shape.back()}, f);
      },
      {{{1, 1}}, {{3, 3}}, {{2, 4, 4}}, {{0, 0}}, {{0, 2, 2}}, {{300, 3, 3}}},
      DTypes::kFloating,
      {std::move(input)},
      kTolerance};
}

OpCase SolveRow(const std::string& name,
                const Callable<Tensor(const Tensor&, const Tensor&)>& op,
                const Callable<Matrix(const Matrices&)>& f,
                std::vector<Shapes> shapes) {
  return {name,
          [=](Tensors& x) { return op(x[0], x[1]); },
          [=](Arrays x) {
            Sizes sizes = {x[0].shape.back()};
            if (x[1].shape.size() == 1) {
              x[1].shape.push_back(1);
            } else {
              sizes.push_back(x[1].shape.back());
            }
            return MapMatrices(x, sizes, f);
          },
          std::move(shapes),
          DTypes::kFloating,
          {Dominant(1.5, 0.5), {}},
          kTolerance};
}

OpCase TriangularRow(TriangularOptions options) {
  return SolveRow(
      std::string("TriangularSolve") + (options.lower ? " lower" : " upper") +
          (options.transpose ? " transpose" : "") +
          (options.unit_diagonal ? " unit_diagonal" : ""),
      [=](const Tensor& a, const Tensor& b) {
        return TriangularSolve(a, b, options);
      },
      [=](const Matrices& m) {
        Matrix a = m[0];
        for (size_t i = 0; i < a.size(); ++i) {
          if (options.unit_diagonal) a[i][i] = 1;
          for (size_t j = 0; j < i; ++j)
            (options.lower ? a[j][i] : a[i][j]) = 0;
        }
        return Solved(options.transpose ? Flipped(a) : a, m[1]);
      },
      {{{3, 3}, {3}}, {{2, 3, 3}, {3, 2}}});
}

Matrix FitByNormalEquations(const Matrices& m) {
  const Matrix t = Flipped(m[0]);
  return t.size() > m[0].size() ? Times(t, Solved(Times(m[0], t), m[1]))
                                : Solved(Times(t, m[0]), Times(t, m[1]));
}

OpCases Solvers() {
  OpCases rows = {SolveRow("Solve", Solve,
                           [](const Matrices& m) { return Solved(m[0], m[1]); },
                           {{{3, 3}, {3}},
                            {{2, 3, 3}, {3}},
                            {{3, 3}, {2, 3, 2}},
                            {{2, 1, 2, 2}, {3, 2, 1}},
                            {{9, 9}, {9}},
                            {{0, 0}, {0, 2}},
                            {{2, 2}, {0, 2, 3}},
                            {{300, 3, 3}, {300, 3, 2}}}),
                  SolveRow("LeastSquares", LeastSquares, FitByNormalEquations,
                           {{{4, 2}, {4}},
                            {{2, 4}, {2}},
                            {{3, 3}, {2, 3, 2}},
                            {{2, 2, 3}, {2, 2}},
                            {{3, 0}, {3}}})};
  for (int bits = 0; bits < 8; ++bits)
    rows.push_back(TriangularRow({bits % 2 == 0, bits / 2 % 2 == 0, bits < 4}));
  return rows;
}

Array Determinants(const Arrays& x) {
  return MapEach(x, {},
                 [](const Matrix& a) { return Matrix{{Determinant(a)}}; });
}

// The derivative of det along an entry is linear, so a difference is exact.
Matrix Cofactors(const Matrix& a) {
  Matrix c = a;
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < a.size(); ++j) {
      Matrix moved = a;
      moved[i][j] += 1;
      c[i][j] = Determinant(moved) - Determinant(a);
    }
  }
  return c;
}

// The cofactors of a 3 x 3 matrix are quadratic, so this too is exact.
Matrix CofactorSlope(const Matrices& m) {
  return Mix(0.5, Cofactors(Mix(1, m[1], 1, m[0])), -0.5,
             Cofactors(Mix(1, m[1], -1, m[0])));
}

// The top right block of exp([[a, e], [0, a]]), transposed.
Matrix ExponentialSlope(const Matrices& m) {
  const size_t n = m[0].size();
  Matrix block = ZeroMatrix(2 * n, 2 * n);
  for (size_t i = 0; i < n; ++i) {
    for (size_t j = 0; j < n; ++j) {
      block[i][j] = block[n + i][n + j] = m[1][i][j];
      block[i][n + j] = m[0][i][j];
    }
  }
  block = Exponential(block);
  block.resize(n);
  for (Numbers& row : block) row.erase(row.begin(), row.begin() + n);
  return Flipped(block);
}

OpCase DerivativeRow(const char* name, const internal::OpDef& op,
                     Matrix (*f)(const Matrices&)) {
  return {name,
          [&op](Tensors& x) { return Apply(op, {x.data(), &x[1]}); },
          [=](const Arrays& x) { return MapMatrices(x, {3, 3}, f); },
          {{{2, 3, 3}, {2, 3, 3}}},
          DTypes::kFloating,
          {{-1, 1}},
          kTolerance};
}

// l⁻ᵀ m l⁻¹ / 2, where the symmetric m has the lower triangle of lᵀ g.
Matrix CholeskyAdjoint(const Matrices& inputs) {
  const Matrix upper = Flipped(inputs[1]);
  Matrix m = Times(upper, inputs[0]);
  for (size_t i = 0; i < m.size(); ++i) {
    for (size_t j = 0; j <= i; ++j) m[j][i] = m[i][j] /= 2;
  }
  return Solved(upper, Flipped(Solved(upper, m)));
}

OpCase CholeskyGradientRow() {
  return {"CholeskyGradient",
          [](Tensors& x) {
            const Tensor l = Tril(x[1]);
            return Apply(internal::kCholeskyGradient, {x.data(), &l});
          },
          [](const Arrays& x) {
            return MapMatrices(x, {3, 3}, [](Matrices m) {
              m[1][0][1] = m[1][0][2] = m[1][1][2] = 0;
              return CholeskyAdjoint(m);
            });
          },
          {{{2, 3, 3}, {2, 3, 3}}},
          DTypes::kFloating,
          {{-1, 1}, Dominant(1.5, 0.5)},
          kTolerance};
}

OpCase TriangleOfProductRow() {
  return {"TriangleOfProduct",
          [](Tensors& x) {
            return Apply(internal::kTriangleOfProduct, {x.data(), &x[1]},
                         {.lower = false, .strict = true});
          },
          [](const Arrays& x) {
            return MapMatrices(x, {3, 3}, [](const Matrices& m) {
              Matrix c = Times(m[0], Flipped(m[1]));
              for (size_t i = 0; i < c.size(); ++i)
                std::fill_n(c[i].begin(), i + 1, 0);
              return c;
            });
          },
          {{{2, 3, 2}, {2, 3, 2}}}};
}

OpCases MatrixFunctions() {
  const std::vector<Shapes> squares = {
      {{1, 1}}, {{3, 3}}, {{2, 4, 4}}, {{2, 0, 0}}, {{300, 3, 3}}};
  return {
      SquareRow(
          "Inverse", Inverse,
          [](const Matrix& a) { return Solved(a, Identity(a.size())); },
          Dominant(1.5, 0.5)),
      SquareRow("MatrixExp", MatrixExp, Exponential, {-1.5, 1.5}),
      SquareRow(
          "Cofactor",
          [](const Tensor& a) { return Apply(internal::kCofactor, {&a}); },
          Cofactors, {-1, 1}),
      DerivativeRow("CofactorDerivative", internal::kCofactorDerivative,
                    CofactorSlope),
      DerivativeRow("MatrixExpDerivative", internal::kMatrixExpDerivative,
                    ExponentialSlope),
      CholeskyGradientRow(),
      TriangleOfProductRow(),
      {"Det",
       [](Tensors& x) { return Det(x[0]); },
       Determinants,
       squares,
       DTypes::kFloating,
       {{-1, 1}},
       kTolerance},
      {"LogDet",
       [](Tensors& x) {
         const auto [sign, log_abs] = LogDet(x[0]);
         return Tensors{sign, log_abs};
       },
       [](const Arrays& x) {
         const Arrays det = {Determinants(x)};
         return Arrays{
             MapElements(det, [](auto* d) { return std::copysign(1, *d); }),
             MapElements(det, [](auto* d) { return std::log(std::abs(*d)); })};
       },
       squares,
       DTypes::kFloating,
       {Dominant(-1.5, 3)},
       kTolerance}};
}

OpCases Factorisations() {
  const std::vector<Shapes> any = {{{1, 1}}, {{3, 3}}, {{2, 4, 2}},  {{2, 3}},
                                   {{0, 2}}, {{2, 0}}, {{300, 3, 3}}};
  return {
      SquareRow(
          "Cholesky", Cholesky,
          [](const Matrix& a) { return CholeskyFactor(Symmetric(a)); },
          Dominant(1.5, 0.5)),
      {"Qr",
       [](Tensors& x) {
         const auto [q, r] = Qr(x[0]);
         return Tensors{q, r};
       },
       [](const Arrays& x) {
         const int64_t m = x[0].shape.end()[-2];
         const int64_t n = x[0].shape.back();
         return Arrays{MapEach(x, {m, std::min(m, n)}, OrthonormalFactor),
                       MapEach(x, {std::min(m, n), n}, [](const Matrix& a) {
                         return Times(Flipped(OrthonormalFactor(a)), a);
                       })};
       },
       any,
       DTypes::kFloating,
       {Dominant(-1.5, 3)},
       kTolerance},
      {"Eigh",
       [](Tensors& x) {
         const auto [values, vectors] = Eigh(x[0]);
         return Tensors{values, vectors};
       },
       [](const Arrays& x) {
         const int64_t n = x[0].shape.back();
         return Arrays{
             MapEach(x, {n}, [](auto& a) { return Eigenvalues(Symmetric(a)); }),
             MapEach(x, {n, n},
                     [](auto& a) { return Eigenvectors(Symmetric(a)); })};
       },
       {{{1, 1}}, {{3, 3}}, {{2, 4, 4}}, {{0, 0}}, {{300, 3, 3}}},
       DTypes::kFloating,
       {Dominant(-2, 1.5)},
       kTolerance},
      {"Svd",
       [](Tensors& x) {
         const auto [u, s, vt] = Svd(x[0]);
         return Tensors{u, s, vt};
       },
       [](const Arrays& x) {
         const int64_t m = x[0].shape.end()[-2];
         const int64_t n = x[0].shape.back();
         const int64_t k = std::min(m, n);
         const auto factor = [&](size_t i, const Sizes& sizes) {
           return MapEach(x, sizes,
                          [&](auto& a) { return SingularFactors(a)[i]; });
         };
         return Arrays{factor(0, {m, k}), factor(1, {k}), factor(2, {k, n})};
       },
       any,
       DTypes::kFloating,
       {Dominant(4, -1.25)},
       kTolerance}};
}

const OpFamily kSolvers(Solvers);
const OpFamily kMatrixFunctions(MatrixFunctions);
const OpFamily kFactorisations(Factorisations);

}  // namespace
}  // namespace tapeflow::testing::linalg_rows
