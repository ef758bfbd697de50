// CustomGradient under every transform.

#include <tuple>
#include <utility>

#include "tapeflow/tapeflow.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::custom_gradient_test {
namespace {

using Function = Callable<Tensor(const Tensor&)>;

// Its rule is that of x⁴, which shows whether the rule or the body was used.
Function Disguised() {
  return CustomGradient([](const Tensor& x) {
    return std::pair(x + 0,
                     [x](const Tensor& dy) { return 4 * x * x * x * dy; });
  });
}

Function Forward(const Function& f) {
  return [f](const Tensor& x) { return Jvp(f, x, OnesLike(x)).second; };
}

TEST_CASE("A custom gradient serves every order and mode",
          "[custom_gradient]") {
  const Function f = Disguised();
  const Tensor x = Scalar(2.0);
  CHECK_THAT(f(x), HasValues({2}));
  CHECK_THAT(Grad(f)(x), HasValues({32}));
  CHECK_THAT(Forward(f)(x), HasValues({32}));
  CHECK_THAT(Grad(Forward(f))(x), HasValues({48}));
  CHECK_THAT(Forward(Grad(f))(x), HasValues({48}));
  CHECK_THAT(Forward(Forward(f))(x), HasValues({48}));
  CHECK_THAT(Grad(Grad(Grad(Grad(f))))(x), HasValues({24}));
}

TEST_CASE("Vmap and Trace keep a custom gradient", "[custom_gradient]") {
  const Function f = Disguised();
  const Tensor x = Vec({1, 2});
  CHECK_THAT(Vmap(Grad(f))(x), HasValues({4, 32}));
  CHECK_THAT(Vmap(Forward(Trace(f)))(x), HasValues({4, 32}));
  CHECK_THAT(Forward(Forward(Vmap(f)))(x), HasValues({12, 48}));
  CHECK_THAT(Vjp(Trace(Vmap(f)), x).second(x), HasValues({4, 64}));
  CHECK_THAT(Trace(Vmap(Grad(Grad(f))))(x), HasValues({12, 48}));
}

TEST_CASE("Forward mode refuses a pullback that is not linear",
          "[custom_gradient]") {
  const auto with = [](const Function& pullback) -> Function {
    return CustomGradient(
        [pullback](const Tensor& x) { return std::pair(x, pullback); });
  };
  const Tensor x = Scalar(2.0);
  const Function clip = with([](const Tensor& dy) { return Clamp(dy, -1, 1); });
  CHECK_THAT(Grad([&](const Tensor& v) { return 5 * clip(v); })(x),
             HasValues({1}));
  CHECK_THROWS_MATCHES(Forward(clip)(x), Error,
                       ErrorSays({"CustomGradient", "linear"}));
  CHECK_THROWS_MATCHES(
      Forward(with([](const Tensor& dy) { return dy * dy; }))(x), Error,
      ErrorSays({"linear"}));
  const Function affine = with([](const Tensor& dy) { return dy + 1; });
  CHECK_THROWS_MATCHES(Forward(affine)(x), Error, ErrorSays({"linear"}));
  CHECK_THROWS_MATCHES(Trace(Forward(affine))(x), Error, ErrorSays({"linear"}));
}

TEST_CASE("A custom gradient takes several arguments and trees",
          "[custom_gradient]") {
  using Pair = std::pair<Tensor, Tensor>;
  const auto f = CustomGradient([](const Pair& p, const Tensor& count,
                                   double k) {
    const Tensor n = Cast(count, DType::kFloat64);
    return std::pair(
        Pair(p.first * p.second * n, k * p.first), [&p, n, k](const Pair& dy) {
          return std::tuple(Pair(dy.first * p.second * n + k * dy.second,
                                 dy.first * p.first * n),
                            Tensor());
        });
  });
  const auto g = [&](const Pair& p) { return f(p, Arange(1, 3), 0.5); };
  const CheckReport report =
      CheckGradients(g, Pair(Vec({1, 2}), Vec({3, 4})), {.order = 2});
  INFO(report);
  CHECK(report.ok());
}

TEST_CASE("Capturing a differentiated tensor is an error",
          "[custom_gradient]") {
  const auto scaled = [](const Tensor& x, const Tensor& c) {
    return CustomGradient([c](const Tensor& v) {
      return std::pair(v * c, [c](const Tensor& dy) { return dy * c; });
    })(x);
  };
  const Tensor x = Scalar(2.0);
  CHECK_THAT(Grad(scaled)(x, Scalar(5.0)), HasValues({5}));
  const Function both = [&](const Tensor& v) { return scaled(v, v); };
  CHECK_THROWS_MATCHES(Grad(both)(x), Error, ErrorSays({"captured"}));
  CHECK_THROWS_MATCHES(Forward(both)(x), Error, ErrorSays({"captured"}));
  CHECK_THROWS_MATCHES(Grad(Trace(both))(x), Error, ErrorSays({"captured"}));
  CHECK_THROWS_MATCHES(Grad<1>(scaled)(x, x), Error, ErrorSays({"captured"}));
}

TEST_CASE("The second call sees the draws of the first", "[custom_gradient]") {
  const Generator generator(1);
  const Function noisy = CustomGradient([&](const Tensor& x) {
    const Tensor r = RandomUniform(
        x.shape(), {.dtype = DType::kFloat64, .generator = &generator});
    return std::pair(x * r, [r](const Tensor& dy) { return dy * r; });
  });
  const Tensor ones = Vec({1, 1, 1});
  for (const Function& f :
       {noisy, Function(Trace(noisy)), Function(Vmap(noisy)),
        Function(Trace(Vmap(noisy)))}) {
    const auto [y, pullback] = Vjp(f, ones);
    CHECK_THAT(pullback(ones), IsCloseTo(y));
    const auto [value, tangent] = Jvp(f, ones, ones);
    CHECK_THAT(tangent, IsCloseTo(value));
    CHECK(Values(value) != Values(y));
  }
}

TEST_CASE("The rule sees variables as they were, and assigns none again",
          "[custom_gradient]") {
  const Tensor w = Variable(Scalar(3.0));
  const Tensor calls = Variable(Scalar(0.0));
  const Function f = CustomGradient([&](const Tensor& x) {
    Assign(calls, calls + 1);
    return std::pair(x * w, [&](const Tensor& dy) { return dy * w; });
  });
  const auto [y, pullback] = Vjp(f, Scalar(2.0));
  Assign(w, 10);
  CHECK_THAT(pullback(Scalar(1.0)), HasValues({3}));
  CHECK_THAT(calls, HasValues({1}));
  CHECK_THAT(Trace(Grad(f))(y), HasValues({10}));
  CHECK_THAT(calls, HasValues({2}));
}

TEST_CASE("A pullback reads what it has assigned", "[custom_gradient]") {
  const Tensor w = Variable(Scalar(3.0));
  const Function f = CustomGradient([&](const Tensor& x) {
    return std::pair(x * w, [&](const Tensor& dy) {
      Assign(w, w + 1);
      return dy * w;
    });
  });
  CHECK_THAT(Grad(f)(Scalar(2.0)), HasValues({4}));
  CHECK_THAT(w, HasValues({4}));
}

}  // namespace
}  // namespace tapeflow::testing::custom_gradient_test
