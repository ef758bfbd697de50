#include <cmath>
#include <tuple>
#include <utility>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/support/callable.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::roots_test {
namespace {

using testing::ErrorSays;
using testing::HasValues;
using testing::IsCloseTo;
using testing::Vec;

using Equation = Tensor (*)(const Tensor&, const Tensor&);
using Function = testing::Callable<Tensor(const Tensor&)>;

Tensor Squares(const Tensor& x, const Tensor& p) { return x * x - p; }
Tensor Heron(const Tensor& x, const Tensor& p) { return x - (x * x - p) / 8; }

Function RootOf(Equation f, const Tensor& guess, RootOptions options = {}) {
  return [=](const Tensor& p) { return FindRoot(f, guess, p, options); };
}
Function FixedPointOf(Equation f, const Tensor& guess,
                      RootOptions options = {}) {
  return [=](const Tensor& p) { return FixedPoint(f, guess, p, options); };
}
Function Forward(const Function& f) {
  return [=](const Tensor& x) { return Jvp(f, x, x * 0 + 1).second; };
}
Function Reverse(const Function& f) { return Grad(f); }

TEST_CASE("A solver that starts at its answer still has every derivative") {
  const auto solver =
      GENERATE(RootOf(Squares, Scalar(2.0)), FixedPointOf(Heron, Scalar(2.0)),
               RootOf(Squares, Scalar(3.0)), FixedPointOf(Heron, Scalar(3.0)));
  const Tensor p = Scalar(4.0);
  CHECK_THAT(solver(p), HasValues({2}, 1e-9));
  for (const auto first : {Forward, Reverse}) {
    CHECK_THAT(first(solver)(p), HasValues({0.25}, 1e-9));
    for (const auto second : {Forward, Reverse}) {
      CHECK_THAT(second(first(solver))(p), HasValues({-1.0 / 32}, 1e-8));
      for (const auto third : {Forward, Reverse}) {
        CHECK_THAT(third(second(first(solver)))(p),
                   HasValues({3.0 / 256}, 1e-8));
      }
    }
  }
}

TEST_CASE("Solvers work in traces, under Vmap and in float32") {
  const auto solver = GENERATE(RootOf(Squares, Scalar(1.0F)),
                               FixedPointOf(Heron, Scalar(1.0F)));
  const Tensor p = Constant<float>({1, 4, 9});
  const Tensor slopes = Constant<float>({0.5, 0.25, 1.0F / 6});
  CHECK_THAT(Vmap(solver)(p), IsCloseTo(Sqrt(p), 1e-4));
  const Function traced = Trace(Function(Vmap(Reverse(solver))));
  CHECK_THAT(traced(p), IsCloseTo(slopes, 1e-4));
  CHECK_THAT(traced(p / 4), IsCloseTo(slopes * 2, 1e-3));
  const Function inner = Trace(Function(Vmap(solver)));
  CHECK_THAT(Reverse([&](const Tensor& x) { return Sum(inner(x)); })(p),
             IsCloseTo(slopes, 1e-4));
}

TEST_CASE("Solvers take trees, and differentiate captures") {
  using State = std::pair<Tensor, Tensor>;
  const State guess(Zeros({2, 1}, DType::kFloat64), Scalar(0.0));
  const bool by_newton = GENERATE(false, true);
  const Function solve = [&](const Tensor& p) {
    const Tensor w = Reshape(Slice(p, 0, 0, 4), {2, 2});
    const auto f = [&](const State& x, const Tensor& all) {
      const State next(Tanh(MatMul(w, x.first) + x.second),
                       Sum(all) - Sum(Square(x.first)) / 5);
      return by_newton ? State(next.first - x.first, next.second - x.second)
                       : next;
    };
    const RootOptions fine = {1e-14, 1e-14};
    const State x =
        by_newton ? FindRoot(f, guess, p, fine) : FixedPoint(f, guess, p, fine);
    return x.first * x.second;
  };
  const CheckReport report =
      CheckGradients(solve, Vec({0.1, -0.4, 0.3, 0.2, 0.5}), {.order = 2});
  INFO(report);
  CHECK(report.ok());
}

TEST_CASE("A root ignores the guess and the scale of a cotangent") {
  const Function by_guess = [](const Tensor& guess) {
    return FindRoot(&Squares, guess, Scalar(4.0));
  };
  CHECK_THAT(Reverse(by_guess)(Scalar(3.0)), HasValues({0}));
  const Function tiny = [](const Tensor& p) {
    return 1e-30 * FixedPointOf(Heron, Scalar(1.0))(p);
  };
  CHECK_THAT(Reverse(tiny)(Scalar(4.0)), HasValues({0.25e-30}, 1e-9));
}

TEST_CASE("FindRoot shortens steps that overshoot or leave the domain") {
  const Equation atan = [](const Tensor& x, const Tensor& p) {
    return Atan(x - p);
  };
  CHECK_THAT(RootOf(atan, Scalar(30.0))(Scalar(1.0)), HasValues({1}));
  const Equation log = [](const Tensor& x, const Tensor& p) {
    return Log(x) - p;
  };
  CHECK_THAT(RootOf(log, Scalar(100.0))(Scalar(0.0)), HasValues({1}));
}

TEST_CASE("Roots in float32 may be tiny, zero or large") {
  const Tensor tiny = Scalar(1e-24F);
  CHECK_THAT(RootOf(Squares, Scalar(1.0F))(tiny), HasValues({1e-12}, 1e-6));
  CHECK_THAT(Reverse(RootOf(Squares, Scalar(1.0F)))(tiny),
             HasValues({5e11}, 1e-6));
  const Equation kepler = [](const Tensor& x, const Tensor& p) {
    return x - 0.5 * Sin(x) - p;
  };
  for (const float x : {0.0F, 5000.0F, 30000.0F}) {
    const Tensor p = Scalar(x - 0.5F * std::sin(x));
    for (const auto mode : {Forward, Reverse}) {
      CHECK_THAT(mode(RootOf(kepler, Scalar(x + 1)))(p),
                 HasValues({1 / (1 - 0.5 * std::cos(x))}, 1e-2));
    }
  }
  const Equation halves = [](const Tensor& x, const Tensor& p) {
    return x / 2 + p;
  };
  CHECK_THAT(FixedPointOf(halves, Scalar(1.0F))(tiny),
             HasValues({2e-24}, 1e-5));
}

TEST_CASE("FixedPoint forms no matrix") {
  const Equation f = [](const Tensor& x, const Tensor& p) {
    return Mean(x) / 4 + x / 4 + p;
  };
  const Tensor p = Ones({100'000}, DType::kFloat64);
  const Function total = [&](const Tensor& x) {
    return Sum(FixedPointOf(f, p)(x));
  };
  CHECK_THAT(Reverse(total)(p), IsCloseTo(2 * p, 1e-9));
}

TEST_CASE("Solvers say why they fail") {
  const auto check = [](const Function& f, double p,
                        std::vector<std::string> parts) {
    CHECK_THROWS_MATCHES(f(Scalar(p)), Error, ErrorSays(std::move(parts)));
  };
  const Tensor one = Scalar(1.0);
  check(RootOf(Squares, Scalar(0.7)), -1, {"FindRoot", "did not converge"});
  check(Trace(RootOf(Squares, Scalar(0.7))), -1, {"did not converge"});
  check(RootOf(Squares, one, {.max_iterations = 2}), 1e6, {"in 2 iterations"});
  check(RootOf(Squares, Scalar(0.0)), 4, {"singular after 0 iterations"});
  check(RootOf(Squares, one), NAN, {"NaN", "guess"});
  check(RootOf(Squares, one, {.relative_tolerance = -1}), 4, {"tolerances"});
  check(RootOf(Squares, one, {.max_iterations = 0}), 4, {"at least 1"});
  check(RootOf(Squares, Scalar(int64_t{1})), 4, {"floating", "int64"});
  check(FixedPointOf(Squares, Scalar(9.0)), 1, {"FixedPoint", "infinite"});
  check(FixedPointOf(Squares, Scalar(0.0)), 1, {"converge in 1000 steps"});
  const Equation widens = [](const Tensor& x, const Tensor& p) {
    return x - p * Vec({1, 2});
  };
  check(RootOf(widens, one), 1, {"FindRoot", "keep the shape"});
  const Equation draws = [](const Tensor& x, const Tensor& /*p*/) {
    return x - RandomNormal({});
  };
  check(RootOf(draws, Scalar(1.0F)), 1, {"FindRoot", "random"});

  const Equation drifts = [](const Tensor& x, const Tensor& p) {
    return x + p;
  };
  for (const auto mode : {Forward, Reverse}) {
    // Double roots, reached exactly and only nearly.
    check(mode(RootOf(Squares, Scalar(0.0))), 0, {"singular at the root"});
    check(mode(RootOf(Squares, one)), 0, {"singular at the root"});
    // Fixed points that repel, or that do not attract.
    check(mode(FixedPointOf(Squares, Scalar(2.0))), 2, {"the derivative"});
    check(mode(FixedPointOf(drifts, one, {.relative_tolerance = 0.01})), 0,
          {"the derivative did not converge"});
  }
}

}  // namespace
}  // namespace tapeflow::roots_test
