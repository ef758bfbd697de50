#include <string>
#include <utility>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::custom_jvp_test {
namespace {

using T = const Tensor&;
using Tangents = absl::Span<const Tensor>;

Op RegisterProduct(const std::string& name) {
  return RegisterOp({.name = name,
                     .num_inputs = 2,
                     .elementwise = true,
                     .kernel = [](const KernelContext& call) {
                       for (size_t i = 0; i < call.output<double>().size();
                            ++i) {
                         call.output<double>()[i] = call.input<double>(0)[i] *
                                                    call.input<double>(1)[i];
                       }
                     }});
}

std::vector<Tensor> ProductTangent(const ForwardOperation& op, Tangents dx) {
  return {dx[0] * op.input(1) + op.input(0) * dx[1]};
}

TEST_CASE("A tangent function alone gives every mode and order", "[custom]") {
  const Op product = RegisterProduct("ProductByTangent");
  RegisterTangent("ProductByTangent", ProductTangent);
  const auto f = [&](const std::vector<Tensor>& x) {
    return product({x[0], Sin(x[1])});
  };
  CHECK(
      CheckGradients(f, std::vector{Vec({1, 2, 3}), Scalar(0.5)}, {.order = 2})
          .ok());
  CHECK_THROWS_MATCHES(RegisterTangent("ProductByTangent", ProductTangent),
                       Error, ErrorSays({"already"}));
  CHECK_THROWS_MATCHES(RegisterTangent("Mul", ProductTangent), Error,
                       ErrorSays({"already"}));

  RegisterGradient("ProductByTangent",
                   [](const ForwardOperation&, Tangents dy) {
                     return std::vector{7 * dy[0], Tensor()};
                   });
  const auto g = [&](T x) { return product({x, Scalar(2.0)}); };
  CHECK_THAT(Grad(g)(Scalar(1.0)), HasValues({7}));
  CHECK_THAT(Jvp(g, Scalar(1.0), Scalar(1.0)).second, HasValues({2}));
}

TEST_CASE("A wrong tangent function is an error", "[custom]") {
  const Op product = RegisterProduct("ProductWithBadTangent");
  const auto f = [&](T x) { return Sum(product({x, x})); };
  GradientRegistry registry;
  registry.RegisterTangent("ProductWithBadTangent",
                           [](const ForwardOperation&, Tangents dx) {
                             return std::vector{dx[0] * dx[1]};
                           });
  CHECK_THROWS_MATCHES(Grad(f, {.registry = &registry})(Vec({1, 2})), Error,
                       ErrorSays({"ProductWithBadTangent", "linear in dx"}));
  registry.RegisterTangent("ProductWithBadTangent",
                           [](const ForwardOperation&, Tangents dx) {
                             return std::vector{Sum(dx[0])};
                           });
  CHECK_THROWS_MATCHES(
      Jvp(f, Vec({1, 2}), Vec({1, 1}), {.registry = &registry}), Error,
      ErrorSays({"float64[]", "float64[2]"}));
}

TEST_CASE("CustomJvp replaces the derivative in both modes", "[custom]") {
  const auto f = CustomJvp([](T a, T b) {
    return std::pair(a + b, [a](T da, T db) { return a * a * da + 5 * db; });
  });
  const auto [da, db] = Grad<0, 1>(f)(Scalar(3.0), Scalar(1.0));
  CHECK_THAT(da, HasValues({9}));
  CHECK_THAT(db, HasValues({5}));
  const auto g = [&](T a) { return f(a, Scalar(1.0)); };
  CHECK_THAT(Jvp(g, Scalar(3.0), Scalar(2.0)).second, HasValues({18}));
  CHECK_THAT(Trace(Grad(Grad(g)))(Scalar(3.0)), HasValues({6}));

  const auto curved =
      CustomJvp([](T a) { return std::pair(a, [](T da) { return Exp(da); }); });
  CHECK_THROWS_MATCHES(Grad(curved)(Scalar(1.0)), Error,
                       ErrorSays({"CustomJvp", "linear", "Exp"}));
}

}  // namespace
}  // namespace tapeflow::testing::custom_jvp_test
