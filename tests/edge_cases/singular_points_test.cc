// At a singular point a mask absorbs the infinite slope, and a slope that
// happens to be zero does not.

#include <cmath>
#include <cstdint>
#include <random>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/edge_cases/edge_case.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::edge_cases::singular_points_test {
namespace {

using Named = std::pair<const char*, Function>;

Tensor CosOfRoot(X x) { return Cos(Sqrt(x)); }

Tensor Column(X x) { return Reshape(x, {-1, 1}); }

// `f` as a step of each kind of op that has a body.
std::vector<Named> InBodies(const Function& f) {
  const auto scanned = [=](X x) {
    const auto step = [&](X carry, X index) {
      return std::pair(Where(index == 1, f(carry), carry), std::tuple());
    };
    return Scan(step, x, 3).first;
  };
  const auto looped = [=](X x) {
    using Carry = std::pair<Tensor, Tensor>;
    return While(
               [](const Carry& c) { return c.first < 1; },
               [&](const Carry& c) { return Carry(c.first + 1, f(c.second)); },
               Carry(Scalar(0), x), {.max_iterations = 2})
        .second;
  };
  const auto branched = [=](X x) {
    return Cond(Sum(x) < 100, f, [](X same) { return same; }, x);
  };
  return {{"Checkpoint", [=](X x) { return Checkpoint(f)(x); }},
          {"Scan", scanned},
          {"While", looped},
          {"Cond", branched}};
}

TEST_CASE("A computed zero does not absorb a singular point", "[edge]") {
  const Tensor zero = Scalar(0.0);
  const auto square = CustomGradient([](X y) {
    return std::pair(y * y, [y](X dy) { return ChainMul(dy, 2 * y); });
  });
  const std::vector<Named> at_zero = {
      {"user's rule", [&](X x) { return square(Sqrt(x)); }},
      {"E89", [](X x) { return Sqrt(x) * Sqrt(x); }},
      {"cosine", CosOfRoot},
      {"cube root", [](X x) { return Pow(Cbrt(x), 3); }},
      {"power", [](X x) { return Square(Pow(x, 0.5)); }},
      {"Acos", [](X x) { return Cos(Acos(1 - x)); }},
      {"Asin", [](X x) { return Sin(Asin(x - 1)); }},
      {"Acosh", [](X x) { return Cosh(Acosh(1 + x)); }},
      {"taken branch", [](X x) { return Where(x >= 0, CosOfRoot(x), x); }},
      {"cancelled", [](X x) { return Exp(Sqrt(x)) - Sqrt(x); }},
      {"Prod", [](X x) { return Prod(Stack({Sqrt(x), Sqrt(x)})); }},
      {"Det", [](X x) { return Det(Diag(Stack({Sqrt(x), Sqrt(x)}))); }},
      {"MatMul", [](X x) { return MatMul(Column(Sqrt(x)), Column(Sqrt(x))); }}};
  for (const auto& [label, f] : at_zero) {
    INFO(label);
    const auto forward = [&](X x) { return Jvp(f, x, Scalar(1.0)).second; };
    CHECK_FALSE(std::isfinite(forward(zero).item<double>()));
    CHECK_FALSE(std::isfinite(Trace(forward)(zero).item<double>()));
    CHECK_FALSE(std::isfinite(Grad(f)(zero).item<double>()));
    CHECK_FALSE(std::isfinite(Trace(Grad(f))(zero).item<double>()));
    CHECK_FALSE(std::isfinite(Grad(Trace(f))(zero).item<double>()));
  }
}

TEST_CASE("A rule that drops NaN is no mask", "[edge]") {
  const auto filter = CustomGradient([](X y) {
    return std::pair(y + 0, [](X dy) { return Where(IsNan(dy), 0, dy); });
  });
  const auto f = [&](X x) { return Cos(filter(Sqrt(x))); };
  CHECK(std::isnan(Grad(f)(Scalar(0.0)).item<double>()));
}

TEST_CASE("Only the singular element is spoilt", "[edge]") {
  const Tensor x = Vec({0, 4});
  const std::vector<double> slopes = {kNan, -std::sin(2.0) / 4};
  ExpectGradient("elements", CosOfRoot, x, slopes);
  ExpectValue("Vmap", Vmap(Grad(CosOfRoot)), x, slopes);
  for (const JacobianMode mode :
       {JacobianMode::kForward, JacobianMode::kReverse}) {
    ExpectValue("Jacobian", Jacobian(CosOfRoot, {.mode = mode}), x,
                {kNan, 0, 0, slopes[1]});
  }
}

TEST_CASE("Each kind of mask absorbs a singular point", "[edge]") {
  // Each drops the first element, and has slope 1 in the second.
  const Tensor keep = Constant<bool>({false, true});
  const Tensor weights = Vec({0, 1});
  const auto same = CustomGradient(
      [](X y) { return std::pair(y + 0, [](X dy) { return dy * 1; }); });
  const std::vector<Named> masks = {
      {"Where", [&](X y) { return Where(keep, y, 0); }},
      {"Slice", [](X y) { return At(y, 1); }},
      {"Gather", [](X y) { return Gather(y, Constant<int64_t>({1})); }},
      {"factor", [&](X y) { return weights * y; }},
      {"numerator", [&](X y) { return weights / (1 / y); }},
      {"exponent", [&](X y) { return Pow(y, weights); }},
      {"MatMul", [&](X y) { return MatMul(weights, y); }},
      {"rows",
       [&](X y) { return At(MatMul(Column(y), Column(Vec({1}))) * 1, 1); }},
      {"Min", [](X y) { return Min(y); }},
      {"Relu", [](X y) { return -Relu(0.5 - y); }},
      {"Minimum", [](X y) { return Minimum(y, 0.5); }},
      {"LogSumExp", [](X y) { return LogSumExp(y + Vec({-kInf, 0})); }},
      {"batch of Det", [](X y) { return At(Det(Reshape(y, {2, 1, 1})), 1); }},
      {"user's rule", [&](X y) { return At(same(y), 1); }}};
  for (const auto& [label, mask] : masks) {
    ExpectGradient(label, [&](X x) { return mask(CosOfRoot(x)); }, Vec({0, 4}),
                   {0, -std::sin(2.0) / 4});
  }
}

TEST_CASE("A mask holds at a singular point at second order", "[edge]") {
  const auto f = [](X x) {
    return Square(Where(x > 0, Cos(Sqrt(x)) * Sqrt(x), x + 1));
  };
  ExpectHessian("untaken", f, Scalar(0.0), {2});
  const auto in_cond = [](X x) {
    const auto masked = [](X y) { return Square(Where(y > 0, Sqrt(y), y)); };
    return Cond(x < 1, masked, [](X y) { return y; }, x);
  };
  ExpectHessian("in a body", in_cond, Scalar(0.0), {2});
  const auto distances = [](X x) {
    const Tensor gaps = Column(x) - x;
    return Where(gaps != 0, Square(Sqrt(gaps * gaps)), 0);
  };
  ExpectHessian("diagonal", distances, Vec({1, 3}), {4, -4, -4, 4});
}

TEST_CASE("A squared norm has no curvature of zero at the origin", "[edge]") {
  const std::vector<Named> norms = {
      {"E90", [](X x) { return Norm(x); }},
      {"by Sqrt", [](X x) { return Sqrt(Sum(x * x)); }},
      {"Hypot", [](X x) { return Hypot(At(x, 0), At(x, 1)); }}};
  const Tensor origin = Vec({0, 0});
  const Tensor along = Vec({1, 0});
  for (const auto& [label, norm] : norms) {
    const Function f = [&](X x) { return Square(norm(x)); };
    ExpectGradient(label, f, origin, {0, 0});
    const Function reverse = [&](X x) { return At(Grad(f)(x), 0); };
    const Function forward = [&](X x) { return Jvp(f, x, along).second; };
    for (const Function& inner : {reverse, forward, Function(Trace(reverse)),
                                  Function(Trace(forward))}) {
      INFO(label);
      CHECK_FALSE(std::isfinite(At(Grad(inner)(origin), 0).item<double>()));
      CHECK_FALSE(
          std::isfinite(Jvp(inner, origin, along).second.item<double>()));
    }
  }
}

TEST_CASE("Repeated eigenvalues do not pass for flat", "[edge][linalg]") {
  const Tensor identity = Eye(2, DType::kFloat64);
  const Tensor shear = Constant<double>({0, 1, 1, 0}, {2, 2});
  const auto logarithm = [&](X a) {
    const auto [values, v] = Eigh(a);
    return Sum(shear * MatMul(v * Log(values), v, {.transpose_b = true}));
  };
  CHECK(std::isnan(Sum(Grad(logarithm)(identity)).item<double>()));
  CHECK(std::isnan(Jvp(logarithm, identity, shear).second.item<double>()));

  const std::vector<Named> spectra = {
      {"Eigh", [](X a) { return Eigh(a).values; }},
      {"Svd", [](X a) { return Svd(a).s; }}};
  for (const auto& [label, spectrum] : spectra) {
    const Function energy = [&](X a) { return Sum(Square(spectrum(a) - 1)); };
    ExpectGradient(label, energy, identity, {0, 0, 0, 0});
    ExpectHessian(label, [&](X t) { return energy(identity + t * shear); },
                  Scalar(0.0), {kNan});
  }
}

TEST_CASE("Singular points and masks cross the borders of bodies", "[edge]") {
  const Tensor x = Vec({0, 4});
  const double slope = -std::sin(2.0) / 4;
  const Function root = Sqrt;
  const Function cosine = Cos;
  const Function mask = [](X y) { return y * Vec({0, 1}); };
  for (const auto& [label, inner] : InBodies(root)) {
    ExpectGradient(label, [&](X z) { return Cos(inner(z)); }, x, {kNan, slope});
    ExpectGradient(label, [&](X z) { return mask(Cos(inner(z))); }, x,
                   {0, slope});
  }
  for (const auto& [label, inner] : InBodies(cosine))
    ExpectGradient(label, [&](X z) { return inner(Sqrt(z)); }, x,
                   {kNan, slope});
  for (const auto& [label, inner] : InBodies(mask))
    ExpectGradient(label, [&](X z) { return inner(CosOfRoot(z)); }, x,
                   {0, slope});

  const auto in_turn = [](X start) {
    const auto step = [](X y, X index) {
      return std::pair(Where(index == 0, Sqrt(y), Cos(y)), std::tuple());
    };
    return Scan(step, start, 2).first;
  };
  ExpectGradient("from step to step", in_turn, x, {kNan, slope});
}

TEST_CASE("A rule with an effect is not run to look for masks", "[edge]") {
  const Tensor calls = Variable(Scalar(0));
  const Op counted = RegisterOp(
      {.name = "CountedCopy", .kernel = [](const KernelContext&) {}});
  RegisterGradient("CountedCopy",
                   [=](const ForwardOperation&, absl::Span<const Tensor> dy) {
                     Assign(calls, calls + 1);
                     return std::vector{dy[0]};
                   });
  Grad([&](X x) { return counted({Sqrt(x)}); })(Scalar(0.0));
  CHECK(calls.item<int>() == 1);
}

TEST_CASE("CheckNumerics names the op at a singular point", "[edge]") {
  std::vector<std::string> ops;
  CheckNumerics(
      true, [&](const NumericsReport& report) { ops.push_back(report.op); });
  Grad(CosOfRoot)(Scalar(0.0));
  CheckNumerics(false);
  CHECK(ops == std::vector<std::string>{"Sqrt"});
}

// Each of a few functions of x has slope 0 or a finite one that differences
// find. Where they and the library disagree, it must not give a number.
TEST_CASE("Random programs are right or loud at a root of zero", "[edge]") {
  using Binary = Tensor (*)(X, X);
  const std::vector<Binary> steps = {
      [](X a, X b) { return a * b; },
      [](X a, X b) { return a - b; },
      [](X a, X b) { return a + 0 * b; },
      [](X a, X b) { return Cos(a) + b; },
      [](X a, X) { return Square(a); },
      [](X a, X b) { return Where(a < 0.5, a, b); },
      [](X a, X b) { return Minimum(a + 3, b); },
      [](X a, X b) { return MatMul(Column(a), Column(b)) * Scalar(1.0); }};
  std::mt19937 random(13);
  int finite = 0;
  for (int program = 0; program < 100; ++program) {
    const std::mt19937::result_type seed = random();
    const Function f = [&](X x) {
      std::mt19937 choose(seed);
      std::vector<Tensor> values = {x, Sqrt(x), Sqrt(x + 1)};
      for (int i = 0; i < 4; ++i) {
        const Tensor a = values[choose() % values.size()];
        const Tensor b = values[choose() % values.size()];
        values.push_back(Reshape(steps[choose() % steps.size()](a, b), {}));
      }
      return values.back();
    };
    constexpr double kStep = 1e-8;
    const Tensor zero = Scalar(0.0);
    const double expected = (f(Scalar(kStep)) - f(zero)).item<double>() / kStep;
    for (const Tensor& slope : {Grad(f)(zero), Trace(Grad(f))(zero),
                                Jvp(f, zero, Scalar(1.0)).second}) {
      if (!std::isfinite(slope.item<double>())) continue;
      CAPTURE(program);
      CHECK(std::abs(slope.item<double>() - expected) < 0.01);
      ++finite;
    }
  }
  CHECK(finite > 60);
}

}  // namespace
}  // namespace tapeflow::testing::edge_cases::singular_points_test
