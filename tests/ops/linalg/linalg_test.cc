// Linear algebra on bad input, and at sizes and scales beyond the op table's.

#include <cmath>
#include <cstdint>
#include <limits>
#include <random>
#include <vector>

#include "src/graph/tracer.h"
#include "tapeflow/tapeflow.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::linalg_test {
namespace {

constexpr DType kDouble = DType::kFloat64;

Tensor Noise(int64_t rows, int64_t columns) {
  std::mt19937_64 engine(7);
  std::vector<double> values(rows * columns);
  for (double& value : values)
    value = static_cast<double>(engine() >> 11) * 0x1p-52 - 1;
  return Constant(values, {rows, columns});
}

Tensor Gram(const Tensor& a) { return MatMul(a, a, {.transpose_a = true}); }

auto IsNear(const Tensor& expected) { return IsCloseTo(expected, 0, 1e-11); }

TEST_CASE("Linear algebra refuses wrong shapes and dtypes", "[linalg]") {
  const Tensor wide = Ones({2, 3});
  CHECK_REFUSED(Inverse(wide), "Inverse", "square", "[2, 3]");
  CHECK_REFUSED(Det(wide), "Det", "square");
  CHECK_REFUSED(LogDet(wide), "LogDet", "square");
  CHECK_REFUSED(Cholesky(wide), "Cholesky", "square");
  CHECK_REFUSED(Eigh(wide), "Eigh", "square");
  CHECK_REFUSED(MatrixExp(wide), "MatrixExp", "square");
  CHECK_REFUSED(Qr(Ones({3})), "Qr", "needs a matrix", "[3]");
  CHECK_REFUSED(Svd(Eye(2, DType::kInt64)), "Svd", "float32");
  CHECK_REFUSED(Solve(Eye(2), Ones({3})), "Solve", "size 2", "[3]");
  CHECK_REFUSED(Solve(Eye(2), Vec({1, 2})), "Solve", "one dtype");
  CHECK_REFUSED(Solve(Ones({2, 1, 1}), Ones({3, 1, 1})), "Solve", "broadcast");
  CHECK_REFUSED(TriangularSolve(Eye(2), Ones({})), "TriangularSolve");
  CHECK_REFUSED(LeastSquares(wide, Ones({3})), "LeastSquares", "[3]");
  CHECK_REFUSED(Dot(wide, Ones({2})), "Dot", "[2, 3]", "[2]");
  CHECK_REFUSED(Outer(wide, Ones({})), "Outer", "rank 1");
}

TEST_CASE("Einsum refuses wrong equations", "[linalg]") {
  const Tensor a = Ones({2, 3});
  CHECK_REFUSED(Einsum("ij,jk", {a}), "Einsum", "2 operands");
  CHECK_REFUSED(Einsum("", {}), "Einsum", "got 0");
  CHECK_REFUSED(Einsum("i", {a}), "operand 0", "[2, 3]");
  CHECK_REFUSED(Einsum("ijk...", {a}), "operand 0", "[2, 3]");
  CHECK_REFUSED(Einsum("ij,jk", {a, a}), "'j'", "3 and 2");
  CHECK_REFUSED(Einsum("ii", {a}), "repeats 'i'");
  CHECK_REFUSED(Einsum("ij->k", {a}), "'k'", "no operand");
  CHECK_REFUSED(Einsum("ij->ii", {a}), "'i' twice");
  CHECK_REFUSED(Einsum("...j->j", {a}), "needs '...'");
  CHECK_REFUSED(Einsum("ij", {a > 0}), "Einsum", "numbers");
  for (const char* equation : {"i1", "i..j", "......", "ij->i->j", "ij-i", "é"})
    CHECK_REFUSED(Einsum(equation, {a}), equation, "malformed");
}

TEST_CASE("Einsum takes a chain from its cheap end", "[linalg]") {
  const std::vector<internal::Graph::Value> inputs = {
      internal::ValueLike(Ones({9, 9})), internal::ValueLike(Ones({9}))};
  const internal::Graph graph =
      internal::TraceGraph(inputs, [](absl::Span<const Tensor> x) {
        return std::vector{Einsum("ij,jk,k", {x[0], x[0], x[1]})};
      });
  int squares = 0;
  for (const auto& node : graph.nodes) {
    if (std::string_view(node.op->name) != "MatMul") continue;
    squares += graph.values[node.outputs[0]].type.shape.num_elements() > 9;
  }
  CHECK(squares == 0);
}

TEST_CASE("A failed factorisation names its batch element", "[linalg]") {
  const Tensor a = Constant<double>({1, 2, 3, 0, 5, 6}, {2, 3, 1, 1});
  const char* const where = "batch element [1, 0]";
  CHECK_REFUSED(Solve(a, Vec({1})), "Solve", where, "singular");
  CHECK_REFUSED(TriangularSolve(a, Vec({1})), "TriangularSolve", where);
  CHECK_REFUSED(Inverse(a), "Inverse", where, "singular");
  CHECK_REFUSED(Cholesky(a), "Cholesky", where);
  CHECK_REFUSED(LeastSquares(a, Vec({1})), "LeastSquares", where);
}

TEST_CASE("LeastSquares judges rank whatever the columns' units", "[linalg]") {
  const Tensor dependent = 0.1 * Reshape(Arange(12.0), {4, 3});
  for (const DType dtype : {kDouble, DType::kFloat32}) {
    const Tensor a = Cast(dependent, dtype);
    CHECK_REFUSED(LeastSquares(a, Ones({4}, dtype)), "rank deficient");
    CHECK_REFUSED(LeastSquares(Transpose(a), Ones({3}, dtype)),
                  "rank deficient");
  }
  const Tensor units = Vec({1e-200, 1, 1e200});
  const Tensor a = Noise(5, 3);
  CHECK_THAT(LeastSquares(a * units, Sum(a, {1})), IsCloseTo(1 / units));
  CHECK_THAT(LeastSquares(Ones({0, 2}), Ones({0})), HasValues({0, 0}));
}

TEST_CASE("Factors rebuild large and rank-deficient matrices", "[linalg]") {
  const Tensor low_rank = MatMul(Noise(20, 3), Noise(3, 12));
  for (const Tensor& a :
       {Noise(70, 53), Noise(9, 30), low_rank, Zeros({4, 3}, kDouble)}) {
    const Tensor identity = Eye(std::min(a.shape()[0], a.shape()[1]), kDouble);
    for (const double scale : {1.0, 1e-250, 1e250}) {
      CAPTURE(a.shape(), scale);
      const auto [q, r] = Qr(a * scale);
      CHECK_THAT(MatMul(q, Triu(r) / scale), IsNear(a));
      CHECK_THAT(Gram(q), IsNear(identity));
      CHECK(Min(Diagonal(r)).item<double>() >= 0);
      const auto [u, s, vt] = Svd(a * scale);
      CHECK_THAT(MatMul(u * (s / scale), vt), IsNear(a));
      CHECK_THAT(Gram(u), IsNear(identity));
      CHECK_THAT(Gram(Transpose(vt)), IsNear(identity));
      CHECK_THAT(Max(u, {0}), IsNear(Max(Abs(u), {0})));
      const auto [values, v] = Eigh(Gram(a) * scale);
      CHECK_THAT(Einsum("ij,j,kj", {v, values / scale, v}), IsNear(Gram(a)));
    }
  }
}

TEST_CASE("Svd resolves singular values far below the largest", "[linalg]") {
  const Tensor s = Vec({1, 1e-4, 1e-9, 1e-11, 1e-13});
  const Tensor a = MatMul(Qr(Noise(8, 5)).q * s, Qr(Noise(5, 5)).q);
  CHECK_THAT(Svd(a).s, IsCloseTo(s, 0, 2e-15));
}

TEST_CASE("Solvers pivot, and determinants do not overflow", "[linalg]") {
  const Tensor a = Noise(40, 40) * (1 - Eye(40, kDouble));
  CHECK_THAT(MatMul(a, Inverse(a)), IsNear(Eye(40, kDouble)));
  CHECK_THAT(Grad(Det)(a) / Det(a), IsNear(Transpose(Inverse(a))));
  CHECK_THAT(Det(Diag(Vec({1e200, 1e200, -1e-200, 1e-200}))), HasValues({-1}));
  CHECK_THAT(LogDet(1e300 * Eye(4, kDouble)).log_abs,
             HasValues({4 * std::log(1e300)}));
  CHECK_THAT(LogDet(Eye(4, kDouble)).log_abs, HasValues({0}));
}

TEST_CASE("MatrixExp takes large matrices", "[linalg]") {
  const Tensor turn = Constant<double>({0, -1, 1, 0}, {2, 2});
  const double c = std::cos(100.0);
  const double s = std::sin(100.0);
  CHECK_THAT(MatrixExp(100 * turn), HasValues({c, -s, s, c}));
  const double most = std::numeric_limits<double>::max();
  CHECK_THAT(MatrixExp(Constant<double>({-most, 0, -most, -most}, {2, 2})),
             HasValues({0, 0, 0, 0}));
}

}  // namespace
}  // namespace tapeflow::testing::linalg_test
