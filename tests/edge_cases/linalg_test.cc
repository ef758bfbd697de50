// Singular matrices, repeated eigenvalues and masked batch elements.

#include <cmath>
#include <utility>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/edge_cases/edge_case.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::edge_cases::linalg_test {
namespace {

constexpr Tolerance kRounding = {.absolute = 1e-12};

Tensor Square2(double a, double b, double c, double d) {
  return Constant<double>({a, b, c, d}, {2, 2});
}

Tensor Entry(X a, int i) { return At(Reshape(a, {-1}), i); }

// The same eigenvalues, which rounding now splits, with other vectors.
Tensor Rotated(X a) {
  const Tensor q = Qr(Constant<double>({3, 1, 2, -1, 4, 1, 2, 2, 7}, {3, 3})).q;
  return Einsum("ij,jk,lk", {q, a, q});
}

TEST_CASE("Det has derivatives at singular matrices", "[edge][linalg]") {
  ExpectGradient("E79", Det, Square2(1, 2, 2, 4), {4, -2, -2, 1}, kRounding);
  std::vector<double> corner(16);
  corner[0] = 6;
  ExpectGradient("E80", Det, Diag(Vec({0, 2, 3, 1})), corner, kRounding);
  for (const Tensor& a : {Square2(1, 2, 2, 4), Square2(0, 0, 0, 0)}) {
    ExpectHessian("ad - bc", Det, a,
                  {0, 0, 0, 1, 0, 0, -1, 0, 0, -1, 0, 0, 1, 0, 0, 0},
                  kRounding);
  }
  // Of rank 2, 1 and 0. For the last, only the fourth derivative is not zero.
  const Tensor rank_two = Reshape(Arange(16.0), {4, 4});
  for (const Tensor& a :
       {rank_two, Outer(Vec({1, 2, 0, 1}), Vec({2, 1, 1, 3})), 0 * rank_two}) {
    const CheckReport report =
        CheckGradients(Det, a, {.order = 3, .max_elements = 4});
    INFO(report);
    CHECK(report.ok());
  }
  const Tensor e = Cos(rank_two * rank_two);
  const auto along = [&](X t) { return Det(t * e); };
  CHECK_THAT(Grad(Grad(Grad(Grad(along))))(Scalar(0.0)),
             IsCloseTo(24 * Det(e)));
}

TEST_CASE("Factorisations fail with errors", "[edge][linalg]") {
  ExpectError("E82", Cholesky, Square2(1, 2, 2, 1),
              {"Cholesky", "not positive definite"});
  ExpectError("E83", [](X a) { return Solve(a, Vec({1, 1})); },
              Square2(1, 2, 2, 4), {"Solve", "singular"});
  ExpectValue("log 0", [](X a) { return LogDet(a).log_abs; },
              Square2(1, 2, 2, 4), {-kInf});
  ExpectValue("sign 0", [](X a) { return LogDet(a).sign; }, Square2(1, 2, 2, 4),
              {0});
}

TEST_CASE("Rounding noise does not pass for a pivot", "[edge][linalg]") {
  const Tensor rank_two = Reshape(Arange(1.0, 10.0), {3, 3}) / 10;
  ExpectError("Inverse", Inverse, rank_two, {"Inverse", "singular"});
  ExpectValue("units", [](X a) { return Solve(a, Vec({4e-150, 3e150})); },
              Square2(1e-150, 3e-150, 2e150, 1e150), {1, 1});
  const auto last_pivot = [](X a) { return Entry(Qr(a).q, 8); };
  CHECK_FALSE(All(IsFinite(Grad(last_pivot)(rank_two))).item<bool>());
}

TEST_CASE("Cholesky has a symmetric gradient", "[edge][linalg]") {
  ExpectGradient(
      "E81", [](X a) { return 2 * Log(Diagonal(Cholesky(a))); },
      Square2(2, 1, 1, 2), {2.0 / 3, -1.0 / 3, -1.0 / 3, 2.0 / 3}, kRounding);
}

TEST_CASE("Repeated values matter only to their vectors", "[edge][linalg]") {
  const Tensor identity = Square2(1, 0, 0, 1);
  ExpectGradient(
      "E84", [](X a) { return Square(Eigh(a).values); }, identity, {2, 0, 0, 2},
      kRounding);
  ExpectGradient(
      "E85",
      [](X a) {
        const Tensor v = Eigh(a).vectors;
        return Entry(v, 2) * Entry(v, 8);
      },
      Diag(Vec({1, 1, 3})), {0, 0, 0.25, 0, 0, 0, 0.25, 0, 0}, kRounding);
  const auto rebuilt = [](X a) {
    const auto [values, v] = Eigh(a);
    return Entry(MatMul(v * values, v, {.transpose_b = true}), 1);
  };
  ExpectGradient("E86", rebuilt, identity, {0, kNan, kNan, 0}, kRounding);
  CHECK(std::isnan(
      Sum(Grad(rebuilt)(Rotated(Diag(Vec({1, 1, 3}))))).item<double>()));

  ExpectGradient(
      "E87", [](X a) { return Svd(a).s; }, identity, {1, 0, 0, 1}, kRounding);
  // The top left vector of [diag(2, 0, 0); 0] tilts by a[3, 0] / 2.
  std::vector<double> tilt(12);
  tilt[9] = 0.5;
  ExpectGradient(
      "unused zero singular values", [](X a) { return Entry(Svd(a).u, 9); },
      Slice(Diag(Vec({2, 0, 0, 0})), 1, 0, 3), tilt, kRounding);
}

TEST_CASE("MatrixExp has derivatives at zero", "[edge][linalg]") {
  const auto f = [](X a) { return Entry(MatrixExp(a), 1); };
  ExpectGradient("E88", f, Square2(0, 0, 0, 0), {0, 1, 0, 0}, kRounding);
  ExpectHessian("b (a + d) / 2", f, Square2(0, 0, 0, 0),
                {0, 0.5, 0, 0, 0.5, 0, 0, 0.5, 0, 0, 0, 0, 0, 0.5, 0, 0},
                kRounding);
}

TEST_CASE("A masked matrix has gradient zero", "[edge][linalg]") {
  const std::pair<const char*, Function> functions[] = {
      {"Solve", [](X a) { return Solve(a, Vec({1, 2})); }},
      {"TriangularSolve", [](X a) { return TriangularSolve(a, Vec({1, 2})); }},
      {"LeastSquares", [](X a) { return LeastSquares(a, Vec({1, 2})); }},
      {"Inverse", Inverse},
      {"Det", Det},
      {"LogDet", [](X a) { return LogDet(a).log_abs; }},
      {"Cholesky", Cholesky},
      {"Qr", [](X a) { return Qr(a).q + Qr(a).r; }},
      {"Eigh", [](X a) { return Eigh(a).vectors; }},
      {"Svd", [](X a) { return Svd(a).u + Svd(a).vt; }},
      {"MatrixExp", MatrixExp}};
  const Tensor good = Square2(3, 1, 0.5, 2);
  for (const auto& named : functions) {
    const Function& f = named.second;
    const auto masked = [&](X a) { return Sum(Slice(f(a), 0, 0, 1)); };
    std::vector<double> expected =
        Values(Grad([&](X a) { return Sum(f(a)); })(good));
    expected.resize(8);
    for (const double bad : {kNan, kInf}) {
      const Tensor batch = Stack({good, Square2(1, 2, bad, 1)});
      ExpectGradient(named.first, masked, batch, expected, kRounding);
      INFO(named.first);
      const Tensor curvature = Jvp(Grad(masked), batch, OnesLike(batch)).second;
      CHECK_THAT(Slice(curvature, 0, 1, 2), HasValues({0, 0, 0, 0}));
    }
  }
  ExpectGradient("singular", [](X a) { return At(LogDet(a).log_abs, 0); },
                 Stack({Square2(2, 0, 0, 4), Square2(1, 2, 2, 4)}),
                 {0.5, 0, 0, 0.25, 0, 0, 0, 0});
}

TEST_CASE("Eigenvalues repeat to the precision of their dtype",
          "[edge][linalg]") {
  const auto tilt = Grad([](X a) {
    const Tensor v = Eigh(a).vectors;
    return Entry(v, 0) * Entry(v, 2);
  });
  // The gap is one unit in the last place of a float.
  const Tensor a = Square2(1, 0, 0, 1 + 0x1p-23);
  CHECK_THAT(Entry(tilt(a), 1), HasValues({-0x1p22}));
  CHECK_THAT(Entry(tilt(Cast(a, DType::kFloat32)), 1), HasValues({kNan}));
}

}  // namespace
}  // namespace tapeflow::testing::edge_cases::linalg_test
