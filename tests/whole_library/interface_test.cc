// The public interface, as a program would first meet it.

#include <cstdint>
#include <span>
#include <sstream>
#include <utility>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::interface_test {
namespace {

struct Line {
  Tensor slope, offset;
  TAPEFLOW_FIELDS(slope, offset);
};

Tensor Matrix() { return Constant<double>({1, 2, 3, 4}, {2, 2}); }

TEST_CASE("The interface makes and reads tensors", "[interface]") {
  const Tensor a = Matrix();
  const std::vector<float> floats = {1, 2, 3, 4, 5, 6};
  CHECK(Constant<float>(floats, {2, 3}).type() ==
        TensorType{DType::kFloat32, {2, 3}});
  CHECK(Constant({7}, {}).rank() == 0);
  CHECK(Scalar(3.0).item<double>() == 3);
  CHECK_THAT(Zeros({2, 3}, DType::kFloat64), IsCloseTo(Full({2, 3}, 0.0)));
  CHECK_THAT(Ones({2}), IsCloseTo(Constant<float>({1, 1})));
  CHECK_THAT(Full({2}, 0.5), IsCloseTo(Vec({0.5, 0.5})));
  CHECK_THAT(Arange(3), IsCloseTo(Constant<int64_t>({0, 1, 2})));
  CHECK_THAT(Eye(2, DType::kFloat64), HasValues({1, 0, 0, 1}));
  CHECK(a.shape()[0] == 2);
  CHECK(a.ToVector<double>() == std::vector<double>{1, 2, 3, 4});
  CHECK_THROWS_MATCHES(a.ToVector<float>(), Error,
                       ErrorSays({"float32", "float64"}));
  std::ostringstream text;
  text << a;
  CHECK_THAT(text.str(), Catch::Matchers::ContainsSubstring("float64"));
}

TEST_CASE("The interface spells ops as free functions", "[interface]") {
  const Tensor a = Matrix();
  CHECK_THAT(Where(a > 3, Sqrt(a), 0.0), HasValues({0, 0, 0, 2}));
  CHECK_THAT(Pow(a, 2), HasValues({1, 4, 9, 16}));
  CHECK_THAT(Maximum(a, 1.5), HasValues({1.5, 2, 3, 4}));
  CHECK_THAT(Clamp(a, 0, 2), HasValues({1, 2, 2, 2}));
  CHECK(Cast(a, DType::kFloat32).dtype() == DType::kFloat32);
  CHECK_THAT(Sum(a), IsCloseTo(Scalar(10.0)));
  CHECK_THAT(Sum(a, {0}), IsCloseTo(Vec({4, 6})));
  CHECK_THAT(Sum(a, {}), IsCloseTo(a));
  CHECK_THAT(Max(a, {-1}, {.keep_dims = true}),
             IsCloseTo(Constant<double>({2, 4}, {2, 1})));
  CHECK_THAT(Softmax(a),
             IsCloseTo(Exp(a) / Sum(Exp(a), {1}, {.keep_dims = true})));
  CHECK_THAT(LogSoftmax(a, /*axis=*/0), IsCloseTo(a - LogSumExp(a, {0})));
  CHECK_THAT(CumSum(a, /*axis=*/0), HasValues({1, 2, 4, 6}));
  CHECK_THAT(MatMul(a, a, {.transpose_a = true}), HasValues({10, 14, 14, 20}));
  CHECK_THAT(Transpose(a), HasValues({1, 3, 2, 4}));
  CHECK_THAT(Transpose(a, {1, 0}), HasValues({1, 3, 2, 4}));
  CHECK_THAT(Reshape(a, {-1}), IsCloseTo(Vec({1, 2, 3, 4})));
  CHECK_THAT(Concat({a, a}, /*axis=*/0), HasValues({1, 2, 3, 4, 1, 2, 3, 4}));
  CHECK_THAT(Slice(a, /*axis=*/1, /*start=*/0, /*stop=*/1), HasValues({1, 3}));
  CHECK_THAT(Gather(a, Constant<int64_t>({1, 0, 1}), /*axis=*/0),
             HasValues({3, 4, 1, 2, 3, 4}));
}

TEST_CASE("The interface differentiates", "[interface]") {
  Tensor a = Matrix();
  Tape tape;
  tape.Watch(a);
  const Tensor y = Sum(MatMul(a, a));
  CHECK_THAT(tape.Gradient(y, a), HasValues({7, 11, 9, 13}));

  auto f = [](const Tensor& x) { return Sum(Tanh(x) * x); };
  const Tensor slope = Tanh(a) + a * (1 - Tanh(a) * Tanh(a));
  CHECK_THAT(Grad(f)(a), IsCloseTo(slope));
  CHECK_THAT(Vmap(Grad(f))(a), IsCloseTo(slope));
  CHECK_THAT(Trace(Grad(f))(a), IsCloseTo(slope));
  auto [value, gradient] = ValueAndGrad(f)(a);
  CHECK_THAT(value, IsCloseTo(f(a)));
  CHECK_THAT(gradient, IsCloseTo(slope));
  auto [primal, tangent] = Jvp(f, a, a);
  CHECK_THAT(tangent, IsCloseTo(Sum(slope * a)));
  auto [output, pullback] = Vjp(f, a);
  CHECK_THAT(pullback(Scalar(2.0)), IsCloseTo(2 * slope));
  CHECK_THAT(Grad([](const Line& line) {
               return Sum(line.slope * 3 + line.offset);
             })(Line{a, Scalar(0.0)})
                 .offset,
             HasValues({4}));

  const Model model = [](std::span<const Tensor> in) -> std::vector<Tensor> {
    return {MatMul(in[0], in[1])};
  };
  absl::StatusOr<std::vector<Tensor>> out =
      RunModel(model, {a, a}, Mode::kTraced);
  CHECK_THAT(out.value().at(0), HasValues({7, 10, 15, 22}));

  auto cube = CustomGradient([](const Tensor& x) {
    return std::pair(x * x * x,
                     [x](const Tensor& dy) { return 3 * x * x * dy; });
  });
  CHECK_THAT(Jvp(cube, a, a).second, HasValues({3, 24, 81, 192}));
  CHECK(CheckGradients(f, a, {.order = 2}).ok());

  const Tensor w = Variable(a);
  Assign(w, w - 0.1 * Grad(f)(w));
  CHECK_THAT(w, IsCloseTo(a - 0.1 * slope));
}

}  // namespace
}  // namespace tapeflow::testing::interface_test
