#include <Eigen/Core>
#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <vector>

#include "tapeflow/distributions.h"
#include "tapeflow/eigen.h"
#include "tapeflow/tapeflow.h"
#include "tests/scalar/every_mode.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"
#include "tests/symbolic/traced_testing.h"

namespace scalar_testing::multivariate_test {
namespace {

namespace tf = tapeflow;
using tf::Error, tf::Tensor, tf::testing::ErrorSays, tf::testing::HasValues,
    tf::testing::Vec;
using Tensors = std::vector<Tensor>;
using OfTensors = tf::testing::Callable<Tensor(const Tensors&)>;

Numbers GradientOf(const OfTensors& f, const Tensors& x) {
  Numbers all;
  for (const Tensor& part : tf::Grad(f)(x)) {
    for (const double each : tf::testing::Values(part)) all.push_back(each);
  }
  return all;
}

// `f` takes a batch of two along the first axis of each of `x`.
void ExpectEveryMode(const OfTensors& f, const Tensors& x) {
  const tf::CheckReport report = tf::CheckGradients(f, x, {.order = 2});
  INFO(report);
  CHECK(report.ok());
  CHECK_THAT(tf::Vmap(f)(x), tf::testing::IsCloseTo(f(x)));
  CHECK_THAT(tf::Trace(f)(x), tf::testing::IsCloseTo(f(x)));
}

TEST_CASE("A categorical distribution reads one class", "[distributions]") {
  const tf::Categorical die{Numbers{0.25, 0, 0.75}};
  ExpectNear({die.LogDensity(2), die.LogDensity(1), die.LogDensity(3),
              die.LogDensity(-1), die.LogDensity(0.5), die.LogDensity(kNan)},
             {std::log(0.75), -kInf, -kInf, -kInf, -kInf, kNan});
  ExpectNear({tf::Categorical{Numbers{0.5, 0.6}}.LogDensity(0),
              tf::Categorical{Numbers{1.5, -0.5}}.LogDensity(0),
              tf::CategoricalLogit{Numbers{-kInf, -kInf}}.LogDensity(0),
              tf::CategoricalLogit{Numbers{1e15, -kInf, 1e15}}.LogDensity(0)},
             {kNan, kNan, kNan, -std::numbers::ln2});
  CHECK(std::isnan(tf::Categorical{Numbers{1, kNan}}.LogDensity(0)));
  const auto by_last = tf::Grad([](const auto& x) {
    return tf::Categorical{std::array{x[0], x[1]}}.LogDensity(x[2]) +
           tf::CategoricalLogit{std::array{x[0], x[0]}}.LogDensity(x[2]);
  });
  ExpectNear(by_last(Numbers{0, 1, 1}), {0, 1, 0});
  ExpectCompiled(by_last, std::vector<Numbers>{{0.2, 0.8, 1}, {0.2, 0.8, 0}});

  const Tensor labels = tf::Constant<int64_t>({2, 0, 3});
  CHECK_THAT(tf::Categorical{Vec({0.25, 0, 0.75})}.LogDensity(labels),
             HasValues({std::log(0.75), std::log(0.25), -kInf}));
  const Tensor logits = tf::Constant<double>({1, 2, 3, 0, -1, 5}, {2, 3});
  const Tensor column = tf::Constant<int64_t>({0, 1, 2}, {3, 1});
  CHECK_THAT(tf::CategoricalLogit{logits}.LogDensity(column),
             tf::testing::IsCloseTo(tf::Transpose(tf::LogSoftmax(logits))));
  ExpectEveryMode(
      [](const Tensors& x) {
        return tf::CategoricalLogit{x[0]}.LogDensity(1) +
               tf::Categorical{tf::Softmax(x[0])}.LogDensity(2);
      },
      {logits});
  CHECK_REFUSED(tf::Categorical{Vec({})}.LogDensity(0), "Categorical", "axis");
  const Tensor many = tf::BroadcastTo(tf::Scalar(0.0F), {(1 << 24) + 2});
  CHECK_REFUSED(tf::CategoricalLogit{many}.LogDensity(0), "need float64");
}

TEST_CASE("A Dirichlet density has the usual value and gradient",
          "[distributions]") {
  // Γ(23) / (Γ(1) Γ(2) Γ(20)) is 22 · 21 · 20.
  const std::vector<Numbers> at = {{1, 2, 20}, {0.125, 0.125, 0.75}};
  const auto f = [](const auto& x) {
    return tf::Dirichlet{x[0]}.LogDensity(x[1]);
  };
  Numbers expected = {std::log(9240 * 0.125 * std::pow(0.75, 19))};
  for (int i = 0; i < 3; ++i)
    expected.push_back(std::log(at[1][i]) + tf::Digamma(23.0) -
                       tf::Digamma(at[0][i]));
  expected.insert(expected.end(), {0, 8, 19 / 0.75});
  ExpectNear(Flat(tf::ValueAndGrad(f)(at)), expected, {1e-12, 1e-13});
  ExpectCompiled(tf::Grad(f), std::vector<std::vector<Numbers>>{at});
  ExpectNear(GradientOf(f, {tf::Constant(at[0]), tf::Constant(at[1])}),
             {expected.begin() + 1, expected.end()}, {1e-12, 1e-13});

  const auto density = [&](const Numbers& a, const Numbers& x) {
    const double y = f(std::vector{a, x});
    CHECK_THAT(f(Tensors{tf::Constant(a), tf::Constant(x)}), HasValues({y}));
    return y;
  };
  const double x = 0.25 + 0x1p-23;
  ExpectNear({density({1, 2}, {0, 1}), density({1, 2}, {0.5, 0.6}),
              density({1, 2}, {-0.5, 1.5}), density({0, 2}, {0.5, 0.5}),
              density({1, 2}, {kNan, 0.5}), density({1e13, 3e13}, {x, 1 - x})},
             {std::numbers::ln2, -kInf, -kInf, kNan, kNan,
              tf::Beta{1e13, 3e13}.LogDensity(x)});
  CHECK_ERROR("a point of 2 entries, got 1", density({1, 2}, {1}));
  CHECK_REFUSED(f(Tensors{Vec({1, 2}), Vec({1})}), "a point of 2 entries");
  ExpectEveryMode(
      [&](const Tensors& y) { return f(Tensors{y[0], tf::Softmax(y[1])}); },
      {tf::Constant<double>({1, 2, 20, 0.5, 30, 4}, {2, 3}),
       tf::Constant<double>({0, 1, 2, -1, 1, 0}, {2, 3})});
}

// Of the mean, the point and then a matrix, in two dimensions.
struct NormalInPlane {
  template <class T>
  T operator()(const std::vector<T>& x) const {
    const Eigen::VectorX<T> mean = Eigen::Vector2<T>(x[0], x[1]);
    const std::array point = {x[2], x[3]};
    Eigen::MatrixX<T> matrix(2, 2);
    matrix << x[4], x[5], x[6], x[7];
    return is_factor
               ? tf::MultivariateNormalCholesky{mean, matrix}.LogDensity(point)
               : tf::MultivariateNormal{mean, matrix}.LogDensity(point);
  }
  Tensor operator()(const Tensors& x) const {
    return is_factor
               ? tf::MultivariateNormalCholesky{x[0], x[2]}.LogDensity(x[1])
               : tf::MultivariateNormal{x[0], x[2]}.LogDensity(x[1]);
  }

