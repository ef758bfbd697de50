#include "tapeflow/bridge.h"

#include <cmath>
#include <memory>
#include <vector>

#include "tests/support/callable.h"
#include "tests/support/catch.h"

// After Catch2's own header.
#include "tapeflow/testing/catch2.h"

namespace tapeflow::bridge_test {
namespace {

using Catch::Matchers::ContainsSubstring;
using Doubles = std::vector<double>;
using Op1 = testing::Callable<Tensor(const Tensor&)>;

double Distance(const Tensor& a, const Tensor& b) {
  REQUIRE(a.type() == b.type());
  return Cast(Sum(Abs(a - b)), DType::kFloat64).item<double>();
}

// `op` against the same function in tensor ops, under each transform.
void CheckSame(const Op1& op, const Op1& expected, int max_order) {
  const Tensor x = Constant<double>({0.5, -1, 2, 0.25, 3, 1.5}, {2, 3});
  const auto derived = [&](const Op1& f) {
    const Op1 loss = [f](const Tensor& at) { return Sum(Square(f(at))); };
    const Op1 along = [f](const Tensor& at) {
      return Jvp(f, at, Cos(at)).second;
    };
    std::vector<Tensor> all = {f(x),
                               Trace(f)(x),
                               Vmap(f)(x),
                               Grad(loss)(x),
                               Trace(Vmap(Grad(loss)))(x),
                               along(x),
                               Trace(Vmap(along))(x)};
    if (max_order < 2) return all;
    for (const JacobianMode mode :
         {JacobianMode::kForward, JacobianMode::kReverse}) {
      all.push_back(Trace(Hessian(loss, {.mode = mode}))(x));
      all.push_back(Jacobian(along, {.mode = mode})(x));
    }
    return all;
  };
  const std::vector<Tensor> got = derived(op);
  const std::vector<Tensor> wanted = derived(expected);
  for (size_t i = 0; i < got.size(); ++i) {
    CAPTURE(i);
    CHECK(Distance(got[i], wanted[i]) < 1e-9);
  }
  const Tensor single = Cast(x, DType::kFloat32);
  CHECK(Distance(op(single), expected(single)) < 1e-4);
  CHECK_THROWS_WITH(CheckGradients(op, x, {.order = max_order + 1}),
                    ContainsSubstring("has derivatives up to order"));
}

TEST_CASE("A scalar function is an elementwise op") {
  const auto op = ElementwiseOp<2>(
      [](const auto& a, const auto& b) { return a > 0 ? a * sin(b) : a * a; });
  CheckSame(
      [&](const Tensor& x) { return op(x, Sum(x, {-1}, {.keep_dims = true})); },
      [](const Tensor& x) {
        return Where(x > 0, x * Sin(Sum(x, {-1}, {.keep_dims = true})), x * x);
      },
      2);
  CheckSame(ElementwiseOp([](const Real& a) { return a * a; }), Square, 1);
  CHECK_THROWS_WITH(
      op(Arange(2), Arange(2)),
      ContainsSubstring("ElementwiseOp: needs a floating tensor"));
}

TEST_CASE("A scalar function is an op on vectors") {
  const auto products = [](const auto& x) {
    return std::vector{x[0] * x[1], x[1] * x[2]};
  };
  CheckSame(
      VectorOp(products, 2),
      [](const Tensor& x) { return Slice(x, -1, 0, 2) * Slice(x, -1, 1, 3); },
      2);
  CheckSame(
      VectorOp([](const std::vector<Dual<double>>& x) {
        return x[0] * x[1] * x[2];
      }),
      [](const Tensor& x) { return Prod(x, {-1}); }, 1);
  CHECK_THROWS_WITH(VectorOp(products)(Ones({3})),
                    ContainsSubstring("returned 2 numbers where 3"));
  CHECK_THROWS_WITH(VectorOp(products)(Scalar(1.0)),
                    ContainsSubstring("needs a tensor with an axis"));
}

TEST_CASE("Scalar ops made in a loop are freed") {
  const auto scale = std::make_shared<double>(1);
  const Tensor x = Scalar(3.0);
  double sum = 0;
  for (int i = 0; i < 5000; ++i)
    sum +=
        ElementwiseOp([scale, i](const Real& a) { return *scale * i * a; })(x)
            .item<double>();
  CHECK(sum == 3.0 * 4999 * 2500);
  CHECK(scale.use_count() == 1);
}

TEST_CASE("A tensor function is a step of scalar code") {
  int calls = 0;
  const auto step = TensorStep([&](const Tensor& x) {
    ++calls;
    return Slice(Softmax(x * x), 0, 0, 2);
  });
  const auto f = [&](const auto& x) {
    const auto y = step(x, x[0] * x[1], 0.5);
    return y[0] * sin(y[1]);
  };
  const Doubles x = {0.3, -0.8};
  const double total =
      std::exp(0.09) + std::exp(0.64) + std::exp(0.0576) + std::exp(0.25);
  CHECK(
      ValueAndGrad(f)(x).first ==
      Catch::Approx(std::exp(0.09) / total * std::sin(std::exp(0.64) / total)));
  CHECK(calls == 1);
  CHECK_THAT(f, HasCorrectGradients(x, {.order = 2}));
}

TEST_CASE("A tensor step's derivative sees the random draws of its value") {
  const auto noisy = TensorStep([](const Tensor& x) {
    return x * RandomUniform(x.shape(), {.dtype = DType::kFloat64});
  });
  const auto [value, slope] =
      Jvp([&](Dual<double> x) { return noisy(x)[0]; }, 2.0, 1.0);
  CHECK(value == 2 * slope);
  CHECK(noisy(2.0)[0] != value);
}

TEST_CASE("A tensor step refuses to lose a captured tensor's gradient") {
  const auto through = [](const Tensor& w) {
    return TensorStep([w](const Tensor& x) { return w * x; })(2.0)[0];
  };
  const Op1 lossy = [&](const Tensor& w) { return w + through(w); };
  const Op1 stopped = [&](const Tensor& w) {
    return w + through(StopGradient(w));
  };
  const Tensor w = Scalar(3.0);
  CHECK_THROWS_WITH(Grad(lossy)(w), ContainsSubstring("StopGradient"));
  CHECK_THROWS_WITH(Jvp(lossy, w, w), ContainsSubstring("StopGradient"));
  CHECK(Grad(stopped)(w).item<double>() == 1);
}

TEST_CASE("No bridge differentiates a later value of a capture") {
  double factor = 2;
  const auto step = TensorStep([&](const Tensor& x) { return factor * x * x; });
  const auto sum = [&](const auto& x) {
    factor = 2;
    const auto first = step(x)[0];
    factor = 5;
    return first + step(x)[0];
  };
  CHECK(Grad(Grad(sum))(0.0) == 14);

  const Tensor x = Scalar(3.0);
  const auto pullback =
      Vjp(Op1(ElementwiseOp([&](const Real& a) { return factor * a; })), x)
          .second;
  const auto traced = Trace([&](const Tensor& at) {
    return ElementwiseOp([now = factor](const Real& a) { return now * a; })(at);
  });
  for (int call = 1; call <= 3; ++call) CHECK(traced(x).item<double>() == 15);
  factor = 7;
  CHECK_THROWS_WITH(pullback(x), ContainsSubstring("captures has changed"));
  CHECK_THROWS_WITH(traced(x), ContainsSubstring("captures has changed"));
}

}  // namespace
}  // namespace tapeflow::bridge_test
