// What ONNX's own node tests leave out: older opsets, extreme integers and bad
// arguments.

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "tests/io/onnx/model_builder.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::onnx::operators_test {
namespace {

using Integers = std::vector<int64_t>;

constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();

Tensor Ints(const Integers& values) { return Constant(values); }

Tensor Apply(const std::string& op, const std::vector<Tensor>& inputs,
             const Attributes& attributes = {}, int64_t opset = 26) {
  return RunNode(op, inputs, attributes, opset)[0];
}

TEST_CASE("A quiet bin of an STFT does not cancel to zero", "[onnx]") {
  const Tensor signal = Constant<float>({1, 1, 0x1p-30F, 0}, {1, 4, 1});
  const Tensor bins =
      Apply("STFT", {signal, Scalar(int64_t{1}), Ones({4})}, {}, 17);
  CHECK(bins[{0, 0, 2, 0}].item<float>() == 0x1p-30F);
}

TEST_CASE("ONNX nodes may come in any order", "[onnx]") {
  const Graph branch = Graph().Node("Neg", {"square"}, {"out"}).Output("out");
  const OnnxModel model =
      LoadGraph(Graph()
                    .Input("x")
                    .Initializer("yes", Scalar(true))
                    .Node("Add", {"negated", "x"}, {"y"})
                    .Node("If", {"yes"}, {"negated"},
                          {{"then_branch", branch}, {"else_branch", branch}})
                    .Node("Mul", {"x", "x"}, {"square"})
                    .Output("y"));
  CHECK_THAT(model({Vec({3})})[0], HasValues({-6}));
}

TEST_CASE("Older ONNX opsets have lists in attributes", "[onnx]") {
  const Tensor x = Constant<double>({1, 5, 3, 4, 2, 6}, {2, 3});
  CHECK_THAT(
      Apply("Slice", {x}, {{"starts", {1}}, {"ends", {9}}, {"axes", {1}}}, 9),
      HasValues({5, 3, 2, 6}));
  CHECK_THAT(Apply("Pad", {Vec({1})}, {{"pads", {1, 2}}, {"value", 7.0}}, 9),
             HasValues({7, 1, 7, 7}));
  CHECK_THAT(Apply("Clip", {x}, {{"max", 3.0}}, 9),
             HasValues({1, 3, 3, 3, 2, 3}));
  CHECK_THAT(Apply("TopK", {x}, {{"k", 1}}, 9), HasValues({5, 6}));
  CHECK_THAT(Apply("ReduceMean", {x}, {{"axes", {-1}}}, 11), HasValues({3, 4}));
  CHECK(Apply("Unsqueeze", {x}, {{"axes", {-1, 0}}}, 11).shape() ==
        Shape{1, 2, 3, 1});
  CHECK(RunNode("Split", {x}, {{"split", {1, 2}}, {"axis", 1}}, 11, 2)[1]
            .shape() == Shape{2, 2});
}

TEST_CASE("ONNX's Slice and Pad at their bounds", "[onnx]") {
  const Tensor x = Vec({1, 2, 3});
  const auto slice = [&](int64_t start, int64_t end, int64_t step) {
    return Values(Apply(
        "Slice", {x, Ints({start}), Ints({end}), Tensor(), Ints({step})}));
  };
  CHECK(slice(kHighest, -kHighest - 1, -1) == std::vector<double>{3, 2, 1});
  CHECK(slice(-9, -9, -1) == std::vector<double>{1});
  CHECK(slice(0, kHighest, kHighest) == std::vector<double>{1});
  CHECK_THAT(Apply("Pad", {x, Ints({-1, 1})}, {{"mode", "reflect"}}),
             HasValues({2, 3, 2}));
  CHECK_REFUSED(Apply("Pad", {x, Ints({-2, -2})}), "crop more");
  CHECK_REFUSED(Apply("Pad", {x, Ints({1})}), "two for each");
  CHECK_REFUSED(Apply("Slice", {x, Ints({0}), Ints({1, 1})}), "one length");
  CHECK_REFUSED(Apply("Reshape", {x, Vec({3})}), "needs integers");
  CHECK_REFUSED(Apply("Range", {Ints({0}), Ints({5}), Ints({0})}), "Range");
}

TEST_CASE("ONNX's integer operators agree with C++", "[onnx]") {
  std::mt19937_64 random(5);
  Integers a = {kHighest, -kHighest - 1, -7, 7}, b = {-3, 3, 2, -2};
  for (int i = 0; i < 60; ++i) {
    a.push_back(static_cast<int64_t>(random()) >> i);
    b.push_back(static_cast<int64_t>(random()) >> (random() % 60) | 1);
  }
  const auto check = [&](const char* op, int64_t (*expected)(int64_t, int64_t),
                         const Attributes& attributes = {}) {
    Integers results;
    for (size_t i = 0; i < a.size(); ++i)
      results.push_back(expected(a[i], b[i]));
    INFO(op);
    CHECK(Apply(op, {Ints(a), Ints(b)}, attributes).ToVector<int64_t>() ==
          results);
  };
  check("Div", [](int64_t x, int64_t y) { return x / y; });
  check("Mod", [](int64_t x, int64_t y) { return x % y; }, {{"fmod", 1}});
  check("BitwiseAnd", [](int64_t x, int64_t y) { return x & y; });
  check("BitwiseOr", [](int64_t x, int64_t y) { return x | y; });
  check("BitwiseXor", [](int64_t x, int64_t y) { return x ^ y; });
  CHECK(Apply("Pow", {Ints({3, -1, 2, 0, -2}), Ints({39, 101, -1, 0, 63})})
            .ToVector<int64_t>() ==
        Integers{4052555153018976267, -1, 0, 1, -kHighest - 1});
  CHECK_THAT(Apply("Cast", {Ints({257, -1})}, {{"to", 2}}),
             HasValues({1, 255}));
  CHECK_THAT(Apply("ReduceMean", {Ints({-3, -4})}), HasValues({-3}));
}

TEST_CASE("ONNX's operators at the ends of their types", "[onnx]") {
  CHECK_THAT(Apply("Cast", {Vec({-2.7, 300})}, {{"to", 2}}),
             HasValues({254, 44}));
  CHECK_THAT(Apply("Pow", {Scalar(-1.0F), Ints({(1 << 24) + 1})}),
             HasValues({-1}));
  CHECK_THAT(Apply("Clip", {Vec({INFINITY, -1})}, {{"min", 0.0}}, 9),
             HasValues({std::numeric_limits<float>::max(), 0}));
  CHECK(Apply("Range", {Ints({kHighest}), Ints({-5}), Ints({1})}).size() == 0);
  CHECK_REFUSED(
      Apply("Range", {Ints({-kHighest}), Ints({kHighest}), Ints({kHighest})}),
      "differ by less than 2^63");
  CHECK_THAT(Apply("Pad", {Vec({1}), Ints({}), Tensor(), Ints({})}),
             HasValues({1}));
  const std::vector<Tensor> bools = {Vec({0, 1}) > 0, Ints({0, 1, 1}),
                                     Vec({1, 0, 1}) > 0};
  CHECK_THAT(Apply("ScatterElements", bools, {{"reduction", "add"}}),
             HasValues({1, 1}));
  CHECK_THAT(Apply("ScatterElements", bools, {{"reduction", "mul"}}),
             HasValues({0, 0}));
}

TEST_CASE("ONNX's BitCast is exact", "[onnx]") {
  std::mt19937_64 random(6);
  std::vector<double> doubles = {0.0,
                                 -0.0,
                                 1,
                                 INFINITY,
                                 -INFINITY,
                                 5e-324,
                                 0x1p-1022,
                                 std::nextafter(0x1p-1022, 0),
                                 std::nextafter(4.0, 0),
                                 std::numeric_limits<double>::max()};
  while (doubles.size() < 200) {
    const auto value = std::bit_cast<double>(random());
    if (!std::isnan(value)) doubles.push_back(value);
  }
  for (const Tensor& x :
       {Constant(doubles), Cast(Constant(doubles), DType::kFloat32)}) {
    const Tensor bits =
        Apply("BitCast", {x}, {{"to", x.dtype() == DType::kFloat64 ? 7 : 6}});
    CHECK(ElementBytes(bits) == ElementBytes(x));
    CHECK(ElementBytes(
              Apply("BitCast", {bits}, {{"to", TypeNumber(x.dtype())}})) ==
          ElementBytes(x));
  }
  CHECK_REFUSED(Apply("BitCast", {Vec({NAN})}, {{"to", 7}}), "NaN");
}

TEST_CASE("A widened ONNX integer wraps as its own type would", "[onnx]") {
  const auto squaring = [](int type, const char* then) {
    return LoadGraph(Graph()
                         .Add(11, Graph::ValueInfo("x", type))
                         .Node("Mul", {"x", "x"}, {"square"})
                         .Node(then, {"square"}, {"y"})
                         .Output("y"));
  };
  const OnnxModel int8 = squaring(3, "Identity");
  CHECK(int8.inputs()[0].dtype == DType::kInt32);
  CHECK_THAT(int8({Constant<int32_t>({12, -3})})[0], HasValues({-112, 9}));
  CHECK_REFUSED(int8({Constant<int32_t>({128})}), "fit int8");
  CHECK_REFUSED(squaring(3, "Floor")({Constant<int32_t>({1})}),
                "int8 is not supported");
  CHECK_THAT(squaring(12, "Identity")({Ints({0xFFFFFFFF})})[0], HasValues({1}));
  CHECK_REFUSED(squaring(13, "Identity")({Ints({0xFFFFFFFF})}), "below 2^63");
}

TEST_CASE("Random ONNX operators draw from the given generator", "[onnx]") {
  const Graph graph =
      Graph()
          .Input("p")
          .Node("RandomNormalLike", {"p"}, {"normal"},
                {{"mean", 5.0}, {"scale", 2.0}})
          .Node("RandomUniform", {}, {"uniform"},
                {{"shape", {4000}}, {"low", -3.0}})
          .Node("Bernoulli", {"p"}, {"flips"})
          .Initializer("logits", Log(Constant<double>({0, 0.25, 0.75}, {1, 3})))
          .Node("Multinomial", {"logits"}, {"classes"}, {{"sample_size", 4000}})
          .Output("normal")
          .Output("uniform")
          .Output("flips")
          .Output("classes");
  const std::vector<Tensor> inputs = {Full({4000}, 0.2)};
  const OnnxModel model = LoadGraph(graph, 21, {.generator = Generator(1)});
  const std::vector<Tensor> draws = model(inputs);
  CHECK_THAT(Mean(draws[0]), HasValues({5}, 0, 0.15));
  CHECK_THAT(StdDev(draws[0]), HasValues({2}, 0, 0.15));
  CHECK_THAT(Mean(draws[1]), HasValues({-1}, 0, 0.1));
  CHECK_THAT(Mean(draws[2]), HasValues({0.2}, 0, 0.03));
  CHECK_THAT(Mean(Cast(draws[3], DType::kFloat64)), HasValues({1.75}, 0, 0.03));
  CHECK(Values(model(inputs)[0]) != Values(draws[0]));
  CHECK_THAT(LoadGraph(graph, 21, {.generator = Generator(1)})(inputs)[0],
             IsCloseTo(draws[0]));
}

TEST_CASE("Sequences and optionals live within an ONNX model", "[onnx]") {
  const Graph negate =
      Graph().Input("part").Node("Neg", {"part"}, {"r"}).Output("r");
  const OnnxModel model = LoadGraph(
      Graph()
          .Input("x")
          .Input("at", DType::kInt64)
          .Initializer("two", Scalar<int64_t>(2))
          .Node("SplitToSequence", {"x", "two"}, {"parts"})
          .Node("SequenceMap", {"parts"}, {"negated"}, {{"body", negate}})
          .Node("SequenceErase", {"negated", "at"}, {"fewer"})
          .Node("Optional", {"fewer"}, {"maybe"})
          .Node("OptionalGetElement", {"maybe"}, {"held"})
          .Node("SequenceAt", {"held", "at"}, {"y"})
          .Node("SequenceLength", {"held"}, {"length"})
          .Output("y")
          .Output("length"));
  const Tensor x = Vec({1, 2, 3, 4, 5});
  CHECK_THAT(model({x, Scalar<int64_t>(1)})[0], HasValues({-5}));
  CHECK_THAT(model({x, Scalar<int64_t>(-1)})[0], HasValues({-3, -4}));
  CHECK_THAT(model({x, Scalar<int64_t>(0)})[1], HasValues({2}));
  CHECK_REFUSED(model({x, Scalar<int64_t>(3)}), "no position 3");
}

TEST_CASE("ONNX's Scaler shifts and then scales", "[onnx]") {
  CHECK_THAT(Apply("ai.onnx.ml.Scaler", {Ints({3, 5})},
                   {Attribute::Floats("offset", {1, 2}),
                    Attribute::Floats("scale", {0.5})}),
             HasValues({1, 1.5}));
}

}  // namespace
}  // namespace tapeflow::testing::onnx::operators_test
