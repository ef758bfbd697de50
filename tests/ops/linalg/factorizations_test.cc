// The factorisations at sizes that take their blocked and their lane-wise
// paths.

#include <cmath>
#include <cstdint>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "src/core/schema.h"
#include "src/ops/linalg/factor_ops.h"
#include "tapeflow/tapeflow.h"
#include "tests/support/catch.h"
#include "tests/support/cpu_settings.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::factorizations_test {
namespace {

using X = const Tensor&;

constexpr DType kDouble = DType::kFloat64;
constexpr DType kSingle = DType::kFloat32;
constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();

Tensor Noise(const std::vector<int64_t>& sizes, DType dtype = kDouble,
             int seed = 1) {
  std::mt19937_64 engine(seed);
  std::vector<double> values(Shape(sizes).num_elements());
  for (double& value : values)
    value = static_cast<double>(engine() >> 11) * 0x1p-52 - 1;
  return Cast(Reshape(Constant(values, {std::ssize(values)}), sizes), dtype);
}

Tensor Swapped(X a) { return SwapAxes(a, -2, -1); }
Tensor IdentityFor(X a) { return Eye(a.shape()[-1], a.dtype()); }
Tensor Definite(X a) {
  return MatMul(a, Swapped(a)) / a.shape()[-1] + IdentityFor(a);
}
Tensor Banded(X on, X above) { return Diag(on) + Diag(above, 1); }
double Size(X a) { return Max(Abs(Cast(a, kDouble))).item<double>(); }

// The largest difference, in units of rounding of `scale`.
double Roundings(X a, X b, double scale = 1) {
  return Size(a - b) / (scale * internal::EpsilonOf(a.dtype()));
}

void CheckOrthonormal(X q) {
  CHECK(Roundings(MatMul(Swapped(q), q), IdentityFor(q)) < 64);
}

void CheckQr(X a) {
  const auto [q, r] = Qr(a);
  CheckOrthonormal(q);
  CHECK(Roundings(MatMul(q, r), a, Size(r)) < 64);
  CHECK(Size(Tril(r, -1)) == 0);
  CHECK(All(Diagonal(r) >= 0).item<bool>());
}

void CheckEigh(X a) {
  const auto [values, v] = Eigh(a);
  CheckOrthonormal(v);
  CHECK(Roundings(MatMul(v * values, Swapped(v)), (a + Swapped(a)) / 2,
                  Size(values)) < 64);
  CHECK(Size(values - Sort(values)) == 0);
  CHECK(Size(Max(v, {0}) - Max(Abs(v), {0})) < 1e-9);
}

void CheckSvd(X a) {
  const auto [u, s, vt] = Svd(a);
  CheckOrthonormal(u);
  CheckOrthonormal(Swapped(vt));
  CHECK(Roundings(MatMul(u * s, vt), a, Size(s)) < 64);
  CHECK(Size(Abs(s) + Sort(-s)) == 0);
  CHECK(Size(Max(u, {0}) - Max(Abs(u), {0})) < 1e-9);
}

// Checks each op that rests on triangles by its residual.
void CheckTriangular(X a, X b) {
  const auto check_solution = [&](X matrix, X x, X side) {
    const auto n = static_cast<double>(a.shape()[-1]);
    CHECK(Roundings(MatMul(matrix, x), side, n * Size(matrix) * Size(x)) < 4);
  };
  check_solution(a, Solve(a, b), b);
  check_solution(Swapped(a), internal::ChainSolve(a, b, /*transpose=*/true), b);
  check_solution(a, Inverse(a), IdentityFor(a));
  const Tensor definite = Definite(a);
  const Tensor l = Cholesky(definite + (a - Swapped(a)));
  CHECK(Roundings(MatMul(l, Swapped(l)), definite) < 32);
  CHECK(Size(Triu(l, 1)) == 0);
  const Tensor log_det = 2 * Sum(Log(Diagonal(l)), {-1});
  CHECK(Roundings(LogDet(definite).log_abs, log_det, 1 + Size(log_det)) < 32);
  const Tensor unread = Triu(a * kNotANumber, 1);
  check_solution(l, TriangularSolve(l + unread, b), b);
  check_solution(Swapped(l),
                 TriangularSolve(l + unread, b, {.transpose = true}), b);
  check_solution(Swapped(Tril(l, -1)) + IdentityFor(a),
                 TriangularSolve(Swapped(l + unread), b,
                                 {.lower = false, .unit_diagonal = true}),
                 b);

  const Tensor g = a + unread;
  Tensor expanded;
  internal::kCholeskyGradient.expand(
      {internal::kCholeskyGradient, {&g, &l}, {}, {&expanded, 1}});
  const Tensor s = Apply(internal::kCholeskyGradient, {&g, &l});
  CHECK(Roundings(s, expanded, Size(s)) < 32);
  CHECK(Size(s - Swapped(s)) == 0);
  CHECK(
      Roundings(Apply(internal::kTriangleOfProduct, {&a, &l}, {.lower = true}),
                Tril(MatMul(a, Swapped(l)))) < 32);
}

TEST_CASE("Large systems are solved for a few right sides", "[linalg]") {
  for (const DType dtype : {kDouble, kSingle}) {
    for (const int64_t sides : {1, 2, 4}) {
      CAPTURE(dtype, sides);
      CheckTriangular(Noise({270, 270}, dtype), Noise({270, sides}, dtype));
    }
  }
}

TEST_CASE("A float32 solve that needs float64 gets it throughout", "[linalg]") {
  const Tensor i = Cast(Arange(9), kSingle);
  const Tensor hilbert = 1 / (ExpandDims(i, 1) + i + 1);
  const Tensor b = Noise({9}, kSingle);
  const Tensor expected = Solve(Cast(hilbert, kDouble), Cast(b, kDouble));
  CHECK(Roundings(Solve(hilbert, b), Cast(expected, kSingle), Size(expected)) <
        4);
  CHECK_THROWS_AS(
      Inverse(Constant<float>({-7, 38, 11, -1, 6, -3, 0, 1, -8}, {3, 3})),
      Error);
}

TEST_CASE("A singular matrix is refused whatever error its last pivot inherits",
          "[linalg]") {
  const CpuSettingsGuard guard;
  for (const std::string& isa : internal::cpu::SupportedIsas()) {
    internal::cpu::UseIsa(isa);
    for (const int64_t n : {3, 6, 12}) {
      for (int seed = 0; seed < 80; ++seed) {
        CAPTURE(isa, n, seed);
        const Tensor factors = Round(9 * Noise({2, n, n - 1}, kDouble, seed));
        CHECK_REFUSED(Inverse(MatMul(factors[0], Swapped(factors[1]))),
                      "singular");
      }
    }
  }
}

TEST_CASE("Factorisations hold on each instruction set", "[linalg]") {
  const CpuSettingsGuard guard;
  for (const std::string& isa : internal::cpu::SupportedIsas()) {
    internal::cpu::UseIsa(isa);
    for (const DType dtype : {kDouble, kSingle}) {
      for (const int64_t n : {9, 35, 83}) {
        CAPTURE(isa, dtype, n);
        const Tensor a = Noise({n, n}, dtype);
        CheckTriangular(a, Noise({n, n - 8}, dtype));
        CheckEigh(a);
        for (X each : {a, Noise({n, 21}, dtype), Noise({19, n}, dtype)}) {
          CheckQr(each);
          CheckSvd(each);
        }
      }
      for (int64_t n = 1; n <= 8; ++n) {
        CAPTURE(isa, dtype, n);
        CheckTriangular(Noise({37, n, n}, dtype), Noise({37, n, 9 - n}, dtype));
      }
    }
  }
}

TEST_CASE("Factors have the same bits on any number of threads",
          "[linalg][threads]") {
  const Tensor a = Noise({370, 370}, kSingle);
  const Tensor definite = Definite(Noise({200, 200}, kSingle));
  const Tensor batch = Noise({7001, 3, 3});
  const auto run = [&](int threads) {
    const ScopedThreads scope(threads);
    return std::vector{Cholesky(definite), Inverse(definite), Eigh(a).vectors,
                       Svd(Slice(a, 0, 0, 190)).u, Inverse(batch)};
  };
  const std::vector<Tensor> alone = run(1);
  const std::vector<Tensor> shared = run(3);
  for (size_t i = 0; i < alone.size(); ++i)
    CHECK(Size(alone[i] - shared[i]) == 0);
  const Tensor diagonal =
      MatMul(Swapped(alone[2]), MatMul(a + Swapped(a), alone[2]));
  CHECK(Roundings(Triu(diagonal, 1), 0 * a, Size(diagonal)) < 64);
}

TEST_CASE("Divide and conquer takes clustered and graded values", "[linalg]") {
  const Tensor i = Arange(63.0);
  const Tensor ones = Ones({62}, kDouble);
  const Tensor q = Qr(Noise({63, 63})).q;
  const auto with_values = [&](X values) {
    return MatMul(q * values, Swapped(q));
  };
  const Tensor wilkinson = Abs(i - 21 * Floor(i / 21) - 10);
  const std::vector<Tensor> matrices = {
      with_values(1 + 0 * i),
      with_values(Floor(i / 16)),
      with_values(1 + 1e-15 * i),
      with_values(Exp(-i)),
      Ones({63, 63}, kDouble),
      Banded(2 + 0 * i, -2 * ones),
      Banded(0 * i, ones),
      Banded(Abs(i - 31), 2 * ones),
      Banded(wilkinson,
             Where(Slice(wilkinson, 0, 1, 63) == 10, 1e-9 * ones, 2)),
      Banded(Exp(-5 * i), Exp(-5 * Arange(62.0))),
      Banded(1 + 0 * i, 1e-14 * ones)};
  for (size_t index = 0; index < matrices.size(); ++index) {
    for (const DType dtype : {kDouble, kSingle}) {
      CAPTURE(index, dtype);
      const Tensor a = Cast(matrices[index], dtype);
      CheckEigh(a);
      CheckSvd(Swapped(a));
      CheckQr(a);
    }
  }
  CHECK(Size(Svd(Diag(Vec({1e-40, -3, 0, 1e-310}))).s -
             Vec({3, 1e-40, 1e-310, 0})) < 1e-320);
}

TEST_CASE("A matrix that needs care does not disturb its batch", "[linalg]") {
  const Tensor good = Definite(Noise({21, 3, 3}));
  const Tensor is_odd = Reshape(Arange(21.0), {21, 1, 1}) == 13;
  const Tensor singular = Where(is_odd, Reshape(Arange(9.0), {3, 3}), good);
  CHECK_REFUSED(Inverse(singular), "Inverse", "[13]");
  CHECK_REFUSED(Cholesky(singular), "Cholesky", "[13]");
  const Tensor cofactors =
      Constant<double>({-3, 6, -3, 6, -12, 6, -3, 6, -3}, {3, 3});
  CHECK_THAT(Grad([](X a) { return Sum(Det(a)); })(singular),
             IsCloseTo(Where(is_odd, cofactors,
                             Reshape(Det(good), {21, 1, 1}) * Inverse(good))));
  const Tensor inverses = Inverse(Where(is_odd, kNotANumber, good));
  CHECK(All(IsNan(inverses) == is_odd).item<bool>());
  CHECK(Size(Where(is_odd, 0, inverses - Inverse(good))) == 0);
}

TEST_CASE("Float32 leaves close calls to float64", "[linalg]") {
  for (const int64_t n : {2, 20}) {
    CAPTURE(n);
    // The last pivot is one unit in the last place.
    const Tensor corner = Constant<float>({1, 1, 1, 1 + 0x1p-23F}, {2, 2});
    const Tensor a = Concat({Concat({corner, Zeros({2, n - 2}, kSingle)}, 1),
                             Slice(Eye(n, kSingle), 0, 2, n)},
                            0);
    const Tensor first = Cast(Arange(n) == 0, kSingle);
    CHECK(Size(Solve(a, first)) == 0x1p23 + 1);
    CHECK(Size(Det(a)) == 0x1p-23);
    CHECK_THAT(Min(Diagonal(Cholesky(a))), HasValues({std::sqrt(0x1p-23F)}));
    CHECK_REFUSED(Solve(Ones({n, n}, kSingle), first), "Solve", "singular");
  }
  // Small values that float32 could not tell apart still have their own
  // vectors.
  const Tensor q = Qr(Noise({20, 20})).q;
  const Tensor a = Cast(MatMul(q * Exp(-Arange(20.0)), Swapped(q)), kSingle);
  CHECK(Size(Eigh(a).vectors - Cast(Eigh(Cast(a, kDouble)).vectors, kSingle)) ==
        0);
}

TEST_CASE("Solve is factorised once for all its derivatives", "[linalg]") {
  const Tensor a = Noise({12, 12});
  const auto f = [](X x) { return Sum(Sin(Solve(x, Sum(x * x, {0})) / 50)); };
  const std::string graph = Trace(Grad(f)).GraphFor(a).ToText();
  CHECK(graph.find("Lu(") != std::string::npos);
  CHECK(graph.find("Lu(") == graph.rfind("Lu("));
  CHECK(graph.find(" Solve") == std::string::npos);
  const CheckReport report =
      CheckGradients(f, a, {.order = 2, .max_elements = 4});
  INFO(report);
  CHECK(report.ok());
  const Tensor sides = Noise({5, 12, 2});
  CHECK_THAT(Vmap([&](X b) { return Solve(a, b); })(sides),
             IsCloseTo(Solve(a, sides)));

  const Tensor garbage = 100 * Noise({13, 12});
  CHECK_THAT(Apply(internal::kLuSolve, {&a, &a, &garbage}, {.chain = false}),
             IsCloseTo(Solve(a, a)));
  CHECK_REFUSED(Apply(internal::kLuSolve, {&a, &a, &a}, {.chain = false}),
                "LuSolve", "[13, 12]");
}

TEST_CASE("A large masked matrix has gradient zero", "[linalg]") {
  const Tensor good = Definite(Noise({40, 40}));
  const Tensor b = Noise({40, 3});
  const auto f = [&](X a) {
    return Solve(a, b) + TriangularSolve(Cholesky(a), b);
  };
  const Tensor expected =
      Stack({Grad([&](X a) { return Sum(f(a)); })(good), 0 * good});
  for (const double bad :
       {kNotANumber, std::numeric_limits<double>::infinity()}) {
    const Tensor spoilt =
        Where(Reshape(Arange(1600.0), {40, 40}) == 77, bad, good);
    CHECK(All(IsNan(Solve(spoilt, b))).item<bool>());
    CHECK(All(IsNan(Cholesky(spoilt))).item<bool>());
    CHECK_THAT(Grad([&](X a) { return Sum(Slice(f(a), 0, 0, 1)); })(
                   Stack({good, spoilt})),
               IsCloseTo(expected));
  }
}

}  // namespace
}  // namespace tapeflow::testing::factorizations_test
