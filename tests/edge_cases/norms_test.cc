#include <cmath>
#include <limits>

#include "tapeflow/tapeflow.h"
#include "tests/edge_cases/edge_case.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::edge_cases::norms_test {
namespace {

Function NormOfOrder(double order) {
  return [=](X x) { return Norm(x, kAllAxes, {.order = order}); };
}

TEST_CASE("Norms at zero", "[edge]") {
  const Tensor zero = Vec({0, 0});
  ExpectGradient("E11", [](X x) { return Norm(x); }, zero, {0, 0});
  ExpectGradient("E12", [](X x) { return Square(Norm(x)); }, zero, {0, 0});
  ExpectHessian("E90", [](X x) { return SquaredNorm(x); }, zero, {2, 0, 0, 2});
  for (const double order : {-kInf, -2.0, 0.0, 0.5, 1.0, 1.5, 3.0, kInf}) {
    CAPTURE(order);
    ExpectValue("at zero", NormOfOrder(order), zero, {0});
    ExpectGradient("at zero", NormOfOrder(order), zero, {0, 0});
    ExpectValue("of nothing", NormOfOrder(order), Vec({}),
                {order < 0 ? kInf : 0});
  }
  ExpectHessian("a zero element", NormOfOrder(2), Vec({0, 2}), {0.5, 0, 0, 0});
}

TEST_CASE("Norms neither overflow nor underflow", "[edge]") {
  const Function norm = NormOfOrder(2);
  ExpectValue("ordinary values", norm, Vec({3, 4}), {5}, {.relative = 0});
  ExpectValue("E14", norm, Vec({3e200, 4e200}), {5e200});
  ExpectGradient("E15", norm, Vec({3e-200, 4e-200}), {0.6, 0.8});
  ExpectGradient("huge", norm, Vec({3e307, 4e307}), {0.6, 0.8});
  ExpectGradient("tiny, squared", [](X x) { return Square(Norm(x)); },
                 Vec({3e-200, 4e-200}), {6e-200, 8e-200});
  ExpectHessian("tiny", norm, Vec({3e-200, 4e-200}),
                {0.128e200, -0.096e200, -0.096e200, 0.072e200});
  constexpr double kLeast = std::numeric_limits<double>::denorm_min();
  ExpectValue("subnormal", norm, Vec({3, 4}) * kLeast, {5 * kLeast});
  ExpectGradient("subnormal", norm, Vec({3, 4}) * kLeast, {0.6, 0.8});
  ExpectValue("float32, by row", [](X x) { return Norm(x, {1}); },
              Constant<float>({3e30F, 4e30F, 3e-30F, 4e-30F}, {2, 2}),
              {5e30, 5e-30}, {.relative = 1e-6});
  ExpectValue("long", norm, Full({1000000}, 0.1), {100}, {.relative = 1e-14});
  ExpectValue("order 3", NormOfOrder(3), Vec({3e200, 4e200, 5e200}), {6e200});
  ExpectValue("order -1", NormOfOrder(-1), Vec({2e-310, 2e-310}), {1e-310});
  ExpectValue("order 5000", NormOfOrder(5000), Vec({3, 4}), {4});
  ExpectValue("infinite", norm, Vec({1, -kInf}), {kInf});
  ExpectValue("NaN", norm, Vec({1, kNan}), {kNan});
}

TEST_CASE("Spread is measured about the mean", "[edge]") {
  const auto variance = [](X x) { return Variance(x); };
  const auto deviation = [](X x) { return StdDev(x); };
  ExpectGradient("E16", deviation, Vec({2, 2, 2}), {0, 0, 0});
  ExpectValue("a rounded mean", deviation, Vec({0.1, 0.1, 0.1}), {0});
  ExpectGradient("a rounded mean", deviation, Vec({0.1, 0.1, 0.1}), {0, 0, 0});
  ExpectValue("E117", variance, Vec({1, 2, 3}) + 1e9, {2.0 / 3});
  ExpectHessian("equal elements", variance, Vec({2, 2}),
                {0.5, -0.5, -0.5, 0.5});
  ExpectValue("huge", deviation, Vec({-1.5e308, 1.5e308}), {1.5e308});
  ExpectValue("of nothing", variance, Vec({}), {kNan});
  ExpectValue("of nothing", deviation, Vec({}), {kNan});
  ExpectValue("no freedom", [](X x) { return Variance(x, {0}, {.ddof = 3}); },
              Vec({1, 2}), {kInf});
}

TEST_CASE("Elementwise losses at their joints and in their tails", "[edge]") {
  const auto against = [](double target) {
    return [=](X x) { return SigmoidCrossEntropy(x, Scalar(target)); };
  };
  ExpectGradient("E59", against(0), Vec({0}), {0.5});
  ExpectHessian("E60", against(0), Vec({0}), {0.25});
  const Tensor tails = Vec({-kInf, -800, 40, kInf});
  ExpectValue("tails", against(1), tails, {kInf, 800, std::exp(-40), 0});
  ExpectGradient("tails", against(1), tails, {-1, -1, -std::exp(-40), 0});

  const auto huber = [](X x) { return Huber(x, Scalar(0.0)); };
  const Tensor errors = Vec({-kInf, -1, 0, 1e200});
  ExpectValue("Huber", huber, errors, {kInf, 0.5, 0, 1e200});
  ExpectGradient("Huber", huber, errors, {-1, -1, 0, 1});
  ExpectHessian("Huber", huber, Vec({0, 1}), {1, 0, 0, 1});
}

}  // namespace
}  // namespace tapeflow::testing::edge_cases::norms_test