  bool is_factor;
};

TEST_CASE("A multivariate normal takes a covariance or its factor",
          "[distributions]") {
  // The factor is [2, 0; 1, 3], and the whitened point is (1, -1).
  const double value = -1 - std::log(2 * std::numbers::pi * 6);
  for (const bool is_factor : {false, true}) {
    CAPTURE(is_factor);
    const NormalInPlane f = {is_factor};
    const Tensor matrix = tf::Constant(
        is_factor ? Numbers{2, 99, 1, 3} : Numbers{4, 1, 3, 10}, {2, 2});
    Numbers x = {1, 2, 3, 0};
    for (const double entry : tf::testing::Values(matrix)) x.push_back(entry);
    const Tensors tensors = {Vec({1, 2}), Vec({3, 0}), matrix};
    ExpectNear({f(x)}, {value});
    ExpectNear(tf::Grad(f)(x), GradientOf(f, tensors), {1e-12, 1e-15});
    ExpectCompiled(tf::Grad(f), std::vector<Numbers>{x});

    const Tensor points = tf::Constant<double>({3, 0, -1, 4}, {2, 2});
    CHECK_THAT(f({tensors[0], points, matrix}), HasValues({value, value}));
    ExpectEveryMode(f, {points, -points, tf::Stack({matrix, 2 * matrix})});
    CHECK_REFUSED(f({Vec({1, 2, 3}), Vec({1, 2, 3}), matrix}), "3 x 3");
    CHECK_REFUSED(f({Vec({1}), Vec({1, 2}), matrix}), "a point of 1 entries");

    x[4] = -1;
    if (is_factor) {
      CHECK(std::isnan(f(x)));
      CHECK_THAT(f({tensors[0], tensors[1], -matrix}), HasValues({kNan}));
    } else {
      CHECK_ERROR("not positive definite", f(x));
      CHECK_REFUSED(f({tensors[0], tensors[1], -matrix}), "positive definite");
    }
  }
  const Eigen::MatrixXd identity = Eigen::MatrixXd::Identity(2, 2);
  const Eigen::VectorXd zero = Eigen::VectorXd::Zero(2);
  const tf::MultivariateNormalCholesky standard{identity * zero, identity};
  ExpectNear({standard.LogDensity(std::array<tf::Dual<double>, 2>{{{3, 1}, 0}})
                  .tangent()},
             {-3});
}

}  // namespace
}  // namespace scalar_testing::multivariate_test
