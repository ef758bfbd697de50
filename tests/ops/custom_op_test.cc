// Ops and gradients that a user registers.

#include <cstddef>
#include <utility>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::custom_op_test {
namespace {

using Tensors = std::vector<Tensor>;
using Gradients = absl::Span<const Tensor>;

void CopyKernel(const KernelContext& k) {
  for (size_t i = 0; i < k.output<double>().size(); ++i)
    k.output<double>()[i] = k.input<double>(0)[i];
}

Op RegisterScaledProduct() {
  const Op op =
      RegisterOp({.name = "ScaledProduct",
                  .num_inputs = 2,
                  .attributes = {"scale"},
                  .elementwise = true,
                  .kernel = [](const KernelContext& k) {
                    for (size_t i = 0; i < k.output<double>().size(); ++i) {
                      k.output<double>()[i] = k.attribute<double>("scale") *
                                              k.input<double>(0)[i] *
                                              k.input<double>(1)[i];
                    }
                  }});
  RegisterGradient(
      "ScaledProduct", [op](const ForwardOperation& call, Gradients dy) {
        const double scale = call.attribute<double>("scale");
        return Tensors{op({dy[0], call.input(1)}, {{"scale", scale}}),
                       op({dy[0], call.input(0)}, {{"scale", scale}})};
      });
  return op;
}

// The sum of a vector, and its squares.
Op RegisterSumAndSquares() {
  const Op op = RegisterOp({.name = "SumAndSquares",
                            .num_outputs = 2,
                            .shape =
                                [](const ShapeContext& s) {
                                  return std::vector<TensorType>{
                                      {DType::kFloat64, {}}, s.input_type(0)};
                                },
                            .kernel =
                                [](const KernelContext& k) {
                                  size_t i = 0;
                                  for (const double x : k.input<double>(0)) {
                                    k.output<double>(0)[0] += x;
                                    k.output<double>(1)[i++] = x * x;
                                  }
                                }});
  RegisterGradient("SumAndSquares",
                   [](const ForwardOperation& call, Gradients dy) {
                     return Tensors{dy[0] + 2 * call.input(0) * dy[1]};
                   },
                   {.outputs = false});
  return op;
}

void CheckUnderEveryTransform(
    const Callable<Tensor(const Tensor&)>& f,
    const Callable<Tensor(const Tensor&)>& reference) {
  const Tensor x = Constant<double>({1, 2, 3, 4, 5, 7}, {2, 3});
  CHECK_THAT(f(x), IsCloseTo(reference(x)));
  CHECK_THAT(Trace(Grad(f))(x), IsCloseTo(Grad(reference)(x)));
  CHECK_THAT(Grad(Trace(f))(x), IsCloseTo(Grad(reference)(x)));
  CHECK_THAT(Vmap(Grad(f))(x), IsCloseTo(Vmap(Grad(reference))(x)));
  CHECK_THAT(Jvp(Vmap(f), x, x).second,
             IsCloseTo(Jvp(Vmap(reference), x, x).second));
  const CheckReport report = CheckGradients(f, x, {.order = 3});
  INFO(report);
  CHECK(report.ok());
}

TEST_CASE("An elementwise op with an attribute is first-class", "[custom_op]") {
  static const Op op = RegisterScaledProduct();
  CheckUnderEveryTransform(
      [](const Tensor& x) {
        return Sum(op({x, Sum(x * x)}, {{"scale", 3.0}}));
      },
      [](const Tensor& x) { return 3 * Sum(x) * Sum(x * x); });
  const Tensor x = Vec({1, 2});
  CHECK_THROWS_MATCHES(op({x, x}), Error,
                       ErrorSays({"ScaledProduct", "scale"}));
  CHECK_THROWS_MATCHES(op({x}, {{"scale", 1.0}}), Error,
                       ErrorSays({"takes 2 inputs"}));
  CHECK_THROWS_MATCHES(op({x, x}, {{"scale", true}}), Error,
                       ErrorSays({"scale", "a bool"}));
  CHECK_THROWS_MATCHES(op({x, Vec({1, 2, 3})}, {{"scale", 1.0}}), Error,
                       ErrorSays({"[2]", "[3]"}));
}

TEST_CASE("An op with two outputs is first-class", "[custom_op]") {
  static const Op op = RegisterSumAndSquares();
  CheckUnderEveryTransform(
      [](const Tensor& x) {
        const Tensors y = op.Call({x});
        return y[0] * Sum(y[1]) + op.Call({x})[0];
      },
      [](const Tensor& x) { return Sum(x) * Sum(x * x) + Sum(x); });
  CHECK_THROWS_MATCHES(op({Vec({1})}), Error, ErrorSays({"use Call"}));
}

TEST_CASE("An op with no gradient is an error only where one is needed",
          "[custom_op]") {
  static const Op op = RegisterOp({.name = "Opaque", .kernel = CopyKernel});
  const Tensor x = Scalar(3.0);
  const auto f = [](const Tensor& v) { return v + 2 * op({v}); };
  CHECK_THROWS_MATCHES(Grad(f)(x), Error, ErrorSays({"Opaque", "no gradient"}));
  CHECK_THROWS_MATCHES(Jvp(f, x, x), Error,
                       ErrorSays({"Opaque", "no gradient"}));
  const auto stopped = [](const Tensor& v) {
    return v * StopGradient(op({v}));
  };
  CHECK_THAT(Grad(stopped)(x), HasValues({3}));
  CHECK_THAT(Jvp(stopped, x, x).second, HasValues({9}));

  GradientRegistry registry;
  registry.MarkNotDifferentiable("Opaque");
  CHECK_THAT(Grad(f, {.registry = &registry})(x), HasValues({1}));
  CHECK_THAT(Jvp(f, x, x, {.registry = &registry}).second, HasValues({3}));

  const auto exp = CustomGradient([](const Tensor& v) {
    return std::pair(op({Exp(v)}),
                     [](const Tensor& dy, const Tensor& y) { return dy * y; });
  });
  CHECK_THAT(Grad(Grad(exp))(x), IsCloseTo(Exp(x)));
  CHECK_THAT(Jvp(Grad(exp), x, x).second, IsCloseTo(x * Exp(x)));
}

TEST_CASE("MarkNotDifferentiable makes an op a constant everywhere",
          "[custom_op]") {
  static const Op op = RegisterOp({.name = "Frozen", .kernel = CopyKernel});
  MarkNotDifferentiable("Frozen");
  CHECK_THAT(Grad([](const Tensor& v) { return v * op({v}); })(Scalar(3.0)),
             HasValues({3}));
  CHECK_THROWS_MATCHES(MarkNotDifferentiable("Tanh"), Error,
                       ErrorSays({"Tanh", "already"}));
  CHECK_THROWS_MATCHES(MarkNotDifferentiable("Tahn"), Error,
                       ErrorSays({"no op named"}));
  CHECK_THROWS_MATCHES(RegisterOp({.name = "Tanh", .kernel = CopyKernel}),
                       Error, ErrorSays({"already"}));
  CHECK_THROWS_MATCHES(
      RegisterOp(
          {.name = "Twice", .attributes = {"a", "a"}, .kernel = CopyKernel}),
      Error, ErrorSays({"RegisterOp", "'a' twice"}));
  const auto identity = [](const ForwardOperation&, Gradients dx) {
    return Tensors{dx[0]};
  };
  CHECK_THROWS_MATCHES(RegisterTangent("Absent", identity), Error,
                       ErrorSays({"RegisterTangent: ", "no op named"}));
  CHECK_THROWS_MATCHES(RegisterTangent("Tanh", identity), Error,
                       ErrorSays({"RegisterTangent: ", "already"}));
  CHECK_THROWS_MATCHES(MarkNotDifferentiable("Tanh"), Error,
                       ErrorSays({"MarkNotDifferentiable: ", "already"}));
}

TEST_CASE("A registry of one's own replaces a gradient in both modes",
          "[custom_op]") {
  const Tensor x = Scalar(3.0);
  const Tensor one = Scalar(1.0);
  GradientRegistry registry;
  registry.Register("Relu", [](const ForwardOperation&, Gradients dy) {
    return Tensors{7 * dy[0]};
  });
  CHECK_THAT(Grad(Relu, {.registry = &registry})(x), HasValues({7}));
  CHECK_THAT(Jvp(Trace(Relu), x, one, {.registry = &registry}).second,
             HasValues({7}));
  CHECK_THAT(Grad(Relu)(x), HasValues({1}));

  // Forward mode transposes this rule, which must not apply it to itself.
  registry.Register("Mul", [](const ForwardOperation& call, Gradients dy) {
    return Tensors{2 * dy[0] * call.input(1), 2 * dy[0] * call.input(0)};
  });
  const auto square = [](const Tensor& v) { return v * v; };
  CHECK_THAT(Grad(square, {.registry = &registry})(x), HasValues({12}));
  CHECK_THAT(Jvp(square, x, one, {.registry = &registry}).second,
             HasValues({12}));
  CHECK_THAT(Jvp(Relu, x, one, {.registry = &registry}).second, HasValues({7}));
}

TEST_CASE("A faulty gradient function is named", "[custom_op]") {
  GradientRegistry registry;
  Tensors answer;
  registry.Register("Sum",
                    [&](const ForwardOperation&, Gradients) { return answer; });
  const auto gradient =
      Grad([](const Tensor& v) { return Sum(v); }, {.registry = &registry});
  const Tensor x = Vec({1, 2});
  CHECK_THROWS_MATCHES(gradient(x), Error,
                       ErrorSays({"Sum", "0 gradients for 1"}));
  answer = {Vec({1, 2, 3})};
  CHECK_THROWS_MATCHES(gradient(x), Error, ErrorSays({"Sum", "[3]", "[2]"}));
  answer = {Ones({2})};
  CHECK_THROWS_MATCHES(gradient(x), Error, ErrorSays({"float32", "float64"}));
  answer = {Tensor()};
  CHECK_THAT(gradient(x), HasValues({0, 0}));
  registry.Register("Sum",
                    [](const ForwardOperation& call, Gradients) {
                      return Tensors{call.input(0)};
                    },
                    {.inputs = false});
  CHECK_THROWS_MATCHES(gradient(x), Error, ErrorSays({"GradientReads"}));
}

}  // namespace
}  // namespace tapeflow::testing::custom_op_test
