#include <tapeflow/tapeflow.h>

#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "tests/support/catch.h"
#include "tests/support/sweep.h"

namespace tapeflow::tensor_solvers_test {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;

double NumberIn(const Tensor& x) {
  return Cast(x, DType::kFloat64).item<double>();
}

struct Decay {
  Tensor amplitudes, rate;
  TAPEFLOW_FIELDS(amplitudes, rate);
};

// Two curves that share a rate, with amplitudes 2 and 3 and the rate 0.7.
Tensor Misfit(const Decay& decay) {
  const DType dtype = decay.rate.dtype();
  const Tensor t = Reshape(Cast(Arange(9), dtype), {9, 1}) / 2;
  return decay.amplitudes * Exp(-decay.rate * t) -
         Cast(Constant<double>({2, 3}), dtype) * Exp(-0.7 * t);
}

Tensor Loss(const Decay& decay) { return Sum(Pow(Misfit(decay), 2)); }

void CheckFit(const optim::Solution<Decay>& fit, DType dtype) {
  INFO(fit.stop);
  CHECK(fit.converged());
  const double tolerance = dtype == DType::kFloat32 ? 1e-4 : 1e-7;
  CHECK(fit.x.rate.dtype() == dtype);
  CHECK(fit.x.rate.rank() == 0);
  CHECK_THAT(NumberIn(fit.x.rate), WithinAbs(0.7, tolerance));
  CHECK_THAT(NumberIn(Slice(fit.x.amplitudes, 0, 0, 1)),
             WithinAbs(2, tolerance));
  CHECK_THAT(NumberIn(Slice(fit.x.amplitudes, 0, 1, 2)),
             WithinAbs(3, tolerance));
}

TEST_CASE("The solvers fit a tree of variables and leave it as it was") {
  const DType dtype = GENERATE(DType::kFloat32, DType::kFloat64);
  const bool trace = GENERATE(false, true);
  CAPTURE(dtype, trace);
  const Decay start = Variable(Decay{Ones({2}, dtype), Ones({}, dtype)});
  const auto fit = optim::Lbfgs(Loss, start, {.trace = trace});
  CheckFit(fit, dtype);
  CheckFit(optim::LevenbergMarquardt(Misfit, start, {.trace = trace}), dtype);
  CheckFit(optim::Lbfgs(Trace(Loss), start, {.trace = trace}), dtype);
  CheckFit(optim::LevenbergMarquardt(Trace(Misfit), start, {.trace = trace}),
           dtype);
  CHECK(NumberIn(start.rate) == 1);
  Assign(start, fit.x);
  CHECK(NumberIn(start.rate) == NumberIn(fit.x.rate));
}

TEST_CASE("A solver that traces seldom calls the function") {
  int calls = 0;
  const auto loss = [&](const Decay& decay) {
    ++calls;
    return std::pair(Loss(decay), decay.rate);
  };
  const auto fit =
      optim::Lbfgs(loss, Decay{Ones({2}), Ones({})}, {.trace = true});
  CHECK(fit.evaluations > 5);
  // At evaluations 1, 2, 4 and so on.
  CHECK(1 << (calls - 1) <= fit.evaluations);
}

TEST_CASE("The solvers converge in float32 where the minimum is not zero") {
  const Tensor t = Cast(Arange(200), DType::kFloat32) / 50;
  const auto misfit = [&](const Decay& d) {
    return d.amplitudes * Exp(-d.rate * t) - 2 * Exp(-0.7 * t) +
           0.01 * Sin(90 * t);
  };
  const auto loss = [&](const Decay& d) { return Sum(Pow(misfit(d), 2)); };
  const Decay start = {Ones({}), Ones({})};
  const auto first = optim::Lbfgs(loss, start);
  for (const auto& fit : {first, optim::Lbfgs(loss, first.x),
                          optim::LevenbergMarquardt(misfit, start)}) {
    INFO(fit.stop);
    CHECK(fit.converged());
    CHECK(fit.evaluations < 100);
    CHECK_THAT(NumberIn(fit.x.rate), WithinAbs(0.7, 1e-3));
  }
}

TEST_CASE("The solvers fit unknowns of unlike sizes in float32") {
  const Tensor t = Cast(Arange(20), DType::kFloat32) * 10;
  for (const float height : {1e-6F, 1e3F, 1e7F}) {
    const auto misfit = [&](const Decay& d) {
      return d.amplitudes * Exp(-d.rate * t) - height * Exp(-0.01 * t);
    };
    const auto loss = [&](const Decay& d) { return Mean(Square(misfit(d))); };
    const Decay start = {Scalar(height / 2), Scalar(0.02F)};
    for (const auto& fit : {optim::Lbfgs(loss, start),
                            optim::LevenbergMarquardt(misfit, start)}) {
      CAPTURE(height, fit.stop);
      CHECK(fit.converged());
      CHECK_THAT(NumberIn(fit.x.amplitudes) / height, WithinAbs(1, 1e-4));
    }
  }
}

TEST_CASE(
    "Levenberg-Marquardt takes trees of residuals, mixed dtypes and empty "
    "tensors") {
  using Tree = std::map<std::string, Tensor>;
  const auto residuals = [](const Tree& x) {
    return std::vector{x.at("a") - Constant<float>({1, 2, 3, 4}, {2, 2}),
                       x.at("none"),
                       x.at("b") - Cast(Sum(x.at("a")), DType::kFloat64)};
  };
  const auto fit = optim::LevenbergMarquardt(
      residuals,
      Tree{{"a", Zeros({2, 2})}, {"b", Scalar(0.0)}, {"none", Zeros({0, 3})}});
  CHECK(fit.converged());
  CHECK_THAT(fit.x.at("b").item<double>(), WithinAbs(10, 1e-5));
  CHECK_THAT(fit.x.at("a").ToVector<float>()[1], WithinAbs(2, 1e-5));
}

TEST_CASE("Bounds on tensors are numbers or trees") {
  const Decay start = {Ones({2}), Ones({})};
  const auto capped = optim::Lbfgs(Loss, start, optim::Bounds{.upper = 2.1});
  CHECK(capped.converged());
  CHECK(capped.x.amplitudes.ToVector<float>()[1] == 2.1F);
  const auto fast = optim::Lbfgs(
      Loss, start, optim::Bounds{.lower = Decay{Scalar(0.0), Scalar(0.9)}});
  CHECK(fast.converged());
  CHECK(fast.x.rate.item<float>() == 0.9F);
  CHECK(fast.value == NumberIn(Loss(fast.x)));
}

TEST_CASE("A solver under a transform is an error, not a zero derivative") {
  const auto nearest = [](const Tensor& target) {
    return optim::Lbfgs([&](const Tensor& x) { return Pow(x - target, 2); },
                        Scalar(0.0))
        .x;
  };
  const auto message = ContainsSubstring("a solver cannot be differentiated");
  CHECK_THROWS_WITH(Grad(nearest)(Scalar(3.0)), message);
  CHECK_THROWS_WITH(Trace(nearest)(Scalar(3.0)), message);
  const auto constant = [&](const Tensor& a) {
    return a * nearest(StopGradient(a));
  };
  CHECK_THAT(NumberIn(Grad(constant)(Scalar(3.0))), WithinAbs(3, 1e-9));
  const auto ruled = CustomGradient([&](const Tensor& a) {
    return std::pair(nearest(a), [](const Tensor& dy) { return dy; });
  });
  CHECK_THROWS_WITH(Jvp(nearest, Scalar(3.0), Scalar(1.0)), message);
  CHECK(NumberIn(Jvp(ruled, Scalar(3.0), Scalar(1.0)).second) == 1);
  CHECK(NumberIn(Grad(ruled)(Scalar(3.0))) == 1);
}

TEST_CASE("L-BFGS does not take the noise of dropout for rounding") {
  const auto loss = [](const Tensor& x) {
    return Sum(Square(Dropout(x, 0.5) - 3));
  };
  for (int seed = 0; seed < testing::Sweep::SampleSize(100); ++seed) {
    INFO("seed " << seed);
    SetSeed(seed);
    CHECK(optim::Lbfgs(loss, Ones({8})).stop != optim::Stop::kPrecision);
  }
}

TEST_CASE("The solvers leave frozen parameters alone") {
  const std::pair start(nn::Frozen{Scalar(2.0)}, Scalar(0.0));
  const auto misfit = [](const auto& p) {
    return p.first.value + p.second - 5;
  };
  const auto loss = [&](const auto& p) { return Square(misfit(p)); };
  for (const auto& fit : {optim::LevenbergMarquardt(misfit, start),
                          optim::Lbfgs(loss, start, optim::Bounds{-9, 9})}) {
    CHECK(NumberIn(fit.x.first.value) == 2);
    CHECK_THAT(NumberIn(fit.x.second), WithinAbs(3, 1e-6));
  }
}

TEST_CASE("The solvers refuse tensors that do not fit") {
  const Decay start = {Ones({2}), Ones({})};
  CHECK_THROWS_WITH(
      optim::Lbfgs(Loss, start, optim::Bounds{Decay{Zeros({3}), Zeros({})}, 9}),
      ContainsSubstring("lower bound at 'amplitudes': its shape is [3]"));
  CHECK_THROWS_WITH(
      optim::Lbfgs(Loss, start, optim::Bounds{0, Decay{Ones({2}), Tensor()}}),
      ContainsSubstring("upper bound: the trees differ at 'rate'"));
  CHECK_THROWS_WITH(optim::Lbfgs(Loss, Decay{Arange(2), Ones({})}),
                    ContainsSubstring("the start at 'amplitudes' is int64"));
  CHECK_THROWS_WITH(optim::Lbfgs(Misfit, start),
                    ContainsSubstring("must return one floating number"));
  CHECK_THROWS_WITH(optim::LevenbergMarquardt(
                        [](const Tensor& x) { return x > 0; }, Ones({2})),
                    ContainsSubstring("the residuals are bool"));
}

}  // namespace
}  // namespace tapeflow::tensor_solvers_test
